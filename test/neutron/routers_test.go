//go:build neutron

package neutron_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// defaultZone is the availability zone of an L3 agent that names none.
const defaultZone = "nova"

// testRouters runs Neutron's L3 agent on both hosts of a mixed pair. Whatever is centralised is on ours.
func testRouters(t *testing.T, c *cloud) {
	r := c.mixedPair(t, "agent.enable_distributed_routing=true")
	l3 := []*neutronrig.Service{r.ours.StartL3(t, "dvr_snat"), r.theirs.StartL3(t, "dvr_no_external")}
	runAll(t, r, []scenario[*pair]{
		{"the DHCP agent and a centralised router serve both hosts", testCentralServices},
		{"distributed", func(t *testing.T, r *pair) { testDistributedRouter(t, r, l3) }},
	})
}

func testCentralServices(t *testing.T, r *pair) {
	blue, red := r.Network(t, transport.VXLAN, "10.0.0.0/24"), r.Network(t, transport.VLAN, "10.0.1.0/24")
	r.Connect(t, neutronrig.Create(t, r.Rig, neutronrig.Router{Zones: []string{defaultZone}}), blue, red)
	neutronrig.Update(t, r.Rig, neutronrig.Subnet{ID: blue.Subnets[0]}, neutronrig.Fields{"enable_dhcp": true})
	server := r.ours.StartDHCP(t).Serve(t, blue)
	redOurs, redTheirs := r.bootBoth(t, r.openPort(red))
	for _, h := range r.hosts() {
		vm, lease := bootByDHCP(t, h, blue)
		if got := lease.Ack.ServerIdentifier().String(); got != server.FixedIPs[0].IP.String() {
			t.Errorf("the lease is from %s, want the DHCP agent's %s", got, server.FixedIPs[0].IP)
		}
		labtest.WantReach(t, vm, lab.Ping(redOurs).Within(slowStart))
		wantTalk(t, vm, redOurs)
		wantTalk(t, vm, redTheirs)
	}
}

// externalNetwork makes an external network, and a machine on it that has its gateway addresses. That machine has no
// route to the tenants' networks, so only a translated packet gets an answer.
func (c *cloud) externalNetwork(t *testing.T, name string) (neutronrig.Network, *lab.VM) {
	t.Helper()
	external := neutronrig.Create(t, c.Rig, neutronrig.Network{
		Type: transport.VLAN, PhysicalNetwork: neutronrig.PhysicalNetwork, External: true,
	})
	config := lab.VMConfig{Name: name, Addrs: lab.Prefixes("10.99.0.1/24", "fd00:99::1/64")}
	for i, version := range []int{4, 6} {
		gateway := config.Addrs[i]
		neutronrig.Create(t, c.Rig, neutronrig.Subnet{Network: external.ID, IPVersion: version, CIDR: gateway.Masked(), Gateway: gateway.Addr()})
	}
	wire := labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: name + "-wire"}))(t)
	return external, labtest.Get(wire.AddVLAN(uint16(external.SegmentationID), config))(t)
}

// site is one network of a distributed router, with a VM on each host.
type site struct {
	network neutronrig.Network
	vms     [2]*lab.VM
}

func testDistributedRouter(t *testing.T, r *pair, l3 []*neutronrig.Service) {
	external, outside := r.externalNetwork(t, "outside")
	router := neutronrig.Create(t, r.Rig, neutronrig.Router{
		Distributed: true, Zones: []string{defaultZone}, Gateway: &neutronrig.Gateway{Network: external.ID},
	})
	sites := []site{
		{network: r.Network(t, transport.VXLAN, "10.0.0.0/24", "fd00::/64")},
		{network: r.Network(t, transport.VLAN, "10.0.1.0/24", "fd00:1::/64")},
		{network: r.flat},
	}
	for _, s := range sites {
		r.Connect(t, router, s.network)
	}
	for i, s := range sites {
		sites[i].vms[0], sites[i].vms[1] = r.bootBoth(t, r.openPort(s.network))
	}
	var routerMACs []transport.MAC
	for _, p := range neutronrig.List[neutronrig.Port](t, r.Rig, "device_owner=network:router_interface_distributed&device_id="+router.ID) {
		routerMACs = append(routerMACs, p.MAC)
	}

	// The L3 agents plug a router's ports one by one, and take a while over it.
	for _, s := range sites {
		for _, vm := range s.vms {
			labtest.WantReach(t, vm, lab.Ping(outside).Within(slowStart), lab.Ping(sites[0].vms[0]).V6().Within(slowStart))
		}
	}
	// A ping can pass by the other host's router. One that lacks a port would redirect VMs to the SNAT port for good.
	for _, agent := range l3 {
		agent.WaitIdle(t, router)
	}
	wantRouting := func(t *testing.T) {
		t.Helper()
		for i, a := range sites {
			b := sites[(i+1)%len(sites)]
			t.Run(fmt.Sprintf("%s and %s", a.network.Type, b.network.Type), func(t *testing.T) {
				for _, from := range a.vms {
					for _, to := range b.vms {
						wantTalk(t, from, to)
						wantSentByRouter(t, from, to, routerMACs)
					}
				}
			})
			t.Run(fmt.Sprintf("SNAT from %s", a.network.Type), func(t *testing.T) {
				for _, vm := range a.vms {
					labtest.WantReach(t, vm, lab.Ping(outside))
					labtest.Eventually(t, func() error { // The router refuses it while the L3 agent is redoing its routes.
						_, err := vm.Probe(lab.TCP(outside, 80))
						return err
					})
				}
			})
		}
	}
	t.Run("SNAT beside ovsagentd", wantRouting)
	t.Run("the router's own frames stay on their host", func(t *testing.T) { wantRouterKeptLocal(t, r, sites, routerMACs) })
	t.Run("the agents change places under traffic", func(t *testing.T) {
		traffic := newTraffic(t)
		for i, a := range sites {
			b := sites[(i+1)%len(sites)]
			traffic.allow(t, a.vms[0], b.vms[1])
			traffic.allow(t, a.vms[1], b.vms[0])
			traffic.connect(t, a.vms[0], b.vms[1])
			traffic.connect(t, a.vms[1], outside)
		}
		r.theirs.stop(t)
		r.theirs.launch(t, r.binary)
		r.theirs.waitInSync(t)
		traffic.finish(t)
	})
	t.Run("ovsagentd on both", wantRouting)
	r.ours.stop(t)
	r.ours.launch(t, neutronrig.PythonAgent)
	r.ours.waitInSync(t)
	t.Run("SNAT beside the Python agent", wantRouting)
}

// wantSentByRouter fails the test unless a routed packet arrives from the router's MAC, and not from a host's.
func wantSentByRouter(t *testing.T, from, to *lab.VM, routerMACs []transport.MAC) {
	t.Helper()
	const ipv4 = 0x0800
	c := labtest.Get(to.Capture(func(f lab.Frame) bool {
		return f.EtherType() == ipv4 && bytes.Equal(f.Payload()[12:16], from.IPv4().AsSlice())
	}))(t)
	defer c.Stop()
	labtest.WantReach(t, from, lab.Ping(to))
	if f := labtest.Get(c.Await(1, lab.Patience))(t)[0]; !slices.Contains(routerMACs, f.Src()) {
		t.Errorf("%s got %s, whose source is none of the router's %s", to.Name, f, routerMACs)
	}
}

// wantRouterKeptLocal has the VMs under ovsagentd find their gateways again, and fails the test if a router's MAC or a
// question for it is seen to leave their host, in a tunnel or on the provider wire.
func wantRouterKeptLocal(t *testing.T, r *pair, sites []site, routerMACs []transport.MAC) {
	t.Helper()
	const arp = 0x0806
	var captures []*lab.Capture
	for _, s := range sites {
		near := s.vms[0]
		gateway := neutronrig.Show(t, r.Rig, neutronrig.Subnet{ID: s.network.Subnets[0]}).Gateway
		question := lab.ARPRequest(near.MAC, near.IPv4(), gateway).Payload()[:28]
		for _, device := range []string{"eth0", "eth1"} {
			captures = append(captures, labtest.Get(r.theirs.CaptureOn(device, func(f lab.Frame) bool {
				if bytes.Contains(f, question[:18]) && bytes.Contains(f, question[24:]) {
					return true
				}
				return f.EtherType() != arp && slices.Contains(routerMACs, f.Src())
			}))(t))
		}
	}
	for i, s := range sites {
		labtest.Must(t, s.vms[0].FlushNeighbours())
		wantTalk(t, s.vms[0], sites[(i+1)%len(sites)].vms[1])
	}
	for _, c := range captures {
		for _, f := range c.Stop() {
			t.Errorf("the other host received %s", f)
		}
	}
}
