// Package holders finds the hosts whose switch may still have a network's segment for another network.
//
// A segment is free in the store as soon as its network is deleted. But a host whose agent is stopped or cut off keeps
// the old flows, and takes every frame of that segment for the old network's. No writer has to record anything for this
// to be found: the evidence is what the hosts have reported. An agent reports the segments that it uses. One of the
// first release does not, so its segments are inferred from the networks that its ports' reports name.
package holders

import (
	"context"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// mostNamed is the most hosts whose reports of a segment are asked for by name. For a wildcard, the server visits
// every host of the cloud.
const mostNamed = 64

// Network is a network at one revision.
type Network struct {
	ID       string
	Revision uint64
	Segment  transport.Segment
	// ClaimKey is the key of its claim on Segment, whether or not that is stored.
	ClaimKey string
}

// NetworkOf describes the record of a network.
func NetworkOf(r schema.Record, revision uint64) Network {
	n := Network{ID: r.Ref().ID, Revision: revision}
	for _, record := range r.Records(schema.Delivery{}) {
		if network, ok := record.(transport.Network); ok {
			n.Segment = network.Segment
		}
	}
	if claims := r.Claims(); len(claims) > 0 {
		n.ClaimKey = claims[0].Key
	}
	return n
}

// Query asks which of some hosts must be kept apart from a network.
type Query struct {
	Network
	// Hosts is nil for all hosts.
	Hosts []string
}

// Stale gives, for each host that must be kept apart, the id of the network for which it has the segment. That is the
// network's own if it was deleted and made again.
type Stale map[string]string

// Finder answers the queries of one host.
type Finder struct {
	Catalog         schema.Catalog
	Desired, Status kv.Bucket
	// Host is the host that asks, and Store the id of the store that it follows.
	Host, Store string
	// WasUp has the revisions of the networks on which Host had ports up before its agent last started.
	WasUp map[string]uint64
}

// Find answers each query. Unless a segment is in doubt, or a host runs the first release, that takes one read.
func (f Finder) Find(ctx context.Context, queries []Query) ([]Stale, error) {
	e := &evidence{Finder: f, desired: map[string]kv.Entry{}, reports: map[string][]portUse{}}
	filters := map[string]bool{}
	for _, q := range queries {
		e.floor = max(e.floor, q.Revision)
		if q.Hosts == nil {
			filters[schema.AgentKey("*")] = true
		}
		reporters := q.Hosts
		if q.Hosts == nil || len(q.Hosts) > mostNamed {
			reporters = []string{"*"}
		}
		for _, host := range reporters {
			filters[schema.SegmentStatusKey(host, q.Segment)] = true
		}
		for _, host := range q.Hosts {
			filters[schema.AgentKey(host)] = true
		}
	}
	status, err := f.Status.Read(ctx, slices.Collect(maps.Keys(filters)), 0)
	if kv.IgnoreNoStore(err) != nil {
		return nil, err
	}
	e.status = status.Entries
	answers := make([]Stale, len(queries))
	for i, q := range queries {
		if answers[i], err = e.answer(ctx, q); err != nil {
			return nil, err
		}
	}
	return answers, nil
}

func (e *evidence) answer(ctx context.Context, q Query) (Stale, error) {
	if q.Hosts == nil {
		q.Hosts = e.hosts()
	}
	stale, suspects := Stale{}, Stale{}
	// A guess must not cut a network that is working already.
	working := false
	for _, host := range q.Hosts {
		verdict, err := e.bySegmentReport(ctx, q.Network, host)
		if err == nil && verdict.standing == unrelated && host != e.Host {
			verdict, err = e.byPortReports(ctx, q.Network, host)
		}
		switch {
		case err != nil:
			return nil, err
		case verdict.standing == member:
			working = true
		case host == e.Host: // Its own agent keeps its networks apart.
		case verdict.standing == holder:
			stale[host] = verdict.network
		case verdict.standing == suspect:
			suspects[host] = verdict.network
		}
	}
	if revision, wasUp := e.WasUp[q.ID]; wasUp && len(suspects) > 0 && !working {
		tenure, err := e.tenureOf(ctx, q.Network)
		if err != nil {
			return nil, err
		}
		working = revision >= tenure.since || !tenure.exact
	}
	// On a tunnel network only the suspect is left out, and it does not have the network yet.
	if !working || q.Segment.Type.IsTunnel() {
		maps.Copy(stale, suspects)
	}
	return stale, nil
}
