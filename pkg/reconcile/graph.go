package reconcile

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/small"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// An owner is one instance of a reconciler: a function from the facts that it reads to all that it wants. It is run
// again when one of those facts changes, and what it no longer asks for is withdrawn.
type owner struct {
	kind, id  string
	reconcile func(*view)

	reads   []*cell
	holds   []hold
	bridges []*link // Those on which it has flows.
	edited  bool    // Its last run wanted OVSDB changed.

	runs         uint32
	queued, dead bool

	// reminder is the run in which it last asked to be reminded, and reminded says that this is due.
	reminder uint32
	reminded bool
	// essential owners have a bridge's fixed flows, and are never set aside.
	essential bool
	// fault is why the switch refused its flows. strikes counts the refusals since it last tried afresh, and
	// attempts the times that it has.
	fault             string
	strikes, attempts int
}

func (o *owner) String() string {
	if o.id == "" {
		return o.kind
	}
	return o.kind + " " + o.id
}

// A cell stands for one fact, and knows who has read it.
type cell struct {
	readers small.Map[*owner, uint32] // The run in which each last did.
	// release is called when no reader is left.
	release func()
	// source is the owner that computes the fact, if one does.
	source *owner
}

// A hold is something other than a flow that an owner has until a run no longer asks for it. Holds are comparable.
type hold interface{ withdraw(*owner) }

// An edit is the difference between OVSDB and what an owner wants of it.
type edit struct {
	// now is written once the flows that were wanted along with it are acknowledged.
	now []ovsdb.Operation
	// lazy waits for a quiet moment, because writing it makes ovs-vswitchd reconfigure every port.
	lazy []ovsdb.Operation
}

// A view is one run of an owner: it records what is read and collects what is wanted.
type view struct {
	*owner
	nowReads []*cell
	nowHolds []hold
	flows    map[*link][]flows.Flow
	edit     edit
	// fellBack says that a set-aside owner has gone back to what the switch accepted before.
	fellBack bool
}

func (v *view) read(c *cell) {
	if run, ok := c.readers.Get(v.owner); ok && run == v.runs {
		return
	}
	c.readers.Set(v.owner, v.runs)
	v.nowReads = append(v.nowReads, c)
}

// keep asks for h, and reports whether the owner did not have it yet.
func (v *view) keep(h hold) bool {
	if slices.Contains(v.nowHolds, h) {
		return false
	}
	v.nowHolds = append(v.nowHolds, h)
	return !slices.Contains(v.holds, h)
}

func (v *view) install(bridge *link, wanted ...flows.Flow) {
	if len(wanted) == 0 {
		return
	}
	if v.flows == nil {
		v.flows = map[*link][]flows.Flow{}
	}
	v.flows[bridge] = append(v.flows[bridge], wanted...)
}

func (v *view) write(ops ...ovsdb.Operation)       { v.edit.now = append(v.edit.now, ops...) }
func (v *view) writeLazily(ops ...ovsdb.Operation) { v.edit.lazy = append(v.edit.lazy, ops...) }

// remind runs v's owner again, with reminded set, once the datapath has caught up with the flows wanted now.
func (g *graph) remind(v *view) {
	v.reminder = v.runs
	overlay(&g.reminders, v.owner, v.runs)
}

func (g *graph) wakeReminded(due map[*owner]uint32) {
	for o, run := range due {
		o.reminded = run == o.reminder
		g.enqueue(o)
	}
}

// graph runs owners until nothing is left to do. It belongs to one goroutine.
type graph struct {
	queue []*owner
	idle  []*cell
	// edits holds the latest edit of each owner that has run since the map was last taken.
	edits     map[*owner]edit
	reminders map[*owner]uint32
	runs      uint64
}

func (g *graph) start(kind, id string, reconcile func(*view)) *owner {
	o := &owner{kind: kind, id: id, reconcile: reconcile}
	g.enqueue(o)
	return o
}

func (g *graph) enqueue(o *owner) {
	if !o.queued && !o.dead {
		o.queued = true
		g.queue = append(g.queue, o)
	}
}

// refresh runs o again with a clean record, since what the switch refused may have changed.
func (g *graph) refresh(o *owner) {
	o.fault, o.strikes = "", 0
	g.enqueue(o)
}

func (g *graph) touch(c *cell) {
	if c == nil {
		return
	}
	for o := range c.readers.All() {
		g.refresh(o)
	}
}

// settle runs the queue. Facts are released only when it is empty, so one that passes from reader to reader is kept.
func (g *graph) settle() {
	for len(g.queue)+len(g.idle) > 0 {
		for len(g.queue) > 0 {
			o := g.queue[0]
			if g.queue = g.queue[1:]; o.queued {
				g.run(o)
			}
		}
		idle := g.idle
		g.queue, g.idle = nil, nil
		for _, c := range idle {
			if release := c.release; c.readers.Len() == 0 && release != nil {
				c.release = nil
				release()
			}
		}
	}
}

func (g *graph) run(o *owner) {
	o.queued = false
	o.runs++
	g.runs++
	v := view{owner: o}
	if !o.dead {
		o.reconcile(&v)
	}
	if o.reminded = false; o.fault != "" && !v.fellBack {
		v.flows = nil
	}
	for _, c := range o.reads {
		if c.readers.At(o) != o.runs {
			if c.readers.Delete(o); c.readers.Len() == 0 {
				g.idle = append(g.idle, c)
			}
		}
	}
	for _, h := range o.holds {
		if !slices.Contains(v.nowHolds, h) {
			h.withdraw(o)
		}
	}
	o.reads, o.holds = v.nowReads, v.nowHolds

	for _, b := range o.bridges {
		if v.flows[b] == nil {
			b.flows.Replace(o, nil)
		}
	}
	o.bridges = o.bridges[:0]
	for b, wanted := range v.flows {
		b.flows.Replace(o, wanted)
		o.bridges = append(o.bridges, b)
	}

	edited := len(v.edit.now)+len(v.edit.lazy) > 0
	if edited || o.edited {
		if g.edits == nil {
			g.edits = map[*owner]edit{}
		}
		g.edits[o] = v.edit
	}
	o.edited = edited
}

// retire withdraws all that o wanted.
func (g *graph) retire(o *owner) {
	o.dead = true
	g.run(o)
}
