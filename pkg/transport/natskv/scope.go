package natskv

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// self is this host.
type self struct {
	host     string
	tunnelIP netip.Addr
}

// scope derives the records of one watched scope. Each source, which is a key, contributes some records; a change
// recomputes only the sources that it concerns.
type scope struct {
	transport.Scope
	// main is the feed that the scope is made from. It is nil for a scope that is always empty.
	main *feed
	// only is the single key of main that the scope reads, if it does not read all.
	only string
	// tunnels has the feed from which each remote port's host gets its address.
	tunnels map[string]*feed
	// stale has the sources to recompute, and unknown those that cannot be computed yet.
	stale, unknown map[string]bool
	records        recordSet
	// known says that the scope has had its first snapshot.
	known    bool
	watchers []*watcher
}

type watcher struct {
	deliver func(transport.Update)
}

// watch starts delivering a scope, and returns the function that stops it.
func (v *view) watch(s transport.Scope, deliver func(transport.Update)) (stop func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if s.Kind == transport.HostScope {
		s.ID = ""
	}
	sc, w := v.scopes[s], &watcher{deliver}
	if sc == nil {
		sc = v.open(s)
	}
	if sc.watchers = append(sc.watchers, w); sc.known {
		deliver(sc.records.snapshot())
	}
	v.flush()
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if sc.watchers = slices.DeleteFunc(sc.watchers, func(o *watcher) bool { return o == w }); len(sc.watchers) == 0 {
			v.close(sc)
		}
	}
}

func (v *view) open(s transport.Scope) *scope {
	sc := &scope{Scope: s, stale: map[string]bool{}, unknown: map[string]bool{}}
	v.scopes[s], v.dirty[sc] = sc, true
	if s.Kind != transport.HostScope && !isID(s.ID) { // No resource can have that ID.
		return sc
	}
	name := ""
	switch kind, single := kindOf(s.Kind); {
	case single:
		sc.only = Ref{kind, s.ID}.keyOn(v.self.host)
	case s.Kind == transport.AddressGroupScope:
		sc.only = recordKey(Ref{KindAddressGroup, s.ID})
	case s.Kind == transport.HostScope:
		name = v.bound.name
	case s.Kind == transport.MembersScope:
		name = useKey(Ref{KindSecurityGroup, s.ID}, Ref{KindPort, "*"})
	case s.Kind == transport.EndpointsScope:
		name, sc.tunnels = useKey(Ref{KindNetwork, s.ID}, Ref{KindPort, "*"}), map[string]*feed{}
		v.markAll(sc, v.acquire(sc, desiredSide, v.static.name))
	default:
		return sc
	}
	if sc.only != "" {
		name = feedOf(sc.only)
	}
	sc.main = v.acquire(sc, desiredSide, name)
	v.markAll(sc, sc.main)
	return sc
}

func (v *view) close(sc *scope) {
	for _, f := range sc.tunnels {
		v.release(sc, f)
	}
	if sc.tunnels != nil {
		v.release(sc, v.static)
	}
	if sc.main != nil {
		v.release(sc, sc.main)
	}
	delete(v.scopes, sc.Scope)
}

func (v *view) markAll(sc *scope, f *feed) {
	if sc.only != "" {
		sc.stale[sc.only] = true
		return
	}
	for k := range f.facts {
		sc.stale[k] = true
	}
}

// markStale notes which sources depend on key k of f. An empty k means that f has become known.
func (v *view) markStale(sc *scope, f *feed, k string) {
	v.dirty[sc] = true
	switch {
	case sc.only != "":
		sc.stale[sc.only] = true
	case k == "":
		// flush tries the unknown sources again.
	case f == sc.main:
		sc.stale[k] = true
	default: // A host's tunnel address.
		if f == v.static {
			sc.stale[k] = true
		}
		if host := lastToken(k); f.read {
			for source, port := range sc.main.facts {
				if port.addresses.Host == host {
					sc.stale[source] = true
				}
			}
		}
	}
}

// flush recomputes what is stale and delivers the differences, one update for each scope.
func (v *view) flush() {
	for sc := range v.dirty {
		delete(v.dirty, sc)
		if sc.main != nil && !sc.main.read || sc.tunnels != nil && !v.static.read {
			continue
		}
		for source := range sc.unknown {
			sc.stale[source] = true
		}
		for source := range sc.stale {
			if records, known := v.derive(sc, source); known {
				delete(sc.unknown, source)
				sc.records.set(source, records)
			} else {
				sc.unknown[source] = true
			}
		}
		sc.stale = map[string]bool{} // Clearing would keep, and later walk, the room of the largest change.
		v.deliver(sc)
	}
	v.dirty = map[*scope]bool{}
}

func (v *view) deliver(sc *scope) {
	u := sc.records.changes()
	if !sc.known {
		u = sc.records.snapshot()
		if sc.only != "" && len(sc.unknown) > 0 {
			for _, w := range sc.watchers {
				w.deliver(transport.Update{Unreadable: true})
			}
		}
		// A port that the host has not heard of may have been bound during the outage.
		if len(sc.unknown) > 0 || len(u.Put) == 0 && sc.main == v.bound && !v.current {
			return
		}
		sc.known = true
	}
	if u.Snapshot || len(u.Put)+len(u.Delete) > 0 {
		for _, w := range sc.watchers {
			w.deliver(u)
		}
	}
}

// derive returns the records that one source contributes to a scope, or false if they cannot be told.
func (v *view) derive(sc *scope, source string) ([]transport.Record, bool) {
	f, present := sc.main.facts[source]
	switch {
	case sc.Kind == transport.EndpointsScope:
		return v.deriveEndpoint(sc, source)
	case !present:
		return nil, true
	case sc.Kind == transport.HostScope:
		if !strings.HasPrefix(source, boundKey(v.self.host, KindPort, "")) {
			return nil, true
		}
		return []transport.Record{transport.Binding{Port: lastToken(source)}}, true
	case sc.Kind == transport.MembersScope:
		return toMembers(f.addresses), true
	case !f.good:
		return deriveProblem(sc.Scope, f)
	}
	var records []transport.Record
	switch r := f.resource.(type) {
	case Port:
		records = append(records, toPort(r, f.Parent, f.revision))
	case Network:
		records = append(records, toNetwork(r, f.revision))
	case SecurityGroup:
		records = append(records, toGroup(r, f.revision))
	case QoSPolicy:
		records = append(records, toQoSPolicy(r, f.revision))
	case Trunk:
		records = append(records, v.deriveTrunk(r, f.revision))
	case AddressGroup:
		for _, p := range r.Addresses {
			records = append(records, transport.Member{Prefix: p.Prefix})
		}
	}
	return records, true
}

// deriveProblem stands in for a record that never had a good value. Kinds that cannot carry a problem stay unknown.
func deriveProblem(s transport.Scope, f fact) ([]transport.Record, bool) {
	problem := "undecodable record in the store: " + f.problem
	if s.Kind == transport.PortScope {
		return []transport.Record{transport.Port{ID: s.ID, Revision: f.revision, Problem: problem}}, true
	}
	if s.Kind == transport.GroupScope {
		return []transport.Record{transport.Group{ID: s.ID, Revision: f.revision, Problem: problem}}, true
	}
	return nil, false
}

// deriveTrunk leaves out a subport until its own record has arrived, which is what gives its MAC.
func (v *view) deriveTrunk(t Trunk, revision uint64) transport.Trunk {
	out := transport.Trunk{ID: t.ID, Revision: revision, Parent: t.Port}
	for _, s := range t.Subports {
		f := v.bound.facts[boundKey(v.self.host, KindPort, s.Port)]
		if port, ok := f.resource.(Port); ok && f.Parent == t.Port {
			out.Subports = append(out.Subports, transport.Subport{Port: s.Port, VLAN: narrow[uint16](s.VLAN), MAC: port.MAC})
		}
	}
	return out
}

// deriveEndpoint handles both sources of an EndpointsScope: the network's ports, and the static hosts.
func (v *view) deriveEndpoint(sc *scope, source string) ([]transport.Record, bool) {
	if h, ok := v.static.facts[source].resource.(Host); ok {
		if !slices.Contains(h.Networks, sc.ID) || h.ID == v.self.host || h.TunnelIP == v.self.tunnelIP {
			return nil, true
		}
		return []transport.Record{transport.Peer{Addr: h.TunnelIP}}, true
	}
	if old := sc.tunnels[source]; old != nil {
		delete(sc.tunnels, source)
		defer v.release(sc, old)
	}
	port := sc.main.facts[source].addresses
	if port.Host == "" || port.Host == v.self.host {
		return nil, true
	}
	var peer netip.Addr
	if h, ok := v.static.facts[recordKey(Ref{KindHost, port.Host})].resource.(Host); ok {
		peer = h.TunnelIP
	} else {
		f := v.acquire(sc, statusSide, tunnelKey(port.Host))
		if sc.tunnels[source] = f; !f.read {
			return nil, false
		}
		peer = f.facts[f.name].tunnel
	}
	if !peer.IsValid() || peer == v.self.tunnelIP {
		return nil, true
	}
	return []transport.Record{transport.Peer{Addr: peer}, transport.Endpoint{MAC: port.MAC, IPs: port.IPs, Peer: peer}}, true
}
