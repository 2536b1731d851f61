//go:build neutron

package oslo

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const interpreter = "/usr/bin/python3"

// python is testdata/peer.py, running.
type python struct {
	commands *json.Encoder
	answers  *json.Decoder
}

func startPython(t *testing.T, url string) python {
	t.Helper()
	const find = "import importlib.util as u; exit(not u.find_spec('oslo_messaging'))"
	if os.Getenv("CI") != "true" && exec.CommandContext(t.Context(), interpreter, "-c", find).Run() != nil {
		t.Skip("install the package python3-oslo.messaging")
	}
	cmd := exec.CommandContext(t.Context(), interpreter, "testdata/peer.py")
	cmd.Env, cmd.Stderr = append(os.Environ(), "TRANSPORT_URL="+url), t.Output()
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	p := python{json.NewEncoder(in), json.NewDecoder(out)}
	must(t, p.answers.Decode(&struct{}{}))
	return p
}

// send returns the result as JSON, or the exception as "Class: message". "note" is cast, and the rest are called.
func (p python) send(t *testing.T, to Target, method string, args any) string {
	t.Helper()
	target := map[string]any{"topic": to.Topic, "fanout": to.Fanout}
	for key, value := range map[string]string{"server": to.Server, "version": to.Version, "namespace": to.Namespace} {
		if value != "" {
			target[key] = value
		}
	}
	must(t, p.commands.Encode(map[string]any{"target": target, "cast": method == "note", "method": method, "args": args}))
	var answer struct {
		Result json.RawMessage
		Error  string
	}
	must(t, p.answers.Decode(&answer))
	return string(answer.Result) + answer.Error
}

func TestPython(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{
		"defaults":          "",
		"durable, HA, gzip": "amqp_durable_queues=true&rabbit_ha_queues=true&enable_cancel_on_failover=true&kombu_compression=gzip",
		"quorum, bzip2":     "rabbit_quorum_queue=true&rabbit_quorum_delivery_limit=5&kombu_compression=bzip2",
		"auto-delete":       "amqp_auto_delete=true",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := newVHost(t).URL() + "?" + options
			p := startPython(t, url)
			agent := start(t, url, "h1", func(c *Config) { c.Ping = true })
			testCallingPython(t, agent)
			testCalledByPython(t, agent, p)

			// Declare what Python has declared. Any difference would be logged.
			agent.serve(t, "python", nil)
			if log := agent.logged(); strings.Contains(log, "PRECONDITION_FAILED") {
				t.Error("the declarations differ from Python's")
			}
		})
	}
}

const awkward = "\"quoted\" \\ <é> \n \U0001F407"

func testCallingPython(t *testing.T, agent *node) {
	t.Helper()
	to := Target{Topic: "python", Version: "1.4"}
	var echo struct {
		Admin bool
		Args  note
	}
	must(t, agent.Call(t.Context(), to, "echo", note{awkward}, &echo))
	if !echo.Admin || echo.Args.Text != awkward {
		t.Errorf("echo = %+v", echo)
	}
	var remote *RemoteError
	err := agent.Call(t.Context(), to, "fail", nil, nil)
	if !errors.As(err, &remote) || *remote != (RemoteError{"ValueError", "builtins", "no such thing"}) {
		t.Errorf("fail: %v", err)
	}
	if err := agent.Call(t.Context(), to, "absent", nil, nil); !IsRemote(err, NoSuchMethod) {
		t.Errorf("absent: %v", err)
	}
	if err := agent.Call(t.Context(), to, "echo", nil, new(int)); err == nil {
		t.Error("a result of the wrong type was accepted")
	}
	must(t, agent.Cast(t.Context(), to, "note", note{"any"}))
	must(t, agent.Cast(t.Context(), Target{Topic: "python", Server: "p1"}, "note", note{"direct"}))
	agent.fanout(t, "python", "fanout")
	eventually(t, "Python got the casts", func() bool {
		var noted []string
		must(t, agent.Call(t.Context(), to, "noted", nil, &noted))
		return slices.Equal(noted, []string{"any", "direct", "fanout"})
	})
}

func testCalledByPython(t *testing.T, agent *node, p python) {
	t.Helper()
	notes := make(chan string, 8)
	agent.serve(t, "go", notes)
	for _, to := range []Target{{Topic: "go"}, {Topic: "go", Server: "h1"}, {Topic: "go", Fanout: true}} {
		p.send(t, to, "note", note{awkward})
		wantNotes(t, notes, awkward)
	}
	if got := p.send(t, Target{Topic: "go"}, "echo", note{"x"}); got != `{"text": "x"}` {
		t.Errorf("echo = %s", got)
	}
	if got := p.send(t, Target{Topic: "go"}, "oslo_rpc_server_ping", nil); got != `"pong"` {
		t.Errorf("ping = %s", got)
	}
	// Python must not be able to tell our errors from its own.
	for _, tt := range []struct{ method, version, namespace, class string }{
		{"fail", "1.4", "", "ValueError"},
		{"pod_health_probe_method_ignore_errors", "", "", NoSuchMethod},
		{"echo", "1.5", "", UnsupportedVersion},
		{"echo", "1.4.1", "", UnsupportedVersion},
		{"echo", "2.0", "", UnsupportedVersion},
		{"echo", "", "trunk", UnsupportedVersion},
	} {
		ours := p.send(t, Target{Topic: "go", Version: tt.version, Namespace: tt.namespace}, tt.method, nil)
		theirs := p.send(t, Target{Topic: "python", Version: tt.version, Namespace: tt.namespace}, tt.method, nil)
		if ours != theirs || !strings.HasPrefix(ours, tt.class) {
			t.Errorf("%+v:\n  ours: %s\ntheirs: %s", tt, ours, theirs)
		}
	}
}
