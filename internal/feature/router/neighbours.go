package router

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// A secured port's address is at that port's MAC, unless it is also in an address pair. Any other is where ARP or a
// neighbour advertisement last put it, and until then where its record says. The switch learns that by itself, so it
// outlasts the agent. A learned flow also matches the MAC that the record had then, and so is void once that changes.

const (
	// regRecorded is the MAC in the record of the address in question, or zero.
	regRecorded = routing.RegFace
	// regCertain is not zero if the MAC that was found needs no asking for, and regLearned if one was learned.
	regCertain, regLearned = routing.RegNext, routing.RegOwner

	// A learned MAC is asked for again when it is in use after freshSeconds, and forgotten after idleSeconds without use.
	freshSeconds, idleSeconds = 30, 600
	// maxLearned is for each network.
	maxLearned = 10_000
)

func lookUpRecord() flows.Action {
	return flows.Sequence(flows.Load(regRecorded, 0), flows.Load(regCertain, 0), flows.Load(regLearned, 0), routing.Recorded.Run(), movable.Run())
}

// hear shows Teach that the sender has the address in a field. Only an answer to a router adds a neighbour.
func hear(f match.Family, field flows.Field, isAnswer bool, before flows.Action) flows.Action {
	inUse := learned.Run()
	if isAnswer {
		inUse = flows.Load(regLearned, 1)
	}
	return flows.Clone(before, routing.TakeAddress(f, field), lookUpRecord(), inUse, teach.Run())
}

func neighbourFlows(userspace bool) []flows.Flow {
	v4, v6 := match.IPv4(), match.IPv6()
	solicitation, advertisement := match.ICMPv6(match.NeighbourSolicit), match.ICMPv6(match.NeighbourAdvert)
	claimedMAC, tell := flows.Move(flows.ARPSHA, flows.EthSrc), flows.Clone(routing.Resolved.Punt())
	likeIPv4 := flows.InPrefix(flows.NDTarget, netip.MustParsePrefix("::/96")) // The registers could not tell it from one.
	all := []flows.Flow{
		routing.Sort.Flow(pipeline.Highest, advertisement.And(likeIPv4)...).Do(routing.PassOn()),
		routing.Sort.Flow(pipeline.High, match.ARP(match.ARPReply).And(routing.ToOurs())...).Do(hear(v4, flows.ARPSPA, true, claimedMAC), tell, routing.PassOn()),
		routing.Sort.Flow(pipeline.High, advertisement.And(routing.ToOurs())...).Do(hear(v6, flows.NDTarget, true, flows.Action{}), tell, routing.PassOn()),
		routing.Sort.Flow(pipeline.Normal, advertisement...).Do(hear(v6, flows.NDTarget, false, flows.Action{}), routing.PassOn()),
		routing.Sort.Flow(pipeline.Normal, match.Ethertype(match.EthARP)).
			Do(hear(v4, flows.ARPSPA, false, claimedMAC), routing.TakeAddress(v4, flows.ARPTPA), routing.AskOwn(), asked.Goto()),
		routing.Sort.Flow(pipeline.Normal, solicitation...).Do(routing.TakeAddress(v6, flows.NDTarget), routing.AskOwn(), asked.Goto()),

		asked.Flow(pipeline.Highest, flows.Eq(routing.RegFace, 0)).Do(routing.PassOn()),
		asked.Flow(pipeline.Normal, match.ARP(match.ARPRequest)...).
			Do(pipeline.TurnARP(), routing.FaceTo(flows.ARPSHA), routing.FaceTo(flows.EthSrc), routing.Speak()),
		asked.Flow(pipeline.Low, solicitation...).Do(routing.Solicited.Punt()),

		teach.Flow(pipeline.High, flows.Eq(regLearned, 0)),
		found.Flow(pipeline.Normal, flows.Eq(regCertain, 0)).Do(fresh.Run(), learned.Run(), known.Goto()),
		known.Flow(pipeline.High, match.ToMAC(transport.MAC{})).Do(routing.Unresolved.Punt()),
		known.Flow(pipeline.Normal, flows.Eq(regCertain, 0)).Do(flows.Clone(routing.Stale.Punt()), routing.Send()),
	}
	if !userspace {
		return all
	}
	const targetMACOption, routerSolicitedOverride = 2, 0xe0000000
	whole := flows.Eq(flows.ICMPv6Code, 0)
	return append(all,
		asked.Flow(pipeline.High, solicitation.And(match.Address(flows.IPv6Src, netip.IPv6Unspecified()))...).Do(routing.Solicited.Punt()),
		asked.Flow(pipeline.Normal, solicitation.And(whole)...).
			Do(flows.Load(flows.ICMPv6Type, match.NeighbourAdvert), flows.Load(flows.NDOption, targetMACOption), advertise.Goto()),
		advertise.Flow(pipeline.Normal, advertisement.And(whole)...).Do(
			flows.Load(flows.NDFlags, routerSolicitedOverride), routing.FaceTo(flows.NDTargetMAC),
			flows.Move(flows.IPv6Src, flows.IPv6Dst), flows.Move(flows.NDTarget, flows.IPv6Src),
			flows.Move(flows.EthSrc, flows.EthDst), routing.FaceTo(flows.EthSrc), routing.Speak()))
}

// learnOn returns the flow that learns a segment's neighbours. They are forgotten with it.
func learnOn(vlan pipeline.VLAN) flows.Flow {
	learning := flows.Learning{
		Priority: pipeline.Normal, Max: maxLearned,
		Match: append(routing.SameAddress(), flows.Copy{From: pipeline.RegVLAN, To: pipeline.RegVLAN}, flows.Copy{From: regRecorded, To: regRecorded}),
	}
	long, short := learning, learning
	long.Group, long.Table, long.IdleSeconds = uint64(pipeline.KeyOf("neighbour"))<<12|uint64(vlan), uint8(learned), idleSeconds
	long.Load = []flows.Copy{{From: flows.EthSrc, To: flows.EthDst}, {From: pipeline.RegVLAN, To: regLearned}}
	short.Group, short.Table, short.Seconds = uint64(pipeline.KeyOf("fresh"))<<12|uint64(vlan), uint8(fresh), freshSeconds
	short.Load = []flows.Copy{{From: pipeline.RegVLAN, To: regCertain}}
	return teach.Flow(pipeline.Normal, vlan.Is(), flows.Eq(regCertain, 0)).Do(flows.Learn(long), flows.Learn(short))
}

// stationFlows returns what one port's record says of its addresses. A port that is bound nowhere only reserves them.
func stationFlows(router pipeline.Key, vlan pipeline.VLAN, s transport.Station) (all []flows.Flow) {
	if s.Host == "" {
		return nil
	}
	on := match.Packet{routing.Is(router), vlan.Is()}
	for _, addr := range s.IPs {
		all = append(all, routing.Recorded.Flow(pipeline.Normal, on.And(routing.AddressIs(addr)...)...).Do(routing.At(s.MAC, !s.Unsecured)))
	}
	for _, pair := range s.Pairs {
		if pair.IsValid() {
			all = append(all, movable.Flow(pipeline.Normal, on.And(routing.AddressIn(pair)...)...).Do(flows.Load(regCertain, 0)))
		}
	}
	return all
}
