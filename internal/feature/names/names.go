// Package names is the built-in DNS. A guest on a network that has a domain can resolve the ports of that network, and of
// the other networks of its router. Which names those are follows from its port, never from its query.
package names

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Table sends DNS packets to the agent.
const Table pipeline.Table = 177

// Port is DNS's own.
const Port = 53

// The packets of one port that reach the agent each second, and at once.
const queryRate, queryBurst = 500, 200

// Feature is the registered feature.
type Feature struct {
	// Entries has each port that has a name which a guest here may ask for.
	Entries *graph.Offers[EntryKey, Entry]
	// Calls receives the guests' packets.
	Calls chan wish.Call[View]

	host  *wish.Host
	ports *graph.Derived[string, wish.Condition]
	views *graph.Derived[realm, View]
	zones *graph.Derived[string, Zone]
}

// View is all that a guest can resolve by itself.
type View []Zone

// Zone is the names of one network.
type Zone struct {
	Network, Domain string
	Subnets         []netip.Prefix
	// Known is false while its ports are not.
	Known bool
}

// EntryKey names a port.
type EntryKey struct{ Network, Port string }

// Entry is a port's name within its zone, and its addresses.
type Entry struct {
	Hostname string
	Addrs    []netip.Addr
}

// realm is a router, or else a network that is on none. Its networks see each other's names.
type realm struct{ router, network string }

func (r realm) String() string { return cmp.Or(r.router, r.network) }

func realmOf(n transport.Network) realm {
	if n.Router != "" {
		return realm{router: n.Router}
	}
	return realm{network: n.ID}
}

// Register adds the feature to h.
func Register(h *wish.Host) *Feature {
	f := &Feature{Entries: graph.NewOffers[EntryKey, Entry](h.Graph).Tracked(), Calls: make(chan wish.Call[View], 512), host: h}
	f.ports = graph.NewDerived(h.Graph, "DNS of port", func(v *wish.View, id string, _ wish.Condition) wish.Condition {
		return h.Intercept(v, pipeline.PortKey(id), Table, flows.Meter{Packets: true, Rate: queryRate, Burst: queryBurst}, "DNS is")
	}).Optional()
	f.views = graph.NewDerived(h.Graph, "names of", f.reconcileView)
	f.zones = graph.NewDerived(h.Graph, "names of network", f.reconcileZone)
	h.Integration.Layout.Declare(pipeline.Declaration{
		Table: Table, Name: "DNS", Does: "Sends the packets for the resolver to the agent, through a meter", Default: pipeline.NoDefault(),
		From: []pipeline.Table{pipeline.Source},
	})
	h.Hooks.Segment = append(h.Hooks.Segment, func(v *wish.View, s wish.Segment) wish.Condition {
		if n, _ := wish.Lookup[transport.Network](v, h, transport.NetworkScope, s.Network); n.Domain != "" {
			h.Integration.Install(v, segmentFlows(s.VLAN, n)...)
		}
		return wish.Up()
	})
	h.Hooks.Serve = append(h.Hooks.Serve, func(v *wish.View, p wish.Port) wish.Service {
		if p.Network.Domain == "" {
			return wish.Service{Condition: wish.Up()}
		}
		f.viewFrom(v, p.Network) // So that the names are read before the plug.
		return wish.Service{Condition: f.ports.Get(v, p.Record.ID)}
	})
	h.Hooks.Wired = append(h.Hooks.Wired, func(v *wish.View, p wish.Port, at wish.Attachment, open bool) {
		if open && p.Network.Domain != "" {
			wish.Connect(v, h, Table, p, at, f.Calls, f.viewFrom(v, p.Network))
		}
	})
	return f
}

func segmentFlows(vlan pipeline.VLAN, n transport.Network) []flows.Flow {
	addrs := []netip.Addr{guest.Resolver()}
	for _, s := range n.Subnets {
		if n.Router != "" && s.Gateway.IsValid() {
			addrs = append(addrs, s.Gateway)
		}
	}
	var packets []match.Packet
	for _, addr := range addrs {
		f := match.FamilyOf(addr)
		packets = append(packets,
			f.Protocol(ipproto.UDP).And(match.Address(f.Dst, addr), flows.Eq(flows.UDPDst, Port)),
			f.Protocol(ipproto.TCP).And(match.Address(f.Dst, addr), flows.Eq(flows.TCPDst, Port)))
	}
	return append(wish.Divert(Table, vlan.Is(), packets...), pipeline.AnswerARP(guest.Resolver(), guest.ServiceMAC(), vlan.Is()))
}

// viewFrom returns the view of a network's guests. The records of a network and of its router arrive apart. While the
// router's does not list the network, its other networks may be another tenant's, so the guests see only their own.
func (f *Feature) viewFrom(v *wish.View, n transport.Network) View {
	view := f.views.Keep(v, realmOf(n))
	if slices.ContainsFunc(view, func(z Zone) bool { return z.Network == n.ID }) {
		return view
	}
	own := f.views.Keep(v, realm{network: n.ID})
	if slices.ContainsFunc(view, func(z Zone) bool { return z.Domain == "" }) {
		return append(slices.Clip(own), Zone{})
	}
	return own
}

// reconcileView ends with a zone that has no domain while it is not known which zones there are.
func (f *Feature) reconcileView(v *wish.View, r realm, _ View) (view View) {
	networks := []string{r.network}
	if r.router != "" {
		router, found := wish.Lookup[transport.Router](v, f.host, transport.RouterScope, r.router)
		if networks = router.Networks; found == wish.Unknown {
			return View{{}}
		}
	}
	for _, id := range networks {
		if z := f.zones.Keep(v, id); z.Domain != "" || !z.Known {
			view = append(view, z)
		}
	}
	return view
}

func (f *Feature) reconcileZone(v *wish.View, id string, _ Zone) Zone {
	n, found := wish.Lookup[transport.Network](v, f.host, transport.NetworkScope, id)
	if n.Domain == "" {
		unreadable := f.host.Scopes.Read(v, transport.Scope{Kind: transport.NetworkScope, ID: id}).Unreadable
		return Zone{Known: found != wish.Unknown || unreadable}
	}
	w, state := f.host.Scopes.Need(v, transport.StationsScope, id)
	w.Records.ForEach(v, "name on network "+id+":", func(v *wish.View, record transport.Record) {
		if s, ok := record.(transport.Station); ok {
			f.Entries.Offer(v, EntryKey{id, s.Port}, Entry{guest.Hostname(s.Hostname, s.Port, s.IPs), s.IPs})
		}
	})
	z := Zone{Network: id, Domain: n.Domain, Known: state.IsUp()}
	for _, s := range n.Subnets {
		z.Subnets = append(z.Subnets, s.CIDR)
	}
	return z
}
