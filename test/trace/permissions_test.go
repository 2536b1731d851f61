package trace_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const threePorts = `
networks: [{id: blue, type: vxlan, subnets: [{cidr: 10.0.0.0/24}]}]
security_groups: [{id: open, rules: ` + anything + `}]
ports:
  - {id: a, network: blue, host: h1, ips: [10.0.0.1], security_groups: [open]}
  - {id: b, network: blue, host: %s, ips: [10.0.0.2], security_groups: [open]}
  - {id: c, network: blue, host: %s, ips: [10.0.0.3], security_groups: [open]}
`

// restrict replaces the cloud's server by one with the manual's user for h1 and h2. h3 may not take questions, as
// hosts could not before there were any. The user asker has only the API and the questions.
func restrict(t *testing.T, c *cloudtest.Cloud) (url func(user string) string) {
	manual := string(labtest.Get(os.ReadFile("../../docs/reference/nats.md"))(t))
	documented := regexp.MustCompile(`(?s)\{user: h1,.*?\}\}`).FindString(manual)
	users := func(name string) string { return strings.ReplaceAll(documented, "h1", name) + "\n" }
	earlier := regexp.MustCompile(`, "ovsagentd\.host\.[^"]*"|allow_responses: true`).ReplaceAllString(users("h3"), "")
	path := filepath.Join(t.TempDir(), "nats.conf")
	labtest.Must(t, os.WriteFile(path, fmt.Appendf(nil, `H1_PASSWORD: secret
no_auth_user: control
authorization {users: [
  {user: control, password: secret}
  {user: asker, password: secret, permissions: {subscribe: ["_INBOX.>"], publish: ["ovsagentd.v1.>", "ovsagentd.host.v1.>"]}}
  %s]}`, users("h1")+users("h2")+earlier), 0o600))
	o := labtest.Get(server.ProcessConfigFile(path))(t)
	o.Host, o.Port, o.JetStream, o.StoreDir, o.NoSigs, o.NoLog = c.Lab.Addr.String(), nats.DefaultPort, true, t.TempDir(), true, true
	c.StopNATS()
	s := labtest.Get(server.NewServer(o))(t)
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(lab.Patience) {
		t.Fatal("NATS did not start")
	}
	return func(user string) string { return strings.Replace(c.URL, "://", "://"+user+":secret@", 1) }
}

func TestUnderTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3, NoAgents: true})
	url := restrict(t, c)
	// As in the guide, the hosts start before there is a store, which they may not create.
	for _, h := range c.Hosts {
		h.Configure("transport_url: " + url(h.Name))
		h.LaunchAgent()
		labtest.Eventually(t, func() error {
			if log := h.Agent.Log(); !strings.Contains(log, "may not create the store") {
				return fmt.Errorf("the agent of %s has logged only:\n%s", h.Name, log)
			}
			return nil
		})
	}
	c.Applyf(threePorts, "h2", "h3")
	for _, h := range c.Hosts {
		h.WaitHealth("ok")
	}
	a, b, third := c.VM("a"), c.VM("b"), c.VM("c")
	c.WaitUp("a", "b", "c")
	labtest.WantReach(t, a, lab.Ping(b), lab.Ping(third))
	h1, h3 := c.Host("h1"), c.Host("h3")
	labtest.Get(h1.Start(c.Binary, "api", "--transport-url", url("control"), "--state-path", t.TempDir()))(t)

	for _, user := range []string{"control", "asker"} {
		elsewhere := fmt.Sprintf("--transport-url %s --state-path %s ", url(user), t.TempDir())
		labtest.Eventually(t, func() error {
			if r := h3.Try(strings.Fields(elsewhere + "get networks")...); r.Status != 0 {
				return fmt.Errorf("the API does not answer: %s", r.Stderr)
			}
			return nil
		})
		wantTrace(t, h3, elsewhere+"--from a --to b", "delivered [h1 h2 / h2 h1]")
		wantTrace(t, h3, elsewhere+"--from a --to c", "unknown [h1 h3 /]", "host h3 does not answer")
	}
	// A host's own daemon answers for it, whatever NATS allows.
	wantTrace(t, h3, "--transport-url "+url("asker")+" --from a --to c", "delivered [h1 h3 / h3 h1]")
	wantTrace(t, h1, "--from a --to b", "unknown [h1 h2 /]", "the rest was not judged", "may not publish to ovsagentd.host.v1.>")
	// The other commands that ask hosts give the cause too, and do not wait for an answer.
	c.Applyf(`
networks: [%s]
routers: [{id: r, external: {network: public, hosts: [h2]}}]`, public)
	labtest.WantReach(t, a, lab.TCP(b, 80))
	for _, line := range []string{"connections a", "connections b", "gateways"} {
		if r := h1.Try(strings.Fields(line)...); !strings.Contains(r.Stdout+r.Stderr, "may not publish to ovsagentd.host.v1.>") {
			t.Errorf("%s does not name the missing permission:\n%s%s", line, r.Stdout, r.Stderr)
		}
	}

	for _, h := range c.Hosts {
		if noise := regexp.MustCompile(`(?m)^.*"level":"(warn|error)".*(NATS|ermission).*$`).FindString(h.Agent.Log()); noise != "" {
			t.Errorf("the agent of %s logs %s", h.Name, noise)
		}
	}
}

func TestOnTheEmbeddedServer(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true, Config: "transport_url: embedded"})
	h := c.Hosts[0]
	h.LaunchAgent()
	h.WaitHealth("ok")
	h.Apply(fmt.Sprintf(threePorts, "h1", "h1"))
	for _, id := range []string{"a", "b"} {
		labtest.Must(t, labtest.Get(h.AddVM(lab.VMConfig{Name: id}))(t).Plug())
	}
	h.CLI("wait", "port", "a", "b")
	wantTrace(t, h, "--from a --to b --tcp 80", "delivered [h1 / h1]")
	wantTrace(t, h, "--from a --to c --tcp 80", "dropped [h1 /]", "port c is waiting")
}
