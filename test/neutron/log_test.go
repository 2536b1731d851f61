//go:build neutron

package neutron_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/firewalllog"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// addLog makes a Log object, and returns its path in the API.
func (c *cloud) addLog(t *testing.T, fields neutronrig.Fields) string {
	t.Helper()
	var made struct {
		Log struct {
			ID string `json:"id"`
		} `json:"log"`
	}
	fields["resource_type"] = "security_group"
	c.Do(t, http.MethodPost, "/log/logs", neutronrig.Fields{"log": fields}, &made)
	return "/log/logs/" + made.Log.ID
}

func testLogExtension(t *testing.T, c *cloud) {
	file := filepath.Join(c.Lab.Dir, "firewall.log")
	h := c.addHost(t, "agent.extensions=log", "network_log.local_output_log_base="+file)
	g := c.Group(t, neutronrig.Rule{Direction: transport.Ingress, Protocol: "tcp"})
	drops := c.addLog(t, neutronrig.Fields{"resource_id": g.ID, "event": "DROP"}) // This one is pulled, and the rest pushed.
	h.launch(t, c.binary)
	port := portIn(c.Network(t, transport.VLAN, "10.0.0.0/24"), g)
	h.waitInSync(t)
	a, b := h.plug(t, port), h.plug(t, port)
	c.waitActive(t, a, b)

	// Each datagram is a new connection, which a may begin and b does not accept.
	source := uint16(1000)
	wantRecord := func(of *lab.VM, verdict transport.Log) {
		t.Helper()
		labtest.Eventually(t, func() error {
			source++
			labtest.Must(t, a.Send(lab.UDPFrame(a.MAC, b.MAC, netip.AddrPortFrom(a.IPv4(), source), netip.AddrPortFrom(b.IPv4(), 7), nil)))
			text := string(labtest.Get(os.ReadFile(file))(t))
			for line := range strings.Lines(text) {
				var r firewalllog.Record
				if json.Unmarshal([]byte(line), &r) == nil && r.Port == of.Port && r.Verdict == verdict && r.Group == g.ID && r.Source == a.IPv4() {
					return nil
				}
			}
			return fmt.Errorf("port %s has no record of what is %s in:\n%s", of.Port, verdict, text)
		})
	}
	wantMeters := func(want int) {
		t.Helper()
		labtest.Eventually(t, func() error {
			if got := strings.Count(labtest.Get(h.Ofctl("dump-meters", lab.IntegrationBridge))(t), "meter="); got != want {
				return fmt.Errorf("the switch has %d meters, want %d", got, want)
			}
			return nil
		})
	}
	wantRecord(b, transport.LogDenied)
	accepts := c.addLog(t, neutronrig.Fields{"target_id": a.Port, "event": "ACCEPT"})
	wantRecord(a, transport.LogAllowed)
	wantMeters(3)
	c.Do(t, http.MethodPut, drops, neutronrig.Fields{"log": neutronrig.Fields{"enabled": false}}, nil)
	wantMeters(1)
	c.Do(t, http.MethodDelete, accepts, nil, nil)
	wantMeters(0)
	project := c.addLog(t, neutronrig.Fields{"event": "ALL"})
	wantMeters(4)
	c.Do(t, http.MethodDelete, project, nil, nil)
	wantMeters(0)
}
