package cli

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const exampleResources = "../../examples/resources.yaml"

// cloudRig runs commands against an embedded NATS server, which they find through its state directory.
type cloudRig struct {
	t   *testing.T
	dir string
	// flags, if set, name another server.
	flags string
}

func (r *cloudRig) args(line string) []string {
	return append(strings.Fields(line+" "+r.flags), "--state-path", r.dir)
}

func newCloudRig(t *testing.T) *cloudRig {
	t.Helper()
	r := &cloudRig{t: t, dir: t.TempDir()}
	embedded, err := natsembed.Start(natsembed.ServerOptions{StateDir: r.dir, Log: zerolog.Nop()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := embedded.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// cloudResult is the outcome of one command.
type cloudResult struct {
	t              *testing.T
	line           string
	code           int
	stdout, stderr string
}

// run runs a command line, split at spaces.
func (r *cloudRig) run(line string) cloudResult { return r.pipe("", line) }

func (r *cloudRig) pipe(stdin, line string) cloudResult {
	var stdout, stderr strings.Builder
	a := &app{stdin: strings.NewReader(stdin), stdout: &stdout, stderr: &stderr}
	code := a.execute(r.t.Context(), r.args(line))
	return cloudResult{t: r.t, line: line, code: code, stdout: stdout.String(), stderr: stderr.String()}
}

// want checks the exit code, and that the texts are on stdout after success or on stderr after failure. Runs of spaces
// count as one.
func (c cloudResult) want(code int, texts ...string) cloudResult {
	c.t.Helper()
	stream := c.stdout
	if code != exitOK {
		stream = c.stderr
	}
	stream = strings.Join(strings.FieldsFunc(stream, func(r rune) bool { return r == ' ' }), " ")
	if c.code != code {
		c.t.Fatalf("%s: exit %d, want %d\n%s%s", c.line, c.code, code, c.stdout, c.stderr)
	}
	for _, text := range texts {
		if !strings.Contains(stream, text) {
			c.t.Errorf("%s: no %q in:\n%s", c.line, text, stream)
		}
	}
	return c
}

// cloudHost stands in for the agent of one host, on a real Transport.
type cloudHost struct {
	t         *testing.T
	transport *natskv.Transport
}

func (r *cloudRig) startHost(name string) *cloudHost {
	r.t.Helper()
	conn, err := natsembed.Connect(natsembed.Options{StateDir: r.dir, Log: zerolog.Nop()})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(conn.Close)
	tr, err := natskv.New(conn, natskv.Options{
		Host: name, TunnelIP: netip.MustParseAddr("192.0.2.11"), StateDir: r.t.TempDir(), Version: "v0.0.1", Log: zerolog.Nop(),
	})
	if err != nil {
		r.t.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() { _ = tr.Run(r.t.Context()) })
	r.t.Cleanup(wg.Wait)
	return &cloudHost{t: r.t, transport: tr}
}

// await returns the record of a scope once there is one.
func (h *cloudHost) await(kind transport.ScopeKind, id string) transport.Record {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Minute)
	defer cancel()
	var record transport.Record
	stop := h.transport.Watch(transport.Scope{Kind: kind, ID: id}, func(u transport.Update) {
		if len(u.Put) > 0 {
			record = u.Put[0]
			cancel()
		}
	})
	<-ctx.Done()
	stop()
	if record == nil {
		h.t.Fatalf("no %v %s", kind, id)
	}
	return record
}

// report says that a port, as the host sees it now, is in the given state.
func (h *cloudHost) report(id string, state transport.State, reason string) {
	h.t.Helper()
	port, _ := h.await(transport.PortScope, id).(transport.Port)
	network, _ := h.await(transport.NetworkScope, port.Network).(transport.Network)
	status := transport.PortStatus{ID: id, State: state, Reason: reason, Plugged: true, Revision: port.Revision, Uses: []transport.Version{
		{Scope: transport.Scope{Kind: transport.NetworkScope, ID: network.ID}, Revision: network.Revision},
	}}
	retry, err := h.transport.Report(h.t.Context(), transport.Status{
		Host: transport.HostStatus{SwitchUp: true, Synced: true, PortsUp: 1}, Ports: []transport.PortStatus{status},
	})
	if err != nil || len(retry) > 0 {
		h.t.Fatalf("report: retry %v, %v", retry, err)
	}
}

func TestCloudCommandsWithoutAStore(t *testing.T) {
	r := &cloudRig{t: t, dir: t.TempDir()}
	neutron := filepath.Join(r.dir, "neutron.conf")
	if err := os.WriteFile(neutron, []byte("[DEFAULT]\ntransport_url = rabbit://u:secret@127.0.0.1:1/\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{"apply -f " + exampleResources, "delete port a", "get", "wait port a"} {
		r.run(line).want(exitFailure, "no embedded NATS server is running", "ovsagentd run")
		r.run(line+" --config-file "+neutron).want(exitFailure, "managed through Neutron's API")
	}
	r.pipe("ports: [{id: a, mca: x}]", "apply -f -").want(exitFailure, "stdin:1: ports[0].mca: unknown field")
}

func TestCloudCommandsOnAnExternalServer(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, Username: "u", Password: "right-secret",
		JetStream: true, StoreDir: t.TempDir(), NoSigs: true,
	})
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	defer s.WaitForShutdown()
	defer s.Shutdown()
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	as := func(password string) string { return " --transport-url nats://u:" + password + "@" + s.Addr().String() }

	r := &cloudRig{t: t, dir: t.TempDir()}
	r.run("apply --takeover -f "+exampleResources+as("right-secret")).want(exitOK, "network blue created")
	r.run("get network blue"+as("right-secret")).want(exitOK, "blue vxlan 1001")
	if refused := r.run("get"+as("wrong-secret")).want(exitFailure, "transport_url"); strings.Contains(refused.stderr, "secret") {
		t.Errorf("the error shows the password: %s", refused.stderr)
	}
}

func TestCloudCommandsUsage(t *testing.T) {
	r := &cloudRig{t: t, dir: t.TempDir()}
	for line, want := range map[string]string{
		"apply -f - --prune":          "--prune -l app=shop",
		"apply -f - -l a=b":           "add --prune",
		"diff -f - --prune -l a!=b":   "also matches every resource without labels",
		"get -l a=b=c":                "--selector: ",
		"get security-groups --on h1": "--on: security-groups are not on a host",
		"apply":                       "-f FILE",
		"apply a.yaml":                "ovsagentd apply -f a.yaml",
		"apply -f - -f -":             "given twice",
		"apply -f - --wait --dry-run": "nothing to wait for",
		"apply -f - --timeout 1s":     "add --wait",
		"delete":                      "say what to delete",
		"delete ports":                "say what to delete",
		"delete -f - port a":          "not both",
		"delete port-state a":         "use one of address-groups,",
		"get prot":                    "did you mean port?",
		"get netwrks":                 "did you mean networks?",
		"get -o xml":                  "table, json, yaml",
		"wait web-1":                  "ovsagentd wait port",
		"wait network blue":           "only ports",
		"wait port a --timeout -1s":   "negative",
	} {
		r.run(line).want(exitUsage, want)
	}
	r.run("apply -f "+filepath.Join(r.dir, "none.yaml")).want(exitFailure, "none.yaml", "give -f a readable")
	r.run("apply -f "+r.dir).want(exitFailure, "has no file that ends in .yaml")
}

func TestParseKind(t *testing.T) {
	for _, word := range []string{"qos_policy", "qos-policy", "qos_policies", "QoS-Policies", "qospolicy"} {
		if kind, err := parseKind(word, natskv.Kinds()); err != nil || kind != natskv.KindQoSPolicy {
			t.Errorf("%s: got %q, %v", word, kind, err)
		}
	}
}

func TestCommandWaitsOnlyForWhatIsStarting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			failure, want error
			until, wait   time.Duration
		}{
			{natsembed.ErrNotRunning, nil, startGrace / 2, startGrace / 2},
			{natsembed.ErrNotRunning, natsembed.ErrNotRunning, time.Hour, startGrace},
			{os.ErrPermission, os.ErrPermission, time.Hour, 0},
		} {
			start := time.Now()
			_, err := whileStarting(t.Context(), natsembed.ErrNotRunning, func() (int, error) {
				if time.Since(start) < c.until {
					return 0, c.failure
				}
				return 0, nil
			})
			if waited := time.Since(start); !errors.Is(err, c.want) || waited != c.wait {
				t.Errorf("%q for %v: got %v after %v, want %v after %v", c.failure, c.until, err, waited, c.want, c.wait)
			}
		}
	})
}

func TestReplicasOnASingleServerNameTheOption(t *testing.T) {
	newCloudRig(t).run("apply -f "+exampleResources+" --set nats.replicas=3").want(exitFailure, "set nats.replicas to 1")
}
