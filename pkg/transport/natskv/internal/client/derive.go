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
	case !present:
		return nil, true
	case sc.Kind == transport.HostScope:
		if !strings.HasPrefix(source, schema.BoundKey(v.self.host, schema.KindPort, "")) {
			return nil, true
		}
		return []transport.Record{transport.Binding{Port: schema.LastToken(source)}}, true
	case sc.Kind == transport.MembersScope:
		return val.shared.Records, true
	case !val.good:
		return v.standIn(sc, val)
	}
	return val.Records(schema.Delivery{Revision: val.revision, Placement: val.Placement, Bound: v.boundCopy}), true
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

// deriveEndpoint handles both sources of an EndpointsScope: the network's ports, and the static hosts.
func (v *view) deriveEndpoint(sc *scope, source string) ([]transport.Record, bool) {
	if host := v.static.values[source].Resource; host != nil {
		peer := staticAddress(host)
		joins := slices.ContainsFunc(host.References(), func(u schema.Reference) bool {
			return u.To == schema.Ref{Kind: schema.KindNetwork, ID: sc.ID}
		})
		if !joins || host.Ref().ID == v.self.host || peer == v.self.tunnelIP {
			return nil, true
		}
		return []transport.Record{transport.Peer{Addr: peer}}, true
	}
	if old := sc.tunnels[source]; old != nil {
		delete(sc.tunnels, source)
		defer v.release(sc, old)
	}
	port := sc.main.values[source].shared
	if port.Host == "" || port.Host == v.self.host {
		return nil, true
	}
	peer, known := v.tunnelAddress(sc, source, port.Host)
	if !peer.IsValid() || peer == v.self.tunnelIP {
		return nil, known
	}
	records := []transport.Record{transport.Peer{Addr: peer}}
	for _, r := range port.Records {
		if endpoint, ok := r.(transport.Endpoint); ok {
			endpoint.Peer = peer
			records = append(records, endpoint)
		}
	}
	return records, true
}

// tunnelAddress returns the address of a host, which is invalid if it has none, and makes source depend on it.
func (v *view) tunnelAddress(sc *scope, source, host string) (addr netip.Addr, known bool) {
	if static := v.static.values[schema.RecordKey(schema.Ref{Kind: schema.KindHost, ID: host})].Resource; static != nil {
		return staticAddress(static), true
	}
	f := v.acquire(sc, statusSide, schema.TunnelKey(host))
	sc.tunnels[source] = f
	return f.values[f.name].tunnel, f.read
}

// staticAddress returns the tunnel address of a host resource, whose only record is its Peer.
func staticAddress(host schema.Resource) netip.Addr {
	peer, _ := host.Records(schema.Delivery{})[0].(transport.Peer)
	return peer.Addr
}
