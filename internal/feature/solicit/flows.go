package solicit

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// The tables that only this feature knows, all on br-int.
const (
	solicited pipeline.Table = 139
	compare   pipeline.Table = 175
	ask       pipeline.Table = 176
	toOwner   pipeline.Table = 148
)

const (
	// regKind is question while a frame is one that has yet to be sent on. No flood bucket has that number.
	regKind  = pipeline.RegBucket
	question = 1 << 31
	// regAddressed keeps a question's own destination MAC while the frame has its owner's, by which it is forwarded.
	regAddressed = pipeline.RegReceiver
	macBits      = 48
)

func tables() []pipeline.Declaration {
	type next = []pipeline.Table
	leaving := pipeline.Leaving.Table()
	return []pipeline.Declaration{{
		Table: solicited, Name: "Solicited", Does: "Finds the secured port whose address an ARP request or a neighbour solicitation asks for",
		Default: pipeline.Otherwise("Flooded", pipeline.FloodToAll()), From: next{pipeline.Multicast}, Next: next{pipeline.Flood, leaving, ask},
	}, {
		Table: compare, Name: "Compare", Does: "Notes that an ARP request is for another address than its sender's, and so no announcement",
		Default: pipeline.Return(), From: next{pipeline.Multicast},
	}, {
		Table: ask, Name: "Ask", Does: "Sends the question to that port, the unsecured ports and the uplink; or floods it, for an address pair",
		Default: pipeline.Return(), Next: next{pipeline.Forward, pipeline.Flood, leaving},
	}, {
		Table: toOwner, Name: "To owner", Does: "Takes such a question past the port's ingress limits, as a flood would go",
		Default: pipeline.Otherwise("Gives it its own destination again", restoreAddress(), pipeline.Output.Goto()),
		From:    next{pipeline.Ingress}, Next: next{pipeline.Output},
	}}
}

func arpRequest() match.Packet { return match.ARP(match.ARPRequest) }

// readdressed matches the frames that have a group MAC in regAddressed.
func readdressed() flows.Match {
	const groupBit, beyondMAC = 1 << 40, 0xffff << macBits
	return flows.Masked(regAddressed, groupBit, groupBit|beyondMAC)
}

func restoreAddress() flows.Action { return flows.MoveBits(regAddressed, 0, flows.EthDst, 0, macBits) }

// askHolders sends a readdressed question to its owner, and to the local ports that may hold any address.
func askHolders() flows.Action {
	return flows.Sequence(flows.Clone(pipeline.Forward.Run()), restoreAddress(), pipeline.FloodTo(pipeline.UnsecuredPorts))
}

func fixedFlows() []flows.Flow {
	solicitation, exchange := match.ICMPv6(match.NeighbourSolicit), flows.Swap(flows.ARPSPA, flows.ARPTPA)
	all := []flows.Flow{
		pipeline.Multicast.Flow(pipeline.High+1, solicitation...).Do(flows.Load(regKind, question), solicited.Goto()),
		pipeline.Multicast.Flow(pipeline.High+1, arpRequest()...).
			Do(flows.Load(regKind, 0), compare.Run(), exchange, compare.Run(), exchange, solicited.Goto()),
		ask.Flow(pipeline.Normal, readdressed()).Do(askHolders(), pipeline.CopyToUplink()),
		ask.Flow(pipeline.Low, flows.Eq(regKind, question)).Do(flows.Load(regKind, 0), pipeline.FloodToAll()),
		pipeline.Forward.Flow(pipeline.Low, readdressed()), // The owner is not plugged.
		pipeline.Ingress.Flow(pipeline.Highest, readdressed()).Do(toOwner.Goto()),
	}
	// OpenFlow cannot compare two fields. They differ if one of them has a bit that the other lacks.
	for bit := uint64(1); bit < 1<<32; bit <<= 1 {
		differ := arpRequest().And(flows.Masked(flows.ARPSPA, bit, bit), flows.Masked(flows.ARPTPA, 0, bit))
		all = append(all, compare.Flow(pipeline.Normal, differ...).Do(flows.Load(regKind, question)))
	}
	announcementsAndProbes := []match.Packet{
		{flows.Eq(regKind, 0)},
		arpRequest().And(match.Address(flows.ARPSPA, netip.IPv4Unspecified())),
		solicitation.And(match.Address(flows.IPv6Src, netip.IPv6Unspecified())),
	}
	return append(all, solicited.Each(pipeline.Highest, announcementsAndProbes, pipeline.Always(), pipeline.FloodToAll())...)
}

// questionsFor matches a segment's questions for the addresses in a prefix.
func questionsFor(vlan pipeline.VLAN, prefix netip.Prefix) match.Packet {
	if prefix.Addr().Is4() {
		return arpRequest().And(vlan.Is(), flows.InPrefix(flows.ARPTPA, prefix))
	}
	return match.ICMPv6(match.NeighbourSolicit).And(vlan.Is(), flows.InPrefix(flows.NDTarget, prefix))
}

// directTo keeps the questions for an address of p from the other secured ports. It is a part, because for a moment
// two ports can have one address, and it loads the port's key so that it is retained with the port.
func directTo(p pipeline.Port, ip netip.Addr) flows.Flow {
	return solicited.Flow(pipeline.Normal, questionsFor(p.VLAN, netip.PrefixFrom(ip, ip.BitLen()))...).Also(flows.Clone(
		p.Key.Load(pipeline.RegPort), flows.MoveBits(flows.EthDst, 0, regAddressed, 0, macBits), flows.LoadBytes(flows.EthDst, p.MAC[:]), ask.Run()))
}

// floodFor floods the questions for an address pair of p, once however many ports have it.
func floodFor(p pipeline.Port, pair netip.Prefix) flows.Flow {
	return solicited.Flow(pipeline.High, questionsFor(p.VLAN, pair)...).Also(p.Key.Load(pipeline.RegPort), ask.Run())
}

// leaveToTunnelBridge marks the uplink's copy of a segment's ARP requests as delivered. br-tun then sends it on only if
// a port of another host may hold the address.
func leaveToTunnelBridge(vlan pipeline.VLAN) flows.Flow {
	return ask.Flow(pipeline.High, arpRequest().And(vlan.Is(), readdressed())...).
		Do(askHolders(), pipeline.Delivered.Raise(), pipeline.CopyToUplink())
}
