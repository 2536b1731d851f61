package migration

import (
	"net/netip"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The tables that only this feature knows, all on br-int.
const (
	arrival  pipeline.Table = 125
	arrived  pipeline.Table = 126
	notice   pipeline.Table = 127
	delivery pipeline.Table = 154
)

// regArrived has a port's local VLAN if its guest has arrived. A learned flow can only copy a field.
const regArrived = pipeline.RegBucket

func tables() []pipeline.Declaration {
	return []pipeline.Declaration{{
		Table: arrival, Name: "Arrival", Does: "Learns that a migrating guest has sent a frame here",
		Default: pipeline.Return(), From: []pipeline.Table{pipeline.Learn},
	}, {
		Table: arrived, Name: "Arrived", Does: "Notes that the receiver's guest has",
		Default: pipeline.Return(), From: []pipeline.Table{pipeline.Output},
	}, {
		Table: notice, Name: "Notice", Does: "Sends such a frame to the agent too, through a meter, until that knows",
		Default: pipeline.Return(), From: []pipeline.Table{pipeline.Learn},
	}, {
		Table: delivery, Name: "To arrived", Does: "Passes a frame for a port that is migrating here, if its guest has arrived",
		Default: pipeline.Drop(), From: []pipeline.Table{pipeline.Output}, Next: []pipeline.Table{pipeline.Output},
		Dropped: "the port is migrating to this host, and its guest has sent nothing here yet",
	}}
}

// gate shows a port's own frames to the arrival table, and stops those for it until that has learned from one. Each
// then goes through its table a second time, with a flag that lets it pass these flows by.
//
// None of them may change during the move, because the switch can forget what a flow has learned when it is replaced.
func gate(p pipeline.Port, move uint64) []flows.Flow {
	learn := learnOnce(p.VLAN, p.MAC, move, arrived,
		[]flows.Copy{{From: pipeline.RegPort, To: pipeline.RegPort}}, []flows.Copy{{From: pipeline.RegVLAN, To: regArrived}})
	port := match.Packet{p.Is(), p.VLAN.Is()}
	return []flows.Flow{
		pipeline.Learn.Flow(pipeline.Highest, port.And(match.FromMAC(p.MAC), pipeline.SenderNoted.Off())...).
			Do(arrival.Run(), notice.Run(), pipeline.SenderNoted.Raise(), pipeline.Learn.Run()),
		arrival.Flow(pipeline.Normal, port...).Do(learn),
		pipeline.Output.Flow(pipeline.Highest, port.And(pipeline.ReceiverArrived.Off())...).
			Do(flows.Load(regArrived, 0), arrived.Run(), delivery.Goto()),
		delivery.Flow(pipeline.Normal, port.And(flows.Eq(regArrived, uint64(p.VLAN)))...).
			Do(pipeline.ReceiverArrived.Raise(), pipeline.Output.Run()),
	}
}

func tellAgent(p pipeline.Port, meter uint32) flows.Flow {
	return notice.Flow(pipeline.Normal, p.Is()).Do(flows.ToController(meter))
}

// ignoreLinkUp drops what an interface sends by itself when its link comes up, as a container's does that is made ahead
// of time. It is no sign of the guest, and other hosts would take it for one.
func ignoreLinkUp(p pipeline.Port) []flows.Flow {
	return pipeline.Learn.Each(pipeline.Highest+1, []match.Packet{
		match.ICMPv6(match.RouterSolicit), match.ICMPv6(match.MLDReport), match.ICMPv6(match.MLD2Report),
		match.ICMPv6(match.NeighbourSolicit).And(match.Address(flows.IPv6Src, netip.IPv6Unspecified())),
	}, p.Is())
}

// refuseImpostors keeps this host's other ports from sending with the guest's MAC, which would draw its traffic here.
func refuseImpostors(p pipeline.Port) flows.Flow {
	const either = 1<<pipeline.FromUplink | 1<<pipeline.SenderNoted
	return pipeline.Learn.Flow(pipeline.Highest-1, p.VLAN.Is(), match.FromMAC(p.MAC), flows.Masked(pipeline.RegFlags, 0, either))
}

// echoMark is the packet mark of a leaving port's frames. A physical bridge floods them back to br-int too.
const echoMark = 0x0a5d0001

// keepUnlearned, in a physical bridge's first table, has it learn nothing from a leaving port's frames, by saying that
// they come from no port. It would otherwise learn from the last ones after the guest's announcement on the wire, and
// keep this host's frames from the guest.
func keepUnlearned(t pipeline.Table, p pipeline.Port) flows.Flow {
	return t.Flow(pipeline.Highest, match.Tagged(uint16(p.VLAN)), match.FromMAC(p.MAC), pipeline.SenderNoted.Off()).
		Do(pipeline.SenderNoted.Raise(), flows.Load(flows.PacketMark, echoMark), flows.ComeFrom(flows.Controller), t.Run())
}

// admitFromWire takes the frames for an arriving port past a physical bridge's MAC table. That may learn from the
// source's last frames after the announcement, and would then drop them all. tag is zero on a flat network.
// The local VLAN is loaded only to say whose flow this is.
func admitFromWire(p pipeline.Port, tag uint16, patch flows.OFPort) flows.Flow {
	return pipeline.Entry.Flow(pipeline.Entering-1, match.Tagged(tag), match.ToMAC(p.MAC)).Do(p.VLAN.Load(), flows.Output(patch))
}

func dropEchoes() flows.Flow {
	return pipeline.Arrived.Table().Flow(pipeline.Highest+1, flows.Eq(flows.PacketMark, echoMark))
}

// follow, on br-tun, sends a MAC's frames to the target of its move from the first frame that comes from there.
func follow(vlan pipeline.VLAN, m transport.Move) flows.Flow {
	fromTarget := match.Address(match.FamilyOf(m.To).TunnelSrc, m.To)
	return pipeline.TunnelLearn.Flow(pipeline.High, vlan.Is(), match.FromMAC(m.MAC), fromTarget).
		Do(learnOnce(vlan, m.MAC, m.Revision, pipeline.TunnelRemote, pipeline.LearnedDestination(), pipeline.LearnedPeer(m.To)))
}

// learnOnce learns a flow that lasts as long as the move of a MAC does, and that no later move inherits.
func learnOnce(vlan pipeline.VLAN, mac transport.MAC, move uint64, into pipeline.Table, matches, loads []flows.Copy) flows.Action {
	const maxFlows = 4 // There is one, but the switch counts a flow that is being replaced.
	group := pipeline.KeyOf("move", string(mac[:]), strconv.FormatUint(move, 10))
	return flows.Learn(flows.Learning{
		Group: uint64(group)<<12 | uint64(vlan), Table: uint8(into), Priority: pipeline.High, Max: maxFlows, Match: matches, Load: loads,
	})
}
