package flows

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
)

// Match is a condition on one field. The zero value matches everything.
type Match struct {
	field Field
	oxm   string
}

// Eq matches an integer field.
func Eq(f Field, value uint64) Match { return EqBytes(f, appendUint(nil, value, fields[f].size)) }

// EqBytes matches a field against a value of the field's size, such as a MAC.
func EqBytes(f Field, value []byte) Match { return masked(f, value, nil) }

// Masked matches the bits of an integer field that are set in mask.
func Masked(f Field, value, mask uint64) Match {
	return masked(f, appendUint(nil, value&mask, fields[f].size), appendUint(nil, mask, fields[f].size))
}

// InPrefix matches an address field of p's family.
func InPrefix(f Field, p netip.Prefix) Match {
	return masked(f, p.Masked().Addr().AsSlice(), net.CIDRMask(p.Bits(), p.Addr().BitLen()))
}

func masked(f Field, value, mask []byte) Match {
	header := uint64(fields[f].id) << 9
	switch {
	case !slices.ContainsFunc(mask, func(b byte) bool { return b != 0xff }):
		mask = nil
	case !slices.ContainsFunc(mask, func(b byte) bool { return b != 0 }):
		return Match{}
	default:
		header |= 1 << 8
	}
	oxm := appendUint(make([]byte, 0, 36), header|uint64(len(value)+len(mask)), 4)
	return Match{f, string(append(append(oxm, value...), mask...))}
}

// encodeMatch gives equal conditions equal bytes, in whatever order they come.
func encodeMatch(conditions []Match) string {
	sorted := append(make([]Match, 0, 12), conditions...)
	slices.SortFunc(sorted, func(a, b Match) int { return cmp.Compare(a.field, b.field) })
	var b strings.Builder
	for _, m := range sorted {
		b.WriteString(m.oxm)
	}
	return b.String()
}

// condition is a decoded Match.
type condition struct {
	header      uint64
	value, mask []byte
}

func nextCondition(c *openflow.Cursor) condition {
	header := c.Uint(4)
	payload := c.Take(int(header & 0xff))
	if header&(1<<8) == 0 {
		return condition{header: header, value: payload}
	}
	return condition{header, payload[:len(payload)/2], payload[len(payload)/2:]}
}

// lookup returns the value of an integer field in an encoded match, or zero. The switch writes a 64-bit register as
// its two halves.
func lookup(match string, f Field) (value uint64) {
	want := uint64(fields[f].id)
	high := nxm1 | 2*(want&0x7f)
	for c := (&openflow.Cursor{Rest: []byte(match)}); len(c.Rest) > 0; {
		m := nextCondition(c)
		v := (&openflow.Cursor{Rest: m.value}).Uint(len(m.value))
		switch id := m.header >> 9; {
		case id == want:
			return v
		case want&^0x7f != xregs:
		case id == high:
			value |= v << 32
		case id == high+1:
			value |= v
		}
	}
	return value
}
