package flows

import (
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
)

// Set holds the flows that owners want on one bridge. No owner has a flow to itself: equal flows are shared, parts
// are united, and a flow goes when the last owner drops it. The zero value is an empty set.
type Set[Owner comparable] struct {
	owned   map[Owner][]Flow
	entries map[key]*entry
	dirty   map[key]struct{}
	clashes map[key]struct{}
	count   int
}

type entry struct {
	wishes []wish // Sorted by program, and then by spare.
	// program is what Changes last returned, if present is set.
	program string
	present bool
}

type wish struct {
	program     string
	part, spare bool
	owners      int
}

func (w wish) compare(f Flow) int {
	switch {
	case w.program != f.program:
		return strings.Compare(w.program, f.program)
	case w.spare == f.spare:
		return 0
	case w.spare:
		return +1
	}
	return -1
}

// Change is a difference between two states of a bridge's flows.
type Change struct {
	// Add holds new flows and new versions of old ones.
	Add, Delete []Flow
	// Clashes holds flows that are left out, because their owners disagree or their parts exceed one message.
	Clashes []Flow
}

// Replace makes flows the whole wish of owner. The set keeps the slice.
func (s *Set[Owner]) Replace(owner Owner, flows []Flow) {
	old := s.owned[owner]
	if slices.Equal(old, flows) {
		return
	}
	if s.owned == nil {
		s.owned, s.entries, s.clashes = map[Owner][]Flow{}, map[key]*entry{}, map[key]struct{}{}
	}
	for _, f := range flows {
		s.tally(f, +1)
	}
	for _, f := range old {
		s.tally(f, -1)
	}
	if len(flows) == 0 {
		delete(s.owned, owner)
	} else {
		s.owned[owner] = flows
	}
}

func (s *Set[Owner]) tally(f Flow, by int) {
	e := s.entries[f.key]
	if e == nil {
		e = &entry{}
		s.entries[f.key] = e
	}
	i, found := slices.BinarySearchFunc(e.wishes, f, wish.compare)
	switch {
	case !found:
		e.wishes = slices.Insert(e.wishes, i, wish{f.program, f.part, f.spare, by})
	case e.wishes[i].owners+by == 0:
		e.wishes = slices.Delete(e.wishes, i, i+1)
	default:
		e.wishes[i].owners += by
		return
	}
	if s.dirty == nil {
		s.dirty = map[key]struct{}{}
	}
	s.dirty[f.key] = struct{}{}
}

// merge returns the instructions that satisfy every wish, apart from the spares that give way.
func (e *entry) merge() (program string, ok bool) {
	if len(e.wishes) == 1 && !e.wishes[0].part {
		return e.wishes[0].program, true
	}
	var (
		actions        []byte
		last           string
		wholes, others int
	)
	for _, w := range e.wishes {
		switch {
		case w.part && w.program != last:
			actions, last = append(actions, w.program...), w.program
		case !w.part && !w.spare:
			program, wholes = w.program, wholes+1
		}
		if !w.spare {
			others++
		}
	}
	if wholes > 0 {
		return program, others == 1
	}
	return apply(actions), len(e.wishes) > 0
}

// Changes returns what changed since it was last called. Its cost follows the change, not the size of the set.
func (s *Set[Owner]) Changes() Change {
	var c Change
	for k := range s.dirty {
		e := s.entries[k]
		program, ok := e.merge()
		ok = ok && len(k.match)+len(program) <= openflow.MaxFlowSize
		switch {
		case ok && (!e.present || program != e.program):
			c.Add = append(c.Add, Flow{key: k, program: program})
		case !ok && e.present:
			c.Delete = append(c.Delete, Flow{key: k})
		}
		if ok && !e.present {
			s.count++
		} else if !ok && e.present {
			s.count--
		}
		e.program, e.present = program, ok
		delete(s.clashes, k)
		if len(e.wishes) == 0 {
			delete(s.entries, k)
		} else if !ok {
			s.clashes[k] = struct{}{}
			c.Clashes = append(c.Clashes, Flow{key: k})
		}
	}
	s.dirty = nil
	return c
}

// Pending returns at most how many flows the next call to Changes will return.
func (s *Set[Owner]) Pending() int { return len(s.dirty) }

// Clashes returns all flows that are left out, as of the last call to Changes.
func (s *Set[Owner]) Clashes() (all []Flow) {
	for k := range s.clashes {
		all = append(all, Flow{key: k})
	}
	return all
}

// All returns the flows as of the last call to Changes.
func (s *Set[Owner]) All() []Flow {
	all := make([]Flow, 0, s.count)
	for k, e := range s.entries {
		if e.present {
			all = append(all, Flow{key: k, program: e.program})
		}
	}
	return all
}

// Len returns the number of flows as of the last call to Changes.
func (s *Set[Owner]) Len() int { return s.count }

// Of returns the wish of one owner. The caller must not change it.
func (s *Set[Owner]) Of(owner Owner) []Flow { return s.owned[owner] }

// Owners returns the owners that have a share in any of flows, each with one such flow. It searches the whole set.
func (s *Set[Owner]) Owners(flows []Flow) map[Owner]Flow {
	sought := make(map[key]Flow, len(flows))
	for _, f := range flows {
		sought[f.key] = f
	}
	owners := map[Owner]Flow{}
	for owner, wishes := range s.owned {
		for _, w := range wishes {
			if f, ok := sought[w.key]; ok {
				owners[owner] = f
			}
		}
	}
	return owners
}
