package dhcp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	ethernetLen = 14
	ipv4Len     = 20
	ipv6Len     = 40
	udpLen      = 8
	// maxRequestLen bounds the work that one frame can cause. Real requests take a few hundred bytes.
	maxRequestLen = 1500

	etherTypeIPv4 = 0x0800
	etherTypeIPv6 = 0x86dd
	protocolUDP   = 17
	hopLimit      = 64
	// fragmentBits are IPv4's more-fragments flag and fragment offset.
	fragmentBits = 0x3fff
)

// datagram is a UDP packet in an Ethernet frame.
type datagram struct {
	srcMAC, dstMAC transport.MAC
	src, dst       netip.AddrPort
	payload        []byte
}

// parseFrame does not verify checksums: a VM with checksum offload leaves them unfinished.
func parseFrame(frame []byte) (datagram, error) {
	if len(frame) < ethernetLen {
		return datagram{}, errors.New("the frame ends inside its Ethernet header")
	}
	var parseIP func([]byte) (src, dst netip.Addr, udp []byte, err error)
	switch etherType := binary.BigEndian.Uint16(frame[12:]); etherType {
	case etherTypeIPv4:
		parseIP = parseIPv4
	case etherTypeIPv6:
		parseIP = parseIPv6
	default:
		return datagram{}, fmt.Errorf("ethertype %#04x is neither IPv4 nor IPv6", etherType)
	}
	src, dst, udp, err := parseIP(frame[ethernetLen:])
	if err != nil {
		return datagram{}, err
	}
	if len(udp) < udpLen {
		return datagram{}, errors.New("the packet ends inside its UDP header")
	}
	length := int(binary.BigEndian.Uint16(udp[4:]))
	if length < udpLen || length > len(udp) {
		return datagram{}, fmt.Errorf("UDP length %d does not fit the packet", length)
	}
	if length-udpLen > maxRequestLen {
		return datagram{}, fmt.Errorf("the request takes %d bytes and the limit is %d", length-udpLen, maxRequestLen)
	}
	return datagram{
		dstMAC:  transport.MAC(frame[0:6]),
		srcMAC:  transport.MAC(frame[6:12]),
		src:     netip.AddrPortFrom(src, binary.BigEndian.Uint16(udp)),
		dst:     netip.AddrPortFrom(dst, binary.BigEndian.Uint16(udp[2:])),
		payload: udp[udpLen:length],
	}, nil
}

func parseIPv4(p []byte) (src, dst netip.Addr, udp []byte, err error) {
	if len(p) < ipv4Len || p[0]>>4 != 4 {
		return src, dst, nil, errors.New("the frame has no IPv4 header")
	}
	header, total := int(p[0]&0x0f)*4, int(binary.BigEndian.Uint16(p[2:]))
	switch {
	case header < ipv4Len || total < header || total > len(p):
		return src, dst, nil, errors.New("the IPv4 lengths do not fit the frame")
	case binary.BigEndian.Uint16(p[6:])&fragmentBits != 0:
		return src, dst, nil, errors.New("the packet is a fragment")
	case p[9] != protocolUDP:
		return src, dst, nil, fmt.Errorf("IP protocol %d is not UDP", p[9])
	}
	return netip.AddrFrom4([4]byte(p[12:])), netip.AddrFrom4([4]byte(p[16:])), p[header:total], nil
}

func parseIPv6(p []byte) (src, dst netip.Addr, udp []byte, err error) {
	if len(p) < ipv6Len || p[0]>>4 != 6 {
		return src, dst, nil, errors.New("the frame has no IPv6 header")
	}
	total := ipv6Len + int(binary.BigEndian.Uint16(p[4:]))
	switch {
	case total > len(p):
		return src, dst, nil, errors.New("the IPv6 length does not fit the frame")
	case p[6] != protocolUDP:
		return src, dst, nil, fmt.Errorf("next header %d is not UDP", p[6])
	}
	return netip.AddrFrom16([16]byte(p[8:])), netip.AddrFrom16([16]byte(p[24:])), p[ipv6Len:total], nil
}

// packetLen is the size that counts against the MTU.
func (d datagram) packetLen() int {
	if d.src.Addr().Is6() {
		return ipv6Len + udpLen + len(d.payload)
	}
	return ipv4Len + udpLen + len(d.payload)
}

// frame encodes a datagram whose packetLen fits in 16 bits.
func (d datagram) frame() []byte {
	be := binary.BigEndian
	addrs := slices.Concat(d.src.Addr().AsSlice(), d.dst.Addr().AsSlice())

	udp := append(make([]byte, udpLen), d.payload...)
	be.PutUint16(udp, d.src.Port())
	be.PutUint16(udp[2:], d.dst.Port())
	be.PutUint16(udp[4:], uint16(len(udp)))
	sum := inet.Checksum(slices.Concat(addrs, []byte{0, protocolUDP}, udp[4:6], udp))
	if sum == 0 {
		sum = 0xffff // Zero would mean that there is no checksum.
	}
	be.PutUint16(udp[6:], sum)

	var ip []byte
	etherType := uint16(etherTypeIPv4)
	if d.src.Addr().Is6() {
		etherType = etherTypeIPv6
		ip = append([]byte{6 << 4, 0, 0, 0, 0, 0, protocolUDP, hopLimit}, addrs...)
		be.PutUint16(ip[4:], uint16(len(udp)))
	} else {
		ip = append([]byte{4<<4 | ipv4Len/4, 0, 0, 0, 0, 0, 0, 0, hopLimit, protocolUDP, 0, 0}, addrs...)
		be.PutUint16(ip[2:], uint16(d.packetLen()))
		be.PutUint16(ip[10:], inet.Checksum(ip))
	}
	return slices.Concat(d.dstMAC[:], d.srcMAC[:], be.AppendUint16(nil, etherType), ip, udp)
}
