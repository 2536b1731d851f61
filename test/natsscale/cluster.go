package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// cluster is three NATS servers, each a process of its own so that the hosts' memory can be told from theirs.
type cluster struct {
	dir     string
	urls    []string
	servers []*exec.Cmd
}

func startCluster(ctx context.Context) (*cluster, error) {
	const nodes = 3
	addrs, err := freeAddresses(ctx, 2*nodes)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "natsscale")
	if err != nil {
		return nil, err
	}
	c := &cluster{dir: dir}
	routes := `"nats://` + strings.Join(addrs[nodes:], `", "nats://`) + `"`
	for i := range nodes {
		base := filepath.Join(dir, fmt.Sprint("n", i))
		conf := fmt.Sprintf("server_name: n%d\nlisten: %q\njetstream {store_dir: %q}\ncluster {name: scale, listen: %q, routes: [%s]}\n",
			i, addrs[i], base, addrs[nodes+i], routes)
		cmd := exec.CommandContext(ctx, self, "-serve", base+".conf") //nolint:gosec // This program itself.
		cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		if err = os.WriteFile(base+".conf", []byte(conf), 0o600); err == nil {
			err = cmd.Start()
		}
		if err != nil {
			return nil, errors.Join(err, c.stop())
		}
		c.urls, c.servers = append(c.urls, "nats://"+addrs[i]), append(c.servers, cmd)
	}
	return c, nil
}

func freeAddresses(ctx context.Context, n int) (addrs []string, err error) {
	for range n {
		l, listenErr := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if listenErr != nil {
			return nil, listenErr
		}
		defer func() { err = errors.Join(err, l.Close()) }() // All are held until the end, so that they differ.
		addrs = append(addrs, l.Addr().String())
	}
	return addrs, nil
}

func (c *cluster) stop() error {
	for _, cmd := range c.servers {
		_ = cmd.Process.Kill() // It may have ended already.
		_ = cmd.Wait()         // It reports the kill.
	}
	return os.RemoveAll(c.dir)
}

// cpu returns the processor time that the servers have used, and that of this process, which has the hosts.
func (c *cluster) cpu() (servers, hosts time.Duration) {
	of := func(pid int) time.Duration {
		const tick = 10 * time.Millisecond
		var user, system int
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // A server that has ended counts as idle.
		if fields := strings.Fields(string(stat)); len(fields) > 14 {
			_, _ = fmt.Sscan(fields[13]+" "+fields[14], &user, &system)
		}
		return time.Duration(user+system) * tick
	}
	for _, cmd := range c.servers {
		servers += of(cmd.Process.Pid)
	}
	return servers, of(os.Getpid())
}

func runServer(ctx context.Context, configFile string) error {
	opts, err := server.ProcessConfigFile(configFile)
	if err != nil {
		return err
	}
	opts.NoSigs = true
	s, err := server.NewServer(opts)
	if err != nil {
		return err
	}
	s.Start()
	<-ctx.Done()
	s.Shutdown()
	return nil
}

func countConsumers(ctx context.Context, nc *nats.Conn) (int, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return 0, err
	}
	var n int
	streams := js.ListStreams(ctx)
	for info := range streams.Info() {
		n += info.State.Consumers
	}
	return n, streams.Err()
}
