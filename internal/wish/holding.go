package wish

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Subject is what a set of flows is for: the key of a port, a profile, a group or an address set, or one of the following.
type Subject = pipeline.Key

// HostSubject is the subject of the flows that have no other.
const HostSubject Subject = 0

// SegmentSubject returns the subject of the flows of a local VLAN.
func SegmentSubject(vlan pipeline.VLAN) Subject { return Subject(vlan) }

// TunnelSubject returns the subject of the flows that say which peers may use a tunnel key. It is not the segment's,
// because another network may have the key by now.
func TunnelSubject(kind pipeline.Key, id uint32) Subject { return kind + Subject(id) }

// Holding is how a bridge keeps flows that the agent found there, for want of the data to work them out again. At first
// the whole bridge is held. Once it is owned, package hold retains the flows of single subjects.
type Holding struct {
	// Awaited has the Condition of each thing that lacks data, and keeps what it had.
	Awaited *graph.Offers[struct{}, Condition]
	// Defined has the subjects whose present flows some owner wants.
	Defined *graph.Offers[Subject, struct{}]
	// Found has, under its one key and while the host is Starting, what the bridge had. It is empty if those flows are of
	// another layout, and cannot be retained.
	Found *graph.Table[struct{}, *FoundFlows]
	// Retain keeps the flows that were found for a subject, for as long as v's owner asks and nobody defines it. It
	// reports whether any are kept now. Package hold sets it.
	Retain func(v *View, s Subject) bool
}

// FoundFlows is what a bridge had at the start.
type FoundFlows struct {
	Flows  []flows.Installed
	Meters map[uint32]flows.Meter

	// whole has the cookies of Flows, and parts those of what they were united from. Each is made when first needed.
	whole, parts map[uint64]bool
}

func (x *FoundFlows) has(f flows.Flow) bool {
	if x.whole == nil {
		x.whole = make(map[uint64]bool, len(x.Flows))
		for _, i := range x.Flows {
			x.whole[i.Cookie] = true
		}
	}
	cookie := f.Cookie()
	if !x.whole[cookie] && x.parts == nil {
		x.parts = map[uint64]bool{}
		for _, i := range x.Flows {
			for _, part := range i.Spares() {
				x.parts[part.Cookie()] = true
			}
		}
	}
	return x.whole[cookie] || x.parts[cookie]
}

// Lacked reports whether the bridge was found without one of these flows. It is false where that cannot be told, which
// is whenever Found is empty.
func (h *Holding) Lacked(wanted ...flows.Flow) bool {
	found := h.Found.Peek()[struct{}{}]
	return found != nil && slices.ContainsFunc(wanted, func(f flows.Flow) bool { return !found.has(f) })
}

func newHolding(g *graph.Graph) Holding {
	return Holding{
		Awaited: graph.NewOffers[struct{}, Condition](g), Defined: graph.NewOffers[Subject, struct{}](g),
		Found: graph.NewTable[struct{}, *FoundFlows](g),
	}
}

// Await says that something which was working at the start lacks data.
func (h *Holding) Await(v *View, lack Condition) { h.Awaited.Offer(v, struct{}{}, lack) }

// Define says that v's owner knows what flows a subject needs now, so that none that were found for it are kept.
func (h *Holding) Define(v *View, s Subject) { h.Defined.Offer(v, s, struct{}{}) }

// Starting reports whether the agent is still reading the data of what it found on the switch.
func (h *Host) Starting(v *View) bool { return !h.started.At(v, struct{}{}) }

// SetStarted is for the driver.
func (h *Host) SetStarted() {
	h.started.Set(struct{}{}, true)
	for _, b := range h.Bridges() {
		b.Found.Remove(struct{}{})
	}
}

// Claim is a network's wish to use a segment.
type Claim struct {
	Network string
	// Inherited says that it was using it when the agent started.
	Inherited bool
}
