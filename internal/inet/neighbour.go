package inet

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/mdlayher/ndp"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Broadcast returns the MAC of all stations.
func Broadcast() transport.MAC { return transport.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff} }

// ARP is a message of ARP for IPv4 on Ethernet.
type ARP struct {
	Operation      uint16
	SenderMAC      transport.MAC
	Sender, Target netip.Addr
}

const arpLen = 28

// Bytes encodes the message, without a MAC for its target.
func (a ARP) Bytes() []byte {
	head := binary.BigEndian.AppendUint16([]byte{0, 1, 8, 0, 6, 4}, a.Operation)
	return slices.Concat(head, a.SenderMAC[:], a.Sender.AsSlice(), make([]byte, 6), a.Target.AsSlice())
}

// ParseARP reads a frame that the switch has taken for ARP.
func ParseARP(frame []byte) (ARP, bool) {
	if len(frame) < EthernetLen+arpLen {
		return ARP{}, false
	}
	b := frame[EthernetLen:]
	return ARP{binary.BigEndian.Uint16(b[6:]), transport.MAC(b[8:14]), netip.AddrFrom4([4]byte(b[14:])), netip.AddrFrom4([4]byte(b[24:]))}, true
}

// Question returns the ARP request or the neighbour solicitation by which sender asks for target.
func Question(mac transport.MAC, sender, target netip.Addr) []byte {
	if target.Is4() {
		return Ethernet(mac, Broadcast(), etherTypeARP, ARP{1, mac, sender, target}.Bytes())
	}
	t := target.As16()
	solicited := netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 0xff, t[13], t[14], t[15]})
	return Discovery(Packet{SrcMAC: mac, Src: sender, Dst: solicited}, &ndp.NeighborSolicitation{
		TargetAddress: target, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: mac[:]}},
	})
}

// Announcement returns the frame that tells every station that an address of a router is at mac.
func Announcement(mac transport.MAC, addr netip.Addr) []byte {
	if addr.Is4() {
		return Question(mac, addr, addr)
	}
	return Advertisement(Packet{SrcMAC: mac, Src: addr, Dst: netip.IPv6LinkLocalAllNodes()})
}

// Advertisement returns the neighbour advertisement that a router's address p.Src is at p.SrcMAC.
func Advertisement(p Packet) []byte {
	return Discovery(p, &ndp.NeighborAdvertisement{
		Router: true, Solicited: !p.Dst.IsMulticast(), Override: true, TargetAddress: p.Src,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: p.SrcMAC[:]}},
	})
}

// Discovery returns the frame of a neighbour discovery message with the addresses of p, or nil if m is not valid. A
// multicast gets its group's MAC.
func Discovery(p Packet, m ndp.Message) []byte {
	payload, err := ndp.MarshalMessage(m)
	if err != nil {
		return nil
	}
	if group := p.Dst.As16(); p.Dst.IsMulticast() {
		p.DstMAC = transport.MAC(append([]byte{0x33, 0x33}, group[12:]...))
	}
	p.Protocol, p.HopLimit, p.Payload = ipproto.ICMPv6, 255, payload
	return p.Frame()
}

// DiscoveryTarget returns the address that a neighbour solicitation or advertisement is about.
func (p Packet) DiscoveryTarget() (netip.Addr, bool) {
	if p.Protocol != ipproto.ICMPv6 || p.HopLimit != 255 || len(p.Payload) < 24 {
		return netip.Addr{}, false
	}
	return netip.AddrFrom16([16]byte(p.Payload[8:])), true
}
