package l2

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// learning returns the flows that learn where a port's MACs are, if it may have any that can move.
func (p openPort) learning() []flows.Flow {
	if p.Secured && len(p.MACs()) == 1 {
		return nil
	}
	all := slices.Concat(
		[]flows.Flow{
			// What this port has taught may be the MAC of a secured port on another host, which must still get its frames.
			toLearned.Flow(pipeline.Normal, p.Is(), p.VLAN.Is()).Do(p.deliver(), pipeline.Delivered.Raise(), pipeline.Leaving.Goto()),
			pipeline.Learn.Flow(pipeline.Normal, p.VLAN.Is()).Do(follow.Run(), pipeline.Forward.Goto()),
		},
		learnFrom(p.VLAN, p.Key, pipeline.LearnPerPort), learnFrom(p.VLAN, pipeline.UplinkKey, pipeline.LearnPerUplink), settleMoves(p.VLAN))
	if !p.movable {
		return all
	}
	// The port's own MAC is learned into another table, so that where it was before this plug counts for nothing.
	return append(all, pipeline.Follower{VLAN: p.VLAN, MAC: p.MAC, In: follow, Into: moved, Load: senderKey()}.Flows()...)
}

func senderKey() []flows.Copy { return []flows.Copy{{From: pipeline.RegPort, To: pipeline.RegPort}} }

// learnFrom remembers the source MACs of a port. They are forgotten with these flows, so none outlives its port or VLAN.
func learnFrom(vlan pipeline.VLAN, port pipeline.Key, limit uint32) []flows.Flow {
	from := match.Packet{vlan.Is(), port.In(pipeline.RegPort)}
	return []flows.Flow{
		remember.Flow(pipeline.Normal, from...).Do(flows.Learn(flows.Learning{
			Group: uint64(port)<<12 | uint64(vlan), Table: uint8(learned), Priority: pipeline.Normal,
			Seconds: pipeline.LearnSeconds, Max: limit, Match: pipeline.LearnedDestination(), Load: senderKey(),
		})),
		announced.Flow(pipeline.Normal, from.And(port.In(pipeline.RegSender))...),
	}
}

// settleMoves lets one announcement move any MAC of a segment, as a pipeline.Follower does for a port's own. It looks the
// sender's MAC up first, since to settle on every broadcast would keep the switch changing its flows.
func settleMoves(vlan pipeline.VLAN) []flows.Flow {
	group := uint64(pipeline.KeyOf("settle"))<<12 | uint64(vlan)
	lookUpSender := flows.Clone(
		flows.Move(pipeline.RegPort, pipeline.RegSender), flows.Load(pipeline.RegPort, 0), flows.Move(flows.EthSrc, flows.EthDst),
		learned.Run(), announced.Run())
	return append(
		follow.Each(pipeline.Low+1, pipeline.Announcements(), vlan.Is(), lookUpSender, remember.Run()),
		announced.Flow(pipeline.Low, vlan.Is()).Do(pipeline.Settle(group, follow, pipeline.Low, pipeline.LearnPerPort)))
}
