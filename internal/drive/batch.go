package drive

import (
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Batch is all that changed while the previous one was in flight. Its steps are in an order that is safe to stop
// anywhere: the side bridges learn of a VLAN before br-int sends it to them.
type Batch struct {
	steps []*step
	// after is what becomes true when every step is done.
	after outcome
	// Took is how long the writer needed.
	Took time.Duration
}

// stepKind says what a step does with a bridge's flows.
type stepKind uint8

const (
	// apply makes a change that is known.
	apply stepKind = iota
	// survey only reads the flows.
	survey
	// resync reads the flows, and makes whatever change leaves the wanted ones.
	resync
	// cutOff reads the flows, and closes some ofports in them.
	cutOff
)

// step is the work on one bridge.
type step struct {
	bridge *bridge
	sw     Switch
	kind   stepKind

	change flows.Change
	// wanted is set for a resync. With keepInner, that leaves the inner tables of Neutron's agent in place.
	wanted    []flows.Flow
	keepInner bool
	// unlessEmpty stops a resync that finds no flows, and sets emptied.
	unlessEmpty, emptied bool
	// ofports is set for a cutOff.
	ofports []flows.OFPort
	// meters is not nil for br-int. It holds the changed ones, or in a resync all of them. A zero rate means none.
	// A survey reads them.
	meters map[uint32]flows.Meter
	// flushBefore holds the conntrack zones that come into use, and flushAfter those that go out of it.
	flushBefore, flushAfter []uint16

	// The writer fills in the rest.
	installed []flows.Installed
	flushTook time.Duration
	done      bool
	err       error
}

func (s *step) changes() int { return len(s.change.Add) + len(s.change.Delete) }

func (s *step) isEmpty() bool {
	return s.kind == apply && s.changes()+len(s.meters)+len(s.flushBefore)+len(s.flushAfter) == 0
}

// nextBatch returns the work that can be done now. If there is none, it publishes the outcome and returns nil.
func (p *Planner) nextBatch(now time.Time) *Batch {
	p.gather()
	var zones []uint16
	if len(p.next.newZones) > 0 && p.integration.mayWrite(now) {
		zones = p.rationZones()
		p.host.Graph.Settle()
		p.gather()
	}
	batch := &Batch{after: p.next}
	p.next = outcome{newZones: batch.after.newZones}
	batch.after.newZones, p.writing = zones, 0
	allUp := true
	for _, b := range p.bridges {
		s := p.planStep(b, now)
		allUp = allUp && (b.state().Up || b.row == "")
		if b == p.integration && b.mayWrite(now) {
			p.planMetersAndZones(s, batch.after)
			p.writing = s.changes() + len(s.wanted)
		}
		if s != nil && !s.isEmpty() {
			batch.steps = append(batch.steps, s)
		}
	}
	// A bridge that is out of reach may still have flows with these numbers. Only VLANs appear beyond br-int.
	batch.after.returned = slices.DeleteFunc(batch.after.returned, func(n returnedNumber) bool {
		later := !p.integration.state().Up || n.In(p.host.VLANs) && (!allUp || !n.flushed && !n.Held())
		if later {
			p.next.returned = append(p.next.returned, n)
		}
		return later
	})
	if len(batch.steps) == 0 {
		p.publish(batch.after, now)
		return nil
	}
	p.inFlight = true
	return batch
}

// planStep returns the work that can be done on a bridge now, or nil.
func (p *Planner) planStep(b *bridge, now time.Time) *step {
	s := &step{bridge: b, sw: b.sw, change: b.Flows.Changes()}
	p.noteClashes(b, s.change)
	if !b.cleanUpAt.IsZero() && !now.Before(b.cleanUpAt) {
		b.stale = true
	}
	switch {
	case b.sw == nil, now.Before(b.retryAt):
		return nil
	case b == p.integration && b.phase == held && len(p.handover.usurped) > 0:
		s.kind, s.ofports = cutOff, p.handover.usurped
		return s
	case b.phase != owned && !b.stale:
		return nil
	case b.phase != owned:
		if s.kind = survey; b == p.integration {
			s.meters = map[uint32]flows.Meter{}
		}
	case b.stale:
		s.kind, s.wanted = resync, b.Flows.All()
		s.keepInner = b == p.integration && p.host.Found.Foreign && !b.synced || now.Before(b.cleanUpAt)
		s.unlessEmpty = b == p.integration && !b.refilled && p.host.Graph.Gradual() >= refillFrom
	}
	b.stale = false
	return s
}

// planMetersAndZones adds to br-int's step what only that bridge has.
func (p *Planner) planMetersAndZones(s *step, after outcome) {
	s.meters, s.flushBefore = map[uint32]flows.Meter{}, after.newZones
	ids := maps.Keys(p.host.Meters.TakeChanged())
	if s.kind == resync {
		ids = p.host.Meters.Keys()
	}
	for id := range ids {
		s.meters[id], _ = p.host.Meters.One(id)
	}
	for i, n := range after.returned {
		if n.In(p.host.VLANs) && !n.Held() && !n.flushed && len(s.flushBefore)+len(s.flushAfter) < p.pace.zones {
			after.returned[i].flushed = true
			s.flushAfter = append(s.flushAfter, uint16(n.Value))
		}
	}
}

// Finish takes in a batch that the writer is done with.
func (p *Planner) Finish(batch *Batch, now time.Time) {
	p.inFlight = false
	complete, changes := true, 0
	for _, s := range batch.steps {
		b := s.bridge
		if complete = complete && s.done; s.done && b == p.integration {
			p.pace.learn(s, batch.Took)
		}
		switch {
		case b.sw != s.sw: // A later connection has it to do again.
		case s.emptied:
			b.stale, b.refilled = true, true
			p.host.Graph.Refill()
		case !s.done:
			b.stale = true
			p.setAside(s, now)
		case s.kind == survey:
			p.surveyed(s, now)
		case s.kind == cutOff:
			p.handover.usurped = p.handover.usurped[len(s.ofports):]
			p.log.Warn().Interface("ofports", s.ofports).Msg("cut off devices that have taken the place of working ports")
		case s.kind == resync:
			changes += s.changes()
			p.resynced(s, now)
		default:
			changes += s.changes()
		}
	}
	if changes > 0 {
		p.counts.Batches++
		p.counts.FlowChanges += uint64(changes)
		if p.options.OnBatch != nil {
			p.options.OnBatch(changes, batch.Took)
		}
	}
	if complete {
		p.publish(batch.after, now)
		return
	}
	batch.after.then(p.next)
	p.next = batch.after
}

func (p *Planner) resynced(s *step, now time.Time) {
	b, level := s.bridge, zerolog.InfoLevel
	switch {
	case s.keepInner && !b.synced:
		b.cleanUpAt = now.Add(revalidation)
		p.timers.wakeAt(b.cleanUpAt)
	case !s.keepInner && !b.cleanUpAt.IsZero():
		b.cleanUpAt = time.Time{}
	case b.synced && s.changes() == 0:
		level = zerolog.DebugLevel
	case b.synced:
		p.counts.Repairs++
	}
	p.log.WithLevel(level).Str("bridge", b.Name).Int("flows", len(s.wanted)).
		Int("added", len(s.change.Add)).Int("deleted", len(s.change.Delete)).
		Msg("the bridge is in sync")
	b.synced, b.refilled, b.problem = true, false, ""
}
