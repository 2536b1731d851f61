package model_test

import (
	"fmt"
	"maps"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"

	"pgregory.net/rapid"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The universe is small, so that things are reused, shared and swapped often.
const (
	// Ports from firstSubport on are subports of parent.
	ports, firstSubport, parent = 6, 4, 0
	// addresses is the number of MACs, each with its IP address. Ports on different networks have the same ones.
	addresses = 4
	physnet   = "physnet1"
)

func portID(n int) string   { return fmt.Sprint("p", n) }
func devices() []string     { return []string{"d0", "d1", "d2", "d3", "d4"} }
func groups() []string      { return []string{"g0", "g1"} }
func policies() []string    { return []string{"q0", "q1"} }
func subportTags() []uint16 { return []uint16{100, 101} }
func addressGroup() string  { return "office" }
func scope(kind transport.ScopeKind, id string) transport.Scope {
	return transport.Scope{Kind: kind, ID: id}
}

// segments has the same number in different kinds, and as a subport's tag.
func segments() []transport.Segment {
	return []transport.Segment{
		{Type: transport.VXLAN, ID: 100}, {Type: transport.VLAN, PhysicalNetwork: physnet, ID: 100}, {Type: transport.Geneve, ID: 100},
		{Type: transport.GRE, ID: 100}, {Type: transport.VXLAN, ID: 101}, {Type: transport.VLAN, PhysicalNetwork: physnet, ID: 101},
		{Type: transport.Flat, PhysicalNetwork: physnet}, {Type: transport.Local},
	}
}

// favouriteVLAN is the local VLAN, less one, that an agent gives a segment unless it is taken.
func favouriteVLAN(network string, s transport.Segment) uint64 {
	return uint64(pipeline.KeyOf(network, string(s.Type), s.PhysicalNetwork, strconv.Itoa(int(s.ID)))) % 4094
}

// rivalNetworks returns three names that want the same local VLAN on the first three segments.
func rivalNetworks() []string {
	names := []string{"n0"}
	for i := 1; len(names) < 3; i++ {
		if name := fmt.Sprint("n", i); favouriteVLAN(name, segments()[len(names)]) == favouriteVLAN("n0", segments()[0]) {
			names = append(names, name)
		}
	}
	return names
}

// world is the model: what the control plane wants, and what is plugged.
type world struct {
	*rig
	t     *rapid.T
	host  *host
	plane *plane

	names    []string
	revision uint64
	networks map[string]transport.Network
	ports    map[int]transport.Port
	subports map[uint16]int
	plugged  map[string]int
	// routerOf has the router of each network. It is nil in a world without routers.
	routerOf map[string]string

	// macs and ips have the number of each port's MAC and IP address.
	macs, ips   [ports]int
	connections []connection

	past     past
	everUsed map[transport.Segment]bool
	// vlans has the segments that ever wanted each local VLAN.
	vlans map[uint64][]string
}

// collided reports whether the numbers of the local VLANs may depend on the history.
func (w *world) collided() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(w.vlans)), func(rivals []string) bool { return len(rivals) > 1 })
}

// placeOf returns where a port is attached. Of several devices, that with the highest ofport counts.
func (w *world) placeOf(n int, onSwitch map[string]switchPort) (at place, ok bool) {
	if n >= firstSubport {
		at, ok = w.placeOf(parent, onSwitch)
		for tag, subport := range w.subports {
			if subport == n {
				at.tag = tag
			}
		}
		return at, ok && at.tag != 0
	}
	highest := 0
	for device, holder := range w.plugged {
		if ofport, _ := strconv.Atoi(onSwitch[device].ofport); holder == n && ofport > highest {
			at.device, highest = device, ofport
		}
	}
	return at, highest > 0
}

// pick gives each choice the same chance. rapid's own generators favour the first few, which would starve most actions.
func pick[T any](w *world, label string, from ...T) T {
	return rapid.Custom(func(t *rapid.T) T {
		n := 0
		for range bits.Len(uint(len(from))) + 2 {
			if n *= 2; rapid.Bool().Draw(t, "bit") {
				n++
			}
		}
		return from[n%len(from)]
	}).Draw(w.t, label)
}

func (w *world) below(label string, n int) int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return pick(w, label, numbers...)
}

func (w *world) flip(label string) bool { return rapid.Bool().Draw(w.t, label) }

// seldom is true one time in n.
func (w *world) seldom(label string, n int) bool {
	return pick(w, label, append(make([]bool, n-1), true)...)
}

func (w *world) next() uint64 {
	w.revision++
	return w.revision
}

// store puts a record, or seldom removes it, and reports whether it is there.
func (w *world) store(s transport.Scope, r transport.Record) bool {
	if w.seldom("remove", 12) {
		w.plane.remove(s, r)
		return false
	}
	w.plane.put(s, r)
	return true
}

func (w *world) editNetwork(id string, segment transport.Segment) {
	for other, n := range w.networks {
		if other != id && n.Segment == segment && segment.Type != transport.Local {
			return
		}
	}
	subnet := transport.Subnet{CIDR: netip.MustParsePrefix("10.0.0.0/24"), Gateway: ip(253), DHCP: w.flip("subnet DHCP")}
	if w.flip("routed") {
		subnet.RouterMAC = mac(w.below("router", addresses))
	}
	n := transport.Network{
		ID: id, Revision: w.next(), Segment: segment, QoSPolicy: pick(w, "policy", "", "", "q0"), Subnets: []transport.Subnet{subnet},
	}
	if w.routerOf != nil {
		n = w.routed(n)
	}
	if w.networks[id] = n; !w.store(scope(transport.NetworkScope, id), n) {
		delete(w.networks, id)
	}
}

func (w *world) editPort(n int) {
	p := transport.Port{
		ID: portID(n), Revision: w.next(), Network: w.ports[n].Network, MAC: mac(w.macs[n]), IPs: []netip.Addr{ip(w.ips[n])},
		PortSecurity: w.flip("port security"), AdminUp: !w.seldom("disabled", 12), DHCP: w.flip("DHCP"),
		Groups:    pick(w, "groups", []string{"g0"}, []string{"g0", "g1"}, []string{"g1"}, []string{"g1", "g0"}, nil),
		QoSPolicy: pick(w, "policy", "", "q0", "q1"), DistributedRouter: w.seldom("router", 6),
	}
	if p.Network == "" || w.seldom("move", 4) {
		// Most ports are on one network, so that they have somebody to talk to.
		p.Network = pick(w, "network", append([]string{w.names[0], w.names[0]}, w.names...)...)
	}
	if w.flip("IPv6") {
		p.IPs = append(p.IPs, netip.MustParseAddr(fmt.Sprint("2001:db8::", n+1)))
	}
	if w.seldom("pair", 4) {
		p.AddressPairs = []transport.AddressPair{{MAC: mac(w.below("pair MAC", addresses+1)), Prefix: netip.MustParsePrefix("10.0.0.0/25")}}
	}
	if n >= firstSubport {
		p.Parent = portID(parent)
	}
	if w.routerOf != nil {
		p.IPs = append(p.IPs, w.routedIP(p.Network, n))
	}
	w.ports[n] = p
	w.tellStation(n)
	w.plane.put(scope(transport.PortScope, p.ID), p)
	w.plane.put(scope(transport.HostScope, ""), transport.Binding{Port: p.ID})
}

func (w *world) unbindPort(n int) {
	delete(w.ports, n)
	w.tellStation(n)
	w.plane.remove(scope(transport.PortScope, portID(n)), transport.Port{ID: portID(n)})
	w.plane.remove(scope(transport.HostScope, ""), transport.Binding{Port: portID(n)})
}

// migrate moves a port from this host to another, or the other way.
func (w *world) migrate(n int) {
	endpoint := transport.Endpoint{MAC: mac(w.macs[n]), IPs: []netip.Addr{ip(w.ips[n])}, Peer: pick(w, "peer", w.peers...)}
	if p, here := w.ports[n]; here {
		w.plane.put(scope(transport.EndpointsScope, p.Network), transport.Peer{Addr: endpoint.Peer})
		w.plane.put(scope(transport.EndpointsScope, p.Network), endpoint)
		w.unbindPort(n)
		return
	}
	w.editPort(n)
	w.plane.remove(scope(transport.EndpointsScope, w.ports[n].Network), endpoint)
}

func (w *world) editGroup(id string) {
	g := transport.Group{ID: id, Revision: w.next(), Stateless: w.seldom("stateless", 4)}
	if !w.seldom("no egress", 8) {
		g.Rules = []transport.Rule{{Direction: transport.Egress}}
	}
	for range w.below("rules", 4) {
		r := pick(w, "service", transport.Rule{}, transport.Rule{Protocol: 17, PortMin: 53, PortMax: 53},
			transport.Rule{Protocol: 17, PortMin: 50, PortMax: 70}, transport.Rule{Protocol: 1}, transport.Rule{Protocol: 6, IPv6: true})
		r.Direction = pick(w, "direction", transport.Ingress, transport.Egress)
		switch remote := pick(w, "remote", "g0", "any", "g1", addressGroup(), "prefix"); {
		case remote == addressGroup():
			r.RemoteAddressGroup = remote
		case remote == "prefix" && !r.IPv6:
			r.RemotePrefix = netip.MustParsePrefix("10.0.0.0/30")
		case slices.Contains(groups(), remote):
			r.RemoteGroup = remote
		}
		g.Rules = append(g.Rules, r)
	}
	w.store(scope(transport.GroupScope, id), g)
}

func (w *world) editMember() {
	s := pick(w, "set", scope(transport.MembersScope, "g0"), scope(transport.MembersScope, "g1"),
		scope(transport.AddressGroupScope, addressGroup()))
	prefix := pick(w, "member", "10.0.0.1/32", "10.0.0.2/32", "10.0.0.0/24", "2001:db8::1/128")
	w.toggle(s, transport.Member{Prefix: netip.MustParsePrefix(prefix)})
}

// toggle puts or removes a record, with even chances.
func (w *world) toggle(s transport.Scope, r transport.Record) {
	if w.flip("remove") {
		w.plane.remove(s, r)
	} else {
		w.plane.put(s, r)
	}
}

func (w *world) editEndpoint(network string) {
	s, n, peer := scope(transport.EndpointsScope, network), w.below("address", addresses), pick(w, "peer", w.peers...)
	w.toggle(s, transport.Peer{Addr: peer})
	w.toggle(s, transport.Endpoint{MAC: mac(n), IPs: []netip.Addr{ip(n)}, Peer: peer})
}

func (w *world) editHost() {
	w.toggle(scope(transport.HostScope, ""), pick[transport.Record](w, "record", transport.RouterMAC{MAC: mac(0xd0), Local: true},
		transport.RouterMAC{MAC: mac(addresses)}, transport.Peer{Addr: w.peers[0]}, transport.Peer{Addr: w.peers[1]}))
}

func (w *world) editPolicy(id string) {
	limits := func(label string) transport.Limits {
		return pick(w, label, transport.Limits{Kbps: 1000}, transport.Limits{}, transport.Limits{Kbps: 2000, BurstKbits: 500},
			transport.Limits{Kbps: 1000, PacketsPerSecond: 100}, transport.Limits{PacketsPerSecond: 200})
	}
	w.store(scope(transport.QoSScope, id), transport.QoSPolicy{
		ID: id, Revision: w.next(), Egress: limits("egress"), Ingress: limits("ingress"),
		MarkDSCP: w.flip("mark"), DSCP: pick[uint8](w, "DSCP", 26, 0), MinEgressKbps: pick[uint64](w, "minimum", 0, 0, 500),
	})
}

func (w *world) editTrunk() {
	trunk := transport.Trunk{ID: "t", Revision: w.next(), Parent: portID(parent)}
	clear(w.subports)
	for i, n := range pick(w, "subports", []int{4, 5}, []int{5, 4}, []int{4}, []int{5}, nil) {
		w.subports[subportTags()[i]] = n
		trunk.Subports = append(trunk.Subports, transport.Subport{Port: portID(n), VLAN: subportTags()[i], MAC: mac(w.macs[n])})
	}
	if !w.store(scope(transport.TrunkScope, trunk.Parent), trunk) {
		clear(w.subports)
	}
}

// anyScope draws a scope, whether or not the agent watches it.
func (w *world) anyScope() transport.Scope {
	if w.routerOf != nil && w.flip("of a router") {
		return pick(w, "scope", w.routerScopes()...)
	}
	kind := pick(w, "kind", transport.PortScope, transport.NetworkScope, transport.GroupScope, transport.EndpointsScope, transport.HostScope,
		transport.TrunkScope, transport.QoSScope, transport.MembersScope, transport.AddressGroupScope)
	ids := map[transport.ScopeKind][]string{
		transport.HostScope: {""}, transport.NetworkScope: w.names, transport.EndpointsScope: w.names,
		transport.GroupScope: groups(), transport.MembersScope: groups(), transport.AddressGroupScope: {addressGroup()},
		transport.QoSScope: policies(), transport.TrunkScope: {portID(parent)},
	}
	for n := range ports {
		ids[transport.PortScope] = append(ids[transport.PortScope], portID(n))
	}
	return scope(kind, pick(w, "id", ids[kind]...))
}
