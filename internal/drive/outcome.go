package drive

import (
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// outcome is what may be said and done only once the switch has acknowledged the flows that were wanted with it.
type outcome struct {
	edits  map[*graph.Owner][]wish.Edit
	ports  map[string]wish.PortReport
	trunks map[string]transport.TrunkStatus
	groups map[string]uint64
	// returned holds the numbers that become free.
	returned  []returnedNumber
	reminders []graph.Reminder
	// retried holds the owners that have tried again what the switch refused.
	retried []*graph.Owner
	// callbacks are those of Driver.WhenWritten.
	callbacks []func()
	// newZones have been handed out, and may still hold their last network's connections.
	newZones []uint16
}

// returnedNumber is a number that its last holder has given up.
type returnedNumber struct {
	*graph.Number[pipeline.Key]
	// flushed says that the connections of this local VLAN have been forgotten since.
	flushed bool
}

// then adds to o what happened later, which replaces what o says of the same thing.
func (o *outcome) then(later outcome) {
	for owner, edits := range later.edits {
		put(&o.edits, owner, edits)
	}
	o.returned = append(o.returned, later.returned...)
	o.retried = append(o.retried, later.retried...)
	o.callbacks = append(o.callbacks, later.callbacks...)
	o.newZones = append(o.newZones, later.newZones...)
}

// gather adds to p.next what the owners have said since it was last called.
func (p *Planner) gather() {
	h, next := p.host, &p.next
	next.reminders = append(next.reminders, h.Graph.TakeReminders()...)
	for id := range h.PortReports.TakeChanged() {
		report, ok := h.PortReports.One(id)
		if !ok {
			report.Status = transport.PortStatus{ID: id, State: transport.Down, Reason: "neither bound nor plugged here", Gone: true}
		}
		put(&next.ports, id, report)
	}
	if p.integration.phase == owned { // Until then the trunks' patch ports are not the agent's.
		for id := range h.TrunkReports.TakeChanged() {
			status, ok := h.TrunkReports.One(id)
			if !ok {
				status = transport.TrunkStatus{ID: id, State: transport.Down, Reason: "its parent port is not plugged"}
			}
			put(&next.trunks, id, status)
		}
	}
	for id := range h.GroupReports.TakeChanged() {
		revision, _ := h.GroupReports.One(id)
		put(&next.groups, id, revision)
	}
	for ofport := range h.Usurped.TakeChanged() {
		if _, still := h.Usurped.One(ofport); still {
			p.handover.usurped = append(p.handover.usurped, ofport)
		}
	}
	for _, pool := range h.Pools {
		assigned, returned := pool.TakeChanges()
		for _, n := range assigned {
			if zone := uint16(n.Value); n.In(h.VLANs) && !slices.Contains(next.newZones, zone) {
				next.newZones = append(next.newZones, zone)
			}
		}
		for _, n := range returned {
			next.returned = append(next.returned, returnedNumber{Number: n})
		}
	}
}

// revalidation is ample time for the datapath to follow a change of flows. Until it has, packets that the old flows
// sent into conntrack come out in the tables, and with the registers, that those flows chose.
const revalidation = 2 * time.Second

// publish acts on what the switch has acknowledged.
func (p *Planner) publish(o outcome, now time.Time) {
	if len(o.edits) > 0 {
		p.publisher.Edit(o.edits)
	}
	for id, revision := range o.groups {
		p.publisher.Group(id, revision)
	}
	for _, report := range o.ports {
		p.record(report, now)
	}
	for _, status := range o.trunks {
		p.publisher.Trunk(status)
	}
	for _, n := range o.returned {
		n.Free()
	}
	for _, callback := range o.callbacks {
		callback()
	}
	p.forgetRetries(o.retried)
	if reminders := o.reminders; len(reminders) > 0 {
		p.timers.add(now.Add(revalidation), func() { p.host.Graph.Deliver(reminders) })
	}
}
