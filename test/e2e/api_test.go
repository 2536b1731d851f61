package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		labtest.Unavailable(t, program+" not found; on Debian or Ubuntu run: sudo apt-get install "+program)
	}
}

// startAPI runs `ovsagentd api` on a host's machine.
func startAPI(t *testing.T, h *cloudtest.Host, args ...string) *lab.Process {
	t.Helper()
	p := labtest.Get(h.Start(h.Binary, append([]string{"api"}, args...)...))(t)
	t.Cleanup(p.Kill)
	labtest.Must(t, p.Await(func() error {
		if !strings.Contains(p.Log(), "serving the API") {
			return fmt.Errorf("the API is not ready: %s", p.Log())
		}
		return nil
	}))
	return p
}

func TestOneRequestFromPythonMakesTwoWorkingPorts(t *testing.T) {
	t.Parallel()
	need(t, "python3")
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	h1 := c.Hosts[0]
	startAPI(t, h1, "--transport-url", c.URL)
	client := labtest.Get(h1.Start("python3", example(t, "python/control_plane.py"), "--url", c.URL, "h1", "h2"))(t)
	labtest.Must(t, client.Await(func() (err error) {
		c.Publish(func(ctx context.Context, p *natskv.Publisher) error {
			_, err = p.PortStates(ctx, "vm-h1", "vm-h2")
			return nil
		})
		return err
	}))
	if !client.Running() {
		t.Fatalf("the request was answered before the ports were plugged: %s", client.Log())
	}
	a, b := c.VM("vm-h1"), c.VM("vm-h2")
	labtest.Must(t, client.Wait())
	if want := fmt.Sprintf("vm-h2 is up on h2 with %s and 10.2.0.2", b.MAC); !strings.Contains(client.Log(), want) {
		t.Errorf("no %q in: %s", want, client.Log())
	}
	labtest.WantReach(t, a, lab.Ping(b), lab.TCP(b, 80))
	// The network gave no MTU, and the guest is told one that fits the tunnel.
	wantLease(t, a, udhcpc, "ip=10.2.0.1", "mtu=1430", "hostname=vm-h1.internal")
	labtest.Get(a.Exec("ping", "-c", "1", "-w", "10", "-M", "do", "-s", "1402", "10.2.0.2"))(t)
}

func TestTheEmbeddedServerServesTheAPI(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true, Config: "transport_url: embedded"})
	h := c.Hosts[0]
	h.LaunchAgent()
	h.WaitHealth("ok")
	var endpoint struct{ URL, Token string }
	labtest.Must(t, json.Unmarshal(labtest.Get(os.ReadFile(filepath.Join(h.StateDir, "nats", "endpoint.json")))(t), &endpoint))
	var nc *nats.Conn
	labtest.Must(t, h.Do(func() (err error) {
		nc, err = nats.Connect(endpoint.URL, nats.Token(endpoint.Token), nats.NoReconnect(), nats.SkipHostLookup())
		return err
	}))
	defer nc.Close()

	request := `{"resources": {"networks": [{"id": "n", "type": "local", "subnets": [{"cidr": "10.1.0.0/24"}]}], "ports": [{"id": "p", "network": "n"}]}}`
	reply := labtest.Get(nc.Request("ovsagentd.v1.apply", []byte(request), lab.Patience))(t)
	if !strings.Contains(string(reply.Data), `"ips":["10.1.0.1"]`) {
		t.Errorf("the reply is %s", reply.Data)
	}
}
