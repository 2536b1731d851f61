package inet

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The sizes of headers.
const (
	EthernetLen = 14
	IPv4Len     = 20
	IPv6Len     = 40
)

const (
	etherTypeIPv4  = 0x0800
	etherTypeARP   = 0x0806
	etherTypeIPv6  = 0x86dd
	fragmentHeader = 44

	// IPv4's flags and fragment offset.
	dontFragment, moreFragments, offsetBits = 0x4000, 0x2000, 0x1fff
)

// Packet is an IP packet in an untagged Ethernet frame.
type Packet struct {
	SrcMAC, DstMAC transport.MAC
	Src, Dst       netip.Addr
	// Protocol is that of Payload. Of IPv6's extension headers, only the fragment header is skipped.
	Protocol uint8
	// HopLimit, if zero, is sent as 64.
	HopLimit uint8
	Payload  []byte

	// The rest is set by Parse alone. Raw is the packet from its IP header on.
	Raw []byte
	// Fragment says that it is part of a datagram, and Later that it is not the first.
	Fragment, Later bool
	MayFragment     bool
}

// Parse does not verify checksums: a VM with checksum offload leaves them unfinished.
func Parse(frame []byte) (p Packet, err error) {
	if len(frame) < EthernetLen {
		return p, errors.New("the frame ends inside its Ethernet header")
	}
	p.DstMAC, p.SrcMAC = transport.MAC(frame[0:6]), transport.MAC(frame[6:12])
	switch etherType := binary.BigEndian.Uint16(frame[12:]); etherType {
	case etherTypeIPv4:
		return p.withIPv4(frame[EthernetLen:])
	case etherTypeIPv6:
		return p.withIPv6(frame[EthernetLen:])
	default:
		return p, fmt.Errorf("ethertype %#04x is neither IPv4 nor IPv6", etherType)
	}
}

func (p Packet) withIPv4(b []byte) (Packet, error) {
	if len(b) < IPv4Len || b[0]>>4 != 4 {
		return p, errors.New("the frame has no IPv4 header")
	}
	header, total, flags := int(b[0]&0x0f)*4, int(binary.BigEndian.Uint16(b[2:])), binary.BigEndian.Uint16(b[6:])
	if header < IPv4Len || total < header || total > len(b) {
		return p, errors.New("the IPv4 lengths do not fit the frame")
	}
	p.Src, p.Dst, p.Protocol, p.HopLimit = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:])), b[9], b[8]
	p.Fragment, p.Later, p.MayFragment = flags&(moreFragments|offsetBits) != 0, flags&offsetBits != 0, flags&dontFragment == 0
	p.Raw, p.Payload = b[:total], b[header:total]
	return p, nil
}

func (p Packet) withIPv6(b []byte) (Packet, error) {
	if len(b) < IPv6Len || b[0]>>4 != 6 {
		return p, errors.New("the frame has no IPv6 header")
	}
	total := IPv6Len + int(binary.BigEndian.Uint16(b[4:]))
	if total > len(b) {
		return p, errors.New("the IPv6 length does not fit the frame")
	}
	p.Src, p.Dst, p.Protocol, p.HopLimit = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:])), b[6], b[7]
	if p.Raw, p.Payload = b[:total], b[IPv6Len:total]; p.Protocol == fragmentHeader && len(p.Payload) >= 8 {
		p.Fragment, p.Later, p.Protocol, p.Payload = true, binary.BigEndian.Uint16(p.Payload[2:])>>3 != 0, p.Payload[0], p.Payload[8:]
	}
	return p, nil
}

// HeaderLen returns the size of the IP header that Frame makes.
func (p Packet) HeaderLen() int {
	if p.Src.Is4() {
		return IPv4Len
	}
	return IPv6Len
}

// Reply returns a packet that goes back the way that p came.
func (p Packet) Reply(protocol uint8, payload []byte) Packet {
	return Packet{SrcMAC: p.DstMAC, DstMAC: p.SrcMAC, Src: p.Dst, Dst: p.Src, Protocol: protocol, Payload: payload}
}

// Frame encodes a packet of ICMP, ICMPv6, TCP or UDP, and fills in its checksums. Its length must fit in 16 bits.
func (p Packet) Frame() []byte {
	be := binary.BigEndian
	addrs, payload, hops := slices.Concat(p.Src.AsSlice(), p.Dst.AsSlice()), slices.Clone(p.Payload), cmp.Or(p.HopLimit, 64)
	pseudoHeader, sumAt := be.AppendUint16(slices.Concat(addrs, []byte{0, p.Protocol}), uint16(len(payload))), 2
	switch p.Protocol {
	case ipproto.ICMP:
		pseudoHeader = nil
	case ipproto.TCP:
		sumAt = 16
	case ipproto.UDP:
		sumAt = 6
	}
	be.PutUint16(payload[sumAt:], 0)
	sum := Checksum(slices.Concat(pseudoHeader, payload))
	if sum == 0 && p.Protocol == ipproto.UDP {
		sum = 0xffff // Zero would mean that there is no checksum.
	}
	be.PutUint16(payload[sumAt:], sum)

	if !p.Src.Is4() {
		ip := append([]byte{6 << 4, 0, 0, 0, 0, 0, p.Protocol, hops}, addrs...)
		be.PutUint16(ip[4:], uint16(len(payload)))
		return Ethernet(p.SrcMAC, p.DstMAC, etherTypeIPv6, ip, payload)
	}
	ip := append([]byte{4<<4 | IPv4Len/4, 0, 0, 0, 0, 0, 0, 0, hops, p.Protocol, 0, 0}, addrs...)
	be.PutUint16(ip[2:], uint16(IPv4Len+len(payload)))
	sumHeader(ip)
	return Ethernet(p.SrcMAC, p.DstMAC, etherTypeIPv4, ip, payload)
}

func sumHeader(ipv4 []byte) {
	binary.BigEndian.PutUint16(ipv4[10:], 0)
	binary.BigEndian.PutUint16(ipv4[10:], Checksum(ipv4))
}

// Ethernet makes a frame.
func Ethernet(src, dst transport.MAC, etherType uint16, parts ...[]byte) []byte {
	return slices.Concat(dst[:], src[:], binary.BigEndian.AppendUint16(nil, etherType), slices.Concat(parts...))
}

// Fragments returns the frames of a parsed IPv4 packet, cut to an MTU of at least 68. Each keeps all options. They
// are of about one size, because connection tracking refuses a very short fragment that is not its datagram's last.
func (p Packet) Fragments(mtu int) (frames [][]byte) {
	be, header := binary.BigEndian, p.Raw[:len(p.Raw)-len(p.Payload)]
	flags, most := be.Uint16(header[6:]), (mtu-len(header))&^7
	count := max((len(p.Payload)+most-1)/most, 1)
	size := ((len(p.Payload)+count-1)/count + 7) &^ 7
	for at := 0; at < len(p.Payload); at += size {
		part, ip := p.Payload[at:min(at+size, len(p.Payload))], slices.Clone(header)
		own := flags&moreFragments | (flags+uint16(at/8))&offsetBits
		if at+size < len(p.Payload) {
			own |= moreFragments
		}
		be.PutUint16(ip[2:], uint16(len(ip)+len(part)))
		be.PutUint16(ip[6:], own)
		sumHeader(ip)
		frames = append(frames, Ethernet(p.SrcMAC, p.DstMAC, etherTypeIPv4, ip, part))
	}
	return frames
}
