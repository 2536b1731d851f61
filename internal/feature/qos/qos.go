// Package qos limits, marks and queues a port's traffic.
package qos

import (
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// Options are the host's choices.
type Options struct {
	// Enabled applies the ports' policies, and removes the limits that Neutron's agent left in OVSDB.
	Enabled bool
	// Userspace says that the datapath is not the kernel's.
	Userspace bool
}

// lastQueue is the highest number that Linux's HTB can have.
const lastQueue = 0xefff

type feature struct {
	*wish.Host
	options Options

	queueIDs *wish.Pool
	policies *graph.Derived[string, policy]
	// shapers has, for each physical bridge, why it cannot have queues.
	shapers *graph.Derived[*wish.Bridge, string]
	// nics and guarantees have each physical bridge's Linux devices, and the minimum bandwidths to put on them.
	nics       *graph.Offers[*wish.Bridge, wish.Device]
	guarantees *graph.Offers[*wish.Bridge, guarantee]
	// rowUsers has the QoS rows that some port uses.
	rowUsers *graph.Offers[string, struct{}]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	f := &feature{
		Host: h, options: o, queueIDs: h.NewPool(stored.Queues, 1, lastQueue, lastQueue),
		nics:       graph.NewOffers[*wish.Bridge, wish.Device](h.Graph),
		guarantees: graph.NewOffers[*wish.Bridge, guarantee](h.Graph),
		rowUsers:   graph.NewOffers[string, struct{}](h.Graph),
	}
	f.policies = graph.NewDerived(h.Graph, "QoS of port", f.reconcilePolicy).Optional()
	f.shapers = graph.NewDerived(h.Graph, "queues of bridge", f.reconcileShaper)

	h.Integration.Layout.Declare(tables()...)
	h.Hooks.FlowsKnown = append(h.Hooks.FlowsKnown, func() { h.Graph.Start("QoS rows", "", f.reconcileQoSRows) })
	h.Hooks.Device = append(h.Hooks.Device, f.noteDevice)
	h.Hooks.Serve = append(h.Hooks.Serve, func(v *wish.View, p wish.Port) wish.Service {
		return f.policies.Get(v, p.Record.ID).Service
	})
	h.Hooks.Wired = append(h.Hooks.Wired, func(v *wish.View, _ wish.Port, at wish.Attachment, open bool) {
		if open && at.Tag == 0 {
			f.dropNeutronLimits(v, at.Device)
		}
	})
}

// noteDevice tells the queues' owners of the interfaces that matter to them.
func (f *feature) noteDevice(v *wish.View, d wish.Device) (taken bool) {
	if d.Port.QoS != "" {
		f.rowUsers.Offer(v, d.Port.QoS, struct{}{})
	}
	side := f.FindSide(func(b *wish.Bridge) bool { return b.Name == d.Bridge && b.Role == pipeline.PhysicalRole })
	if side != nil && d.IsSystem() {
		f.nics.Offer(v, side, d)
	}
	return false
}
