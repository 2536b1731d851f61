package drive

import (
	"time"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

// A plug waits for the batch that is in flight. So work that can be of any size, which is that of the lanes and the
// flushing of zones, is cut into portions that the switch takes in about batchTime.
const (
	batchTime = 50 * time.Millisecond
	// The bounds of a portion of flows. The lanes of a network with little to write always get shortFlows.
	fewestFlows, shortFlows, mostFlows = 100, 1000, 4000
	mostZones                          = 256
	// refillFrom is how many rules and members are too many to write in one batch to a switch that has lost them.
	refillFrom = 1000
)

// pace is the size of the next portions.
type pace struct {
	flows, zones int
	// yielded says that the long lanes got no share of the last batch.
	yielded bool
}

// portion returns how many things fit in batchTime, if count of them took that long.
func portion(count int, took time.Duration, fewest, most int) int {
	return max(fewest, min(most, int(time.Duration(count)*batchTime/max(took, 1))))
}

// learn adjusts the portions to how long a step took.
func (pc *pace) learn(s *step, took time.Duration) {
	if zones := len(s.flushBefore) + len(s.flushAfter); zones > 0 {
		pc.zones = portion(zones, s.flushTook, 1, mostZones)
	}
	if s.kind == apply && s.changes() >= fewestFlows {
		pc.flows = portion(s.changes(), took-s.flushTook, fewestFlows, mostFlows)
	}
}

// mayAdvance reports whether the lanes' work can be used now. After a refill it could not be weighed until the flows that
// went have left the count of changes.
func (p *Planner) mayAdvance() bool {
	b := p.integration
	return !p.inFlight && !b.refilled && (b.phase == held || b.state().Up)
}

// advance lets the lanes add a portion to the next batch. Long ones stay out of a batch that has other work, though
// never twice in a row.
func (p *Planner) advance() {
	g, set := p.host.Graph, &p.integration.Flows
	if !p.mayAdvance() || g.Backlog() == 0 {
		return
	}
	pending, runs, long := set.Pending(), g.Runs(), p.pace.flows
	if p.integration.phase == held {
		long = mostFlows // Nothing is written.
	} else if p.pace.yielded = pending > 0 && !p.pace.yielded; p.pace.yielded {
		long = 0
	}
	g.Advance(func(small bool) bool {
		// Runs that change no flow take the agent's time too.
		spent := max(set.Pending()-pending, int(g.Runs()-runs)/2)
		return spent >= long && (!small || spent >= shortFlows)
	})
}

// rationZones picks the new zones that the next batch flushes. The ports of the others stay closed for now.
func (p *Planner) rationZones() (now []uint16) {
	count := len(p.next.newZones)
	if p.integration.synced {
		count = min(count, p.pace.zones)
	}
	now, p.next.newZones = p.next.newZones[:count:count], p.next.newZones[count:]
	for _, zone := range now {
		p.host.UncleanZones.Remove(pipeline.VLAN(zone))
	}
	for _, zone := range p.next.newZones {
		p.host.UncleanZones.Set(pipeline.VLAN(zone), true)
	}
	return now
}

// Backlog returns about how many rules, members and other flows wait for their turn to be written.
func (p *Planner) Backlog() int {
	backlog := p.host.Graph.Backlog()
	if p.inFlight && p.writing > shortFlows {
		backlog += p.writing
	}
	return backlog
}
