package isolation_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// bootBlue gives blue the working ports that wantBlueServed needs.
func (s *site) bootBlue() {
	s.t.Helper()
	s.store(group("blue-group", udpIn(80, ""), udpIn(5000, "")), port("blue-a", "blue", 1, in("open")), port("blue-b", "blue", 2, in("blue-group")),
		port("blue-gone", "blue", 3, in("open")))
	s.boot("blue-a", "blue-b", "blue-gone")
}

// wantBlueServed deletes a port of blue, plugs a new one and edits a group. All three must take effect.
func (s *site) wantBlueServed() {
	s.t.Helper()
	a, b := s.VM("blue-a"), s.VM("blue-b")
	s.Delete(natskv.KindPort, "blue-gone")
	s.store(port("blue-new", "blue", 4, in("open")), group("blue-group", udpIn(443, ""), udpIn(5000, "")))
	newcomer := s.VM("blue-new")
	s.waitCutOff(a, s.VM("blue-gone"), b)
	s.wantPass(a, newcomer, 80)
	s.wantPass(a, b, 443)
}

func TestAnUnreadableRecordHoldsOnlyThePortsThatNeedIt(t *testing.T) {
	for record, key := range map[string]string{
		"crimson":     "v1.network.crimson",
		"red-group":   "v1.security_group.red-group",
		"red-clients": "v1.address_group.red-clients",
		"red-server":  "v1.bound.h1.port.red-server",
	} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, cloudtest.Options{}, network("crimson", 3), addressGroup("red-clients", "10.0.0.1"),
				group("red-group", udpIn(80, "remote_address_group: red-clients")), port("red-server", "crimson", 2, in("red-group")),
				port("red-a", "crimson", 1, in("open")), port("red-gone", "crimson", 3, in("red-group")))
			s.boot("red-a", "red-server", "red-gone")
			s.bootBlue()
			client, server := s.VM("red-a"), s.VM("red-server")
			forbidden := labtest.Listen(t, server, "forbidden")
			labtest.Repeat(t, client, datagram(client, server, 22, "forbidden"))

			s.h1.StopAgent()
			restore := s.rewrite(key, unreadable)
			s.h1.LaunchAgent()
			s.wantBlueServed()

			// The port that lacks data keeps what it had, and everything names what it lacks.
			s.wantPass(client, server, 80)
			s.waitPorts("red-server to name "+record, func(p reconcile.Port) bool {
				return p.ID == "red-server" && strings.Contains(p.Reason, record)
			})
			if awaited := cloudtest.JSON[reconcile.Status](s.h1, "status").Awaited; !strings.Contains(strings.Join(awaited, "\n"), record) {
				t.Errorf("status awaits %q, and not %s", awaited, record)
			}
			s.WaitState("red-server", s.stateOf("red-server"), record)
			s.waitOutput(record, "get", "agents")

			// Closing does not wait, even for a port that lacks data.
			gone := s.VM("red-gone")
			s.rewrite("v1.bound.h1.port.red-gone", replacing("{", `{"admin_up":false,`))
			s.waitCutOff(client, gone, server)

			restore()
			s.waitFlawless("red-server")
			s.h1.WaitHealth("ok")
			s.wantPass(client, server, 80)
			labtest.WantSilence(t, "the held port lost its filter", forbidden)
		})
	}
}

func TestAnUnreachableMappedBridgeHoldsOnlyItsNetworks(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{Provider: true},
		"---\nnetworks: [{id: wire, type: flat, physical_network: physnet1, subnets: [{cidr: 10.0.0.0/16}, {cidr: 'fd00::/64'}]}]\n",
		port("wired", "wire", 1, unsecured))
	s.boot("wired")
	s.bootBlue()
	outside := labtest.Get(s.Lab.AddProviderVM(lab.VMConfig{Name: "outside", Addrs: lab.Prefixes("10.0.0.9/16")}))(t)

	s.h1.StopAgent()
	socket := filepath.Join(s.h1.Dir, lab.ProviderBridge+".mgmt")
	labtest.Must(t, os.Rename(socket, socket+".away"))
	s.h1.LaunchAgent()
	s.wantBlueServed()
	labtest.WantReach(t, s.VM("wired"), lab.Ping(outside))
	s.waitPorts("wired to name its bridge", func(p reconcile.Port) bool {
		return p.ID == "wired" && strings.Contains(p.Reason, lab.ProviderBridge)
	})

	labtest.Must(t, os.Rename(socket+".away", socket))
	s.waitFlawless("wired")
	s.h1.WaitHealth("ok")
	labtest.WantReach(t, s.VM("wired"), lab.Ping(outside))
}
