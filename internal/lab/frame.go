package lab

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	macsLen     = 12
	ethernetLen = 14
	tagLen      = 4
)

// Frame is an Ethernet frame, at least as long as its header.
type Frame []byte

// Broadcast returns ff:ff:ff:ff:ff:ff.
func Broadcast() transport.MAC { return transport.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff} }

// EthernetFrame builds a frame of any type.
func EthernetFrame(src, dst transport.MAC, etherType uint16, payload []byte) Frame {
	return slices.Concat(dst[:], src[:], be16(int(etherType)), payload)
}

// ARPRequest builds a broadcast that asks for target. It is gratuitous if target is sender.
func ARPRequest(src transport.MAC, sender, target netip.Addr) Frame {
	body := slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, 1}, src[:], sender.AsSlice(), make([]byte, 6), target.AsSlice())
	return EthernetFrame(src, Broadcast(), unix.ETH_P_ARP, body)
}

// IPFrame builds an IPv4 or IPv6 packet with a hop limit of 255. It fills in the checksum of TCP, UDP, ICMP and ICMPv6.
func IPFrame(src, dst transport.MAC, from, to netip.Addr, protocol uint8, payload []byte) Frame {
	payload = slices.Clone(payload)
	addrs := slices.Concat(from.AsSlice(), to.AsSlice())
	offsets := map[uint8]int{unix.IPPROTO_ICMP: 2, unix.IPPROTO_ICMPV6: 2, unix.IPPROTO_UDP: 6, unix.IPPROTO_TCP: 16}
	if at, ok := offsets[protocol]; ok && len(payload) >= at+2 {
		covered := payload
		if protocol != unix.IPPROTO_ICMP {
			covered = slices.Concat(addrs, []byte{0, protocol}, be16(len(payload)), payload)
		}
		copy(payload[at:], checksum(covered))
	}
	if from.Is6() {
		header := slices.Concat([]byte{0x60, 0, 0, 0}, be16(len(payload)), []byte{protocol, 255}, addrs)
		return EthernetFrame(src, dst, unix.ETH_P_IPV6, append(header, payload...))
	}
	header := slices.Concat([]byte{0x45, 0}, be16(20+len(payload)), []byte{0, 0, 0, 0, 255, protocol, 0, 0}, addrs)
	copy(header[10:], checksum(header))
	return EthernetFrame(src, dst, unix.ETH_P_IP, append(header, payload...))
}

// Fragment says which part of which datagram a packet holds.
type Fragment struct {
	ID uint16
	// Offset is in bytes, and a multiple of 8.
	Offset int
	More   bool
}

// FragmentFrame builds an IPv4 or IPv6 fragment. It leaves the part as it is.
func FragmentFrame(src, dst transport.MAC, from, to netip.Addr, protocol uint8, f Fragment, part []byte) Frame {
	more := 0
	if f.More {
		more = 1
	}
	if from.Is6() {
		header := slices.Concat([]byte{protocol, 0}, be16(f.Offset|more), be16(0), be16(int(f.ID)))
		return IPFrame(src, dst, from, to, unix.IPPROTO_FRAGMENT, append(header, part...))
	}
	header := slices.Concat([]byte{0x45, 0}, be16(20+len(part)), be16(int(f.ID)), be16(more<<13|f.Offset/8),
		[]byte{255, protocol, 0, 0}, from.AsSlice(), to.AsSlice())
	copy(header[10:], checksum(header))
	return EthernetFrame(src, dst, unix.ETH_P_IP, append(header, part...))
}

// UDPFrame builds a UDP datagram of either family.
func UDPFrame(src, dst transport.MAC, from, to netip.AddrPort, payload []byte) Frame {
	datagram := slices.Concat(be16(int(from.Port())), be16(int(to.Port())), be16(8+len(payload)), be16(0), payload)
	return IPFrame(src, dst, from.Addr(), to.Addr(), unix.IPPROTO_UDP, datagram)
}

func be16(n int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(n)) }

// checksum is the Internet checksum. It is never zero, which UDP reads as absent.
func checksum(data []byte) []byte {
	sum := 0
	for i, b := range data {
		sum += int(b) << (8 * (1 - i%2))
	}
	return be16(0xffff - sum%0xffff)
}

// Dst returns the destination MAC.
func (f Frame) Dst() transport.MAC { return transport.MAC(f[:6]) }

// Src returns the source MAC.
func (f Frame) Src() transport.MAC { return transport.MAC(f[6:macsLen]) }

// VLAN returns the id in the outer 802.1Q tag, if there is one.
func (f Frame) VLAN() (id uint16, tagged bool) {
	if len(f) < ethernetLen+tagLen || binary.BigEndian.Uint16(f[macsLen:]) != unix.ETH_P_8021Q {
		return 0, false
	}
	return binary.BigEndian.Uint16(f[ethernetLen:]) & 0xfff, true
}

// Tagged returns a copy with one more 802.1Q tag.
func (f Frame) Tagged(vlan uint16) Frame {
	return slices.Concat(f[:macsLen], be16(unix.ETH_P_8021Q), be16(int(vlan)), f[macsLen:])
}

// Untagged returns the frame without its outer 802.1Q tag.
func (f Frame) Untagged() Frame {
	if _, tagged := f.VLAN(); !tagged {
		return f
	}
	return slices.Concat(f[:macsLen], f[macsLen+tagLen:])
}

// EtherType returns the type that follows the outer 802.1Q tag, if there is one.
func (f Frame) EtherType() uint16 { return binary.BigEndian.Uint16(f.Untagged()[macsLen:]) }

// Payload returns what follows EtherType.
func (f Frame) Payload() []byte { return f.Untagged()[ethernetLen:] }

// String describes the frame for a test's message.
func (f Frame) String() string {
	vlan := ""
	if id, tagged := f.VLAN(); tagged {
		vlan = fmt.Sprintf(" vlan %d", id)
	}
	return fmt.Sprintf("%s > %s%s type %#04x %.48x", f.Src(), f.Dst(), vlan, f.EtherType(), f.Payload())
}

// FromMAC is a capture filter for the frames of one sender.
func FromMAC(mac transport.MAC) func(Frame) bool { return func(f Frame) bool { return f.Src() == mac } }

// Containing is a capture filter for the frames that have text anywhere in them.
func Containing(text string) func(Frame) bool {
	return func(f Frame) bool { return bytes.Contains(f, []byte(text)) }
}
