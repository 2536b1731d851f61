package l2

import (
	"fmt"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// reconcilePort says what one port needs now, and what state that leaves it in.
func (f *Feature) reconcilePort(v *wish.View, id string, _ struct{}) struct{} {
	at, rivals := f.DeviceOf(v, id)
	if at.Name != "" && at.Bridge != f.Integration.Name {
		f.PortReports.Offer(v, id, report(id, at, at.Condition))
		return struct{}{}
	}
	p := f.Prepared.Get(v, id)
	if at.Name == "" {
		at = f.attach(v, p.Record, at)
	} else if stored.AwaitsAnother(at.Interface, p.Record) {
		at.Condition = wish.Waiting("the record that it was attached with")
	}
	ready, uses := f.serve(v, p)
	wasWorking := f.Found.Working[at.UUID]
	if !ready.IsUp() && f.isOverruled(p, at) {
		f.Integration.Define(v, pipeline.PortKey(id))
	}
	ready, retained := f.await(v, id, ready, at, wasWorking)

	open := ready.IsUp() && at.IsUp()
	if open {
		ready = wish.Worst(ready, f.open(v, p, at))
		for _, doubt := range f.Hooks.Doubt {
			ready = wish.Worst(ready, wish.UpWithout(doubt(v, p, at)))
		}
	}
	for _, hook := range f.Hooks.Wired {
		hook(v, p, at, open)
	}
	state := f.stateOf(v, p, wish.Worst(ready, at.Condition))
	if !retained {
		f.describeDevices(v, p, at, rivals, open, state)
	}

	r := report(id, at, state)
	r.Status.Revision, r.Status.Uses = p.Record.Revision, slices.Concat(at.Uses, uses)
	if move := p.Record.Arriving; move != 0 && open && f.Arrivals.At(v, id) == move {
		r.Status.Arrived = move
	}
	r.WasWorking, r.UnknownToControlPlane = wasWorking, wasWorking && p.Absent
	f.PortReports.Offer(v, id, r)
	return struct{}{}
}

// attach asks the features for the attachment of a port that has no device of its own.
func (f *Feature) attach(v *wish.View, p transport.Port, none wish.Attachment) wish.Attachment {
	for _, hook := range f.Hooks.Attach {
		if at, ok := hook(v, p); ok {
			return at
		}
	}
	return none
}

// serve asks each feature for its part of a port, and returns whether the port may be opened.
func (f *Feature) serve(v *wish.View, p wish.Port) (ready wish.Condition, uses []transport.Version) {
	if !p.IsUp() {
		return wish.Worst(p.Condition, wish.ProblemOf(v)), nil
	}
	ready, uses = p.Condition, []transport.Version{wish.Version(transport.NetworkScope, p.Network.ID, p.Network.Revision)}
	for _, hook := range f.Hooks.Serve {
		s := hook(v, p)
		ready, uses = wish.Worst(ready, s.Condition), append(uses, s.Uses...)
	}
	return wish.Worst(ready, wish.ProblemOf(v)), uses
}

// await lets a port that was working at the start keep its flows while it lacks data. It returns what to say of such a
// port in place of ready, and whether it has them still.
func (f *Feature) await(v *wish.View, id string, ready wish.Condition, at wish.Attachment, wasWorking bool) (_ wish.Condition, retained bool) {
	lack := wish.Worst(ready, at.Condition)
	if ready.Unreadable && !ready.IsWaiting() && !f.options.Takeover {
		lack = wish.Waiting(fmt.Sprintf("a readable record for port %s (%s)", id, ready.Reason))
		lack.Unreadable = true
	} else if !ready.IsWaiting() && !at.Undecided {
		f.Integration.Define(v, pipeline.PortKey(id))
		return ready, false
	}
	switch {
	case f.RetainedPorts.Has(v, pipeline.PortKey(id)):
		f.Integration.Await(v, lack)
		lack.Reason += "; until then it keeps the flows that it had"
		return lack, true
	case (wasWorking || at.Undecided) && f.Starting(v):
		f.Integration.Await(v, lack)
	case at.Name == "" && ready.IsWaiting():
		f.Unprepared.Offer(v, struct{}{}, lack.Lacks())
	}
	return ready, false
}

// stateOf returns a port's state. own is its condition apart from its segment's uplink and from br-int.
func (f *Feature) stateOf(v *wish.View, p wish.Port, own wish.Condition) wish.Condition {
	state := own
	if uplink := p.Segment.Uplink; p.IsUp() && uplink.State == transport.Failed {
		state = uplink
	} else if own.IsUp() {
		state = wish.Worst(own, uplink)
	}
	switch bridge := f.Integration.State(v); {
	case bridge.Problem != "":
		return wish.Failed("bridge %s: %s", f.Integration.Name, bridge.Problem)
	case bridge.Held && !state.IsWaiting():
		return wish.Waiting("the other ports' data, before anything on the switch is changed")
	case !bridge.Up && state.IsUp():
		return wish.Waiting("bridge " + f.Integration.Name)
	}
	return state
}

func report(id string, at wish.Attachment, c wish.Condition) wish.PortReport {
	return wish.PortReport{
		Status: transport.PortStatus{ID: id, State: c.State, Reason: c.Reason, Plugged: at.Number != 0},
		PlugID: at.PlugID(), Device: at.Name, Tag: at.Tag, Times: at.Times,
	}
}
