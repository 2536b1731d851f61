package firewall

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// alwaysReceived lists what reaches a filtered port without a rule.
func alwaysReceived(o Options) []match.Packet {
	return slices.Concat(o.Exempt.Packets(), match.DHCPReplies(), []match.Packet{
		{match.Ethertype(match.EthARP)}, match.ICMPv6(match.MLDQuery), match.ICMPv6(match.RouterAdvert),
		match.ICMPv6(match.NeighbourSolicit), match.ICMPv6(match.NeighbourAdvert), match.IGMP(),
	})
}

func fixedFlows(o Options) []flows.Flow {
	always := pipeline.Always()
	out, in := sideOf(transport.Egress), sideOf(transport.Ingress)
	servers := append(match.DHCPReplies(), match.ICMPv6(match.RouterAdvert))
	discovery := []match.Packet{match.ICMPv6(match.MLDQuery), match.ICMPv6(match.RouterSolicit), match.ICMPv6(match.NeighbourSolicit)}
	floodAllowed := pipeline.Flooding.Bit() | pipeline.Allowed.Bit()
	all := slices.Concat(
		out.start.Each(pipeline.Normal, servers, always),
		out.start.Each(pipeline.Normal, discovery, always, out.accepted.Goto()),
		in.start.Each(pipeline.Normal, alwaysReceived(o), always, in.accepted.Goto()),
		[]flows.Flow{
			in.start.Flow(pipeline.High, pipeline.Filtered.Off()).Do(in.accepted.Goto()),
			in.verdict.Flow(pipeline.Highest, flows.Masked(pipeline.RegFlags, floodAllowed, floodAllowed)).Do(pipeline.Flood.Run()),
			// When a profile is asked about a multicast packet, the port in the register is not one of its own.
			in.denied.Flow(pipeline.Highest, pipeline.Flooding.On()),
		},
		out.fixed(), in.fixed(), out.resuming(in), in.resuming(out), connectionFlows(),
	)
	for _, f := range match.Families() {
		// A local sender's lookup serves the receiver too.
		all = append(all, in.start.Flow(pipeline.Low+1, f.Is(), pipeline.Tracked.On()).Do(in.state.Goto()))
	}
	if !o.FilterMulticast {
		return all
	}
	return slices.Concat(all,
		pipeline.Multicast.Each(pipeline.High, alwaysReceived(o), always, pipeline.FloodToAll()),
		pipeline.Multicast.Each(pipeline.Normal, match.IP(), always,
			pipeline.FloodTo(pipeline.UnfilteredPorts), pipeline.CopyToUplink(),
			pipeline.Tracked.Lower(), pipeline.Flooding.Raise(), pipeline.FloodTo(pipeline.EveryProfile)))
}

// askOnFlood has a port's profile asked about each multicast packet of its segment. If the rules allow the packet, it
// goes to the profile's own flood list.
func askOnFlood(p pipeline.Port) flows.Flow {
	return pipeline.Flood.Flow(pipeline.Normal, p.VLAN.Is(), pipeline.EveryProfile.In(pipeline.RegList)).
		Also(p.Profile.Load(pipeline.RegProfile), pipeline.IngressProfile.Run())
}

// resuming lets the responder revive an ended connection whose rule is back: in a download, only it has anything to
// send again. The reply is turned round, shown to the rules of the connection's own direction, and turned back.
// Other replies skip this, because it costs a datapath flow for each connection.
func (s side) resuming(opposite side) []flows.Flow {
	all := []flows.Flow{
		s.verdict.Flow(pipeline.Highest+1, pipeline.Asking.On()),
		s.resume.Flow(pipeline.Normal, pipeline.Allowed.On()).Do(s.accepted.Goto()),
	}
	ended := match.Packet{
		flows.Masked(flows.CTState, ctTracked|ctReply, ctTracked|ctReply|ctRelated), flows.Eq(flows.CTMark, markDenied),
		match.Unfragmented(),
	}
	for _, f := range match.Families() {
		for protocol, ports := range map[uint64]flows.Action{
			ipproto.TCP: flows.Swap(flows.TCPSrc, flows.TCPDst), ipproto.UDP: flows.Swap(flows.UDPSrc, flows.UDPDst),
		} {
			all = append(all, s.state.Flow(pipeline.High+1, ended.And(f.Is(), flows.Eq(flows.IPProto, protocol))...).Do(
				askTurnedRound(opposite, f, ports), s.resume.Goto()))
		}
	}
	return all
}

// askTurnedRound notes whether the rules of side s allow the connection of which the packet is a reply.
func askTurnedRound(s side, f match.Family, swapPorts flows.Action) flows.Action {
	turn := flows.Sequence(flows.Swap(flows.EthSrc, flows.EthDst), flows.Swap(f.Src, f.Dst), swapPorts)
	return flows.Sequence(pipeline.Allowed.Lower(), turn, pipeline.Asking.Raise(), s.profile.Run(), pipeline.Asking.Lower(), turn)
}

func (s side) fixed() []flows.Flow {
	answers := []match.Packet{{connection(ctReply)}, {connection(ctRelated)}}
	all := slices.Concat(
		s.state.Each(pipeline.High, answers, flows.Eq(flows.CTMark, markDenied), s.denied.Run()),
		s.state.Each(pipeline.Normal, answers, pipeline.Always(), s.accepted.Goto()),
		[]flows.Flow{
			s.state.Flow(pipeline.Highest, connection(ctInvalid)).Do(s.denied.Run()),
			s.members.Flow(pipeline.Highest, pipeline.Allowed.On()),
			s.rules.Flow(pipeline.Highest, pipeline.Allowed.On()),
			s.verdict.Flow(pipeline.High, pipeline.Allowed.On()).Do(pipeline.Watch(pipeline.LogAllowed, s.direction), s.accepted.Goto()),
		})
	// Conntrack calls every MLD report invalid, so these are left to the rules alone.
	reports := []match.Packet{match.ICMPv6(match.MLDReport), match.ICMPv6(match.MLDDone), match.ICMPv6(match.MLD2Report)}
	all = append(all, s.start.Each(pipeline.Low+3, reports, pipeline.Always(), s.profile.Goto())...)
	// Only the initiator's packets end a connection: a stateless port also judges replies. A fragment never does,
	// because the userspace datapath would hold it, and send it on with the next part of its datagram to be committed.
	ending := match.Packet{
		pipeline.Tracked.On(), flows.Masked(flows.CTState, ctTracked|ctEstablished, ctTracked|ctEstablished|ctRelated|ctReply),
		match.Unfragmented(),
	}
	track := flows.Track(pipeline.RegVLAN, uint8(s.state))
	if s.start == pipeline.Ingress {
		// A frame may have further receivers, which must not get the fragments that conntrack adds. The datapath works
		// on a copy only for a clone that has the ct action itself.
		track = flows.Clone(track)
	}
	for _, f := range match.Families() {
		all = append(all,
			s.start.Flow(pipeline.Low+2, f.Is(), pipeline.Stateless.On()).Do(s.profile.Goto()),
			s.start.Flow(pipeline.Low, f.Is()).Do(pipeline.BeforeTracking.Run(), pipeline.Tracked.Raise(), track),
			s.verdict.Flow(pipeline.Normal, ending.And(f.Is())...).Do(s.denied.Run(), commit(markDenied)))
	}
	return all
}
