package graph

import "github.com/ovsagentd/ovsagentd/internal/small"

// Lane is the children of one call of Table.Gradually. They start and retire a few at a time, in Graph.Advance, so
// that a table of any size delays no other owner.
//
// The latest change goes first. Within one change additions go before removals, so that what both the old and the new
// table have in some form is never missing.
type Lane struct {
	children
	g    *Graph
	name string
	work laneWork
	// pauses counts the owners that hold its additions back.
	pauses                   int
	filled, adding, removing flag
	// parties counts the owners that want it for each party, and since is the round in which it last got work.
	parties small.Map[string, int]
	since   uint64
}

// stage is what remains to be done for a key.
type stage uint8

const (
	done stage = iota
	// filling is for the keys that the table had when the lane began.
	filling
	adding
	removing
	stages
)

// laneWork is the part of a lane that depends on the table's types.
type laneWork interface {
	pending(stage) int
	// latest returns the round in which the next key of a stage was queued.
	latest(stage) uint64
	step(stage)
	refill()
	size() int
}

// flag is a fact that is true or false.
type flag struct {
	value bool
	cell  Cell
}

func (f *flag) get(v *View) bool {
	v.Read(&f.cell)
	return f.value
}

func (f *flag) set(g *Graph, value bool) {
	if f.value != value {
		f.value = value
		g.Touch(&f.cell)
	}
}

// Essential says that the lane's parent cannot do without any of the children: their fatal problems stay fatal.
func (l *Lane) Essential() *Lane {
	l.essential = true
	return l
}

// Filled reports whether each value that the table had when the lane began has its child.
func (l *Lane) Filled(v *View) bool { return l.filled.get(v) }

// Adding reports whether a value that came or changed later is waiting for its child.
func (l *Lane) Adding(v *View) bool { return l.adding.get(v) }

// Removing reports whether a value that is gone still has its child.
func (l *Lane) Removing(v *View) bool { return l.removing.get(v) }

// IsRemoving is Removing without recording a read.
func (l *Lane) IsRemoving() bool { return l.removing.value }

// Pause holds back the lane's additions, for as long as v's owner asks. Filling and removals go on.
func (l *Lane) Pause(v *View) {
	if v.claim(pause{l}) {
		l.pauses++
	}
}

type pause struct{ lane *Lane }

func (p pause) withdraw(*Owner) { p.lane.pauses-- }

// update tells the readers and the graph how much is left.
func (l *Lane) update() {
	l.filled.set(l.g, l.work.pending(filling) == 0)
	l.adding.set(l.g, l.work.pending(adding) > 0)
	l.removing.set(l.g, l.work.pending(removing) > 0)
	if l.adding.value || l.removing.value || !l.filled.value {
		if _, was := l.g.busy[l]; !was {
			l.g.busy[l], l.since = struct{}{}, l.g.round
		}
		return
	}
	delete(l.g.busy, l)
	if l.parent == nil {
		delete(l.g.lanes, l.name)
	}
}

// due returns how many steps can be taken now.
func (l *Lane) due() int {
	n := l.work.pending(filling) + l.work.pending(removing)
	if l.pauses == 0 {
		n += l.work.pending(adding)
	}
	return n
}

func (l *Lane) step() {
	switch w := l.work; {
	case w.pending(filling) > 0:
		w.step(filling)
	case w.pending(adding) > 0 && l.pauses == 0 && (w.pending(removing) == 0 || w.latest(adding) >= w.latest(removing)):
		w.step(adding)
	default:
		w.step(removing)
	}
	l.update()
}

// Backlog returns how many steps Advance could take now.
func (g *Graph) Backlog() (steps int) {
	for l := range g.busy {
		steps += l.due()
	}
	return steps
}

// Gradual returns how many children all lanes have.
func (g *Graph) Gradual() (children int) {
	for _, l := range g.lanes {
		children += l.work.size()
	}
	return children
}

// Refill retires the children of every lane at once, and has the lanes fill again. It is for when the world outside
// has lost all that they wanted.
func (g *Graph) Refill() {
	for _, l := range g.lanes {
		l.work.refill()
		l.update()
	}
}
