package main

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	// gatewayHost does a site's SNAT. Its other host is hostName.
	gatewayHost = "h2"

	publicNetwork = "public"
	publicSubnet  = "203.0.113.0/24"
	// The last bytes of addresses in publicSubnet.
	worldByte, snatByte, firstFloatingByte = 1, 10, 20

	tenantMTU = 1400
	// siteSubnetBits is the length of every subnet of a site.
	siteSubnetBits = 24
)

func publicIP(last int) netip.Addr { return netip.AddrFrom4([4]byte{203, 0, 113, byte(last)}) }

// controlPlane takes a subject's resources. Both subjects are given the same values, and so get the same topology.
type controlPlane interface {
	// prepare does what a long-lived client would have done already, and returns the call that stores new resources.
	prepare(t *step, r natskv.Resources) (apply func() error)
	remove(t *step, r natskv.Resources)
	// floatingMAC is the MAC at which hostName takes packets for a floating IP.
	floatingMAC(f natskv.FloatingIP) transport.MAC
}

// site is one subject on two hosts, which are both on an external network.
type site struct {
	controlPlane
	beds map[string]*bed
	// world is the external network's gateway. It has no route to a tenant's addresses.
	world *lab.VM
}

// newSite returns a site that has the external network, and a default group that also admits publicSubnet.
func newSite(t *step, s subject) *site {
	l := labtest.New(t)
	hosts := []lab.HostConfig{{Name: hostName, Provider: true}, {Name: gatewayHost, Provider: true}}
	start := startAgentSite
	if s == ovn {
		start = startOVNSite
	}
	made := start(t, l, hosts)
	made.world = labtest.Get(l.AddProviderVM(lab.VMConfig{
		Name: "world", Addrs: []netip.Prefix{netip.PrefixFrom(publicIP(worldByte), siteSubnetBits)},
	}))(t)
	made.add(t, natskv.Resources{Networks: []natskv.Network{{
		ID: publicNetwork, Type: transport.Flat, PhysicalNetwork: cloud.PhysicalNetwork, MTU: 1500,
		Subnets: []natskv.Subnet{{CIDR: prefix(publicSubnet), Gateway: publicIP(worldByte)}},
	}}})
	return made
}

func (s *site) add(t *step, r natskv.Resources) { labtest.Must(t, s.prepare(t, r)()) }

// settle waits until both hosts are idle.
func (s *site) settle(t *step) {
	for _, b := range s.beds {
		b.settle(t)
	}
}

// plug installs guests whose devices exist, and waits until the work that follows is over.
func (s *site) plug(t *step, guests ...guest) {
	byHost := map[string][]port{}
	for _, g := range guests {
		byHost[g.host] = append(byHost[g.host], g.port)
	}
	for host, ports := range byHost {
		s.beds[host].install(t, ports...)
	}
	time.Sleep(s.beds[hostName].deferred)
	s.settle(t)
}

func (s *site) addVM(t *step, g guest) *lab.VM {
	return labtest.Get(s.beds[g.host].host.AddVM(lab.VMConfig{
		Name: g.id, Device: g.device, MAC: g.mac, MTU: tenantMTU,
		Addrs: []netip.Prefix{netip.PrefixFrom(g.ip, siteSubnetBits)}, Gateways: []netip.Addr{g.network.Subnets[0].Gateway},
	}))(t)
}

// countFlows sums every bridge of hostName but the lab's own, since ovsagentd has on three what OVN has on br-int.
func (s *site) countFlows(t *step) (total float64) {
	b := s.beds[hostName]
	for bridge := range strings.FieldsSeq(labtest.Get(b.host.Vsctl("list-br"))(t)) {
		if bridge != lab.UnderlayBridge {
			total += b.countFlowsOn(t, bridge)
		}
	}
	return total
}

// guest is a port with a network to itself.
type guest struct {
	port
	host    string
	network natskv.Network
}

// newGuest returns the nth. Its network is Geneve, which is what OVN uses.
func newGuest(n int, host string) guest {
	address := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{10, byte(1 + n>>8), byte(n), last}) }
	g := guest{port: numbered(n, 1)[0], host: host, network: natskv.Network{
		ID: fmt.Sprint("net-", n), Type: transport.Geneve, SegmentationID: int64(1001 + n), MTU: tenantMTU,
		Subnets: []natskv.Subnet{{CIDR: natskv.Prefix{Prefix: netip.PrefixFrom(address(0), siteSubnetBits)}, Gateway: address(1), DHCP: new(false)}},
	}}
	g.ip = address(2)
	return g
}

// networksOf returns the guests' networks and ports.
func networksOf(guests ...guest) (r natskv.Resources) {
	for _, g := range guests {
		p := g.resource(g.host, defaultGroup)
		p.Network = g.network.ID
		r.Networks, r.Ports = append(r.Networks, g.network), append(r.Ports, p)
	}
	return r
}

func routerOf(id string, guests ...guest) natskv.Router {
	router := natskv.Router{ID: id}
	for _, g := range guests {
		router.Networks = append(router.Networks, g.network.ID)
	}
	return router
}

// edgeRouter is the router that has a way outside.
const edgeRouter = "edge"

// behindEdge returns the guests' networks and ports, on edgeRouter.
func behindEdge(guests ...guest) natskv.Resources {
	r, router := networksOf(guests...), routerOf(edgeRouter, guests...)
	router.External = &natskv.External{Network: publicNetwork, IP: publicIP(snatByte), Hosts: []string{gatewayHost}}
	r.Routers = []natskv.Router{router}
	return r
}

// floatingIP returns the nth, for a guest behind edgeRouter. The addresses come round again after 200.
func floatingIP(n int, g guest) natskv.FloatingIP {
	return natskv.FloatingIP{
		ID: fmt.Sprint("floating-", n), Network: publicNetwork, IP: publicIP(firstFloatingByte + n%200),
		Port: g.id, FixedIP: g.ip, Router: edgeRouter,
	}
}

// agentPlane publishes on one connection to NATS.
type agentPlane struct{ publisher *natskv.Publisher }

func startAgentSite(t *step, l *lab.Lab, hosts []lab.HostConfig) *site {
	c := labtest.Get(cloud.New(t.Context(), l, t.binary))(t)
	t.Cleanup(c.Close)
	conn := labtest.Get(nats.Connect(c.URL, nats.Timeout(lab.Patience)))(t)
	t.Cleanup(conn.Close)
	s := &site{controlPlane: agentPlane{natskv.NewPublisher(conn, natskv.PublisherOptions{})}, beds: map[string]*bed{}}
	for _, config := range hosts {
		h := labtest.Get(c.AddHost(cloud.HostConfig{HostConfig: config}))(t)
		s.beds[h.Name] = launchAgent(t, h)
		if h.Name == hostName {
			profile(t, h.MetricsURL)
		}
	}
	group := newDefaultGroup()
	group.Rules = append(group.Rules, natskv.Rule{Direction: transport.Ingress, RemoteIPPrefix: prefix(publicSubnet)})
	s.add(t, natskv.Resources{SecurityGroups: []natskv.SecurityGroup{group}})
	return s
}

func (a agentPlane) prepare(t *step, r natskv.Resources) func() error {
	return func() error {
		_, err := a.publisher.Apply(t.Context(), r, natskv.ApplyOptions{})
		return err
	}
}

func (a agentPlane) remove(t *step, r natskv.Resources) {
	var refs []natskv.Ref
	for _, f := range r.FloatingIPs {
		refs = append(refs, natskv.Ref{Kind: natskv.KindFloatingIP, ID: f.ID})
	}
	for _, router := range r.Routers {
		refs = append(refs, natskv.Ref{Kind: natskv.KindRouter, ID: router.ID})
	}
	for _, p := range r.Ports {
		refs = append(refs, natskv.Ref{Kind: natskv.KindPort, ID: p.ID})
	}
	for _, n := range r.Networks {
		refs = append(refs, natskv.Ref{Kind: natskv.KindNetwork, ID: n.ID})
	}
	labtest.Get(a.publisher.Delete(t.Context(), refs, natskv.DeleteOptions{}))(t)
}

func (agentPlane) floatingMAC(natskv.FloatingIP) transport.MAC { return routing.HostMAC(hostName) }

// routerMAC is the MAC that ovsagentd gives a router on its networks. OVN is told to use the same.
func routerMAC(id string) transport.MAC { return routing.RouterMAC(pipeline.RouterKey(id)) }
