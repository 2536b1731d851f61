// Package router routes between networks on the sender's host, in flows. The agent is needed only for ICMP errors, and
// to ask for the MAC of an address that no record places.
//
//	port, or this host as a gateway --> router --> each network --> its neighbours --> each port of it
package router

import (
	"iter"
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
	// Host is this host's name. Without one the feature is off, as under a control plane that has routers of its own.
	Host string
	// Userspace says that the datapath is not the kernel's. It can turn a neighbour solicitation into its answer.
	Userspace bool
}

// Feature is the registered feature.
type Feature struct {
	// Addresses has what the agent needs to speak for each router.
	Addresses *graph.Offers[pipeline.Key, Addresses]
	// HostMAC is the source of what this host routes.
	HostMAC transport.MAC

	host      *wish.Host
	userspace bool
	routers   *graph.Derived[string, wish.Condition]
	stations  *graph.Derived[stationsKey, wish.Condition]
	ports     *graph.Derived[portKey, portState]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{Addresses: graph.NewOffers[pipeline.Key, Addresses](h.Graph).Tracked(), HostMAC: routing.HostMAC(o.Host), host: h, userspace: o.Userspace}
	if o.Host == "" {
		return f
	}
	f.routers = graph.NewDerived(h.Graph, "router", f.reconcileRouter).Optional()
	f.stations = graph.NewDerived(h.Graph, "neighbours on network", f.reconcileStations)
	f.ports = graph.NewDerived(h.Graph, "routing of port", f.reconcilePort).Optional()
	h.Integration.Layout.Declare(tables()...)
	h.Integration.Fixed = slices.Concat(h.Integration.Fixed, fixedFlows(f.HostMAC), neighbourFlows(o.Userspace))

	h.Hooks.HostRecord = append(h.Hooks.HostRecord, func(v *wish.View, record transport.Record) {
		if gateway, ok := record.(transport.Gateway); ok {
			f.routers.Keep(v, gateway.Router)
		}
	})
	h.Hooks.Serve = append(h.Hooks.Serve, f.serve)
	h.Hooks.Neighbours = append(h.Hooks.Neighbours, func(v *wish.View, vlan pipeline.VLAN) { h.Integration.Install(v, learnOn(vlan)) })
	return f
}

// States yields the routers of this host, each with what it lacks.
func (f *Feature) States() iter.Seq2[string, wish.Condition] {
	if f.routers == nil {
		return func(func(string, wish.Condition) bool) {}
	}
	return f.routers.All()
}

type portKey struct {
	port   string
	router string
}

func (k portKey) String() string { return k.port }

type portState struct {
	wish.Condition
	// settled says that the port may be open, and so must not be made to wait any more.
	settled bool
}

func (f *Feature) serve(v *wish.View, p wish.Port) wish.Service {
	if p.Network.Router == "" {
		return wish.Service{Condition: wish.Up()}
	}
	return wish.Service{Condition: f.ports.Get(v, portKey{p.Record.ID, p.Network.Router}).Condition}
}

// reconcilePort keeps a port's router on this host. A new port waits for it, so that `up` means routed.
func (f *Feature) reconcilePort(v *wish.View, k portKey, last portState) portState {
	h, key := f.host, pipeline.PortKey(k.port)
	if meter, ok := h.Meter(v, key, routing.Punt, routing.PuntLimit()); ok {
		h.Integration.Install(v, routing.Punt.Flow(pipeline.Normal, key.In(pipeline.RegPort)).Do(flows.ToController(meter)))
	}
	state := f.routers.Get(v, k.router)
	if state.IsUp() {
		return portState{state, true}
	}
	report, _ := h.PortReports.One(k.port)
	if last.settled || state.Unreadable || !state.IsWaiting() || report.Status.State == transport.Up {
		return portState{wish.UpWithout("it may not be routed: " + state.Reason), true}
	}
	return portState{Condition: state}
}

// reconcileRouter wires all that is known of a router. After a start it keeps the flows that it had, until the
// answers are in.
func (f *Feature) reconcileRouter(v *wish.View, id string, _ wish.Condition) wish.Condition {
	h, key := f.host, pipeline.RouterKey(id)
	record, found := wish.Lookup[transport.Router](v, h, transport.RouterScope, id)
	state := wish.UpWithout("router " + id + " does not exist")
	switch found {
	case wish.Unknown:
		state = h.Scopes.Lack(v, transport.Scope{Kind: transport.RouterScope, ID: id})
	case wish.Present:
		state = f.wire(v, wish.Router{Router: record, Key: key})
	case wish.Absent:
	}
	if found != wish.Unknown && (!state.IsWaiting() || !h.Starting(v)) {
		h.Integration.Define(v, key)
	} else if h.Integration.Retain(v, key) || h.Integration.State(v).Held {
		h.Integration.Await(v, state)
	}
	return state
}

func (f *Feature) wire(v *wish.View, r wish.Router) wish.Condition {
	h := f.host
	var states []wish.Condition
	for _, id := range r.Networks {
		link, state := f.link(v, id)
		if states = append(states, state); link.ID != "" {
			r.Links, r.MTUs = append(r.Links, link), append(r.MTUs, routing.MTUOf(link.Network))
		}
		if link.VLAN != 0 {
			states = append(states, f.stations.Get(v, stationsKey{r.Key, id, link.VLAN, routing.MTUOf(link.Network)}))
		}
	}
	if r.External != "" {
		link, state := f.link(v, r.External)
		r.Outside, r.MTUs, states = link, append(r.MTUs, routing.MTUOf(link.Network)), append(states, state)
	}
	if r.MTUs = slices.Compact(slices.Sorted(slices.Values(r.MTUs))); len(r.MTUs) > 0 {
		r.WidestMTU = slices.Max(r.MTUs)
	}
	if state := gravest(states); state.IsWaiting() && h.Starting(v) && h.Integration.Retain(v, r.Key) {
		return state // Flows made from a part of its networks would replace some that are right.
	}
	h.Integration.Install(v, routerFlows(r, f.HostMAC)...)
	for _, l := range r.Links {
		if f.userspace && l.VLAN != 0 {
			h.Integration.Install(v, routing.KeepTogether(routing.Fits, r.Key, l.VLAN, routing.MTUOf(l.Network), r.MTUs)...)
		}
	}
	if meter, ok := h.Meter(v, r.Key, routing.PuntShared, routing.PuntLimit()); ok {
		h.Integration.Install(v, routing.PuntShared.Flow(pipeline.Normal, r.Key.In(pipeline.RegPort)).Do(flows.ToController(meter)))
	}
	f.Addresses.Offer(v, r.Key, addressesOf(r))
	for _, hook := range h.Hooks.Router {
		states = append(states, hook(v, r))
	}
	return gravest(states)
}

// gravest names what is on its way before what is unreadable, since only the first is worth waiting for.
func gravest(states []wish.Condition) wish.Condition {
	if i := slices.IndexFunc(states, func(c wish.Condition) bool { return c.IsWaiting() && !c.Unreadable }); i >= 0 {
		return states[i]
	}
	return wish.Worst(states...)
}

// link brings one of a router's networks onto this host, if the host can carry it.
func (f *Feature) link(v *wish.View, id string) (wish.Link, wish.Condition) {
	h := f.host
	network, found := wish.Lookup[transport.Network](v, h, transport.NetworkScope, id)
	if found != wish.Present {
		_, state := h.Scopes.Need(v, transport.NetworkScope, id)
		return wish.Link{}, state
	}
	segment := h.Segments.Get(v, stored.SegmentOf(id, network.Segment))
	link := wish.Link{Network: network, VLAN: segment.VLAN}
	if segment.VLAN == 0 || !segment.Type.IsTunnel() {
		return link, wish.Up()
	}
	h.AwaitEndpoints(v, segment)
	_, state := h.Scopes.Need(v, transport.EndpointsScope, id)
	return link, state
}

type stationsKey struct {
	router  pipeline.Key
	network string
	vlan    pipeline.VLAN
	mtu     uint16
}

func (k stationsKey) String() string { return k.network }

// reconcileStations tells a router what the records say of the addresses on one of its networks.
func (f *Feature) reconcileStations(v *wish.View, k stationsKey, _ wish.Condition) wish.Condition {
	h := f.host
	h.Integration.Install(v, learnOn(k.vlan))
	w, state := h.Scopes.Need(v, transport.StationsScope, k.network)
	w.Records.ForEach(v, "neighbour on network "+k.network+":", func(v *wish.View, record transport.Record) {
		if s, ok := record.(transport.Station); ok {
			h.Integration.Install(v, stationFlows(k.router, k.vlan, s)...)
			h.Stations.Offer(v, wish.RouterPort{Router: k.router, Port: s.Port}, wish.RoutedStation{Station: s, MTU: k.mtu})
		}
	})
	return state
}
