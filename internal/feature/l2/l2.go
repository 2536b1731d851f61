// Package l2 is the Ethernet switch that the other features add to. It finds the ports, gives their networks local
// VLANs, forwards frames between them, and works out each port's state from what the other features say.
//
//	interface --+--> plug of port --> addresses of port --> network
//	binding ----/
package l2

import (
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options are the host's choices that shape forwarding.
type Options struct {
	// FilterMulticast keeps broadcast and multicast from filtered ports, unless the firewall passes it to them.
	FilterMulticast bool
	// Unserved returns why this host cannot carry a segment, or nothing if it can.
	Unserved func(transport.Segment) string
	// Takeover closes a working port whose data is unreadable, and does not wait for it to be mended.
	Takeover bool
}

// Feature is the registered feature.
type Feature struct {
	*wish.Host
	options Options

	ports *graph.Derived[string, struct{}]
	paced *graph.Derived[string, *pacedFlows]
	// subports has an offer for each open subport.
	subports   *graph.Offers[deviceSegment, struct{}]
	floodRooms *graph.Derived[pipeline.VLAN, floodRoom]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{Host: h, options: o}
	f.ports = graph.NewDerived(h.Graph, "plug of port", f.reconcilePort)
	f.paced = graph.NewDerived(h.Graph, "many addresses of port", f.reconcilePaced)
	h.Segments = graph.NewDerived(h.Graph, "network", f.reconcileSegment)
	f.subports = graph.NewOffers[deviceSegment, struct{}](h.Graph)
	f.floodRooms = graph.NewDerived(h.Graph, "broadcasts of local VLAN", f.reconcileFloodRoom)
	h.Prepared = graph.NewDerived(h.Graph, "addresses of port", f.reconcilePrepared)

	h.Integration.Layout.Declare(tables(o)...)
	h.Integration.Fixed = append(h.Integration.Fixed, fixedFlows()...)
	h.Hooks.FlowsKnown = append(h.Hooks.FlowsKnown, func() {
		h.Graph.Start("interfaces", "", func(v *wish.View) { h.Devices.ForEach(v, "interface", f.reconcileDevice) })
		h.Graph.Start("host", "", f.reconcileHost)
	})
	return f
}

// Owner returns the owner that all of a port rests on, or nil if the port is neither bound nor plugged here.
func (f *Feature) Owner(port string) *graph.Owner { return f.ports.Owner(port) }

// reconcileHost starts the ports that are bound to this host, before their devices exist.
func (f *Feature) reconcileHost(v *wish.View) {
	w := f.Scopes.Read(v, wish.HostScope())
	if !w.Known {
		lack := wish.Waiting("this host's bindings")
		lack.Unreadable = w.Unreadable
		f.Integration.Await(v, lack)
	}
	w.Records.ForEach(v, "host", func(v *wish.View, record transport.Record) {
		if binding, ok := record.(transport.Binding); ok {
			f.ports.Keep(v, binding.Port)
		}
		for _, hook := range f.Hooks.HostRecord {
			hook(v, record)
		}
	})
}

// reconcileDevice starts the port that an interface claims to be.
func (f *Feature) reconcileDevice(v *wish.View, d wish.Device) {
	taken := f.FindSide(func(b *wish.Bridge) bool { return b.Name == d.Bridge }) != nil
	for _, hook := range f.Hooks.Device {
		taken = hook(v, d) || taken
	}
	onIntegration := d.Bridge == f.Integration.Name
	switch {
	case taken:
	case d.PortID() == "":
		if _, open := stored.ReadPort(stored.PortOf(d.Interface)); onIntegration && (open || d.ExternalIDs[stored.InstalledKey] != "") {
			f.markClosed(v, d) // It used to be a port.
		}
	case onIntegration || f.isAncillary(v, d.Bridge):
		for _, inspect := range f.Hooks.Inspect {
			if problem := inspect(v, d); problem != "" {
				d.Number, d.Error = 0, problem
			}
		}
		f.Plugs.Offer(v, d.PortID(), d)
		f.ports.Keep(v, d.PortID())
	}
}

// isAncillary reports whether the ports of a bridge that is not ours are reported up and down, and otherwise left alone.
func (f *Feature) isAncillary(v *wish.View, bridge string) bool {
	return f.BridgeRows.At(v, bridge).ExternalIDs["bridge-id"] == bridge
}
