package inet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// UDPLen is the size of UDP's header.
const UDPLen = 8

// Datagram is a UDP packet in an Ethernet frame.
type Datagram struct {
	SrcMAC, DstMAC transport.MAC
	Src, Dst       netip.AddrPort
	Payload        []byte
}

// Datagram reads p as UDP.
func (p Packet) Datagram() (Datagram, error) {
	udp := p.Payload
	switch {
	case p.Fragment:
		return Datagram{}, errors.New("the packet is a fragment")
	case p.Protocol != ipproto.UDP:
		return Datagram{}, fmt.Errorf("IP protocol %d is not UDP", p.Protocol)
	case len(udp) < UDPLen:
		return Datagram{}, errors.New("the packet ends inside its UDP header")
	}
	length := int(binary.BigEndian.Uint16(udp[4:]))
	if length < UDPLen || length > len(udp) {
		return Datagram{}, fmt.Errorf("UDP length %d does not fit the packet", length)
	}
	src, dst := netip.AddrPortFrom(p.Src, binary.BigEndian.Uint16(udp)), netip.AddrPortFrom(p.Dst, binary.BigEndian.Uint16(udp[2:]))
	return Datagram{p.SrcMAC, p.DstMAC, src, dst, udp[UDPLen:length]}, nil
}

// Reply returns a datagram that goes back the way that d came.
func (d Datagram) Reply(payload []byte) Datagram {
	return Datagram{d.DstMAC, d.SrcMAC, d.Dst, d.Src, payload}
}

// Len is the size that counts against the MTU.
func (d Datagram) Len() int { return Packet{Src: d.Src.Addr()}.HeaderLen() + UDPLen + len(d.Payload) }

// Frame encodes a datagram whose Len fits in 16 bits.
func (d Datagram) Frame() []byte {
	udp := append(make([]byte, UDPLen), d.Payload...)
	binary.BigEndian.PutUint16(udp, d.Src.Port())
	binary.BigEndian.PutUint16(udp[2:], d.Dst.Port())
	binary.BigEndian.PutUint16(udp[4:], uint16(len(udp)))
	return Packet{SrcMAC: d.SrcMAC, DstMAC: d.DstMAC, Src: d.Src.Addr(), Dst: d.Dst.Addr(), Protocol: ipproto.UDP, Payload: udp}.Frame()
}
