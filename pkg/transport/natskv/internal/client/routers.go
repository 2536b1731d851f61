package client

import (
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// A packet is routed on its sender's host, and crosses the tunnel on the receiver's network. So each host of a router,
// be it for a port or as a gateway, is a peer on all of the router's networks.

// routerSource, followed by a host's name, is the source of that peer in an EndpointsScope. By itself it is the source that
// keeps the scope unknown until those hosts are.
const routerSource = "router/"

// routerHosts follows which hosts have a router.
type routerHosts struct {
	id string
	// feeds has its record, and the ports of each of its networks.
	feeds  map[string]*feed
	scopes map[*scope]bool
	hosts  map[string]bool
	// complete says that all feeds were read when hosts was worked out, and stale that one has changed since.
	complete, stale bool
}

// noteAt returns the note under a key of f, or an empty one.
func (f *feed) noteAt(key string) schema.Note {
	if val := f.values[key]; val.good {
		return *val.note
	}
	return schema.Note{}
}

// routerID returns the router that the scope's network is on. While it passes to another, the newer note counts.
func (sc *scope) routerID() (id string) {
	var newest uint64
	for k, val := range sc.notes.values {
		if ref := refOf(k); ref.Kind == schema.KindRouter && val.revision > newest {
			id, newest = ref.ID, val.revision
		}
	}
	return id
}

// refreshRouters brings the routers of the changed EndpointsScopes up to date, and marks the peers that this changes.
func (v *view) refreshRouters() {
	for sc := range v.dirty {
		if sc.tunnels != nil {
			v.setRouter(sc, sc.routerID())
		}
	}
	for _, r := range v.routers {
		if r.stale {
			v.refreshRouter(r)
		}
	}
}

func (v *view) setRouter(sc *scope, id string) {
	old := sc.router
	if old == nil && id == "" || old != nil && old.id == id {
		return
	}
	if old != nil {
		sc.markRouterHosts()
		if delete(old.scopes, sc); len(old.scopes) == 0 {
			v.setFeeds(old, nil)
			delete(v.routers, old.id)
		}
	}
	if id != "" && v.routers[id] == nil {
		v.routers[id] = &routerHosts{id: id, feeds: map[string]*feed{}, scopes: map[*scope]bool{}, stale: true}
	}
	if sc.router = v.routers[id]; sc.router != nil {
		sc.router.scopes[sc] = true
		sc.markRouterHosts()
	}
}

func (sc *scope) markRouterHosts() {
	if sc.router != nil {
		for host := range sc.router.hosts {
			sc.stale[routerSource+host] = true
		}
	}
}

func (v *view) setFeeds(r *routerHosts, names []string) {
	for name, f := range r.feeds {
		if !slices.Contains(names, name) {
			delete(r.feeds, name)
			f.routers = slices.DeleteFunc(f.routers, func(other *routerHosts) bool { return other == r })
			v.dropIfUnused(f)
		}
	}
	for _, name := range names {
		if r.feeds[name] == nil {
			f := v.feed(desiredSide, name)
			r.feeds[name], f.routers = f, append(f.routers, r)
		}
	}
}

func (v *view) refreshRouter(r *routerHosts) {
	key := schema.RecordKey(schema.Ref{Kind: schema.KindRouter, ID: r.id})
	names, hosts := []string{key}, map[string]bool{}
	if val := v.feed(desiredSide, key).values[key]; val.good {
		router, _ := val.Records(schema.Delivery{})[0].(transport.Router)
		for _, network := range router.Networks {
			names = append(names, portsOf(network))
		}
		for _, host := range router.Hosts {
			hosts[host] = true
		}
	}
	v.setFeeds(r, names)
	complete := true
	for _, f := range r.feeds {
		complete = complete && f.read
		for _, port := range f.values {
			hosts[port.shared.Host] = true
		}
	}
	delete(hosts, "")
	if !complete {
		maps.Copy(hosts, r.hosts)
	}
	r.stale = false
	if complete == r.complete && maps.Equal(hosts, r.hosts) {
		return
	}
	for sc := range r.scopes {
		v.dirty[sc] = true
		for _, pair := range [][2]map[string]bool{{hosts, r.hosts}, {r.hosts, hosts}} {
			for host := range pair[0] {
				if !pair[1][host] {
					sc.stale[routerSource+host] = true
				}
			}
		}
	}
	r.hosts, r.complete = hosts, complete
}

// deriveGateway returns what one of this host's notes adds to the HostScope.
func (v *view) deriveGateway(key string) []transport.Record {
	if _, present := v.notes.values[key]; !present || refOf(key).Kind != schema.KindRouter {
		return nil
	}
	return []transport.Record{transport.Gateway{Router: refOf(key).ID}}
}

// deriveStation joins a port's use key to its note.
func (sc *scope) deriveStation(key string) []transport.Record {
	shared := sc.main.values[key].shared
	if len(shared.Records) == 0 || schema.IsTargetUseKey(key) {
		return nil
	}
	e, _ := shared.Records[0].(transport.Endpoint)
	s := transport.Station{Port: refOf(key).ID, Host: shared.Host, MAC: e.MAC, IPs: e.IPs}
	if note := sc.notes.noteAt(schema.NoteKey(schema.ForStations, sc.ID, refOf(key))); note.MAC == e.MAC {
		s.Hostname, s.Unsecured, s.Pairs = note.Hostname, note.Unsecured, note.Pairs
	}
	return []transport.Record{s}
}
