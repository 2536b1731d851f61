package wish

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// FloodCopy is one kind of copy of a segment's broadcasts.
type FloodCopy struct {
	VLAN pipeline.VLAN
	To   FloodReceiver
}

// FloodReceiver is what a copy goes to, which decides how much room it takes in the switch.
type FloodReceiver uint8

// The kinds of receiver.
const (
	ToPort FloodReceiver = iota
	ToSubport
	ToIPv4Peer
	ToIPv6Peer
)

// Carry joins a segment to the patch port of a side bridge, and returns whether frames cross it.
//
// Frames leave br-int under the local VLAN and arrive under tag: the local VLAN from br-tun, the provider's from a
// physical bridge, or zero for a flat network. Neutron's agent does the same, so each bridge can be taken over alone.
func (b *Bridge) Carry(v *View, s Segment, tag uint16) Condition {
	brInt := b.host.Integration
	near, far := brInt.OFPort(v, b.Near), b.OFPort(v, b.Far)
	state := b.State(v)
	// A bridge that is still as it was found knows the inherited VLANs, and may take any other for something else.
	carried := (state.Held || state.Unread && b.host.Found.Flows > 0) && s.Inherited
	switch {
	case s.Withheld != "":
		return Waiting("its segment: " + s.Withheld)
	case state.Problem != "":
		return Failed("bridge %s: %s", b.Name, state.Problem)
	case near == 0 || far == 0 && !state.Unread || !state.Owned && !carried:
		return Waiting("bridge " + b.Name)
	}
	brInt.Install(v,
		pipeline.Classify.Flow(pipeline.Normal, match.InPort(near), match.Tagged(tag)).Do(
			pipeline.Untag(tag), s.VLAN.Load(), flows.Load(pipeline.RegFlags, pipeline.FromUplink.Bit()),
			pipeline.UplinkKey.Load(pipeline.RegPort), pipeline.Arrived.Goto()),
		pipeline.ToUplink.Flow(pipeline.Normal, s.VLAN.Is()).Do(pipeline.OutputTagged(near, uint16(s.VLAN))))
	if works := state.Up || carried && state.Held; !works {
		return Waiting("bridge " + b.Name)
	}
	return Up()
}
