//go:build neutron

package neutronrig_test

import (
	"net/netip"
	"os"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// TestNeutronsOwnAgents runs no code of ovsagentd. It tells a fault of the rig from a fault of the agent.
func TestNeutronsOwnAgents(t *testing.T) {
	if os.Getenv("RIG_SELF_TEST") == "" {
		t.Skip("set RIG_SELF_TEST=1 to check the rig with Neutron's own agents, which takes minutes")
	}
	rig := neutronrig.Start(t)
	const dvr = "agent.enable_distributed_routing=true"
	h1, h2 := rig.AddHost(t, dvr), rig.AddHost(t, dvr)
	h1.StartAgent(t, neutronrig.PythonAgent)
	h2.StartAgent(t, neutronrig.PythonAgent)
	blue, red := rig.Network(t, transport.VXLAN, "10.0.0.0/24"), rig.Network(t, transport.VXLAN, "10.0.1.0/24")
	a := h1.Boot(t, neutronrig.Port{Network: blue.ID})

	t.Run("ping", func(t *testing.T) {
		labtest.WantReach(t, a, lab.Ping(h2.Boot(t, neutronrig.Port{Network: blue.ID})))
	})
	t.Run("DHCP", func(t *testing.T) {
		neutronrig.Update(t, rig, neutronrig.Subnet{ID: blue.Subnets[0]}, neutronrig.Fields{"enable_dhcp": true})
		server := h2.StartDHCP(t).Serve(t, blue)
		labtest.Eventually(t, func() error { // It is refused until dnsmasq runs.
			_, err := a.Probe(lab.Probe{Protocol: lab.ProtocolTCP, Addr: server.FixedIPs[0].IP, Port: 53})
			return err
		})
		neutronrig.Update(t, rig, neutronrig.Subnet{ID: blue.Subnets[0]}, neutronrig.Fields{"enable_dhcp": false})
	})
	t.Run("distributed router", func(t *testing.T) {
		h1.StartL3(t, "dvr_no_external")
		l3 := h2.StartL3(t, "dvr_snat")
		router := neutronrig.Create(t, rig, neutronrig.Router{Distributed: true})
		rig.Connect(t, router, blue, red)
		b := h2.Boot(t, neutronrig.Port{Network: red.ID})
		gateway := lab.Probe{Protocol: lab.ProtocolICMP, Addr: netip.MustParseAddr("10.0.0.1")}
		labtest.WantReach(t, a, gateway, lab.Ping(b))
		labtest.WantReach(t, a, lab.TCP(b, 80))
		labtest.Get(l3.Exec("qrouter-"+router.ID, "ip", "link"))(t)
	})
	t.Run("trunk", func(t *testing.T) {
		parent := neutronrig.Create(t, rig, neutronrig.Port{Network: red.ID})
		child := neutronrig.Create(t, rig, neutronrig.Port{Network: blue.ID})
		trunk := neutronrig.Trunk{Parent: parent.ID, Subports: []neutronrig.Subport{neutronrig.Tagged(child, 10)}}
		vm := h2.BootTrunk(t, neutronrig.Create(t, rig, trunk))
		labtest.WantReach(t, a, lab.Ping(labtest.Get(vm.AddVLAN(10, rig.VMConfig(t, child)))(t)))
	})
	t.Run("server restart", func(t *testing.T) {
		rig.StopServer()
		rig.StartServer(t)
		rig.WaitStatus(t, "ACTIVE", a.Port)
	})
}
