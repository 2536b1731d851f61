// Package outside connects routers to their external networks.
//
// A floating IP is a rewrite without state, on its port's host if that has the external network. All else goes to the
// router's gateway MAC, which one of its gateway hosts has at a time. That host masquerades IPv4, and routes IPv6.
//
//	router --> external network
//	       \-> floating IPs of router --> each floating IP
package outside

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options are the host's choices.
type Options struct {
	// Host is this host's name. Without one the feature is off.
	Host string
	// Userspace says that the datapath is not the kernel's.
	Userspace bool
}

// Feature is the registered feature.
type Feature struct {
	// Seats has the routers that this host may be the gateway of.
	Seats *graph.Offers[pipeline.Key, Seat]
	// Announced has the external addresses that this host may answer for.
	Announced *graph.Offers[Address, Announcement]
	// Masquerades has the router of each conntrack zone that is for SNAT.
	Masquerades *graph.Offers[pipeline.VLAN, string]
	// HostMAC is the source of what this host routes.
	HostMAC transport.MAC

	host      *wish.Host
	name      string
	userspace bool
	wires     *graph.Derived[wire, struct{}]
	floating  *graph.Derived[side, wish.Condition]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{
		Seats: graph.NewOffers[pipeline.Key, Seat](h.Graph).Tracked(), Announced: graph.NewOffers[Address, Announcement](h.Graph).Tracked(),
		Masquerades: graph.NewOffers[pipeline.VLAN, string](h.Graph),
		HostMAC:     routing.HostMAC(o.Host), host: h, name: o.Host, userspace: o.Userspace,
	}
	if o.Host == "" {
		return f
	}
	f.wires = graph.NewDerived(h.Graph, "external network", f.reconcileWire)
	f.floating = graph.NewDerived(h.Graph, "floating IPs of router", f.reconcileFloating)
	h.Integration.Layout.Declare(tables()...)
	h.Integration.Layout.Lead(leads())
	h.Integration.Fixed = slices.Concat(h.Integration.Fixed, fixedFlows(), controlFlows(f.HostMAC))
	h.Hooks.Router = append(h.Hooks.Router, f.connect)
	return f
}

// wire is an external network on this host, which any number of routers share.
type wire struct {
	network string
	vlan    pipeline.VLAN
}

func (w wire) String() string { return w.network }

// key stands for the network in RegRouter, until a frame's router is found.
func (w wire) key() pipeline.Key { return pipeline.KeyOf("external", w.network) }

// side is a router's external side on this host.
type side struct {
	wire
	id              string
	router          pipeline.Key
	physicalNetwork string
	host            transport.MAC
	// isGateway says that this host is among the router's, whether or not it has the addresses now.
	isGateway bool
	// mtu is the external network's.
	mtu uint16
}

func (s side) String() string { return s.id }

func (f *Feature) reconcileWire(v *wish.View, w wire, _ struct{}) struct{} {
	h := f.host
	// What was found for it includes the flows of each of its routers, so it goes once they have all been heard of.
	if !h.Starting(v) {
		h.Integration.Define(v, w.key())
	}
	h.Integration.Install(v, wireFlows(w, f.HostMAC)...)
	for _, hook := range h.Hooks.Neighbours {
		hook(v, w.vlan)
	}
	f.meter(v, w.key(), routing.PuntShared, routing.PuntLimit())
	f.meter(v, w.key(), Heard, heardLimit())
	return struct{}{}
}

// meter has a table send the frames of a router or an external network to the agent.
func (f *Feature) meter(v *wish.View, key pipeline.Key, t pipeline.Table, limit flows.Meter) {
	if meter, ok := f.host.Meter(v, key, t, limit); ok {
		f.host.Integration.Install(v, t.Flow(pipeline.Normal, key.In(pipeline.RegPort)).Do(flows.ToController(meter)))
	}
}

// connect gives a router its way outside.
func (f *Feature) connect(v *wish.View, r wish.Router) wish.Condition {
	if r.Outside.ID == "" {
		return wish.Up()
	}
	h := f.host
	s := side{
		wire: wire{r.Outside.ID, r.Outside.VLAN}, id: r.ID, router: r.Key, physicalNetwork: r.Outside.Segment.PhysicalNetwork,
		host: f.HostMAC, mtu: routing.MTUOf(r.Outside.Network),
	}
	h.Integration.Install(v, routeFlows(r)...)
	if s.vlan == 0 {
		if slices.Contains(r.Hosts, f.name) {
			return wish.UpWithout(fmt.Sprintf("this host cannot be the gateway of router %s, as it cannot carry network %s", r.ID, r.External))
		}
		return wish.Up()
	}
	f.wires.Get(v, s.wire)
	if f.userspace {
		h.Integration.Install(v, routing.KeepTogether(sized, r.Key, s.vlan, s.mtu, r.MTUs)...)
	}
	s.isGateway = slices.Contains(r.Hosts, f.name)
	state := f.floating.Get(v, s)
	if s.isGateway {
		state = wish.Worst(state, f.standForGateway(v, r, s))
	}
	return state
}

// standForGateway installs all that the gateway needs. Which host uses it is up to the table Owner.
func (f *Feature) standForGateway(v *wish.View, r wish.Router, s side) wish.Condition {
	h := f.host
	seat := seatOf(r)
	h.Integration.Install(v, slices.Concat(gatewayFlows(s, len(r.Hosts) == 1), hearingFlows(s, seat.Hosts))...)
	f.meter(v, r.Key, Heard, heardLimit())
	f.Seats.Offer(v, r.Key, seat)
	for _, addr := range r.ExternalIPs {
		h.Integration.Install(v, f.answerFor(v, s, addr, true)...)
		if addr.Is6() {
			h.Integration.Install(v, ipv6Flows(s)...)
			continue
		}
		// The zone goes by the address, since a connection keeps the one that it began with.
		key := pipeline.KeyOf("masquerade", r.ID, addr.String())
		zone := h.VLANs.Take(v, key)
		if zone == nil {
			return wish.UpWithout(fmt.Sprintf("router %s translates nothing here: all %d local VLANs are in use", r.ID, pipeline.LastVLAN))
		}
		h.Zones.Offer(v, pipeline.VLAN(zone.Value), struct{}{})
		f.Masquerades.Offer(v, pipeline.VLAN(zone.Value), r.ID)
		h.Integration.Install(v, stored.Record(stored.VLANs, key, zone.Value))
		h.Integration.Install(v, masqueradeFlows(s, addr, pipeline.VLAN(zone.Value), narrowestMTU(r))...)
	}
	return wish.Up()
}

// narrowestMTU is what a reply must fit. Which network it is for is known only once it is translated, and an error about
// it must quote it as it was before.
func narrowestMTU(r wish.Router) uint16 {
	mtu := r.WidestMTU
	for _, l := range r.Links {
		mtu = min(mtu, routing.MTUOf(l.Network))
	}
	return mtu
}

// answerFor has this host answer for an external address: as the router's gateway, or under its own MAC.
func (f *Feature) answerFor(v *wish.View, s side, addr netip.Addr, asGateway bool) []flows.Flow {
	a := Announcement{Router: s.router, Wire: s.key(), MAC: s.host}
	if asGateway {
		a.MAC = routing.GatewayMAC(s.router)
	}
	f.Announced.Offer(v, Address{s.vlan, addr}, a)
	return ownFlows(s, addr, a.MAC, asGateway)
}

// reconcileFloating wires the floating IPs of a router whose external network this host has.
func (f *Feature) reconcileFloating(v *wish.View, s side, _ wish.Condition) wish.Condition {
	w, state := f.host.Scopes.Need(v, transport.FloatingIPsScope, s.id)
	if s.isGateway {
		_, outlets := f.host.Scopes.Need(v, transport.OutletsScope, s.physicalNetwork)
		state = wish.Worst(state, outlets)
	}
	w.Records.ForEach(v, "floating IP", func(v *wish.View, record transport.Record) {
		if ip, ok := record.(transport.FloatingIP); ok && ip.Addr.Is4() {
			f.reconcileFloatingIP(v, s, ip)
		}
	})
	return state
}

// reconcileFloatingIP serves an address on its port's host. A gateway translates for all of them, so that nothing is
// lost while one changes places, but answers only for those whose port is on no host with the external network.
func (f *Feature) reconcileFloatingIP(v *wish.View, s side, ip transport.FloatingIP) {
	h := f.host
	stations := h.Stations.All(v, wish.RouterPort{Router: s.router, Port: ip.Port})
	if len(stations) != 1 {
		return
	}
	port := stations[0]
	if first := slices.IndexFunc(port.IPs, netip.Addr.Is4); first < 0 {
		return
	} else if !slices.Contains(port.IPs, ip.Fixed) {
		ip.Fixed = port.IPs[first]
	}
	if port.Host == f.name {
		h.Integration.Install(v, slices.Concat(floatingFlows(s, ip, port.MTU, false), f.answerFor(v, s, ip.Addr, false))...)
	}
	if !s.isGateway {
		return
	}
	h.Integration.Install(v, floatingFlows(s, ip, port.MTU, true)...)
	outlets := h.Scopes.Read(v, transport.Scope{Kind: transport.OutletsScope, ID: s.physicalNetwork})
	if _, servesItself := outlets.Records.Get(v, port.Host); outlets.Known && !servesItself && port.Host != f.name {
		h.Integration.Install(v, f.answerFor(v, s, ip.Addr, true)...)
	}
}
