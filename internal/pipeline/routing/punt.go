package routing

import (
	"encoding/binary"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Reason says why a router's flows punt a frame, which is to send it to the agent.
type Reason uint8

// The reasons.
const (
	// Expired, Unroutable, Closed and Oversized get an ICMP error. An Oversized packet that allows it is fragmented,
	// and one that fits after all goes on.
	Expired Reason = iota + 1
	Unroutable
	Closed
	Oversized
	// Solicited is a neighbour solicitation for an address of the router.
	Solicited
	// Unresolved is a packet whose next hop has no known MAC. Stale is a copy of one that was sent to a MAC which should
	// be asked for again. Resolved is the answer to either.
	Unresolved
	Stale
	Resolved
	// QuotesFloating and QuotesFixed are ICMP errors whose outer address is translated, and whose quoted one is not yet.
	QuotesFloating
	QuotesFixed
)

// The tables in which punted packets go on.
const (
	Translate     pipeline.Table = 189
	TranslatedOut pipeline.Table = 196
)

// Punt sends the frame to the agent, through its sender's meter.
func (r Reason) Punt() flows.Action {
	return flows.Sequence(flows.LoadBits(regPunt, mtuBits, reasonBits, uint64(r)), Punt.Run())
}

// PuntLimit is how many frames one port, or the other hosts on one router's behalf, can have punted.
func PuntLimit() flows.Meter { return flows.Meter{Packets: true, Rate: 500, Burst: 250} }

// State is what the registers held when a frame was punted.
type State struct {
	Reason Reason
	Router pipeline.Key
	VLAN   pipeline.VLAN
	MTU    uint16
	Face   transport.MAC
	// Sender is the key whose meter the frame has passed.
	Sender pipeline.Key

	flags, next, owner, high, low uint64
}

// StateOf reads the registers of a packet-in.
func StateOf(value func(flows.Field) uint64) State {
	return State{
		Reason: Reason(value(regPunt) >> mtuBits), MTU: uint16(value(regPunt)),
		Router: pipeline.Key(value(pipeline.RegRouter)), VLAN: pipeline.VLAN(value(pipeline.RegVLAN)), Sender: pipeline.Key(value(pipeline.RegPort)),
		Face:  transport.MAC(binary.BigEndian.AppendUint64(nil, value(RegFace))[2:]),
		flags: value(pipeline.RegFlags), next: value(RegNext), owner: value(RegOwner), high: value(regHigh), low: value(regLow),
	}
}

// Has reports whether a flag was raised.
func (s State) Has(f pipeline.Flag) bool { return s.flags&f.Bit() != 0 }

// IsRouted reports whether the packet has been given its route, so that it is past any translation from the outside.
func (s State) IsRouted() bool { return !s.Has(FromOutside) || s.next != 0 }

// Address returns the address in question, which is of the packet's family.
func (s State) Address(is4 bool) netip.Addr {
	b := [16]byte(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, s.high), s.low))
	if is4 {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return netip.AddrFrom16(b)
}

// Restore gives a frame from the agent these registers, apart from TooBig.
func (s State) Restore() flows.Action {
	return flows.Sequence(
		s.Router.Load(pipeline.RegRouter), s.VLAN.Load(), s.Sender.Load(pipeline.RegPort), LoadFace(s.Face),
		flows.Load(pipeline.RegFlags, s.flags&(FromOutside.Bit()|pipeline.FromUplink.Bit())),
		flows.Load(RegNext, s.next), flows.Load(RegOwner, s.owner), flows.Load(regHigh, s.high), flows.Load(regLow, s.low))
}

// Injection is a frame that the agent gives to br-int, with what to do with it.
type Injection struct {
	Frame  []byte
	Action flows.Action
	// Teaches says that the action changes a learned flow, so that the switch must look at its cached traffic again.
	Teaches bool
}
