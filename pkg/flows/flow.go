// Package flows describes OpenFlow flows, gathers them by owner in a Set, and keeps a bridge equal to that set
// through a Switch.
package flows

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
)

// The top 16 bits of a cookie say who made the flow. The rest of an own flow's cookie is a hash of its contents, so
// a later run recognises it without storing anything.
const (
	markerMask    = 0xffff << 48
	ownMarker     = 0xa5d0 << 48
	learnedMarker = 0xa5d1 << 48
)

// key is what identifies a flow on a bridge.
type key struct {
	table    uint8
	priority uint16
	match    string
}

// Flow is one entry of a flow table. Flows are comparable values.
type Flow struct {
	key
	// program holds encoded instructions, or just actions if the flow is a part.
	program string
	part    bool
	// spare says that the flow came from Installed.Spares.
	spare bool
}

// New returns a flow that drops what it matches.
func New(table uint8, priority uint16, conditions ...Match) Flow {
	return Flow{key: key{table, priority, encodeMatch(conditions)}}
}

// Do returns f with these actions.
func (f Flow) Do(actions ...Action) Flow {
	var meter, next string
	list := make([]byte, 0, 128)
	for _, a := range actions {
		switch a.instruction {
		case instMeter:
			meter = a.wire
		case instGoto:
			next = a.wire
		default:
			list = append(list, a.wire...)
		}
	}
	f.program, f.part = meter+apply(list)+next, false
	return f
}

// Also returns f as a part: in a Set, the parts with the same table, priority and match make one flow that runs each
// distinct part once, in no useful order. Goto and Limit cannot be among the actions.
func (f Flow) Also(actions ...Action) Flow {
	f.program, f.part = Sequence(actions...).wire, true
	return f
}

func apply(actions []byte) string {
	if len(actions) == 0 {
		return ""
	}
	return append(make(body, 4, 4+len(actions)), actions...).tlv(instApply)
}

// Table returns the number of f's table.
func (f Flow) Table() uint8 { return f.table }

// Priority returns f's priority.
func (f Flow) Priority() uint16 { return f.priority }

// Value returns what f matches in an integer field, or zero.
func (f Flow) Value(field Field) uint64 { return lookup(f.match, field) }

// Meter returns the meter that f names in Limit or ToController, or zero.
func (f Flow) Meter() uint32 {
	for kind, c := range elements([]byte(f.instructions())) {
		switch kind {
		case instMeter:
			return uint32(c.Uint(4))
		case instApply:
			c.Take(4)
			return meterOfActions(c.Rest)
		}
	}
	return 0
}

func (f Flow) instructions() string {
	if f.part {
		return apply([]byte(f.program))
	}
	return f.program
}

// Cookie returns the cookie under which f is installed.
func (f Flow) Cookie() uint64 {
	content := append(make(body, 0, 256), f.table).put(uint64(f.priority), 2).put(uint64(len(f.match)), 2)
	sum := sha256.Sum256(append(append(content, f.match...), f.instructions()...))
	return ownMarker | binary.BigEndian.Uint64(sum[:])&^markerMask
}

func (f Flow) wire() openflow.Flow {
	return openflow.Flow{
		Table: f.table, Priority: f.priority, Cookie: f.Cookie(), Match: f.match, Instructions: f.instructions(),
	}
}

// Installed is a flow as a switch reports it. Its match may be encoded otherwise than it was sent.
type Installed struct {
	Flow    Flow
	Cookie  uint64
	Packets uint64
	Bytes   uint64
	expires bool
}

// Own reports whether the flow was installed through this package.
func (i Installed) Own() bool { return i.Cookie&markerMask == ownMarker }

// Meter drops what exceeds a rate.
type Meter struct {
	ID uint32
	// Packets says that Rate and Burst count packets. Otherwise they count kilobits.
	Packets bool
	// Rate is per second.
	Rate, Burst uint32
}

func (m Meter) wire() openflow.Meter {
	flags := uint16(openflow.MeterKbps)
	if m.Packets {
		flags = openflow.MeterPackets
	}
	return openflow.Meter{ID: m.ID, Flags: flags | openflow.MeterBurst | openflow.MeterStats, Rate: m.Rate, Burst: m.Burst}
}
