package client

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/recordset"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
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
	// notes has those to the scope's network, or to all hosts, if it needs them.
	notes *feed
	// router is the one that the network of an EndpointsScope is on.
	router *routerHosts
	// tunnels has the feed from which each remote port's host gets its address.
	tunnels map[string]*feed
	// reports has the segment reports of a tunnel network, once it has a remote port.
	reports *feed
	// released has those that sources have let go of in this change. They stay until its end, as another may take them up.
	released []*feed
	// gate is set for the two scopes of a network.
	gate *gate
	// stale has the sources to recompute, and unknown those that cannot be computed yet.
	stale, unknown map[string]bool
	records        recordset.Set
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
		deliver(sc.records.Snapshot())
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
	if s.Kind != transport.HostScope && !schema.IsID(s.ID) && (s.Kind != transport.OutletsScope || !schema.IsName(s.ID)) { // No resource can have that ID.
		return sc
	}
	name, from := "", desiredSide
	switch t, single := v.catalog.InScope(s.Kind); {
	case single:
		sc.only = v.catalog.KeyOn(v.self.host, schema.Ref{Kind: t.Kind, ID: s.ID})
	case s.Kind == transport.HostScope:
		name = v.bound.name
		v.markAll(sc, v.notes)
	case s.Kind == transport.MembersScope:
		name = schema.UseKey(schema.Ref{Kind: schema.KindSecurityGroup, ID: s.ID}, schema.Ref{Kind: schema.KindPort, ID: "*"})
	case s.Kind == transport.EndpointsScope:
		name, sc.tunnels, sc.stale[routerSource] = portsOf(s.ID), map[string]*feed{}, true
		v.markAll(sc, v.acquire(sc, desiredSide, v.static.name))
	case s.Kind == transport.StationsScope:
		name, sc.notes = portsOf(s.ID), v.acquire(sc, desiredSide, schema.NotesTo(schema.ForStations, s.ID))
	case s.Kind == transport.FloatingIPsScope:
		name = schema.UseKey(schema.Ref{Kind: schema.KindRouter, ID: s.ID}, schema.Ref{Kind: schema.KindFloatingIP, ID: "*"})
	case s.Kind == transport.OutletsScope:
		name, from = schema.OutletKey("*", s.ID), statusSide
	default:
		return sc
	}
	if s.Kind == transport.NetworkScope || s.Kind == transport.EndpointsScope {
		sc.gate, sc.notes = v.openGate(s.ID), v.acquire(sc, desiredSide, schema.NotesTo(schema.ForNetwork, s.ID))
	}
	if s.Kind == transport.GroupScope {
		sc.notes = v.acquire(sc, desiredSide, v.common.name)
	}
	if sc.only != "" {
		name = feedOf(sc.only)
	}
	sc.main = v.acquire(sc, from, name)
	v.markAll(sc, sc.main)
	return sc
}

// portsOf returns the feed of a network's ports.
func portsOf(network string) string {
	return schema.UseKey(schema.Ref{Kind: schema.KindNetwork, ID: network}, schema.Ref{Kind: schema.KindPort, ID: "*"})
}

func (v *view) close(sc *scope) {
	v.setRouter(sc, "")
	for _, f := range sc.tunnels {
		v.releaseTunnel(sc, f)
	}
	if sc.tunnels != nil {
		v.release(sc, v.static)
	}
	for _, f := range []*feed{sc.reports, sc.notes, sc.main} {
		if f != nil {
			v.release(sc, f)
		}
	}
	delete(v.scopes, sc.Scope)
	delete(v.dirty, sc)
	if sc.gate != nil {
		v.closeGate(sc.gate)
	}
}

func (v *view) markAll(sc *scope, f *feed) {
	if sc.only != "" {
		sc.stale[sc.only] = true
		return
	}
	for k := range f.values {
		sc.stale[k] = true
	}
}

// markStale notes which sources depend on key k of f. An empty k means that f has become known.
func (v *view) markStale(sc *scope, f *feed, k string) {
	v.dirty[sc] = true
	switch {
	case f == v.common && k != "" && schema.LastToken(k) != sc.ID:
		// The note is about another group.
	case sc.only != "":
		sc.stale[sc.only] = true
	case k == "":
		// flush tries the unknown sources again.
	case f == sc.main:
		sc.stale[k] = true
	case f == sc.notes && sc.Kind == transport.StationsScope:
		sc.stale[schema.UseKey(schema.Ref{Kind: schema.KindNetwork, ID: sc.ID}, refOf(k))] = true
	case f == sc.notes:
		// flush looks at the network's router again.
	case f == sc.reports:
		v.markHost(sc, schema.HostOfStatusKey(k))
	case f.read: // A host's tunnel address.
		v.markHost(sc, schema.LastToken(k))
	case f == v.static:
		sc.stale[k] = true
	}
}

// markHost notes the sources of an EndpointsScope that depend on a host.
func (v *view) markHost(sc *scope, host string) {
	sc.stale[schema.RecordKey(schema.Ref{Kind: schema.KindHost, ID: host})] = true
	if sc.router != nil {
		sc.stale[routerSource+host] = true
	}
	for source, port := range sc.main.values {
		if port.shared.Host == host {
			sc.stale[source] = true
		}
	}
}

// flush recomputes what is stale and delivers the differences, one update for each scope, as one change.
func (v *view) flush() {
	for g := range v.dirtyGates {
		v.refresh(g)
		delete(v.dirtyGates, g)
	}
	v.refreshRouters()
	var out outbox
	for sc := range v.dirty {
		delete(v.dirty, sc)
		if sc.main != nil && !sc.main.read || sc.notes != nil && !sc.notes.read || sc.tunnels != nil && (!v.static.read || !sc.gate.record.read) {
			continue
		}
		for source := range sc.unknown {
			sc.stale[source] = true
		}
		for source := range sc.stale {
			if records, known := v.derive(sc, source); known {
				delete(sc.unknown, source)
				sc.records.Replace(source, records)
			} else {
				sc.unknown[source] = true
			}
		}
		for _, f := range sc.released {
			v.releaseTunnel(sc, f)
		}
		sc.released = nil
		sc.stale = map[string]bool{} // Clearing would keep, and later walk, the room of the largest change.
		if u, ok := v.nextUpdate(sc); ok {
			out.send(sc, u)
		}
	}
	out.finish()
	v.dirty = map[*scope]bool{}
}

// nextUpdate returns what the watchers of a scope have to be told, if anything.
func (v *view) nextUpdate(sc *scope) (transport.Update, bool) {
	u := sc.records.Changes()
	if sc.known {
		return u, len(u.Put)+len(u.Delete) > 0
	}
	key, needed := sc.only, value{}
	if sc.gate != nil { // Without the network's segment, its peers cannot be told either.
		key = sc.gate.record.name
		needed = sc.gate.record.values[key]
	} else if len(sc.unknown) > 0 {
		needed = sc.main.values[key]
	}
	if needed.problem != "" && !needed.good {
		return transport.Update{Unreadable: true, Problem: needed.describeProblem(key)}, true
	}
	if len(sc.unknown) > 0 {
		return u, false
	}
	u = sc.records.Snapshot()
	// A port that the host has not heard of may have been bound during the outage.
	sc.known = len(u.Put) > 0 || sc.main != v.bound || v.current
	return u, sc.known
}

// outbox delivers each update once it knows whether another follows.
type outbox struct {
	to   *watcher
	last transport.Update
}

func (o *outbox) send(sc *scope, u transport.Update) {
	for _, w := range sc.watchers {
		o.last.More = true
		o.finish()
		o.to, o.last = w, u
	}
}

func (o *outbox) finish() {
	if o.to != nil {
		o.to.deliver(o.last)
	}
}
