package alloc

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"math/bits"
	"net/netip"
	"slices"
	"strings"
)

// Value is an address or a segmentation id, as a number of 128 bits.
type Value struct{ high, low uint64 }

// Number returns the Value of an id.
func Number(n uint32) Value { return Value{low: uint64(n)} }

// Address returns the Value of an address. That of an IPv4 address is its mapped form's, so the families do not meet.
func Address(a netip.Addr) Value { return fromBytes(a.As16()) }

func fromBytes(b [16]byte) Value {
	return Value{binary.BigEndian.Uint64(b[:8]), binary.BigEndian.Uint64(b[8:])}
}

func (v Value) bytes() (b [16]byte) {
	binary.BigEndian.PutUint64(b[:8], v.high)
	binary.BigEndian.PutUint64(b[8:], v.low)
	return b
}

// Number is the inverse of the function Number.
func (v Value) Number() uint32 { return uint32(v.low) } //nolint:gosec // It was made from 32 bits.

// Address is the inverse of the function Address.
func (v Value) Address() netip.Addr { return netip.AddrFrom16(v.bytes()).Unmap() }

func (v Value) compare(w Value) int {
	return slices.Compare([]uint64{v.high, v.low}, []uint64{w.high, w.low})
}

func (v Value) less(w Value) bool { return v.high < w.high || v.high == w.high && v.low < w.low }

func (v Value) next() Value {
	low, carry := bits.Add64(v.low, 1, 0)
	return Value{v.high + carry, low}
}

func (v Value) minus(w Value) Value {
	low, borrow := bits.Sub64(v.low, w.low, 0)
	return Value{v.high - w.high - borrow, low}
}

func (v Value) previous() Value { return v.minus(Number(1)) }

// Range is the values from First to Last, which is not below it.
type Range struct{ First, Last Value }

// Subnet returns all the addresses of p.
func Subnet(p netip.Prefix) Range {
	first, hostBits := Address(p.Masked().Addr()), p.Addr().BitLen()-p.Bits()
	return Range{first, Value{first.high | (1<<max(hostBits-64, 0) - 1), first.low | (1<<hostBits - 1)}}
}

// Contains reports whether v is in r.
func (r Range) Contains(v Value) bool { return !v.less(r.First) && !r.Last.less(v) }

func (r Range) intersect(other Range) (Range, bool) {
	if r.First.less(other.First) {
		r.First = other.First
	}
	if other.Last.less(r.Last) {
		r.Last = other.Last
	}
	return r, !r.Last.less(r.First)
}

// Without returns the ranges less v, in their order. It may change the slice.
func Without(ranges []Range, v Value) []Range { return WithoutRange(ranges, Range{v, v}) }

// WithoutRange is Without for all the values of gap.
func WithoutRange(ranges []Range, gap Range) []Range {
	for i := len(ranges) - 1; i >= 0; i-- {
		r := ranges[i]
		if gap.Last.less(r.First) || r.Last.less(gap.First) {
			continue
		}
		var rest []Range
		if r.First.less(gap.First) {
			rest = append(rest, Range{r.First, gap.First.previous()})
		}
		if gap.Last.less(r.Last) {
			rest = append(rest, Range{gap.Last.next(), r.Last})
		}
		ranges = slices.Replace(ranges, i, i+1, rest...)
	}
	return ranges
}

// MarshalText writes the range in hexadecimal, as "a-f" or "a".
func (r Range) MarshalText() ([]byte, error) {
	var ends []string
	for _, v := range slices.Compact([]Value{r.First, r.Last}) {
		b := v.bytes()
		ends = append(ends, new(big.Int).SetBytes(b[:]).Text(16))
	}
	return []byte(strings.Join(ends, "-")), nil
}

// UnmarshalText is the inverse of MarshalText.
func (r *Range) UnmarshalText(text []byte) error {
	var ends []Value
	for _, end := range strings.SplitN(string(text), "-", 2) {
		n, ok := new(big.Int).SetString(end, 16)
		if !ok || n.BitLen() > 128 {
			return fmt.Errorf("%.40q is not a number of 128 bits", end)
		}
		ends = append(ends, fromBytes([16]byte(n.FillBytes(make([]byte, 16)))))
	}
	if *r = (Range{ends[0], ends[len(ends)-1]}); r.Last.less(r.First) {
		return fmt.Errorf("the range %.80q runs backwards", text)
	}
	return nil
}
