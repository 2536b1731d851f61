// Package alloc chooses the next address or id of a pool: one that was never used, or else the one that has been free
// for longest. It does no I/O.
//
// It only advises. What is taken is decided by the claims in the store, which other writers make and drop without
// telling it, so its caller checks each candidate and reports what it finds.
package alloc

import (
	"encoding/json"
	"iter"
	"slices"
	"sort"
)

const (
	version = 1
	// maxRanges bounds each list of a stored History, and with that the cost of an allocation.
	maxRanges = 512
)

// History is what is known about the use of one pool. Its zero value is that of a new pool.
type History struct {
	// Used has the values that are or were taken, sorted, with gaps between its ranges.
	Used []Range `json:"used,omitempty"`
	// Freed has those of Used that were given back, the oldest first.
	Freed []Range `json:"freed,omitempty"`
	// Partial says that ranges were dropped for lack of room, so that a Rebuild may find values that are free for longer
	// than any in Freed.
	Partial bool `json:"partial,omitempty"`
	// Spared says that Used has values which a writer set aside, so that a Rebuild may find some that were never taken.
	Spared bool `json:"spared,omitempty"`
}

type stored struct {
	Version int `json:"version"`
	History
}

// Decode reads a stored History. One that is missing or unreadable starts anew.
func Decode(data []byte) History {
	var s stored
	if json.Unmarshal(data, &s) != nil || s.Version != version {
		return History{}
	}
	for i := 1; i < len(s.Used); i++ {
		if !s.Used[i-1].Last.less(s.Used[i].First) {
			return History{}
		}
	}
	return s.History
}

// Encode returns h as it is stored. If Used is too long it loses its shortest ranges, which cost least to find again.
func (h History) Encode() ([]byte, error) {
	if len(h.Used) > maxRanges {
		longest := slices.SortedStableFunc(slices.Values(h.Used), func(a, b Range) int { return b.Last.minus(b.First).compare(a.Last.minus(a.First)) })
		h.Used = slices.SortedFunc(slices.Values(longest[:maxRanges]), func(a, b Range) int { return a.First.compare(b.First) })
		h.Partial = true
	}
	return json.Marshal(stored{version, h})
}

// Candidate is a value that seems free.
type Candidate struct {
	Value
	// Reused says that it comes from Freed.
	Reused bool
}

// Candidates yields the values of allowed that seem free, the best first.
func (h *History) Candidates(allowed []Range) iter.Seq[Candidate] {
	return func(yield func(Candidate) bool) {
		for _, r := range allowed {
			for v := range h.unused(r) {
				if !yield(Candidate{Value: v}) {
					return
				}
			}
		}
		for _, freed := range h.Freed {
			for _, r := range allowed {
				both, ok := freed.intersect(r)
				for v := both.First; ok; v, ok = v.next(), v != both.Last {
					if !yield(Candidate{v, true}) {
						return
					}
				}
			}
		}
	}
}

func (h *History) unused(r Range) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for v, more := r.First, true; more; v, more = v.next(), v.less(r.Last) {
			if i := h.search(v); i < len(h.Used) && h.Used[i].Contains(v) {
				v = h.Used[i].Last
			} else if !slices.ContainsFunc(h.Freed, func(freed Range) bool { return freed.Contains(v) }) && !yield(v) {
				return
			}
		}
	}
}

// search returns the index of the first range of Used that does not end below v.
func (h *History) search(v Value) int {
	return sort.Search(len(h.Used), func(i int) bool { return !h.Used[i].Last.less(v) })
}

// Take notes that v is taken.
func (h *History) Take(v Value) {
	h.Freed = Without(h.Freed, v)
	i := h.search(v)
	if i < len(h.Used) && h.Used[i].Contains(v) {
		return
	}
	joined, from, to := Range{v, v}, i, i
	if i > 0 && h.Used[i-1].Last.next() == v {
		joined.First, from = h.Used[i-1].First, i-1
	}
	if i < len(h.Used) && h.Used[i].First == v.next() {
		joined.Last, to = h.Used[i].Last, i+1
	}
	h.Used = slices.Replace(h.Used, from, to, joined)
}

// SetAside keeps v from being a candidate, although it is not taken yet.
func (h *History) SetAside(v Value) {
	h.Take(v)
	h.Spared = true
}

// Release notes that v has just been given back.
func (h *History) Release(v Value) {
	h.Take(v)
	if n := len(h.Freed); n > 0 && h.Freed[n-1].Last.next() == v {
		h.Freed[n-1].Last = v
	} else if h.Freed = append(h.Freed, Range{v, v}); n >= maxRanges {
		// Dropping many at once makes the Rebuild that finds them again a rare one.
		h.Freed, h.Partial = h.Freed[n-maxRanges/2:], true
	}
}

// Rebuild starts again from all the values that are taken. It keeps the order of those that it knows to be freed.
func (h *History) Rebuild(taken []Value) {
	h.Used, h.Partial, h.Spared = nil, false, false
	for _, v := range slices.SortedFunc(slices.Values(taken), Value.compare) {
		h.Take(v)
	}
}
