// Package limits keeps one tenant from using up what connection tracking has for the whole host: its table of
// connections, and on a userspace datapath its pool of fragments. Neither is set by flows, so this package says what
// is wanted, and a service carries it out.
package limits

import (
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Options are the host's choices.
type Options struct {
	// FragmentPool says that the datapath is one whose pool of fragments can be looked into.
	FragmentPool bool
}

// Feature is the registered feature.
type Feature struct {
	// Zones is the host's.
	Zones *graph.Offers[pipeline.VLAN, struct{}]
	// Fragments holds, under its one key, what the flows should do about fragments.
	Fragments *graph.Table[struct{}, FragmentPolicy]
	// Fragmenting is signalled when a fragment goes into the pool, unless the policy is Watched.
	Fragmenting chan struct{}
}

// FragmentPolicy is what the flows do about fragments.
type FragmentPolicy struct {
	// Watched says that the agent is looking at the pool regularly, and need not be told of fragments.
	Watched bool
	// Barred are the holders whose fragments are dropped before they reach the pool.
	Barred []Holder
}

// Holder is a part of a segment's traffic: all of it, or that from or to one address.
type Holder struct {
	Zone     pipeline.VLAN
	From, To netip.Addr
}

// String returns the holder as messages name it.
func (h Holder) String() string {
	switch {
	case h.From.IsValid():
		return fmt.Sprintf("from %s on local VLAN %d", h.From, h.Zone)
	case h.To.IsValid():
		return fmt.Sprintf("to %s on local VLAN %d", h.To, h.Zone)
	}
	return fmt.Sprintf("on local VLAN %d", h.Zone)
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{
		Zones:     h.Zones,
		Fragments: graph.NewTable[struct{}, FragmentPolicy](h.Graph), Fragmenting: make(chan struct{}, 1),
	}
	h.Integration.Layout.Declare(pipeline.Declaration{
		Table: pipeline.BeforeTracking, Name: "Before tracking", Default: pipeline.Return(),
		Does: "On a userspace datapath, tells the agent of the first fragment after a quiet time",
	})
	h.Hooks.Segment = append(h.Hooks.Segment, func(v *wish.View, s wish.Segment) wish.Condition {
		f.Zones.Offer(v, s.VLAN, struct{}{})
		return wish.Up()
	})
	if o.FragmentPool {
		h.Hooks.FlowsKnown = append(h.Hooks.FlowsKnown, func() {
			h.Graph.Start("fragments", "", func(v *wish.View) { f.reconcileFragments(v, h) })
		})
	}
	return f
}

func (f *Feature) reconcileFragments(v *wish.View, h *wish.Host) {
	policy := f.Fragments.At(v, struct{}{})
	// One responder serves all ports, so the copy goes under a key that no port has.
	h.Responders.Offer(v, wish.Request{Table: pipeline.BeforeTracking, Port: pipeline.UplinkKey}, wish.Responder{Answerer: alarm(f.Fragmenting)})
	if !policy.Watched {
		h.Integration.Install(v, pipeline.BeforeTracking.Each(pipeline.Normal, match.IP(), match.Fragment(),
			flows.Clone(pipeline.UplinkKey.Load(pipeline.RegPort), flows.Output(flows.Controller)))...)
	}
	// Only these ports' packets are tracked.
	stateful := flows.Masked(pipeline.RegFlags, pipeline.Filtered.Bit(), pipeline.Filtered.Bit()|pipeline.Stateless.Bit())
	for _, holder := range policy.Barred {
		for _, table := range []pipeline.Table{pipeline.Owned, pipeline.Ingress} {
			for _, packet := range holder.packets() {
				h.Integration.Install(v, table.Flow(pipeline.Highest+1, packet.And(holder.Zone.Is(), match.Fragment(), stateful)...))
			}
		}
	}
}

func (h Holder) packets() []match.Packet {
	switch from, to := match.FamilyOf(h.From), match.FamilyOf(h.To); {
	case h.From.IsValid():
		return []match.Packet{{from.Is(), match.Address(from.Src, h.From)}}
	case h.To.IsValid():
		return []match.Packet{{to.Is(), match.Address(to.Dst, h.To)}}
	}
	return match.IP()
}

// alarm is a wish.Answerer that only signals.
type alarm chan<- struct{}

func (a alarm) Answer([]byte) ([]byte, error) {
	select {
	case a <- struct{}{}:
	default:
	}
	return nil, nil
}

// ZoneLimit returns the connections that each network may have, given the configured limit and the size of the host's
// table, or zero if that is unknown. A limit above the table's size would protect nobody, so a quarter is kept back.
func ZoneLimit(configured, tableSize int) int {
	if tableSize <= 0 {
		return configured
	}
	return min(configured, tableSize-tableSize/4)
}
