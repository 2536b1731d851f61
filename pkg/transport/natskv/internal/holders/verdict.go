package holders

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// catchUpTime is ample for an agent that is following the store to apply a change, and for the servers' clocks to differ.
const catchUpTime = 5 * time.Second

// standing is what a host's switch has on a network's segment.
type standing int

const (
	// unrelated is a host that has nothing there.
	unrelated standing = iota
	// member is a host that has the network there.
	member
	// holder is a host that has another network there.
	holder
	// suspect is a host that has a network whose segment can no longer be told.
	suspect
)

type verdict struct {
	standing standing
	// network is the other network of a holder or a suspect.
	network string
}

func (e *evidence) bySegmentReport(ctx context.Context, n Network, host string) (verdict, error) {
	var report schema.SegmentReport
	entry := e.status[schema.SegmentStatusKey(host, n.Segment)]
	if !entry.Live() {
		return verdict{}, nil
	}
	switch readable := json.Unmarshal(entry.Value, &report) == nil; {
	case !readable || report.Network != n.ID:
		return verdict{holder, report.Network}, nil
	case report.Store != e.Store: // Its revisions mean nothing here. A network that was restored is the same network.
		return verdict{standing: member}, nil
	}
	same, err := e.isSameNetwork(ctx, n, host, report.Revision)
	if same {
		return verdict{standing: member}, err
	}
	return verdict{holder, n.ID}, err
}

// byPortReports judges a host that does not report its segments.
func (e *evidence) byPortReports(ctx context.Context, n Network, host string) (verdict, error) {
	entry := e.status[schema.AgentKey(host)]
	heartbeat := schema.DecodeHeartbeat(entry.Value)
	if !entry.Live() || slices.Contains(heartbeat.Features, schema.FeatureSegments) {
		return verdict{}, nil
	}
	tenure, err := e.tenureOf(ctx, n)
	sameStore := heartbeat.Store == e.Store || heartbeat.Store == ""
	caughtUp := sameStore && heartbeat.Fresh && heartbeat.Synced && heartbeat.SwitchUp && entry.Written.Sub(tenure.began) > catchUpTime
	if err != nil || caughtUp && tenure.exact {
		return verdict{}, err
	}
	uses, err := e.usesOf(ctx, host)
	if err != nil {
		return verdict{}, err
	}
	var worst verdict
	var isMember bool
	for _, use := range uses {
		v, err := e.byUse(ctx, n, host, use, sameStore)
		switch {
		case err != nil || v.standing == holder:
			return v, err
		case v.standing == member:
			isMember = true
		case v.standing == suspect && !caughtUp:
			worst = v
		}
	}
	if isMember { // One switch cannot have two networks on a segment.
		return verdict{standing: member}, nil
	}
	return worst, nil
}

// byUse judges a host by the network that one of its ports is on.
func (e *evidence) byUse(ctx context.Context, n Network, host string, use portUse, sameStore bool) (verdict, error) {
	theirs, exists, err := e.network(ctx, use.network)
	same := exists
	if err == nil && exists && sameStore && theirs.Revision != 0 {
		same, err = e.isSameNetwork(ctx, theirs, host, use.networkRevision)
	}
	switch {
	case !same:
		return verdict{suspect, use.network}, err
	case use.network == n.ID:
		return verdict{standing: member}, err
	case theirs.Segment == n.Segment:
		return verdict{holder, use.network}, err
	}
	return verdict{}, err
}

// isSameNetwork reports whether n is what a host knew by its id at an earlier revision, and was only edited since.
func (e *evidence) isSameNetwork(ctx context.Context, n Network, host string, revision uint64) (bool, error) {
	if revision >= n.Revision {
		return true, nil
	}
	tenure, err := e.tenureOf(ctx, n)
	if err != nil || tenure.exact {
		return revision >= tenure.since, err
	}
	// Without a claim the store does not say. But a network that has kept one of its ports was not deleted.
	uses, err := e.usesOf(ctx, host)
	if err != nil {
		return false, err
	}
	for _, use := range uses {
		if use.network != n.ID {
			continue
		}
		key := schema.BoundKey(host, schema.KindPort, use.port)
		membership := schema.UseKey(schema.Ref{Kind: schema.KindNetwork, ID: n.ID}, schema.Ref{Kind: schema.KindPort, ID: use.port})
		if err := e.load(ctx, key, membership); err != nil {
			return false, err
		}
		bound, joined := e.desired[key], e.desired[membership]
		if bound.Live() && (bound.Seq == use.portRevision || joined.Live() && joined.Seq <= use.portRevision) {
			return true, nil
		}
	}
	return false, nil
}
