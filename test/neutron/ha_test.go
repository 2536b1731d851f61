//go:build neutron

package neutron_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// haZone is the availability zone that keeps these routers and L3 agents apart from those of other scenarios.
const haZone = "ha"

// networkNodes is a mixed pair whose hosts both run an L3 agent, so that each HA router has an instance on both.
type networkNodes struct {
	*pair
	l3 map[*host]*neutronrig.Service
	// compute runs no L3 agent.
	compute  *host
	external neutronrig.Network
	outside  *lab.VM
	// blue and red are legacy routers, and green is distributed.
	blue, red, green *haRouter
}

// haRouter is a highly available router with one network.
type haRouter struct {
	neutronrig.Router
	network neutronrig.Network
	// snat go out by the router's own address, and floating by addresses of their own.
	snat     []*lab.VM
	floating map[*lab.VM]netip.Addr
}

func testHARouters(t *testing.T, c *cloud) {
	const dvr = "agent.enable_distributed_routing=true"
	n := &networkNodes{pair: c.mixedPair(t, dvr), compute: c.addHost(t, dvr), l3: map[*host]*neutronrig.Service{}}
	n.compute.launch(t, c.agentUnderTest())
	for _, h := range n.hosts() {
		n.l3[h] = h.StartL3(t, "dvr_snat", "agent.availability_zone="+haZone)
	}
	n.compute.waitInSync(t)
	n.external, n.outside = c.externalNetwork(t, "ha-outside")
	n.blue = n.addRouter(t, false, []*host{n.ours, n.theirs, n.compute}, []*host{n.ours})
	n.red = n.addRouter(t, false, nil, []*host{n.theirs})
	n.green = n.addRouter(t, true, n.hosts(), n.hosts())

	runAll(t, n, []scenario[*networkNodes]{
		{"primary beside ovsagentd", func(t *testing.T, n *networkNodes) { n.wantRoutingFrom(t, n.ours, n.theirs) }},
		{"after a failover", func(t *testing.T, n *networkNodes) { n.wantRoutingFrom(t, n.theirs, n.ours) }},
		{"IPv6 by router advertisement", testSLAAC},
		{"a network node is taken over without loss or failover", testNetworkNodeTakeover},
		{"after a failover with ovsagentd on both", func(t *testing.T, n *networkNodes) { n.wantRoutingFrom(t, n.ours, n.theirs) }},
	})
}

// addRouter makes a router and its network, with a VM that uses SNAT or has a floating IP on each of those hosts.
func (n *networkNodes) addRouter(t *testing.T, distributed bool, snat, floating []*host) *haRouter {
	t.Helper()
	r := &haRouter{network: n.Network(t, transport.VXLAN, "10.0.0.0/24"), floating: map[*lab.VM]netip.Addr{}}
	r.Router = neutronrig.Create(t, n.Rig, neutronrig.Router{
		HA: true, Distributed: distributed, Zones: []string{haZone}, Gateway: &neutronrig.Gateway{Network: n.external.ID},
	})
	n.Connect(t, r.Router, r.network)
	for _, h := range snat {
		r.snat = append(r.snat, h.plug(t, n.openPort(r.network)))
	}
	for _, h := range floating {
		vm := h.plug(t, n.openPort(r.network))
		r.floating[vm] = neutronrig.Create(t, n.Rig, neutronrig.FloatingIP{Network: n.external.ID, Port: vm.Port}).Addr
	}
	return r
}

// state returns what keepalived last said of a host's instance of the router: "primary", "backup", or "" at first.
func (r *haRouter) state(h *host) string {
	text, _ := os.ReadFile(filepath.Join(h.Dir, "ha_confs", r.ID, "state"))
	return string(text)
}

func (r *haRouter) waitState(t *testing.T, h *host, states ...string) {
	t.Helper()
	labtest.Must(t, lab.Until(slowStart, func() error {
		if now := r.state(h); !slices.Contains(states, now) {
			return fmt.Errorf("router %s is %q on %s, want one of %q", r.ID, now, h.Name, states)
		}
		return nil
	}))
}

// makePrimary fails the router over to one host, if need be, by cutting its VRRP link on the other for a while.
func (n *networkNodes) makePrimary(t *testing.T, r *haRouter, primary, standby *host) {
	t.Helper()
	labtest.Must(t, lab.Until(slowStart, func() error {
		if a, b := r.state(primary), r.state(standby); a+b != "primarybackup" && a+b != "backupprimary" {
			return fmt.Errorf("router %s is %q on %s and %q on %s", r.ID, a, primary.Name, b, standby.Name)
		}
		return nil
	}))
	if r.state(primary) == "primary" {
		return
	}
	namespace := "qrouter-" + r.ID
	if r.Distributed {
		namespace = "snat-" + r.ID
	}
	ip := func(args ...string) string { return labtest.Get(n.l3[standby].Exec(namespace, "ip", args...))(t) }
	link := regexp.MustCompile(`ha-[0-9a-f-]{11}`).FindString(ip("link"))
	ip("link", "set", link, "down")
	r.waitState(t, primary, "primary")
	r.waitState(t, standby, "backup")
	ip("link", "set", link, "up")
}

// wantRoutingFrom makes blue and green primary on one host and red on the other, and tries every way through them.
func (n *networkNodes) wantRoutingFrom(t *testing.T, primary, other *host) {
	t.Helper()
	n.makePrimary(t, n.blue, primary, other)
	n.makePrimary(t, n.green, primary, other)
	n.makePrimary(t, n.red, other, primary)
	gateway := lab.Probe{Protocol: lab.ProtocolICMP, Addr: netip.MustParseAddr("10.0.0.1")}
	for name, r := range map[string]*haRouter{"legacy": n.blue, "distributed": n.green} {
		t.Run(name+" SNAT", func(t *testing.T) {
			for _, vm := range r.snat {
				labtest.WantReach(t, vm, gateway, lab.Ping(n.outside))
				wantConnect(t, vm, lab.TCP(n.outside, 80))
			}
		})
		t.Run(name+" floating IPs", func(t *testing.T) {
			for vm, addr := range r.floating {
				labtest.WantReach(t, n.outside, lab.Ping(vm).At(addr))
				labtest.Must(t, vm.Serve(lab.ProtocolTCP, netip.AddrPortFrom(vm.IPv4(), 80)))
				wantConnect(t, n.outside, lab.Probe{Protocol: lab.ProtocolTCP, Addr: addr, Port: 80})
				for neighbour := range n.red.floating {
					labtest.WantReach(t, neighbour, lab.Ping(vm).At(addr))
				}
			}
		})
	}
}

// wantConnect is WantReach for TCP through a router, which refuses it while the L3 agent is redoing its rules.
func wantConnect(t *testing.T, from *lab.VM, p lab.Probe) {
	t.Helper()
	labtest.Eventually(t, func() error {
		_, err := from.Probe(p)
		return err
	})
}

// testSLAAC boots VMs that get their IPv6 address and route from the primary's advertisements alone.
func testSLAAC(t *testing.T, n *networkNodes) {
	network := n.Network(t, transport.VXLAN)
	network.Subnets = []string{neutronrig.Create(t, n.Rig, neutronrig.Subnet{
		Network: network.ID, IPVersion: 6, CIDR: netip.MustParsePrefix("fd00:6::/64"), DHCP: true, RAMode: "slaac", AddressMode: "slaac",
	}).ID}
	n.Connect(t, n.red.Router, network)
	for _, fixed := range n.red.Gateway.FixedIPs {
		if fixed.IP.Is6() {
			labtest.Must(t, n.outside.AddGateway(fixed.IP))
		}
	}
	for _, h := range []*host{n.ours, n.theirs, n.compute} {
		config := n.VMConfig(t, h.Bind(t, n.openPort(network)))
		addr := config.Addrs[0].Addr()
		config.Addrs, config.Gateways = nil, nil
		labtest.Must(t, labtest.Get(h.AddVM(config))(t).Plug())
		wantConnect(t, n.outside, lab.Probe{Protocol: lab.ProtocolICMP, Addr: addr})
	}
}

func testNetworkNodeTakeover(t *testing.T, n *networkNodes) {
	for _, agent := range n.l3 {
		agent.WaitIdle(t, n.blue.Router, n.red.Router, n.green.Router)
	}
	traffic := newTraffic(t)
	for _, vm := range slices.Concat(n.blue.snat, n.green.snat) {
		traffic.allow(t, vm, n.outside)
		traffic.connect(t, vm, n.outside)
	}
	transitions := func() (all []string) {
		for _, r := range []*haRouter{n.blue, n.red, n.green} {
			for _, h := range n.hosts() {
				file := labtest.Get(os.Stat(filepath.Join(h.Dir, "ha_confs", r.ID, "state")))(t)
				all = append(all, fmt.Sprint(h.Name, " ", r.state(h), " since ", file.ModTime()))
			}
		}
		return all
	}
	before := transitions()
	n.theirs.stop(t)
	n.theirs.launch(t, n.binary)
	n.theirs.waitInSync(t)
	traffic.finish(t)
	if now := transitions(); !slices.Equal(now, before) {
		t.Errorf("a router changed its state:\nbefore: %q\nnow: %q", before, now)
	}
}
