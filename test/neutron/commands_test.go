//go:build neutron

package neutron_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

func testCommands(t *testing.T, p *pair) {
	n, group := p.Network(t, transport.VXLAN, "10.0.0.0/24"), p.Group(t)
	rule := p.addRule(t, group, allowTCP(80, 80))
	server := p.ours.plug(t, portIn(n, group))
	client, remote := p.bootBoth(t, p.openPort(n))
	labtest.WantReach(t, client, lab.TCP(server, 80), lab.Ping(remote))

	p.ours.wantCommand(t, []string{"check"}, 0, "neutron-server answers")
	p.ours.wantCommand(t, []string{"explain", server.Port}, 0, server.Device, n.ID, group.ID)
	p.ours.wantCommand(t, []string{"connections", server.Port}, 0, client.IPv4().String(), client.Port)
	trace := func(to *lab.VM, port string) []string {
		return []string{"trace", "--from", client.Port, "--to", to.IPv4().String(), "--tcp", port}
	}
	p.ours.wantCommand(t, trace(server, "80"), 0, "delivered", group.ID, rule.ID)
	p.ours.wantCommand(t, trace(server, "81"), 0, "dropped", server.Port)
	p.ours.wantCommand(t, trace(remote, "80"), 0, "unknown", p.theirs.IPv4.String(), "the rest was not judged, because under Neutron")
	p.ours.wantCommand(t, []string{"trace", "--from", client.Port, "--to", server.Port, "--tcp", "80"}, 0, "delivered", rule.ID)
}

// waitFresh waits until status says that the daemon's data is fresh, or that it is stale.
func (h *host) waitFresh(t *testing.T, want bool) {
	t.Helper()
	neutronrig.Eventually(t, func() error {
		var status struct {
			Plane struct{ Fresh bool } `json:"control_plane"`
		}
		out := h.command(t, "status", "-o", "json").Stdout
		labtest.Must(t, json.Unmarshal([]byte(out), &status))
		if status.Plane.Fresh != want {
			return fmt.Errorf("want fresh to be %t on %s: %s", want, h.Name, out)
		}
		return nil
	})
}
