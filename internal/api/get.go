package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// query is a GetRequest that has been checked. Its kind is empty for all.
type query struct {
	GetRequest
	kind     natskv.Kind
	selector natskv.Selector
}

// Check returns the fault for which Get would refuse r.
func (r GetRequest) Check() error {
	_, err := r.parse()
	return err
}

func (r GetRequest) parse() (q query, err error) {
	q.GetRequest = r
	q.IDs = distinct(r.IDs)
	if r.Kind != "" && r.Kind != "all" {
		if q.kind, err = ParseKind(r.Kind, GettableKinds()); err != nil {
			return q, refusef("kind", "%v", err)
		}
	}
	if r.Selector != "" {
		if q.selector, err = natskv.ParseSelector(r.Selector); err != nil {
			return q, refusef("selector", "%v", err)
		}
	}
	placed := []natskv.Kind{
		"", natskv.KindPort, KindPortState, natskv.KindTrunk, natskv.KindNetwork, natskv.KindHost, KindAgent, natskv.KindRouter, natskv.KindFloatingIP,
	}
	switch {
	case q.kind == "" && len(q.IDs) > 0:
		return q, refusef("kind", "is required with ids")
	case (q.kind == KindAgent || q.kind == KindTunnel) && r.Selector != "":
		return q, refusef("selector", "%s have no labels", KindName(q.kind))
	case r.On != "" && q.kind != KindTunnel && !slices.Contains(placed, q.kind):
		return q, refusef("on", "%s are not on a host", KindName(q.kind))
	case r.Network != "" && !slices.Contains(placed, q.kind):
		return q, refusef("network", "%s are not on a network", KindName(q.kind))
	}
	return q, nil
}

// shows reports whether the view has the status of that kind.
func (q query) shows(status natskv.Kind) bool {
	return q.kind == status || !q.NoStatus && (q.kind == "" || q.kind == natskv.KindPort && status == KindPortState)
}

// Get implements Cloud.
func (s *Store) Get(ctx context.Context, req GetRequest) (View, error) {
	q, err := req.parse()
	if err != nil {
		return View{}, err
	}
	v, err := s.view(ctx, q)
	return v, classify(err)
}

func (s *Store) view(ctx context.Context, q query) (v View, err error) {
	if len(q.IDs) == 0 || q.kind == KindTunnel {
		if err := s.listings.Acquire(ctx, 1); err != nil {
			return v, err
		}
		defer s.listings.Release(1)
	}
	if q.kind == KindTunnel {
		return s.tunnels(ctx, q)
	}
	if q.kind != KindPortState && q.kind != KindAgent {
		if v, err = s.resources(ctx, q); err != nil {
			return v, err
		}
	}
	if q.shows(KindPortState) {
		states, err := s.publisher.PortStates(ctx, q.IDs...)
		if err != nil {
			return v, err
		}
		v.PortStates = append([]natskv.PortState{}, states...)
	}
	if q.shows(KindAgent) {
		if v.Agents, err = s.agents(ctx, q.IDs); err != nil {
			return v, err
		}
	}
	if q.Selector == "" && q.On == "" && q.Network == "" {
		return v, nil
	}
	placement := v.Resources
	if q.kind != "" && (q.On != "" || q.Network != "" || q.kind == KindPortState) {
		listing, err := s.publisher.List(ctx, natskv.KindPort, natskv.KindTrunk, natskv.KindHost)
		if err != nil {
			return v, err
		}
		placement = listing.Resources
		placement.Routers, placement.FloatingIPs = v.Routers, v.FloatingIPs
	}
	return q.filter(v, placement), nil
}

func (s *Store) resources(ctx context.Context, q query) (v View, err error) {
	// What a program reads may be kept as a backup, so it must not come from a store that has lost resources.
	if !q.Unverified && len(q.IDs) == 0 {
		if err := s.publisher.Verify(ctx); err != nil {
			return v, err
		}
	}
	var listing natskv.Listing
	switch {
	case q.kind == "":
		listing, err = s.publisher.List(ctx)
	case len(q.IDs) == 0:
		listing, err = s.publisher.List(ctx, q.kind)
	default:
		listing, err = s.publisher.Get(ctx, refsOf(q.kind, q.IDs)...)
	}
	for ref, cause := range listing.Unreadable {
		v.Unreadable = append(v.Unreadable, Fault{Kind: ref.Kind, ID: ref.ID, Cause: cause.Error()})
	}
	slices.SortFunc(v.Unreadable, func(a, b Fault) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	v.Resources = listing.Resources
	return v, err
}

// agents returns the agents of hosts, or all if none is named.
func (s *Store) agents(ctx context.Context, hosts []string) ([]natskv.Agent, error) {
	all, err := s.publisher.Agents(ctx)
	if err != nil || len(hosts) == 0 {
		return append([]natskv.Agent{}, all...), err
	}
	var agents []natskv.Agent
	for _, host := range hosts {
		i := slices.IndexFunc(all, func(a natskv.Agent) bool { return a.Host == host })
		if i < 0 {
			return nil, fmt.Errorf("%s: %w", natskv.Ref{Kind: KindAgent, ID: host}, natskv.ErrNotFound)
		}
		agents = append(agents, all[i])
	}
	return agents, nil
}

// Watch implements Cloud.
func (s *Store) Watch(ctx context.Context, req WatchRequest) (WatchReply, error) {
	q, err := req.parse()
	if err != nil {
		return WatchReply{}, err
	}
	// Named resources are picked from the list of their kind, since they may be absent for now.
	var named []string
	if q.kind != KindTunnel {
		named, q.IDs = q.IDs, nil
	}
	q.Unverified = true
	limited, cancel := context.WithTimeout(ctx, req.Timeout.orDefault())
	defer cancel()
	reply := WatchReply{Cursor: req.Cursor}
	var lookErr error
	_ = s.publisher.Follow(limited, func() (bool, error) { // Its other errors only say that the time is over.
		var v View
		if v, lookErr = s.view(ctx, q); lookErr != nil {
			return true, lookErr
		}
		if len(named) > 0 {
			v = v.keep(func(ref natskv.Ref) bool { return slices.Contains(named, ref.ID) })
		}
		var cursor string
		if cursor, lookErr = v.cursor(); cursor != req.Cursor {
			reply = WatchReply{cursor, &v}
		}
		return reply.View != nil, lookErr
	})
	return reply, classify(cmp.Or(lookErr, ctx.Err()))
}

// cursor is a digest of all in v that can change, but for the times of heartbeats.
func (v View) cursor() (string, error) {
	v.Agents = slices.Clone(v.Agents)
	for i := range v.Agents {
		v.Agents[i].LastSeen = time.Time{}
	}
	data, err := json.Marshal(v)
	return fmt.Sprintf("%.12x", sha256.Sum256(data)), err
}
