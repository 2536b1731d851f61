package flows

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
)

// OFPort is an OpenFlow port number.
type OFPort uint32

// Reserved ports.
const (
	// Back is the port that the packet came in on. Output to that port's own number does nothing.
	Back OFPort = 0xfffffff8
	// Normal is the switch's own learning bridge.
	Normal OFPort = 0xfffffffa
	// Controller delivers the packet to the Switch's PacketIn function.
	Controller OFPort = 0xfffffffd
)

// Action and instruction types on the wire.
const (
	actOutput       = 0
	actPushVLAN     = 17
	actPopVLAN      = 18
	actSetQueue     = 21
	actDecrementTTL = 24
	actSetField     = 25
	actExperimenter = 0xffff

	nxMove        = 6
	nxLoad        = 7
	nxResubmit    = 14
	nxOutputField = 15
	nxPush        = 27
	nxPop         = 28
	nxConjunction = 34
	nxConntrack   = 35
	nxNAT         = 36
	nxClone       = 42
	nxLearn       = 45
	nxCheckLarger = 49

	instGoto  = 1
	instApply = 4
	instMeter = 6
)

// Action is one step of a flow. The zero value does nothing.
type Action struct {
	// instruction is instGoto or instMeter for the two steps that OpenFlow keeps apart from the action list.
	instruction uint16
	wire        string
}

// body builds the contents of an action.
type body []byte

func (b body) put(v uint64, size int) body { return appendUint(b, v, size) }

// tlv frames b with a type and a length, padded to eight bytes.
func (b body) tlv(kind uint16) string {
	size := (4 + len(b) + 7) &^ 7
	out := append(make(body, 0, size).put(uint64(kind), 2).put(uint64(size), 2), b...)
	return string(out[:size])
}

func (b body) action(kind uint16) Action { return Action{wire: b.tlv(kind)} }
func (b body) extension() Action         { return b.action(actExperimenter) }

func nicira(subtype uint64) body { return make(body, 0, 32).put(openflow.Nicira, 4).put(subtype, 2) }

// Sequence joins actions into one. Goto and Limit cannot be among them.
func Sequence(actions ...Action) Action {
	var wire []byte
	for _, a := range actions {
		wire = append(wire, a.wire...)
	}
	return Action{wire: string(wire)}
}

// Goto continues in a later table, after the flow's other actions.
func Goto(table uint8) Action { return Action{instGoto, body{table}.tlv(instGoto)} }

// Limit passes the packet through a meter, before the flow's other actions.
func Limit(meter uint32) Action {
	return Action{instMeter, body{}.put(uint64(meter), 4).tlv(instMeter)}
}

// Resubmit runs the actions of the best match in any table, then goes on.
func Resubmit(table uint8) Action {
	return nicira(nxResubmit).put(0xfff8, 2).put(uint64(table), 1).extension()
}

// Output sends a copy of the packet to a port.
func Output(port OFPort) Action {
	maxLength := uint64(0)
	if port == Controller {
		maxLength = 0xffff
	}
	return body{}.put(uint64(port), 4).put(maxLength, 2).action(actOutput)
}

// OutputTo sends a copy of the packet to the port whose number is in a register.
func OutputTo(f Field) Action {
	return nicira(nxOutputField).put(uint64(f.bits()-1), 2).put(f.reference(), 4).put(0xffff, 2).put(0, 6).extension()
}

// Load writes an integer field.
func Load(f Field, value uint64) Action { return LoadBytes(f, appendUint(nil, value, fields[f].size)) }

// LoadBytes writes a field with a value of the field's size.
func LoadBytes(f Field, value []byte) Action { return body(EqBytes(f, value).oxm).action(actSetField) }

// LoadBits writes count bits of a register, from bit offset up.
func LoadBits(f Field, offset, count int, value uint64) Action {
	return nicira(nxLoad).put(uint64(offset<<6|(count-1)), 2).put(f.reference(), 4).put(value, 8).extension()
}

// Move copies a field to another of the same size.
func Move(from, to Field) Action { return MoveBits(from, 0, to, 0, from.bits()) }

// MoveBits copies count bits from one field to another. Each offset is that of the lowest bit.
func MoveBits(from Field, fromOffset int, to Field, toOffset, count int) Action {
	return nicira(nxMove).put(uint64(count), 2).put(uint64(fromOffset), 2).put(uint64(toOffset), 2).
		put(from.reference(), 4).put(to.reference(), 4).extension()
}

// Swap exchanges two fields of the same size.
func Swap(a, b Field) Action {
	stack := func(subtype uint64, f Field) Action {
		return nicira(subtype).put(0, 2).put(f.reference(), 4).put(uint64(f.bits()), 2).extension()
	}
	return Sequence(stack(nxPush, a), stack(nxPush, b), stack(nxPop, a), stack(nxPop, b))
}

// PushVLAN adds an 802.1Q tag.
func PushVLAN(id uint16) Action {
	return Sequence(body{}.put(0x8100, 2).action(actPushVLAN), Load(VLANVID, 0x1000|uint64(id)))
}

// PopVLAN removes the outer tag, which the flow must have matched or pushed.
func PopVLAN() Action { return body{}.action(actPopVLAN) }

// SetQueue chooses the queue of the port by which the packet leaves.
func SetQueue(id uint32) Action { return body{}.put(uint64(id), 4).action(actSetQueue) }

// DecrementTTL counts a hop, and drops a packet that has none left. The flow must match IPv4 or IPv6.
func DecrementTTL() Action { return body{}.action(actDecrementTTL) }

// CheckLarger writes to one bit of a register whether the frame has more than that many bytes.
func CheckLarger(bytes uint16, into Field, bit int) Action {
	return nicira(nxCheckLarger).put(uint64(bytes), 2).put(uint64(bit), 2).put(into.reference(), 4).extension()
}

// Clone runs actions on a copy of the packet and its registers.
func Clone(actions ...Action) Action {
	return append(nicira(nxClone).put(0, 6), Sequence(actions...).wire...).extension()
}

// Conjunction makes the flow an alternative of one clause, counted from 1, of the conjunction with that id.
func Conjunction(id uint32, clause, clauses uint8) Action {
	return append(nicira(nxConjunction), clause-1, clauses).put(uint64(id), 4).extension()
}

// Track looks the packet up in the conntrack zone given by the low 16 bits of a register, and continues in table.
func Track(zone Field, table uint8) Action { return conntrack(0, zone, table).extension() }

// Commit records the packet's connection, with a mark, in the zone given by the low 16 bits of a register.
func Commit(zone Field, mark uint32) Action { return CommitWith(zone, Load(CTMark, uint64(mark))) }

// CommitWith is Commit with actions that write CTMark and CTLabel.
func CommitWith(zone Field, writes ...Action) Action {
	return append(conntrack(1, zone, 0xff), Sequence(writes...).wire...).extension()
}

// Masquerade records the packet's connection, gives it another IPv4 source address, and continues in table.
func Masquerade(zone Field, source netip.Addr, table uint8) Action {
	const ofSource, hasIPv4 = 1, 1
	nat := append(nicira(nxNAT).put(0, 2).put(ofSource, 2).put(hasIPv4, 2), source.AsSlice()...)
	return append(conntrack(1, zone, table), nat.extension().wire...).extension()
}

// Unmasquerade is Track, and gives a reply its destination from before Masquerade.
func Unmasquerade(zone Field, table uint8) Action {
	return append(conntrack(0, zone, table), nicira(nxNAT).put(0, 6).extension().wire...).extension()
}

func conntrack(flags uint64, zone Field, table uint8) body {
	return nicira(nxConntrack).put(flags, 2).put(zone.reference(), 4).put(15, 2).put(uint64(table), 1).put(0, 5)
}

// Learning describes the flows that a Learn action adds. They are deleted with the last flow that could learn them,
// and a Switch leaves them alone.
type Learning struct {
	// Group names these flows. Only its low 48 bits count.
	Group    uint64
	Table    uint8
	Priority uint16
	// Seconds is how long a flow lives after it was last learned.
	Seconds uint16
	// IdleSeconds is how long it lives after its last packet. For both, zero is no limit.
	IdleSeconds uint16
	// Max bounds the number of flows in the group. It must not be zero.
	Max uint32
	// Match makes the new flow match each To against what this packet has in From, and Load makes it write that.
	Match, Load []Copy
}

// Copy names two fields of one size.
type Copy struct{ From, To Field }

// Learn adds a flow made from the packet.
func Learn(l Learning) Action {
	const deleteWithSource, load = 2, 1 << 11
	b := nicira(nxLearn).put(uint64(l.IdleSeconds), 2).put(uint64(l.Seconds), 2).put(uint64(l.Priority), 2).
		put(learnedMarker|l.Group&^markerMask, 8).put(deleteWithSource, 2).put(uint64(l.Table), 1).put(0, 5).
		put(uint64(l.Max), 4).put(0, 4)
	for i, copies := range [][]Copy{l.Match, l.Load} {
		for _, c := range copies {
			b = b.put(uint64(i*load|c.From.bits()), 2).put(c.From.reference(), 4).put(0, 2).put(c.To.reference(), 4).put(0, 2)
		}
	}
	return b.extension()
}
