package routing

import (
	"encoding/binary"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Hosts probe each other with control frames, which flows alone answer, so that a host answers while its agent is
// stopped. They are link-local UDP over IPv6, and have their contents in the fields that a switch can match and write:
// the low 64 bits of each address, and the source port, which is the kind of frame.

// ControlPort is their destination port.
const ControlPort = 42448

// The kinds of control frame.
const (
	// OpProbe asks a gateway host who it takes for a router's owner, and OpAnswer says so.
	OpProbe = 1 + iota
	OpAnswer
	// OpClaim makes a host the owner. It is a broadcast from the gateway MAC, so switches learn where that is now.
	OpClaim
	// OpEcho asks the far end of a tunnel to send the frame back, as an OpEchoed.
	OpEcho
	OpEchoed
)

// Control matches control frames.
func Control() match.Packet {
	return match.IPv6().Protocol(ipproto.UDP).And(flows.InPrefix(flows.IPv6Dst, netip.MustParsePrefix("fe80::/64")), flows.Eq(flows.UDPDst, ControlPort))
}

// ControlOf matches those of one kind.
func ControlOf(kind uint64) match.Packet { return Control().And(flows.Eq(flows.UDPSrc, kind)) }

// ControlAddress returns the address that carries contents.
func ControlAddress(contents uint64) netip.Addr {
	return netip.AddrFrom16([16]byte(binary.BigEndian.AppendUint64([]byte{0xfe, 0x80, 7: 0}, contents)))
}

// ControlContents is the inverse of ControlAddress.
func ControlContents(a netip.Addr) uint64 {
	b := a.As16()
	return binary.BigEndian.Uint64(b[8:])
}

// ControlEnds returns the source and destination of a control frame whose addresses carry from and to.
func ControlEnds(kind uint16, from, to uint64) (src, dst netip.AddrPort) {
	return netip.AddrPortFrom(ControlAddress(from), kind), netip.AddrPortFrom(ControlAddress(to), ControlPort)
}
