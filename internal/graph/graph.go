// Package graph reruns functions when the facts that they read change. It knows nothing of switches or networks.
//
// A reconciler is a function from facts to everything that one thing wants. One instance of it, such as the one for
// port "web", is an Owner. Each run of an owner records what it reads and what it asks for. When a fact changes, its
// readers run again, and whatever they no longer ask for is withdrawn. So a reconciler has no add, update or delete
// branch.
//
//	Table    facts that come from outside
//	Derived  facts that owners compute; each such owner lives while somebody reads its result
//	Offers   facts that owners state for each other
//	Pool     numbers that owners hold
//	Lane     owners that start and retire a few at a time, behind all others
//	Sink     what owners want of the world outside
//
// A Graph and all that is made from it belong to one goroutine.
package graph

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/small"
)

// Owner is one instance of a reconciler.
type Owner struct {
	kind, id  string
	reconcile func(*View)

	reads  []*Cell
	claims []claim
	// result is the cell through which others read what a Derived's owner computes.
	result *Cell
	// siblings is set if the owner was started by ForEach.
	siblings *children

	runs         uint32
	queued, dead bool
	// reminder is the run in which it last asked for a reminder, and reminded says that this reminder is due.
	reminder uint32
	reminded bool

	trouble *trouble
}

// String returns the owner as messages name it, such as "security group web".
func (o *Owner) String() string {
	if o.id == "" {
		return o.kind
	}
	return o.kind + " " + o.id
}

// Cell stands for one fact, and knows who reads it. The zero value is ready for use.
type Cell struct {
	// readers holds the run in which each reader last read the cell.
	readers small.Map[*Owner, uint32]
	// Release, if set, is called once when no reader is left.
	Release func()
	// source is the owner that computes the fact, if one does.
	source *Owner
}

// A claim is something that an owner has until a run no longer asks for it. Claims are comparable.
type claim interface{ withdraw(*Owner) }

// View is one run of an owner. Reading through it records the read, and asking through it records the wish.
type View struct {
	g       *Graph
	owner   *Owner
	reads   []*Cell
	claims  []claim
	outputs []output
	// problem is the worst problem of the derived facts that have been read.
	problem Problem
	// recovered says that the owner has dealt with its refusal.
	recovered bool
}

// Read makes the owner run again when c is touched, and keeps c from being released.
func (v *View) Read(c *Cell) {
	if run, ok := c.readers.Get(v.owner); ok && run == v.owner.runs {
		return
	}
	c.readers.Set(v.owner, v.owner.runs)
	v.reads = append(v.reads, c)
}

// claim asks for c, and reports whether the owner did not have it yet.
func (v *View) claim(c claim) bool {
	if slices.Contains(v.claims, c) {
		return false
	}
	v.claims = append(v.claims, c)
	return !slices.Contains(v.owner.claims, c)
}

// Reminder is an owner's request to be run again later.
type Reminder struct {
	owner *Owner
	run   uint32
}

// Remind asks for another run later, in which Reminded is true. It replaces any earlier request. How much later is up
// to whoever calls TakeReminders.
func (v *View) Remind() {
	v.owner.reminder = v.owner.runs
	v.g.reminders = append(v.g.reminders, Reminder{v.owner, v.owner.runs})
}

// Reminded reports whether this run is the one that the latest Remind asked for.
func (v *View) Reminded() bool { return v.owner.reminded }

// Graph runs owners until nothing is left to do. The zero value is an empty graph.
type Graph struct {
	queue []*Owner
	// unread holds the cells that have lost their last reader during this Settle.
	unread    []*Cell
	reminders []Reminder
	runs      uint64

	// lanes is keyed by name, and busy holds those that have work left. round counts the calls of Advance.
	lanes map[string]*Lane
	busy  map[*Lane]struct{}
	round uint64
}

// Runs returns how many times any owner has run.
func (g *Graph) Runs() uint64 { return g.runs }

// Start adds an owner, which first runs in the next Settle and lives until it is retired.
func (g *Graph) Start(kind, id string, reconcile func(*View)) *Owner {
	o := &Owner{kind: kind, id: id, reconcile: reconcile}
	g.Rerun(o)
	return o
}

// Rerun runs o again in the next Settle, although nothing that it reads has changed.
func (g *Graph) Rerun(o *Owner) {
	if !o.queued && !o.dead {
		o.queued = true
		g.queue = append(g.queue, o)
	}
}

// Touch says that the fact behind c has changed. A nil c has no readers.
func (g *Graph) Touch(c *Cell) {
	if c == nil {
		return
	}
	for o := range c.readers.All() {
		g.Retry(o) // It may now want something else than what was refused.
	}
}

// Retire withdraws all that o wanted, and never runs it again.
func (g *Graph) Retire(o *Owner) {
	o.dead = true
	g.run(o)
}

// TakeReminders returns the reminders that were asked for since it was last called.
func (g *Graph) TakeReminders() []Reminder {
	taken := g.reminders
	g.reminders = nil
	return taken
}

// Deliver runs the owners of reminders in the next Settle, unless they have asked for a later one since.
func (g *Graph) Deliver(reminders []Reminder) {
	for _, r := range reminders {
		if r.run == r.owner.reminder {
			r.owner.reminded = true
			g.Rerun(r.owner)
		}
	}
}

// Settled reports whether no owner is due to run.
func (g *Graph) Settled() bool { return len(g.queue)+len(g.unread) == 0 }

// Settle runs owners until none is due. Cells are released only when the queue is empty, so a fact that passes from
// one reader to another is kept.
func (g *Graph) Settle() {
	for !g.Settled() {
		for len(g.queue) > 0 {
			o := g.queue[0]
			g.queue = g.queue[1:]
			if o.queued {
				g.run(o)
			}
		}
		unread := g.unread
		g.queue, g.unread = nil, nil
		for _, c := range unread {
			if release := c.Release; c.readers.Len() == 0 && release != nil {
				c.Release = nil
				release()
			}
		}
	}
}

func (g *Graph) run(o *Owner) {
	o.queued = false
	o.runs++
	g.runs++
	v := View{g: g, owner: o}
	if !o.dead {
		o.reconcile(&v)
	}
	o.reminded = false

	for _, c := range o.reads {
		if c.readers.At(o) == o.runs {
			continue
		}
		c.readers.Delete(o)
		if c.readers.Len() == 0 {
			g.unread = append(g.unread, c)
		}
	}
	for _, c := range o.claims {
		if !slices.Contains(v.claims, c) {
			c.withdraw(o)
		}
	}
	o.reads, o.claims = v.reads, v.claims
	for _, out := range v.outputs {
		out.commit(o, v.Refused())
	}
	g.judge(&v)
}
