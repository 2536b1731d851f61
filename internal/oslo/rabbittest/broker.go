// Package rabbittest runs a real, private RabbitMQ on loopback for tests.
//
// A broker takes seconds to start, so start one in TestMain and give each test a virtual host of its own.
package rabbittest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The broker's one account.
const (
	User     = "rabbittest"
	Password = "made-up-s3cret"
)

// server is the script beneath Debian's wrapper, which would insist on the system's account and directories.
const (
	server   = "/usr/lib/rabbitmq/bin/rabbitmq-server"
	patience = 3 * time.Minute
)

// ErrNotInstalled is returned by Start on a machine without RabbitMQ.
var ErrNotInstalled = errors.New("RabbitMQ is not installed; install the package rabbitmq-server")

// Broker is a running RabbitMQ.
type Broker struct {
	Addr    string // host:port of AMQP
	TLSAddr string // host:port of AMQP over TLS
	// PEM files. The broker's certificate is for 127.0.0.1 alone. The client's logs in as User by EXTERNAL.
	CAFile, CertFile, KeyFile string

	dir, cookie, nodeAddr string
	processes             []*exec.Cmd
	vhosts                atomic.Int64
}

// Start starts a broker and waits until it has booted. The caller must Close it.
func Start(ctx context.Context) (*Broker, error) {
	if _, err := os.Stat(server); err != nil {
		return nil, ErrNotInstalled
	}
	dir, err := os.MkdirTemp("", "rabbittest-")
	if err != nil {
		return nil, err
	}
	b := &Broker{dir: dir, cookie: rand.Text()}
	if err := b.start(ctx); err != nil {
		output, _ := os.ReadFile(b.path("output"))
		b.Close()
		return nil, fmt.Errorf("start RabbitMQ: %w\n%s", err, output)
	}
	return b, nil
}

func (b *Broker) path(name string) string { return filepath.Join(b.dir, name) }

func (b *Broker) start(ctx context.Context) error {
	ports, err := freePorts(4)
	if err != nil {
		return err
	}
	epmdPort, nodePort := ports[2], ports[3]
	b.Addr, b.TLSAddr, b.nodeAddr = "127.0.0.1:"+ports[0], "127.0.0.1:"+ports[1], "127.0.0.1:"+nodePort
	if err := b.writeCertificates(); err != nil {
		return err
	}
	config := strings.Join([]string{
		"listeners.tcp.1 = " + b.Addr,
		"listeners.ssl.1 = " + b.TLSAddr,
		"ssl_options.cacertfile = " + b.CAFile,
		"ssl_options.certfile = " + b.path("broker.crt"),
		"ssl_options.keyfile = " + b.path("broker.key"),
		"ssl_options.verify = verify_peer",
		"ssl_options.fail_if_no_peer_cert = false",
		"ssl_cert_login_from = common_name",
		"auth_mechanisms.1 = PLAIN",
		"auth_mechanisms.2 = AMQPLAIN",
		"auth_mechanisms.3 = EXTERNAL",
		"default_user = " + User,
		"default_pass = " + Password,
		"distribution.listener.interface = 127.0.0.1",
		"disk_free_limit.absolute = 1MB",
		"",
	}, "\n")
	for name, content := range map[string]string{
		"rabbitmq.conf": config, "plugins": "[rabbitmq_auth_mechanism_ssl].\n", "env.conf": "", ".erlang.cookie": b.cookie,
	} {
		if err := os.WriteFile(b.path(name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	env := []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + b.dir, "LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + epmdPort,
		"RABBITMQ_NODENAME=rabbit@localhost", "RABBITMQ_DIST_PORT=" + nodePort,
		"RABBITMQ_CONF_ENV_FILE=" + b.path("env.conf"), "RABBITMQ_CONFIG_FILE=" + b.path("rabbitmq.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + b.path("plugins"), "RABBITMQ_MNESIA_BASE=" + b.path("db"),
		"RABBITMQ_LOG_BASE=" + b.dir,
		// With this the script becomes the Erlang machine, which then dies with the test.
		"RABBITMQ_ALLOW_INPUT=1",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}",
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// Left to itself, Erlang would start a port mapper that outlives it.
	if err := b.spawn(env, "epmd"); err != nil {
		return err
	}
	if err := poll(ctx, func() error { return reach(ctx, "127.0.0.1:"+epmdPort) }); err != nil {
		return err
	}
	if err := b.spawn(env, server); err != nil {
		return err
	}
	// It accepts logins before its boot has ended. Until then a request to start it does nothing, and returns ok.
	return poll(ctx, func() error {
		_, err := b.eval(ctx, "{true, undefined} = {rabbit:is_running(), whereis(rabbit_boot)}")
		return err
	})
}

func (b *Broker) spawn(env []string, program string) error {
	output, err := os.OpenFile(b.path("output"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	cmd := exec.Command(program) //nolint:noctx // Close ends it.
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = env, b.dir, output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	b.processes = append(b.processes, cmd)
	return nil
}

// Close kills the broker and removes its files.
func (b *Broker) Close() {
	for _, cmd := range b.processes {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	}
	b.processes = nil
	_ = os.RemoveAll(b.dir)
}

// Eval runs Erlang expressions inside the broker and returns the last one's value. It is rabbitmqctl eval, without
// the second that rabbitmqctl takes to start.
func (b *Broker) Eval(t testing.TB, expressions string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	value, err := b.eval(ctx, expressions)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func (b *Broker) eval(ctx context.Context, expressions string) (string, error) {
	cmd := exec.CommandContext(ctx, "erl_call", "-address", b.nodeAddr, "-c", b.cookie, "-h", "t"+rand.Text(), "-e")
	cmd.Stdin = strings.NewReader(expressions + ".\n")
	out, err := cmd.CombinedOutput()
	value, ok := strings.CutPrefix(strings.TrimSpace(string(out)), "{ok, ")
	if err != nil || !ok {
		return "", errors.Join(fmt.Errorf("%q from evaluating %s", out, expressions), err)
	}
	return strings.TrimSuffix(value, "}"), nil
}

// Restart stops and starts RabbitMQ, which loses all that is not durable. If set, whileDown runs in between.
func (b *Broker) Restart(t testing.TB, whileDown func()) {
	t.Helper()
	b.Eval(t, "ok = rabbit:stop()")
	defer b.Eval(t, "ok = rabbit:start(), true = rabbit:is_running()")
	if whileDown != nil {
		whileDown()
	}
}

// VHost is a virtual host: a set of exchanges and queues that no other test sees.
type VHost struct {
	Name   string
	broker *Broker
}

// VHost makes an empty virtual host that lasts as long as the broker.
func (b *Broker) VHost(t testing.TB) VHost {
	t.Helper()
	v := VHost{"v" + strconv.FormatInt(b.vhosts.Add(1), 10), b}
	b.Eval(t, fmt.Sprintf(`V = <<%q>>, U = <<%q>>, All = <<".*">>, rabbit_vhost:add(V, U),
		ok = rabbit_auth_backend_internal:set_permissions(U, V, All, All, All, U)`, v.Name, User))
	return v
}

// URL is the transport_url that leads here through addrs, or straight to the broker if there are none.
func (v VHost) URL(addrs ...string) string {
	if len(addrs) == 0 {
		addrs = []string{v.broker.Addr}
	}
	const login = User + ":" + Password + "@"
	return "rabbit://" + login + strings.Join(addrs, ","+login) + "/" + v.Name
}

// Channel opens a plain AMQP channel, on a connection that ends with the test.
func (v VHost) Channel(t testing.TB) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial("amqp" + strings.TrimPrefix(v.URL(), "rabbit"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	if err != nil {
		t.Fatal(err)
	}
	return ch
}

// Queues returns the names of the queues, sorted.
func (v VHost) Queues(t testing.TB) []string {
	t.Helper()
	return strings.Fields(strings.Trim(v.broker.Eval(t, fmt.Sprintf(
		`lists:flatten([" " | lists:sort([binary_to_list(N) ++ " " || {resource, _, _, N} <- rabbit_amqqueue:list_names(<<%q>>)])])`,
		v.Name)), `"`))
}

func freePorts(n int) ([]string, error) {
	var ports []string
	for range n {
		l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = l.Close() }() // Held until all are chosen, so that they differ.
		_, port, _ := net.SplitHostPort(l.Addr().String())
		ports = append(ports, port)
	}
	return ports, nil
}

func reach(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

func poll(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}
