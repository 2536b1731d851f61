package pipeline

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Ethertypes, IP protocols, UDP ports and ICMPv6 types.
const (
	ethIPv4 = 0x0800
	ethARP  = 0x0806
	ethRARP = 0x8035
	ethVLAN = 0x8100
	ethIPv6 = 0x86dd
	ethQinQ = 0x88a8

	protoICMP   = 1
	protoTCP    = 6
	protoUDP    = 17
	protoICMPv6 = 58
	protoSCTP   = 132

	dhcpServer  = 67
	dhcpClient  = 68
	dhcp6Client = 546
	dhcp6Server = 547

	mldQuery         = 130
	mldReport        = 131
	mldDone          = 132
	routerSolicit    = 133
	routerAdvert     = 134
	neighbourSolicit = 135
	neighbourAdvert  = 136
	mld2Report       = 143
)

// family holds the fields that differ between IPv4 and IPv6.
type family struct {
	ethertype          uint64
	src, dst           flows.Field
	tunSrc, tunDst     flows.Field
	icmp               uint8
	icmpType, icmpCode flows.Field
}

func ipv4() family {
	return family{ethIPv4, flows.IPv4Src, flows.IPv4Dst, flows.TunSrc, flows.TunDst, protoICMP, flows.ICMPType, flows.ICMPCode}
}

func ipv6() family {
	return family{
		ethIPv6, flows.IPv6Src, flows.IPv6Dst, flows.TunIPv6Src, flows.TunIPv6Dst,
		protoICMPv6, flows.ICMPv6Type, flows.ICMPv6Code,
	}
}

func families() []family { return []family{ipv4(), ipv6()} }

func familyOf(a netip.Addr) family {
	if a.Is4() {
		return ipv4()
	}
	return ipv6()
}

func (f family) is() flows.Match { return ethertype(f.ethertype) }

// packet is a list of conditions.
type packet []flows.Match

func (p packet) and(more ...flows.Match) packet { return append(p[:len(p):len(p)], more...) }

func (f family) udp(from, to uint64) packet {
	return packet{f.is(), flows.Eq(flows.IPProto, protoUDP), flows.Eq(flows.UDPSrc, from), flows.Eq(flows.UDPDst, to)}
}

func icmp6(kind uint64) packet {
	return packet{ipv6().is(), flows.Eq(flows.IPProto, protoICMPv6), flows.Eq(flows.ICMPv6Type, kind)}
}

func ethertype(t uint64) flows.Match        { return flows.Eq(flows.EthType, t) }
func inPort(p flows.OFPort) flows.Match     { return flows.Eq(flows.InPort, uint64(p)) }
func fromMAC(mac transport.MAC) flows.Match { return flows.EqBytes(flows.EthSrc, mac[:]) }
func toMAC(mac transport.MAC) flows.Match   { return flows.EqBytes(flows.EthDst, mac[:]) }

func address(f flows.Field, a netip.Addr) flows.Match { return flows.EqBytes(f, a.AsSlice()) }
func multicast(f flows.Field) flows.Match             { return flows.Masked(f, 1<<40, 1<<40) }

// tagged matches an 802.1Q tag, or with id 0 the lack of one.
func tagged(id uint16) flows.Match {
	if id == 0 {
		return flows.Eq(flows.VLANVID, 0)
	}
	return flows.Eq(flows.VLANVID, 0x1000|uint64(id))
}

// untag removes the tag that tagged(id) matched.
func untag(id uint16) flows.Action {
	if id == 0 {
		return flows.Action{}
	}
	return flows.PopVLAN()
}

// outputTagged sends the frame under a tag, or with id 0 under none, and leaves it as it was.
func outputTagged(port flows.OFPort, id uint16) flows.Action {
	if id == 0 {
		return flows.Output(port)
	}
	return flows.Sequence(flows.PushVLAN(id), flows.Output(port), flows.PopVLAN())
}

// linkLocal returns the EUI-64 link-local address of mac.
func linkLocal(mac transport.MAC) netip.Prefix {
	a := [16]byte{0: 0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}
	return netip.PrefixFrom(netip.AddrFrom16(a), 128)
}
