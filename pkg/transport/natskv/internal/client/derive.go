package client

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// derive returns the records that one source contributes to a scope, or false if they cannot be told.
func (v *view) derive(sc *scope, source string) ([]transport.Record, bool) {
	val, present := sc.main.values[source]
	switch {
	case sc.Kind == transport.EndpointsScope:
		return v.deriveEndpoint(sc, source)
	case sc.Kind == transport.NetworkScope && (val.good || !present):
		return v.deriveNetwork(sc, val)
	case sc.Kind == transport.HostScope && schema.IsNoteKey(source):
		return v.deriveGateway(source), true
	case !present:
		return nil, true
	case sc.Kind == transport.StationsScope:
		return sc.deriveStation(source), true
	case sc.Kind == transport.OutletsScope:
		return []transport.Record{transport.Outlet{Host: schema.HostOfStatusKey(source)}}, true
	case sc.Kind == transport.HostScope:
		if !strings.HasPrefix(source, schema.BoundKey(v.self.host, schema.KindPort, "")) {
			return nil, true
		}
		return []transport.Record{transport.Binding{Port: schema.LastToken(source)}}, true
	case sc.Kind == transport.MembersScope || sc.Kind == transport.FloatingIPsScope:
		return val.shared.Records, true
	case !val.good:
		return v.standIn(sc, val)
	}
	return val.Records(v.deliveryOf(val)), true
}

func (v *view) boundCopy(ref schema.Ref) schema.Record {
	return v.bound.values[schema.BoundKey(v.self.host, ref.Kind, ref.ID)].Record
}

// standIn replaces a record that never had a good value. Kinds that cannot carry a problem stay unknown.
func (v *view) standIn(sc *scope, val value) ([]transport.Record, bool) {
	t, _ := v.catalog.InScope(sc.Kind)
	if t.StandIn == nil {
		return nil, false
	}
	return []transport.Record{t.StandIn(sc.ID, val.revision, val.describeProblem(sc.only))}, true
}

// deriveNetwork withholds a provider network while another host may have its segment for something else.
func (v *view) deriveNetwork(sc *scope, val value) ([]transport.Record, bool) {
	if !val.good {
		v.usage.delivered(sc.ID, wiring{})
		return nil, true
	}
	note := sc.notes.noteAt(schema.NoteKey(schema.ForNetwork, sc.ID, val.Ref()))
	records := val.Records(schema.Delivery{Revision: val.revision, Note: note, Router: sc.routerID()})
	n, _ := records[0].(transport.Network)
	if n.Segment.PhysicalNetwork != "" {
		stale, known := v.verdict(sc.gate, allHosts)
		switch {
		case known:
			n.Withheld = describeStale(n.ID, stale)
		case sc.known: // The change that this is a part of cannot wait.
			n.Withheld = "the hosts that have its segment are being looked up"
		default:
			return nil, false
		}
	}
	var w wiring
	if n.Withheld == "" && n.Segment.Type != transport.Local {
		w = wiring{schema.SegmentReport{Network: n.ID, Revision: n.Revision, Store: v.storeID}, n.Segment}
	}
	v.usage.delivered(n.ID, w)
	return []transport.Record{n}, true
}

// deriveEndpoint handles all sources of an EndpointsScope: the network's ports, the static hosts, and its router's hosts.
func (v *view) deriveEndpoint(sc *scope, source string) ([]transport.Record, bool) {
	if source == routerSource {
		return nil, sc.router == nil || sc.router.complete
	}
	port := sc.main.values[source].shared
	if host, routes := strings.CutPrefix(source, routerSource); routes && sc.router != nil && sc.router.hosts[host] {
		port.Host = host
	}
	if host := v.static.values[source].Resource; host != nil && slices.ContainsFunc(host.References(), func(u schema.Reference) bool {
		return u.To == schema.Ref{Kind: schema.KindNetwork, ID: sc.ID}
	}) {
		port.Host = host.Ref().ID
	}
	if old := sc.tunnels[source]; old != nil {
		delete(sc.tunnels, source)
		sc.released = append(sc.released, old)
	}
	if port.Host == "" || port.Host == v.self.host || !sc.gate.network.Segment.Type.IsTunnel() {
		return nil, true
	}
	peer, known := v.peerAddress(sc, source, port.Host)
	// Once the scope is known, a new endpoint does not wait for the reports.
	if len(port.Records) > 0 && !v.watchReports(sc) && !sc.known {
		return nil, false
	}
	if !peer.IsValid() || peer == v.self.tunnelIP {
		return nil, known
	}
	return sc.endpointsAt(transport.Peer{Addr: peer}, source), true
}

// peerAddress returns the address of a host, and makes source depend on it. The address is invalid if the host has none,
// or may not be a peer of the scope's network.
func (v *view) peerAddress(sc *scope, source, host string) (addr netip.Addr, known bool) {
	static := v.static.values[schema.RecordKey(schema.Ref{Kind: schema.KindHost, ID: host})].Resource
	if static == nil {
		sc.tunnels[source] = v.acquire(sc, statusSide, schema.TunnelKey(host))
	}
	stale, judged := v.verdict(sc.gate, host)
	f, network := sc.tunnels[source], sc.gate.network
	switch {
	case !judged: // What the source gave before may be from before the segment changed, so it cannot stay meanwhile.
		return addr, sc.known
	case len(stale) > 0:
		v.peers.note(network, host, addr)
		return addr, true
	case static != nil:
		return staticAddress(static), true
	case !f.read:
		return addr, false
	case f.values[f.name].good || f.tombstone:
		v.peers.note(network, host, f.values[f.name].tunnel)
	}
	return v.peers.lookup(network, host), true
}

// releaseTunnel also drops the verdict about a host whose last port has left the network. It may be out of date by the
// time that another comes.
func (v *view) releaseTunnel(sc *scope, f *feed) {
	v.release(sc, f)
	if host := schema.LastToken(f.name); f.users[sc] == 0 && !v.static.values[schema.RecordKey(schema.Ref{Kind: schema.KindHost, ID: host})].good {
		delete(sc.gate.verdicts, host)
		delete(sc.gate.due, host)
	}
}

// staticAddress returns the tunnel address of a host resource, whose only record is its Peer.
func staticAddress(host schema.Resource) netip.Addr {
	peer, _ := host.Records(schema.Delivery{})[0].(transport.Peer)
	return peer.Addr
}
