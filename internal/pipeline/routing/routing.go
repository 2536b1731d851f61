// Package routing is what the features router and outside have in common: their tables, registers and MACs, and the
// ways in which a frame passes between their flows and the agent. docs/contributing/flows.md follows a packet through
// them.
package routing

import (
	"cmp"
	"encoding/binary"
	"math"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The tables that both features know, all on br-int.
const (
	Sort      pipeline.Table = 183
	Addressed pipeline.Table = 185
	Accept    pipeline.Table = 186
	Input     pipeline.Table = 187
	Self      pipeline.Table = 192
	Routes    pipeline.Table = 193
	Fits      pipeline.Table = 194
	Leave     pipeline.Table = 195
	Neighbour pipeline.Table = 198
	Punt      pipeline.Table = 202
	// PuntShared has the meters for frames that are from no local port.
	PuntShared pipeline.Table = 203
	Own        pipeline.Table = 204
	Owner      pipeline.Table = 206
	Recorded   pipeline.Table = 207
)

// A router has a frame between the sender's filter and the receiver's, and borrows their registers.
const (
	// RegFace is the MAC under which the router speaks.
	RegFace = pipeline.RegSet
	// RegOwner is the HostID of the gateway host that has the router's external addresses.
	RegOwner = pipeline.RegBucket
	// RegNext is the local VLAN that a packet's route leads to, or zero for the outside.
	RegNext = pipeline.RegOut
	// regHigh and regLow hold the address in question, such as the next hop. An IPv4 address is in the lowest bits.
	regHigh, regLow = pipeline.RegGroup, pipeline.RegReceiver
	// regPunt has the MTU of the way ahead in its lowest bits, and above them the Reason for a punt.
	regPunt = pipeline.RegProfile

	// FromOutside says that the packet came to the router on its external network.
	FromOutside = pipeline.Flooding
	// TooBig says that it exceeds the MTU of the way ahead.
	TooBig = pipeline.Asking

	macBits, mtuBits, reasonBits = 48, 16, 8
	ethernetBytes                = 14
)

// Is matches the frames that the router or external network of that key has.
func Is(key pipeline.Key) flows.Match { return key.In(pipeline.RegRouter) }

// AddressIs matches the address in question.
func AddressIs(a netip.Addr) match.Packet { return AddressIn(netip.PrefixFrom(a, a.BitLen())) }

// AddressIn matches the address in question against a prefix.
func AddressIn(p netip.Prefix) match.Packet {
	high, low := halves(p.Addr())
	free := p.Addr().BitLen() - p.Bits()
	return match.Packet{flows.Masked(regHigh, high, math.MaxUint64<<max(free-64, 0)), flows.Masked(regLow, low, math.MaxUint64<<free)}
}

func halves(a netip.Addr) (high, low uint64) {
	b := a.As16()
	if a.Is4() {
		return 0, uint64(binary.BigEndian.Uint32(b[12:]))
	}
	return binary.BigEndian.Uint64(b[:]), binary.BigEndian.Uint64(b[8:])
}

// LoadAddress makes a the address in question.
func LoadAddress(a netip.Addr) flows.Action {
	high, low := halves(a)
	return flows.Sequence(flows.Load(regHigh, high), flows.Load(regLow, low))
}

// TakeAddress makes that in a field of the family the address in question.
func TakeAddress(f match.Family, field flows.Field) flows.Action {
	if f == match.IPv4() {
		return flows.Sequence(LoadAddress(netip.IPv4Unspecified()), flows.MoveBits(field, 0, regLow, 0, 32))
	}
	return flows.Sequence(flows.MoveBits(field, 64, regHigh, 0, 64), flows.MoveBits(field, 0, regLow, 0, 64))
}

// SameAddress makes a learned flow match the address in question.
func SameAddress() []flows.Copy {
	return []flows.Copy{{From: regHigh, To: regHigh}, {From: regLow, To: regLow}}
}

// LoadFace has the router speak under mac.
func LoadFace(mac transport.MAC) flows.Action {
	return flows.LoadBytes(RegFace, append([]byte{0, 0}, mac[:]...))
}

// FaceTo writes the router's MAC to a field.
func FaceTo(field flows.Field) flows.Action { return flows.MoveBits(RegFace, 0, field, 0, macBits) }

// At is the action of a flow in Recorded. Unless mac is certain, what the wire says of the address counts for more.
func At(mac transport.MAC, certain bool) flows.Action {
	at := flows.Sequence(LoadFace(mac), FaceTo(flows.EthDst))
	if certain {
		return flows.Sequence(at, flows.Load(RegNext, 1))
	}
	return at
}

// AskOwner loads RegOwner.
func AskOwner() flows.Action { return flows.Sequence(flows.Load(RegOwner, 0), Owner.Run()) }

// AskOwn loads RegFace if this host answers for the address in question, and otherwise clears it.
func AskOwn() flows.Action { return flows.Sequence(flows.Load(RegFace, 0), Own.Run()) }

func giveBackRegisters() flows.Action {
	return flows.Sequence(LoadAddress(netip.IPv6Unspecified()), flows.Load(RegFace, 0), flows.Load(RegOwner, 0))
}

// PassOn gives a frame back to the switch as it came. RegRouter stays, so that no router takes it again.
func PassOn() flows.Action {
	return flows.Sequence(giveBackRegisters(), FromOutside.Lower(), pipeline.Forward.Run())
}

// Speak puts a frame of the router's own on its segment. It may leave by the port that the last one came in on.
func Speak() flows.Action {
	return flows.Sequence(giveBackRegisters(), flows.Load(pipeline.RegFlags, 0), flows.ComeFrom(flows.Controller), pipeline.Forward.Run())
}

// Send is Speak for a packet that another router of this host may take.
func Send() flows.Action { return flows.Sequence(flows.Load(pipeline.RegRouter, 0), Speak()) }

// Depart counts a hop, and sends a packet to the next on the segment in RegVLAN. The flow must match a family.
func Depart() flows.Action {
	return flows.Sequence(FaceTo(flows.EthSrc), flows.DecrementTTL(), Neighbour.Run())
}

// Take has a router accept a packet, once the sender's connection is recorded.
func Take(face transport.MAC) []flows.Action {
	return []flows.Action{pipeline.Commit.Run(), LoadFace(face), flows.Load(RegNext, 0), TooBig.Lower(), Input.Goto()}
}

// ToGateway sends a packet on as it is, to whichever host has the gateway MAC of its router.
func ToGateway(router pipeline.Key) flows.Action {
	mac := GatewayMAC(router)
	return flows.Sequence(flows.LoadBytes(flows.EthDst, mac[:]), pipeline.Leaving.Run())
}

// CheckSize raises TooBig if the packet exceeds mtu. It does nothing if no packet of at most widest bytes can.
func CheckSize(mtu, widest uint16) flows.Action {
	if mtu >= widest || mtu > math.MaxUint16-ethernetBytes {
		return flows.Action{}
	}
	return flows.Sequence(flows.LoadBits(regPunt, 0, mtuBits, uint64(mtu)), flows.CheckLarger(mtu+ethernetBytes, pipeline.RegFlags, int(TooBig)))
}

// KeepTogether has the agent handle all fragments of a datagram that a local port sends, on a segment whose MTU is own,
// to one with a narrower of mtus. Some of them may have to be cut smaller. The userspace datapath would reassemble those
// apart from the rest, which come out of the sender's connection tracking. The table follows CheckSize.
func KeepTogether(t pipeline.Table, router pipeline.Key, vlan pipeline.VLAN, own uint16, mtus []uint16) (all []flows.Flow) {
	for _, mtu := range mtus {
		if mtu < own {
			all = append(all, t.Flow(pipeline.Highest, Is(router), vlan.Is(), pipeline.FromUplink.Off(), match.IPv4().Is(), match.Fragment(),
				flows.Masked(regPunt, uint64(mtu), 1<<mtuBits-1)).Do(Oversized.Punt()))
		}
	}
	return all
}

// MTUOf returns a network's MTU, or Ethernet's if it has none.
func MTUOf(n transport.Network) uint16 { return cmp.Or(n.MTU, 1500) }

// Route returns a flow of Routes, without actions. Of two for one prefix, that with the higher rank, up to 3, wins.
func Route(router pipeline.Key, to netip.Prefix, rank uint16, also ...flows.Match) flows.Flow {
	f := match.FamilyOf(to.Addr())
	return Routes.Flow(100+4*uint16(to.Bits())+rank, match.Packet{Is(router), f.Is(), flows.InPrefix(f.Dst, to)}.And(also...)...)
}

// The ranks of routes.
const (
	DefaultRank = iota
	StaticRank
	ConnectedRank
)

// Via returns the actions of a route. An invalid hop is the packet's destination, and VLAN zero the outside.
func Via(f match.Family, hop netip.Addr, vlan pipeline.VLAN, checkSize flows.Action) []flows.Action {
	nextHop := TakeAddress(f, f.Dst)
	if hop.IsValid() {
		nextHop = LoadAddress(hop)
	}
	return []flows.Action{nextHop, flows.Load(RegNext, uint64(vlan)), checkSize, Fits.Goto()}
}

// Expiring returns the packets that have no hop left.
func Expiring() (all []match.Packet) {
	for _, p := range match.IP() {
		all = append(all, p.And(flows.Eq(flows.IPTTL, 0)), p.And(flows.Eq(flows.IPTTL, 1)))
	}
	return all
}

// Entries returns the flows by which a router or an external network takes from Forward the frames that may concern it.
func Entries(key pipeline.Key, vlan pipeline.VLAN, first pipeline.Table, macs ...transport.MAC) (all []flows.Flow) {
	packets := []match.Packet{
		{match.Ethertype(match.EthARP)}, match.ICMPv6(match.NeighbourSolicit), match.ICMPv6(match.NeighbourAdvert),
		Control().And(match.ToMAC(transport.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff})),
	}
	for _, mac := range macs {
		packets = append(packets, match.Packet{match.ToMAC(mac)})
	}
	for _, p := range packets {
		all = append(all, pipeline.Forward.Flow(pipeline.Highest+6, p.And(vlan.Is(), Is(0))...).Do(key.Load(pipeline.RegRouter), first.Goto()))
	}
	return all
}
