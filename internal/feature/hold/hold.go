// Package hold lets a port keep the flows that it had at the start while its data is unknown or unreadable, so that no
// other port has to wait for that data.
//
//	interface --> retained plug --> found flows of the port --> of its profile --> of its groups and address sets
//	                            +-> found flows of its segment, on each bridge
//
// Found flows become wishes like any other, and go for good when an owner defines their subject or nobody needs them.
// A plug is retained only while its ofport and tag belong to the same port. What is unknown is taken to be unchanged;
// what is known is obeyed.
package hold

import (
	"fmt"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

type feature struct {
	*wish.Host
	subjects *graph.Derived[subject, retention]
	plugs    *graph.Derived[plug, plugState]
	// bindings has the id of each port that was bound here when that was first known, or nil until then.
	bindings *graph.Derived[struct{}, map[pipeline.Key]string]
	// indexes is filled only when some flows are to be retained, which an ordinary restart does not need.
	indexes map[*wish.Bridge]*index
}

// Register adds the feature to h, which must have all its bridges.
func Register(h *wish.Host) {
	f := &feature{Host: h, indexes: map[*wish.Bridge]*index{}}
	f.subjects = graph.NewDerived(h.Graph, "flows found for", f.reconcileSubject)
	f.plugs = graph.NewDerived(h.Graph, "retained plug", f.reconcilePlug)
	f.bindings = graph.NewDerived(h.Graph, "first bindings", f.reconcileBindings)
	for _, b := range h.Bridges() {
		b.Retain = func(v *wish.View, s wish.Subject) bool { return len(f.subjects.Keep(v, subject{b, s}).flows) > 0 }
	}
	h.Hooks.Device = append(h.Hooks.Device, f.reconcileDevice)
	h.Hooks.FlowsKnown = append(h.Hooks.FlowsKnown, func() { h.Graph.Start("found flows", "", f.reconcileHost) })
}

// reconcileHost retains what belongs to no plug: the host's own flows until its scope is known, and those of unplugged
// ports until the first answers are in, since they would most likely be written again.
func (f *feature) reconcileHost(v *wish.View) {
	if !f.Scopes.Read(v, wish.HostScope()).Known {
		for _, b := range f.Bridges() {
			b.Retain(v, wish.HostSubject)
		}
	}
	if !f.Starting(v) {
		clear(f.indexes)
		return
	}
	if !f.Integration.State(v).Early {
		return
	}
	for _, b := range f.Bridges() {
		x := f.indexOf(v, b)
		if x == nil {
			continue
		}
		for _, s := range x.subjects {
			if s != wish.HostSubject && !f.Found.Ports[s] {
				b.Retain(v, s)
			}
		}
	}
}

// indexOf returns nil if the bridge has no flows that can be retained.
func (f *feature) indexOf(v *wish.View, b *wish.Bridge) *index {
	found := b.Found.At(v, struct{}{})
	if found == nil {
		return nil
	}
	if x := f.indexes[b]; x == nil || x.source != found {
		f.indexes[b] = newIndex(found, b.Role)
	}
	return f.indexes[b]
}

// reconcileDevice retains the ports that were open on a device, or has it cut off if they were for another.
func (f *feature) reconcileDevice(v *wish.View, d wish.Device) (taken bool) {
	open := f.Found.Open[d.Number]
	if d.Bridge != f.Integration.Name || len(open) == 0 {
		return false
	}
	switch {
	case f.Found.Owns(d):
		for _, a := range open {
			f.plugs.Keep(v, plug{a, d.Name})
		}
	case f.Found.IsBareTrunk(d) && f.Found.Working[d.UUID]:
	case f.Integration.State(v).Held:
		f.Usurped.Offer(v, d.Number, d.PlugID())
		if d.Port.Tag != stored.DeadVLAN { // The switch's own learning bridge goes by the tag.
			f.WriteAtOnce(v, ovsdb.Update(ovsdb.PortTable, d.Port.UUID, ovsdb.Row{"tag": stored.DeadVLAN}))
		}
	}
	return false
}

// plug is a port that was open at the start, on the device that has its ofport.
type plug struct {
	stored.Admission
	device string
}

func (p plug) String() string { return fmt.Sprintf("on %s with tag %d", p.device, p.Tag) }

type plugState uint8

const (
	unseen plugState = iota
	retained
	released
)

func (f *feature) reconcilePlug(v *wish.View, p plug, last plugState) plugState {
	if last == released || last == unseen && (!f.Integration.State(v).Held || f.Integration.Found.At(v, struct{}{}) == nil) ||
		f.Integration.Defined.Has(v, p.Port) || p.Tag != 0 && (!f.mayBeBound(v, p.Port) || !f.mayHaveTag(v, p)) {
		return released
	}
	f.RetainedPorts.Offer(v, p.Port, struct{}{})
	f.Integration.Retain(v, p.Port)
	for _, b := range f.Bridges() {
		b.Retain(v, wish.SegmentSubject(p.VLAN))
	}
	if segment, open := stored.ReadPort(stored.PortOf(f.Devices.At(v, p.device).Interface)); open && f.VLANs.IsInherited(segment.Key()) {
		f.Claims.Offer(v, segment.Segment, wish.Claim{Network: segment.Network, Inherited: true})
	}
	return retained
}

// mayBeBound is for a subport. It has no device, so without a binding nobody would ask about it.
func (f *feature) mayBeBound(v *wish.View, port pipeline.Key) bool {
	ids := f.bindings.Keep(v, struct{}{})
	_, bound := f.Scopes.Read(v, wish.HostScope()).Records.Get(v, transport.Binding{Port: ids[port]}.Key())
	return ids == nil || bound
}

// mayHaveTag reports whether a subport's trunk is unknown, or still has it under that tag.
func (f *feature) mayHaveTag(v *wish.View, p plug) bool {
	trunk, found := wish.Lookup[transport.Trunk](v, f.Host, transport.TrunkScope, f.Devices.At(v, p.device).PortID())
	return found == wish.Unknown || slices.ContainsFunc(trunk.Subports, func(s transport.Subport) bool {
		return s.VLAN == p.Tag && pipeline.PortKey(s.Port) == p.Port
	})
}

func (f *feature) reconcileBindings(v *wish.View, _ struct{}, _ map[pipeline.Key]string) map[pipeline.Key]string {
	w := f.Scopes.Read(v, wish.HostScope())
	if !w.Known {
		return nil
	}
	ids := map[pipeline.Key]string{}
	for _, record := range w.Records.Peek() {
		if b, ok := record.(transport.Binding); ok {
			ids[pipeline.PortKey(b.Port)] = b.Port
		}
	}
	return ids
}

type subject struct {
	bridge *wish.Bridge
	key    wish.Subject
}

func (s subject) String() string { return fmt.Sprintf("%#x on %s", uint64(s.key), s.bridge) }

// retention is the found flows of a subject that are in force.
type retention struct {
	// settled says that it has taken its flows, or been defined.
	settled bool
	flows   []flows.Flow
	meters  map[uint32]flows.Meter
}

func (f *feature) reconcileSubject(v *wish.View, s subject, r retention) retention {
	b := s.bridge
	// A group that is defined may still be needed by a retained port, after the last other one has left it.
	if b.Defined.Sustain(v, s.key) {
		return retention{settled: true}
	}
	if !r.settled && b.State(v).Owned {
		r.settled = true
		if x := f.indexOf(v, b); x != nil {
			r.flows, r.meters = x.take(s.key), x.source.Meters
		}
	}
	for _, flow := range r.flows {
		if f.takeNumbers(v, flow, r.meters) {
			b.Install(v, flow)
		}
	}
	for _, needed := range needs(r.flows, b.Role) {
		if needed != s.key {
			b.Retain(v, needed)
		}
	}
	for _, segment := range segmentsOf(r.flows) {
		for _, each := range f.Bridges() {
			each.Retain(v, segment)
		}
	}
	return r
}

// takeNumbers keeps others from being given the local VLAN, queue or meter of a found flow. It reports whether the flow
// can be installed.
func (f *feature) takeNumbers(v *wish.View, flow flows.Flow, meters map[uint32]flows.Meter) bool {
	if name, key, _, ok := stored.ReadRecord(flow); ok {
		for _, pool := range f.Pools {
			if pool.Stored == name {
				pool.Take(v, key)
			}
		}
	}
	if flow.Meter() == 0 {
		return true
	}
	m := meters[flow.Meter()]
	if m.Rate == 0 {
		return false
	}
	id, _ := f.Meter(v, pipeline.SenderOf(flow), pipeline.Table(flow.Table()), m)
	return id == m.ID
}
