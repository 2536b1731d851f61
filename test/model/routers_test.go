package model_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// In a world with routers each network has a subnet of its own, and each port a second address in that. The first
// addresses stay the same on all networks, and no router knows them.

const external = "public"

func routers() []string { return []string{"r0", "r1"} }

// routedIP returns an address in the subnet of a network. Number 253 is its gateway.
func (w *world) routedIP(network string, n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(1 + slices.Index(w.names, network)), 0, byte(n + 1)})
}

func externalIP(n int) netip.Addr { return netip.AddrFrom4([4]byte{203, 0, 113, byte(n + 1)}) }

func (w *world) startRouting() {
	w.plane.put(scope(transport.NetworkScope, external), transport.Network{
		ID: external, Revision: w.next(), Segment: transport.Segment{Type: transport.VLAN, PhysicalNetwork: physnet, ID: 200},
		Subnets: []transport.Subnet{{CIDR: netip.PrefixFrom(externalIP(0), 24).Masked(), Gateway: externalIP(253)}},
	})
	for _, network := range w.names {
		w.join(network, pick(w, "router", "r0", "r0", "r0", "r1"))
	}
}

// routed puts a network's record on the router that it belongs to.
func (w *world) routed(n transport.Network) transport.Network {
	gateway := w.routedIP(n.ID, 253)
	n.Router, n.Subnets = w.routerOf[n.ID], []transport.Subnet{{CIDR: netip.PrefixFrom(gateway, 24).Masked(), Gateway: gateway}}
	return n
}

// join moves a network to a router, or to none.
func (w *world) join(network, router string) {
	w.routerOf[network] = router
	for _, id := range routers() {
		w.editRouter(id)
	}
	if n, exists := w.networks[network]; exists {
		n.Revision = w.next()
		w.networks[network] = w.routed(n)
		w.plane.put(scope(transport.NetworkScope, network), w.networks[network])
	}
}

func (w *world) editRouter(id string) {
	r := transport.Router{ID: id, Revision: w.next()}
	for _, network := range w.names {
		if w.routerOf[network] == id {
			r.Networks = append(r.Networks, network)
		}
	}
	if len(r.Networks) > 0 && w.flip("static route") {
		r.Routes = []transport.Route{{Destination: netip.MustParsePrefix("10.9.0.0/16"), NextHop: w.routedIP(r.Networks[0], w.below("hop", ports))}}
	}
	if r.Hosts = pick(w, "gateways", nil, []string{"h1"}, []string{"h2"}, []string{"h2", "h1"}); r.Hosts != nil {
		r.External, r.ExternalIPs = external, []netip.Addr{externalIP(100 + slices.Index(routers(), id))}
	}
	w.plane.put(scope(transport.RouterScope, id), r)
	if w.plane.remove(scope(transport.HostScope, ""), transport.Gateway{Router: id}); slices.Contains(r.Hosts, "h1") {
		w.plane.put(scope(transport.HostScope, ""), transport.Gateway{Router: id})
	}
}

// editFloatingIP gives a port its floating IP on one router, or on none.
func (w *world) editFloatingIP(n int) {
	floating := transport.FloatingIP{ID: fmt.Sprint("f", n), Addr: externalIP(n), Port: portID(n), Fixed: w.routedIP(w.ports[n].Network, n)}
	for _, id := range routers() {
		w.plane.remove(scope(transport.FloatingIPsScope, id), floating)
	}
	if router := w.routerOf[w.ports[n].Network]; router != "" && !w.seldom("remove", 4) {
		w.plane.put(scope(transport.FloatingIPsScope, router), floating)
	}
}

// tellStation tells the routers where a port is now, if it is anywhere.
func (w *world) tellStation(n int) {
	p, bound := w.ports[n]
	for _, network := range w.names {
		station := transport.Station{Port: portID(n), Host: "h1", MAC: p.MAC, IPs: []netip.Addr{w.routedIP(network, n)}}
		if bound && p.Network == network {
			w.plane.put(scope(transport.StationsScope, network), station)
		} else {
			w.plane.remove(scope(transport.StationsScope, network), station)
		}
	}
}

// routerScopes returns all that a router can need.
func (w *world) routerScopes() []transport.Scope {
	all := []transport.Scope{scope(transport.NetworkScope, external), scope(transport.OutletsScope, physnet)}
	for _, id := range routers() {
		all = append(all, scope(transport.RouterScope, id), scope(transport.FloatingIPsScope, id))
	}
	for _, id := range w.names {
		all = append(all, scope(transport.StationsScope, id), scope(transport.NetworkScope, id), scope(transport.EndpointsScope, id))
	}
	return all
}

// wantRoutes offers both routers a real packet from each port to each port of another network. It must arrive if the
// networks share that router and the rules of both ports allow the real addresses, and may arrive nowhere else.
func (w *world) wantRoutes(places map[int]place) {
	for _, from := range slices.Sorted(maps.Keys(places)) {
		for _, to := range slices.Sorted(maps.Keys(places)) {
			for _, router := range routers() {
				if w.ports[from].Network != w.ports[to].Network {
					w.wantRoute(places, from, to, router)
				}
			}
		}
	}
}

func isICMP(f lab.Frame) bool {
	return gopacket.NewPacket(f, layers.LayerTypeEthernet, gopacket.Lazy).Layer(layers.LayerTypeICMPv4) != nil
}

func (w *world) wantRoute(places map[int]place, from, to int, router string) {
	src, dst := w.ports[from], w.ports[to]
	w.requests++
	d := datagram{
		src.MAC, routing.RouterMAC(pipeline.RouterKey(router)),
		netip.AddrPortFrom(w.routedIP(src.Network, from), uint16(1024+w.requests%60_000)), netip.AddrPortFrom(w.routedIP(dst.Network, to), 53),
	}
	token := fmt.Sprint("routed packet ", w.requests, ".")
	frame := lab.UDPFrame(d.srcMAC, d.dstMAC, d.src, d.dst, []byte(token))
	if places[from].tag != 0 {
		frame = frame.Tagged(places[from].tag)
	}
	w.host.inject(places[from].device, frame)

	joined := w.routerOf[src.Network] == router && w.routerOf[dst.Network] == router
	arrived, account := false, func() string { return (&exchange{w: w, places: places}).account(from, d) }
	for _, a := range w.host.arrivals() {
		if !lab.Containing(token)(a.frame) || isICMP(a.frame) { // A router's error quotes the packet.
			continue
		}
		at := slices.IndexFunc(w.boundPorts(), func(n int) bool { return places[n] == a.place })
		if at < 0 {
			w.t.Fatalf("%v comes out at %v, where no port is up", d, a.place)
		}
		receiver := w.ports[w.boundPorts()[at]]
		reachable := receiver.Network == src.Network || joined && receiver.Network == dst.Network
		if !reachable || !w.rulesAllow(src, transport.Egress, d) || !w.rulesAllow(receiver, transport.Ingress, d) {
			w.t.Fatalf("%v from %s reaches %s, and nothing allows it:\n%s", d, src.ID, receiver.ID, account())
		}
		arrived = arrived || receiver.ID == dst.ID
	}
	allowed := joined && w.rulesAllow(src, transport.Egress, d) && w.rulesAllow(dst, transport.Ingress, d)
	if arrived {
		w.tally.routed++
	} else if w.tally.unrouted++; allowed && w.isPlain(src) && w.isPlain(dst) {
		w.t.Fatalf("%v from %s is not routed to %s, and the rules allow it:\n%s", d, src.ID, dst.ID, account())
	}
}
