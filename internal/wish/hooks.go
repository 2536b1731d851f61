package wish

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Hooks are the points at which features take part in the life of ports and segments. A feature appends its functions
// when it is registered. They run as part of the caller's reconciler, in the order of registration.
type Hooks struct {
	// SwitchKnown starts owners once OVSDB has been read, and FlowsKnown once br-int's flows have been too.
	SwitchKnown, FlowsKnown []func()

	// Device is shown every interface. It returns true for one that cannot be a port, or that it deals with itself.
	Device []func(v *View, d Device) (taken bool)
	// Inspect is shown every interface that claims to be a port. If it returns a problem, the port is treated as one
	// whose device the switch could not open.
	Inspect []func(v *View, d Device) (problem string)
	// HostRecord is shown each record of the host's scope.
	HostRecord []func(v *View, r transport.Record)
	// RemoteRecord is shown each record of a tunnel network's other hosts that is no Peer and no Endpoint.
	RemoteRecord []func(v *View, vlan pipeline.VLAN, r transport.Record)

	// Segment adds the flows of a segment that has its local VLAN. It returns Up unless it carries the segment to
	// other hosts, and cannot yet.
	Segment []func(v *View, s Segment) Condition

	// Router adds to a router whose own networks are known. It returns Up unless it lacks data.
	Router []func(v *View, r Router) Condition
	// Neighbours adds what routers need to find the MACs of a segment's addresses.
	Neighbours []func(v *View, vlan pipeline.VLAN)

	// Admit is asked about a bound port before its network is known, so that the lookups travel together. It may fill
	// in p.Wire.
	Admit []func(v *View, p *Port) Condition
	// Prepare returns the flows of a port that has its local VLAN and may still lack a device. They are installed
	// only if every Admit and Prepare is Up.
	Prepare []func(v *View, p Port) ([]flows.Flow, Condition)
	// Serve adds what a prepared port has besides its addresses, such as limits.
	Serve []func(v *View, p Port) Service
	// Attach finds the attachment of a port that has no device of its own, if it can.
	Attach []func(v *View, p transport.Port) (Attachment, bool)
	// Doubt returns why an open port may not work as its user expects, or nothing.
	Doubt []func(v *View, p Port, at Attachment) string
	// Wired is told of each port in the end, prepared or not, and whether it is open.
	Wired []func(v *View, p Port, at Attachment, open bool)
}

// Service is one feature's part in a prepared port's state.
type Service struct {
	// Condition keeps the port closed unless it is Up. With Up, its Reason names what was left out.
	Condition
	// Uses has the revisions that are in force.
	Uses []transport.Version
}
