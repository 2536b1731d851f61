// Package match names kinds of packets by their headers, for the flows of every feature.
package match

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Ethertypes.
const (
	EthIPv4 = 0x0800
	EthARP  = 0x0806
	EthRARP = 0x8035
	EthVLAN = 0x8100
	EthIPv6 = 0x86dd
	EthQinQ = 0x88a8
)

// ICMPv6 types.
const (
	MLDQuery         = 130
	MLDReport        = 131
	MLDDone          = 132
	RouterSolicit    = 133
	RouterAdvert     = 134
	NeighbourSolicit = 135
	NeighbourAdvert  = 136
	MLD2Report       = 143
)

// ARP operations.
const (
	ARPRequest = 1
	ARPReply   = 2
)

// Packet is a kind of packet: one that meets all of these conditions.
type Packet []flows.Match

// And returns p with more conditions, and leaves p as it is.
func (p Packet) And(more ...flows.Match) Packet { return append(p[:len(p):len(p)], more...) }

// Family holds the fields that differ between IPv4 and IPv6.
type Family struct {
	ethertype            uint64
	Src, Dst             flows.Field
	TunnelSrc, TunnelDst flows.Field
	// ICMP is the protocol number of the family's ICMP.
	ICMP               uint8
	ICMPType, ICMPCode flows.Field
}

// IPv4 returns the fields of IPv4.
func IPv4() Family {
	return Family{EthIPv4, flows.IPv4Src, flows.IPv4Dst, flows.TunSrc, flows.TunDst, ipproto.ICMP, flows.ICMPType, flows.ICMPCode}
}

// IPv6 returns the fields of IPv6.
func IPv6() Family {
	return Family{
		EthIPv6, flows.IPv6Src, flows.IPv6Dst, flows.TunIPv6Src, flows.TunIPv6Dst,
		ipproto.ICMPv6, flows.ICMPv6Type, flows.ICMPv6Code,
	}
}

// Families returns both families.
func Families() []Family { return []Family{IPv4(), IPv6()} }

// FamilyOf returns the family of an address.
func FamilyOf(a netip.Addr) Family {
	if a.Is4() {
		return IPv4()
	}
	return IPv6()
}

// Is matches the family's packets.
func (f Family) Is() flows.Match { return Ethertype(f.ethertype) }

// Protocol matches the family's packets of one IP protocol.
func (f Family) Protocol(number uint8) Packet {
	return Packet{f.Is(), flows.Eq(flows.IPProto, uint64(number))}
}

func (f Family) udp(from, to uint64) Packet {
	return f.Protocol(ipproto.UDP).And(flows.Eq(flows.UDPSrc, from), flows.Eq(flows.UDPDst, to))
}

// IP returns IPv4 and IPv6.
func IP() []Packet { return []Packet{{IPv4().Is()}, {IPv6().Is()}} }

// ARP matches the ARP messages of one operation.
func ARP(operation uint64) Packet { return Packet{Ethertype(EthARP), flows.Eq(flows.ARPOp, operation)} }

// ICMPv4 matches the ICMP messages of one type.
func ICMPv4(kind uint64) Packet {
	return IPv4().Protocol(ipproto.ICMP).And(flows.Eq(flows.ICMPType, kind))
}

// ICMPv6 matches the ICMPv6 messages of one type.
func ICMPv6(kind uint64) Packet {
	return IPv6().Protocol(ipproto.ICMPv6).And(flows.Eq(flows.ICMPv6Type, kind))
}

// IGMP matches the messages of IGMP, which all go to a multicast group. The switch cannot match their type.
func IGMP() Packet {
	return IPv4().Protocol(ipproto.IGMP).And(flows.InPrefix(flows.IPv4Dst, netip.MustParsePrefix("224.0.0.0/4")))
}

// MLDReports returns the messages by which an IPv6 host joins and leaves multicast groups.
func MLDReports() []Packet { return []Packet{ICMPv6(MLDReport), ICMPv6(MLDDone), ICMPv6(MLD2Report)} }

// The UDP ports of DHCP.
const (
	dhcp4Server, dhcp4Client = 67, 68
	dhcp6Server, dhcp6Client = 547, 546
)

// DHCPv4Request matches what a DHCPv4 client sends.
func DHCPv4Request() Packet { return IPv4().udp(dhcp4Client, dhcp4Server) }

// DHCPRequests returns what the clients of both families send.
func DHCPRequests() []Packet { return []Packet{DHCPv4Request(), IPv6().udp(dhcp6Client, dhcp6Server)} }

// DHCPReplies returns what the servers of both families send.
func DHCPReplies() []Packet {
	return []Packet{IPv4().udp(dhcp4Server, dhcp4Client), IPv6().udp(dhcp6Server, dhcp6Client)}
}

// Bits of ip_frag.
const anyFragment, laterFragment = 0x1, 0x2

// Unfragmented matches IP packets that are whole.
func Unfragmented() flows.Match { return flows.Masked(flows.IPFrag, 0, anyFragment) }

// Fragment matches every fragment of a datagram.
func Fragment() flows.Match { return flows.Masked(flows.IPFrag, anyFragment, anyFragment) }

// LaterFragment matches every fragment but the first.
func LaterFragment() flows.Match {
	return flows.Masked(flows.IPFrag, anyFragment|laterFragment, anyFragment|laterFragment)
}

// Ethertype matches frames of one ethertype.
func Ethertype(t uint64) flows.Match { return flows.Eq(flows.EthType, t) }

// InPort matches frames that came in on p.
func InPort(p flows.OFPort) flows.Match { return flows.Eq(flows.InPort, uint64(p)) }

// FromMAC matches the source MAC.
func FromMAC(mac transport.MAC) flows.Match { return flows.EqBytes(flows.EthSrc, mac[:]) }

// ToMAC matches the destination MAC.
func ToMAC(mac transport.MAC) flows.Match { return flows.EqBytes(flows.EthDst, mac[:]) }

// Address matches one address in a field of its family.
func Address(f flows.Field, a netip.Addr) flows.Match { return flows.EqBytes(f, a.AsSlice()) }

// GroupMAC matches multicast and broadcast in a MAC field.
func GroupMAC(f flows.Field) flows.Match { return flows.Masked(f, 1<<40, 1<<40) }

// TagPresent is the bit of vlan_vid that says that a frame has an 802.1Q tag.
const TagPresent = 0x1000

// Tagged matches an 802.1Q tag, or with id 0 the lack of one.
func Tagged(id uint16) flows.Match {
	if id == 0 {
		return flows.Eq(flows.VLANVID, 0)
	}
	return flows.Eq(flows.VLANVID, TagPresent|uint64(id))
}

// Malformed returns what no port may send, once its own tag is off: a second VLAN tag, which would name another
// network on the wire, and a group source address, which would be learned as the way to every broadcast.
func Malformed() []Packet {
	// The switch shows a second tag as an ethertype, or as a tag if its vlan-limit is above one.
	return []Packet{
		{Ethertype(EthVLAN)}, {Ethertype(EthQinQ)}, {flows.Masked(flows.VLANVID, TagPresent, TagPresent)},
		{GroupMAC(flows.EthSrc)},
	}
}
