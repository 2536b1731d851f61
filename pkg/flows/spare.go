package flows

import (
	"encoding/binary"
	"iter"
	"math"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
)

// Spares returns flows that bring i back in a Set: the parts that it was united from, or else itself. A spare gives way
// to any other wish for the same match, except that parts unite as usual. There are none for a flow that is not exactly
// as this package made it.
func (i Installed) Spares() []Flow {
	f := Flow{key: key{i.Flow.table, i.Flow.priority, reencode(i.Flow.match)}, program: i.Flow.program, spare: true}
	if i.expires || f.Cookie() != i.Cookie {
		return nil
	}
	actions := f.actions()
	if len(actions) == 0 || apply(actions) != f.program {
		return []Flow{f}
	}
	// A Set puts parts in ascending order. Steps that happen to be in that order come out the same.
	var parts []Flow
	for _, program := range splitParts(actions) {
		if len(parts) > 0 && program <= parts[len(parts)-1].program {
			return []Flow{f}
		}
		parts = append(parts, Flow{key: f.key, program: program, part: true, spare: true})
	}
	return parts
}

// reencode gives a match from the switch the bytes that New would give it.
func reencode(match string) string {
	var conditions []Match
	masks := map[Field]uint64{} // Of the 64-bit registers, which the switch writes as their halves.
	for c := (&openflow.Cursor{Rest: []byte(match)}); len(c.Rest) > 0; {
		m := nextCondition(c)
		id := m.header >> 9
		if f, known := fieldOf(m.header); known {
			if f == IPFrag && m.mask == nil { // The field has two bits, and the switch writes a mask of both as none.
				m.mask = []byte{3}
			}
			conditions = append(conditions, masked(f, m.value, m.mask))
		} else if f, known := fieldOf((xregs | id&0xf/2) << 9); known && id&^0xf == nxm1 {
			half := uint64(math.MaxUint32)
			if m.mask != nil {
				half = uint64(binary.BigEndian.Uint32(m.mask))
			}
			masks[f] |= half << (32 * (1 - id%2))
		}
	}
	for f, mask := range masks {
		conditions = append(conditions, Masked(f, lookup(match, f), mask))
	}
	return encodeMatch(conditions)
}

// splitParts cuts actions after each one that sends the packet somewhere, and after the removal of a tag that follows.
func splitParts(actions []byte) (parts []string) {
	start, end, complete := 0, 0, false
	for kind, c := range elements(actions) {
		if complete && kind != actPopVLAN {
			parts, start = append(parts, string(actions[start:end])), end
		}
		end += 4 + len(c.Rest)
		switch subtypeOf(kind, c) {
		case nxResubmit, nxOutputField, nxConjunction, nxClone:
			complete = true
		default:
			complete = kind == actOutput || complete && kind == actPopVLAN
		}
	}
	return append(parts, string(actions[start:]))
}

// subtypeOf reads which of Nicira's actions this is, or returns zero.
func subtypeOf(kind uint64, c *openflow.Cursor) uint64 {
	if kind != actExperimenter || c.Uint(4) != openflow.Nicira {
		return 0
	}
	return c.Uint(2)
}

// actions returns f's list of actions.
func (f Flow) actions() []byte {
	for kind, c := range elements([]byte(f.instructions())) {
		if kind == instApply {
			c.Take(4)
			return c.Rest
		}
	}
	return nil
}

// eachAction yields the actions in wire, and those within a Clone in its place.
func eachAction(wire []byte) iter.Seq2[uint64, *openflow.Cursor] {
	return func(yield func(uint64, *openflow.Cursor) bool) {
		for kind, c := range elements(wire) {
			inner := *c
			if subtypeOf(kind, &inner) != nxClone {
				if !yield(kind, c) {
					return
				}
				continue
			}
			inner.Take(6)
			for kind, c := range eachAction(inner.Rest) {
				if !yield(kind, c) {
					return
				}
			}
		}
	}
}

// Loads returns the values that f's Load actions write to an integer field.
func (f Flow) Loads(field Field) (values []uint64) {
	for kind, c := range eachAction(f.actions()) {
		if kind != actSetField {
			continue
		}
		if m := nextCondition(c); m.header>>9 == uint64(fields[field].id) {
			values = append(values, (&openflow.Cursor{Rest: m.value}).Uint(len(m.value)))
		}
	}
	return values
}

// Outputs returns the ports that f's Output actions name.
func (f Flow) Outputs() (ports []OFPort) {
	for kind, c := range eachAction(f.actions()) {
		if kind == actOutput {
			ports = append(ports, OFPort(c.Uint(4)))
		}
	}
	return ports
}
