package inet

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
)

// Problem is what an ICMP error says.
type Problem uint8

// The problems.
const (
	NoRoute Problem = iota
	NoHost
	NoPort
	TooBig
	Expired
)

const icmpLen = 8

// isError reports whether p is an ICMP error or a redirect.
func (p Packet) isError() bool {
	if len(p.Payload) == 0 {
		return false
	}
	kind := p.Payload[0]
	return p.Protocol == ipproto.ICMP && slices.Contains([]byte{3, 4, 5, 11, 12}, kind) || p.Protocol == ipproto.ICMPv6 && (kind < 128 || kind == 137)
}

// Error returns the ICMP error about a parsed packet, from an address of its family. There is none for an error, a
// later IPv4 fragment, or a sender that is not one host. mtu goes with TooBig.
func (p Packet) Error(problem Problem, from netip.Addr, mtu uint16) (Packet, bool) {
	if p.Later && p.Src.Is4() || !p.Later && p.isError() || !p.Src.IsGlobalUnicast() && !p.Src.IsLinkLocalUnicast() || from.BitLen() != p.Src.BitLen() {
		return Packet{}, false
	}
	// An error quotes as much as fits the smallest MTU of its family.
	protocol, room, kinds := uint8(ipproto.ICMP), 576, [...][2]byte{NoRoute: {3, 0}, NoHost: {3, 1}, NoPort: {3, 3}, TooBig: {3, 4}, Expired: {11, 0}}
	if !p.Src.Is4() {
		protocol, room, kinds = ipproto.ICMPv6, 1280, [...][2]byte{NoRoute: {1, 0}, NoHost: {1, 3}, NoPort: {1, 4}, TooBig: {2, 0}, Expired: {3, 0}}
	}
	header := append(kinds[problem][:], make([]byte, icmpLen-2)...)
	if problem == TooBig {
		binary.BigEndian.PutUint16(header[6:], mtu)
	}
	reply := p.Reply(protocol, append(header, p.Raw[:min(len(p.Raw), room-p.HeaderLen()-icmpLen)]...))
	reply.Src = from
	return reply, true
}

// Requote makes an ICMPv4 error quote a packet from its own destination, or else one to its own source. That mends it after
// one of those was translated.
func (p Packet) Requote(source bool) (Packet, bool) {
	if p.Protocol != ipproto.ICMP || !p.Src.Is4() || p.Fragment || len(p.Payload) < icmpLen+IPv4Len {
		return p, false
	}
	p.Payload = slices.Clone(p.Payload)
	quoted := p.Payload[icmpLen:]
	header := int(quoted[0]&0x0f) * 4
	if header < IPv4Len || header > len(quoted) {
		return p, false
	}
	field, addr := quoted[16:20], p.Src.AsSlice()
	if source {
		field, addr = quoted[12:16], p.Dst.AsSlice()
	}
	// The checksums of TCP and UDP cover the address too. RFC 1624 gives the change.
	if at, covers := map[uint8]int{ipproto.TCP: 16, ipproto.UDP: 6}[quoted[9]]; covers && header+at+2 <= len(quoted) {
		if sum := quoted[header+at:][:2]; sum[0]|sum[1] != 0 {
			binary.BigEndian.PutUint16(sum, Checksum(append([]byte{^sum[0], ^sum[1], ^field[0], ^field[1], ^field[2], ^field[3]}, addr...)))
		}
	}
	copy(field, addr)
	sumHeader(quoted[:header])
	return p, true
}
