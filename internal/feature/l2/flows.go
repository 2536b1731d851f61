package l2

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// openPort is a port with its device. It has only a handful of flows, whatever its groups hold.
type openPort struct {
	pipeline.Port
	at pipeline.Plug
	// replicated says that the port may be live on another host. movable says that any port may take its MAC.
	replicated, movable bool
	// sharesDevice says that another port of its segment may be on the same device.
	sharesDevice bool
}

// deviceSegment names the ports of one segment that are on one device.
type deviceSegment struct {
	ofport flows.OFPort
	vlan   pipeline.VLAN
}

// open installs the flows that let a port's frames in and out. Its result is Up, and may have a note.
func (f *Feature) open(v *wish.View, p wish.Port, at wish.Attachment) wish.Condition {
	r := p.Record
	o := openPort{Port: p.Wire, at: at.Plug(), replicated: r.Replicated, movable: !r.PortSecurity && (r.Replicated || !r.Pinned)}
	if place := (deviceSegment{at.Number, o.VLAN}); at.Tag != 0 {
		f.subports.Offer(v, place, struct{}{})
		o.sharesDevice = true
	} else {
		o.sharesDevice = f.hasSubport(v, place)
	}
	// Without the segment's tag in the Port row, IGMP snooping would misplace the port's frames.
	snoop := f.Snooping && at.Tag == 0 && at.HasTag(int(o.VLAN))
	floods, note := f.joinFloods(v, o)
	f.Integration.Install(v, slices.Concat([]flows.Flow{o.classify(snoop, grantsOf(r, p.Groups))}, o.delivery(), o.learning(), o.output(), floods)...)
	return note
}

// hasSubport reports whether a subport is open there, be it only by the flows that it had at the start.
func (f *Feature) hasSubport(v *wish.View, place deviceSegment) bool {
	return f.subports.Has(v, place) || slices.ContainsFunc(f.Found.Open[place.ofport], func(a stored.Admission) bool {
		return a.Tag != 0 && a.VLAN == place.vlan && f.RetainedPorts.Has(v, a.Port)
	})
}

func (p openPort) classify(snoop bool, grants []pipeline.Key) flows.Flow {
	flags := p.Flags() | pipeline.Snoop.When(snoop) | pipeline.SenderTag(p.at.Tag).Bits()
	return pipeline.Classify.Flow(pipeline.Normal, match.InPort(p.at.OFPort), match.Tagged(p.at.Tag)).Do(
		pipeline.Untag(p.at.Tag), p.VLAN.Load(), flows.Load(pipeline.RegFlags, flags),
		p.Key.Load(pipeline.RegPort), p.Profile.Load(pipeline.RegProfile), stored.Grants(grants), pipeline.Source.Goto())
}

// deliver sends a copy of a frame through the port's ingress filter.
func (p openPort) deliver() flows.Action {
	return flows.Clone(
		flows.LoadBits(pipeline.RegFlags, 0, pipeline.PortFlags, p.Flags()|pipeline.Subport.When(p.at.Tag != 0)),
		flows.Load(pipeline.RegOut, uint64(p.at.OFPort)),
		p.Key.Load(pipeline.RegPort), p.Profile.Load(pipeline.RegProfile), pipeline.Ingress.Run())
}

// delivery returns the flows that bring unicast frames to a port. A secured port's own MAC goes to it whatever has been
// seen, and also to the other hosts while it is replicated. Any other MAC goes where it was last seen, and until then
// to each place that a record gives it.
func (p openPort) delivery() []flows.Flow {
	deliver, elsewhere := p.deliver(), flows.Clone(pipeline.Commit.Run(), pipeline.Leaving.Run())
	own := match.Packet{p.VLAN.Is(), match.ToMAC(p.MAC)}
	forward := pipeline.Forward.Flow(pipeline.Normal, own...)
	var all []flows.Flow
	if p.movable {
		// Its priority is lower in case a secured port has the same MAC, as for a moment when an address changes hands.
		all = append(all, pipeline.Forward.Flow(pipeline.Normal-1, own...).Do(lookUp(moved)...))
		forward = unseen.Flow(pipeline.Normal, own...)
	}
	all = append(all, forward.Also(deliver))
	if p.replicated {
		all = append(all, forward.Also(elsewhere))
	}
	for _, mac := range p.MACs()[1:] {
		pair := unseen.Flow(pipeline.Normal, p.VLAN.Is(), match.ToMAC(mac))
		all = append(all, pair.Also(deliver), pair.Also(elsewhere))
	}
	return all
}

// lookUp sends a frame to the port that a table of learned flows has for its destination.
func lookUp(t pipeline.Table) []flows.Action {
	return []flows.Action{flows.Load(pipeline.RegPort, 0), t.Run(), toLearned.Goto()}
}

// output returns the flows that put a frame on a shared or gated device. The switch skips an output to the number of the
// input port, which for a device with one port is what keeps a frame from its sender.
func (p openPort) output() []flows.Flow {
	if !p.sharesDevice && !p.Gated {
		return nil
	}
	to := match.Packet{p.Is(), p.VLAN.Is()}
	sameDevice := to.And(match.InPort(p.at.OFPort))
	return []flows.Flow{
		pipeline.Output.Flow(pipeline.Normal, to...).Do(p.at.Output()),
		pipeline.Output.Flow(pipeline.Normal+1, sameDevice...).Do(pipeline.OutputTagged(flows.Back, p.at.Tag)),
		pipeline.Output.Flow(pipeline.Normal+2, sameDevice.And(pipeline.SenderTag(p.at.Tag).Is())...),
	}
}
