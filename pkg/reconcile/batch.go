package reconcile

import (
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// outcome is what may be said and done only once the switch has acknowledged the flows that were wanted with it.
type outcome struct {
	edits     map[*owner]edit
	ports     map[string]portReport
	trunks    map[string]transport.TrunkStatus
	groups    map[string]uint64
	leases    []*lease
	reminders map[*owner]uint32
	// zones have been handed out, and may still hold their last network's connections.
	zones []uint16
}

func overlay[K comparable, V any](base *map[K]V, key K, value V) {
	if *base == nil {
		*base = map[K]V{}
	}
	(*base)[key] = value
}

// gather adds to e.next what the owners have said since it was last called.
func (e *engine) gather() {
	for o, edit := range e.edits {
		overlay(&e.next.edits, o, edit)
	}
	for o, run := range e.reminders {
		overlay(&e.next.reminders, o, run)
	}
	e.edits, e.reminders = nil, nil
	for id := range e.reports.takeDirty() {
		report, ok := e.reports.one(id)
		if !ok {
			report.status = transport.PortStatus{ID: id, State: transport.Down, Reason: "neither bound nor plugged here", Gone: true}
		}
		overlay(&e.next.ports, id, report)
	}
	for id := range e.trunkStates.takeDirty() {
		status, ok := e.trunkStates.one(id)
		if !ok {
			status = transport.TrunkStatus{ID: id, State: transport.Down, Reason: "its parent port is not plugged"}
		}
		overlay(&e.next.trunks, id, status)
	}
	for id := range e.groupRevisions.takeDirty() {
		revision, _ := e.groupRevisions.one(id)
		overlay(&e.next.groups, id, revision)
	}
	for _, number := range e.vlans.fresh {
		if !slices.Contains(e.next.zones, uint16(number)) {
			e.next.zones = append(e.next.zones, uint16(number))
		}
	}
	for _, p := range e.pools() {
		e.next.leases = append(e.next.leases, p.leaving...)
		p.fresh, p.leaving = nil, nil
	}
}

// flush starts the next batch. An idle writer starts at once; there is no timer on the way to a working port.
func (e *engine) flush(now time.Time) {
	e.gather()
	b := &batch{after: e.next}
	e.next = outcome{}
	complete := true
	for _, l := range e.managed {
		s := e.plan(l, now)
		complete = complete && (l.state().up || l.row == "")
		if l == e.integration && s != nil && !s.survey {
			e.planIntegration(s, b.after)
		} else if l == e.integration {
			e.next.zones, b.after.zones = b.after.zones, nil
		}
		if s != nil && (s.survey || s.full || len(s.change.Add)+len(s.change.Delete)+len(s.meters)+len(s.flushBefore)+len(s.flushAfter) > 0) {
			b.steps = append(b.steps, s)
		}
	}
	// A bridge that is out of reach may still have flows with these numbers. Only VLANs appear beyond br-int.
	b.after.leases = slices.DeleteFunc(b.after.leases, func(l *lease) bool {
		later := !e.integration.state().up || !complete && l.pool == e.vlans
		if later {
			e.next.leases = append(e.next.leases, l)
		}
		return later
	})
	if e.integration.phase == owned {
		e.shield.update(e.senders)
	}
	e.dhcpServer.update(e.dhcpClients)
	if len(b.steps) == 0 {
		e.publish(b.after, now)
		return
	}
	e.flying = true
	e.writer.batches <- b
}

// plan returns the work that can be done on a bridge now, or nil.
func (e *engine) plan(l *link, now time.Time) *step {
	s := &step{link: l, sw: l.sw, change: l.flows.Changes()}
	for _, f := range s.change.Clashes {
		e.counts.Clashes++
		e.log.Warn().Str("bridge", l.name).Stringer("flow", f).Msg("left out a flow that records disagree on, or that is too large")
	}
	if !l.sweep.IsZero() && !now.Before(l.sweep) {
		l.stale = true
	}
	switch {
	case l.sw == nil, l.phase != owned && !l.stale, now.Before(l.retry):
		return nil
	case l.phase != owned:
		s.survey = true
	case l.stale:
		s.full, s.all = true, l.flows.All()
		s.spare = l == e.integration && e.legacy.foreign && !l.synced || now.Before(l.sweep)
	}
	l.stale = false
	return s
}

func (e *engine) planIntegration(s *step, after outcome) {
	s.meters, s.flushBefore = map[uint32]flows.Meter{}, after.zones
	ids := maps.Keys(e.meters.takeDirty())
	if s.full {
		ids = maps.Keys(e.meters.values)
	}
	for id := range ids {
		s.meters[id], _ = e.meters.one(id)
	}
	for _, l := range after.leases {
		if l.pool == e.vlans && l.holders == 0 && !l.flushed {
			l.flushed = true
			s.flushAfter = append(s.flushAfter, uint16(l.number))
		}
	}
}

// finish takes in the result of a batch.
func (e *engine) finish(b *batch, now time.Time) {
	e.flying = false
	failed, changed := false, 0
	for _, s := range b.steps {
		l := s.link
		failed = failed || !s.done
		switch {
		case l.sw != s.sw: // A later connection has it to do again.
		case !s.done:
			l.stale = true
			e.refused(s, now)
		case s.survey:
			e.surveyed(l, s.installed)
		default:
			count := len(s.change.Add) + len(s.change.Delete)
			changed += count
			if s.full {
				e.synced(l, s, count, now)
			}
		}
	}
	if changed > 0 {
		e.counts.Batches++
		e.counts.FlowChanges += uint64(changed)
		if e.cfg.OnBatch != nil {
			e.cfg.OnBatch(changed, b.took)
		}
	}
	if !failed {
		e.publish(b.after, now)
		return
	}
	// It waits for the next batch, in which what has been said since replaces it.
	later := e.next
	e.next = b.after
	e.next.leases, e.next.zones = append(e.next.leases, later.leases...), append(e.next.zones, later.zones...)
}

func (e *engine) surveyed(l *link, installed []flows.Installed) {
	first := l == e.integration && !e.portsStarted
	if first {
		e.inherit(installed)
		e.startPorts()
		e.portsStarted = true
	}
	if l == e.integration && len(installed) == 0 {
		e.legacy.flowless = true
	}
	// Only the flows found at the start carry traffic that is worth waiting for.
	if len(installed) == 0 || l.synced {
		l.phase, l.stale = owned, true
	} else if l.phase == unseen {
		l.phase = held
		e.log.Info().Str("bridge", l.name).Int("flows", len(installed)).Msg("keeping the flows as they are until all data is known")
	}
}

// revalidation is ample time for the datapath to follow a change of flows. Until it has, packets that the old flows
// sent into conntrack come out in the tables, and with the registers, that those flows chose.
const revalidation = 2 * time.Second

func (e *engine) synced(l *link, s *step, changed int, now time.Time) {
	level := zerolog.InfoLevel
	switch {
	case s.spare && !l.synced:
		l.sweep = now.Add(revalidation)
		time.AfterFunc(revalidation, e.signal)
	case !s.spare && !l.sweep.IsZero():
		l.sweep = time.Time{}
	case l.synced && changed == 0:
		level = zerolog.DebugLevel
	case l.synced:
		e.counts.Repairs++
	}
	e.log.WithLevel(level).Str("bridge", l.name).Int("flows", len(s.all)).
		Int("added", len(s.change.Add)).Int("deleted", len(s.change.Delete)).
		Msg("the bridge is in sync")
	l.synced, l.problem = true, ""
}

// The back-off of an owner that the switch refused.
const (
	firstRetry = time.Second
	lastRetry  = time.Minute
)

// refused sets aside the owners whose flows the switch would not take, so that the others can go on.
func (e *engine) refused(s *step, now time.Time) {
	r := rejection(s.err)
	if r == nil {
		return // The step was not reached, or the connection is lost.
	}
	e.counts.Rejections++
	culprits := s.link.flows.Owners(r.Flows)
	for _, m := range r.Meters {
		for o := range e.meters.values[m.ID].All() {
			culprits[o] = flows.Flow{}
		}
	}
	hopeless := len(r.Flows)+len(r.Meters) == 0
	for o, f := range culprits {
		e.log.Error().Err(r).Str("bridge", s.link.name).Stringer("owner", o).Stringer("flow", f).Msg("set aside what the switch refused")
		if o.essential || o.strikes > 2 {
			hopeless = true
			continue
		}
		if o.fault, o.strikes = r.Error(), o.strikes+1; o.strikes == 1 {
			time.AfterFunc(min(firstRetry<<min(o.attempts, 8), lastRetry), func() { e.pardons.Put(o, struct{}{}) })
			o.attempts++
		}
		e.enqueue(o)
	}
	if hopeless {
		s.link.problem, s.link.retry = r.Error(), now.Add(firstRetry)
		time.AfterFunc(firstRetry, e.signal)
	}
}

// publish acts on what the switch has acknowledged.
func (e *engine) publish(o outcome, now time.Time) {
	e.dbWriter.submit(o.edits)
	for id, revision := range o.groups {
		e.reporter.group(id, revision)
	}
	for _, report := range o.ports {
		e.record(report, now)
	}
	for _, status := range o.trunks {
		e.reporter.trunk(status)
	}
	for _, l := range o.leases {
		l.left()
	}
	if due := (events.Delta[*owner, uint32]{Put: o.reminders}); !due.Empty() {
		time.AfterFunc(revalidation, func() { e.dueReminders.Publish(due) })
	}
	if len(e.queue) > 0 {
		e.signal()
	}
}
