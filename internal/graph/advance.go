package graph

import (
	"cmp"
	"math"
	"slices"
)

const (
	// shortLane is the most steps that a short lane has left. Such a lane is never left half done.
	shortLane = 64
	// smallParty is the most steps that a small party has left, in all its lanes.
	smallParty = 256
)

// Serve says that a party waits for the lane, for as long as v's owner asks. Many short lanes of one party are as much
// work as a long one, and take their turn like it.
func (l *Lane) Serve(v *View, party string) {
	if v.claim(service{l, party}) {
		l.parties.Set(party, l.parties.At(party)+1)
	}
}

type service struct {
	lane  *Lane
	party string
}

func (s service) withdraw(*Owner) {
	if left := s.lane.parties.At(s.party) - 1; left > 0 {
		s.lane.parties.Set(s.party, left)
	} else {
		s.lane.parties.Delete(s.party)
	}
}

// turn is a busy lane, with the steps that the smallest of its parties has left.
type turn struct {
	*Lane
	backlog int
}

func (t turn) isSmall() bool { return t.backlog <= smallParty }

// recency is zero unless the party is small.
func (t turn) recency() uint64 {
	if t.isSmall() {
		return t.since + 1
	}
	return 0
}

// turns puts the busy lanes in order. Those of small parties go first, the latest ahead, so that a crowd of small parties
// delays no newcomer. The others go by their parties' size. The lanes that nobody asks for any more are one party, and
// any other without one is its own.
func (g *Graph) turns() []turn {
	backlogs, abandoned := map[string]int{}, 0
	for l := range g.busy {
		for party := range l.parties.All() {
			backlogs[party] += l.due()
		}
		if l.parent == nil {
			abandoned += l.due()
		}
	}
	turns := make([]turn, 0, len(g.busy))
	for l := range g.busy {
		t := turn{l, l.due()}
		if l.parent == nil {
			t.backlog = abandoned
		} else if l.parties.Len() > 0 {
			t.backlog = math.MaxInt
			for party := range l.parties.All() {
				t.backlog = min(t.backlog, backlogs[party])
			}
		}
		turns = append(turns, t)
	}
	slices.SortFunc(turns, func(a, b turn) int {
		return cmp.Or(cmp.Compare(b.recency(), a.recency()), cmp.Compare(a.backlog, b.backlog), cmp.Compare(a.due(), b.due()),
			cmp.Compare(a.name, b.name))
	})
	return turns
}

// Advance takes steps in the lanes, and settles the graph. It stops when none is left, or when enough says so; that is
// told whether the next step is for a small party.
func (g *Graph) Advance(enough func(small bool) bool) {
	g.round++
	for more := true; more && g.Backlog() > 0; {
		more = g.takeTurns(enough)
	}
}

// takeTurns gives the lanes their turns, for as long as their order holds. It returns false when it has done enough.
func (g *Graph) takeTurns(enough func(small bool) bool) bool {
	defer g.Settle()
	var last turn
	unsettled := 0
	for _, t := range g.turns() {
		if t.due() == 0 {
			continue
		}
		// A step may start or release a small party's lane, so the order is worked out again before long work.
		short := t.due() <= shortLane
		if last.Lane != nil && (!short || last.isSmall() && !t.isSmall()) {
			break
		}
		for first := true; t.due() > 0; first = false {
			if (first || !short) && enough(t.isSmall()) {
				return false
			}
			t.step()
			// Whoever reads a thousand short lanes must not run again for every one of them.
			unsettled++
			if !short || t.isSmall() || unsettled >= shortLane {
				g.Settle()
				unsettled = 0
			}
		}
		last = t
	}
	return true
}
