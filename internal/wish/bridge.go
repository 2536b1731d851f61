package wish

import (
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Bridge is a bridge that the agent manages.
type Bridge struct {
	Name string
	Role pipeline.Role
	// Side is set for a bridge that is patched to br-int.
	Side
	// Layout has the tables that features have declared.
	Layout pipeline.Layout
	// Fixed has the flows that depend on nothing but the configuration, apart from the tables' defaults.
	Fixed []flows.Flow
	// Flows is what the owners want.
	Flows flows.Set[*graph.Owner]
	// Owner has the fixed flows. If the switch refuses those, the whole bridge has failed.
	Owner *graph.Owner
	Holding

	host  *Host
	sink  graph.Sink[flows.Flow]
	state *graph.Table[struct{}, BridgeState]
}

// Side says how a bridge is joined to br-int.
type Side struct {
	// Near is the patch port on br-int, and Far its peer on this bridge.
	Near, Far string
	// FirstTable is where the frames from br-int go.
	FirstTable pipeline.Table
	// PhysicalNetwork is what a physical bridge is mapped to.
	PhysicalNetwork string
}

// BridgeState is how far the driver has come with a bridge.
type BridgeState struct {
	// Unread says that the bridge exists, and that its flows are not known yet.
	Unread bool
	// Held says that the bridge was found with flows, and so far stays as it is.
	Held bool
	// Owned says that the bridge is kept equal to its Flows.
	Owned bool
	// Early says that it came to be owned while answers of the control plane were still expected.
	Early bool
	// Up says that it is owned and connected, so that what is wanted now will be written.
	Up bool
	// Problem is why the switch refused its fixed flows.
	Problem string
}

func (h *Host) newBridge(name string, role pipeline.Role) *Bridge {
	b := &Bridge{
		Name: name, Role: role, host: h,
		Holding: newHolding(h.Graph), state: graph.NewTable[struct{}, BridgeState](h.Graph),
	}
	b.Layout.Declare(pipeline.Declaration{
		Table: pipeline.Registry, Name: "Registry", Default: pipeline.NoDefault(),
		Does: "Sees no packet; records the version of the flows' layout, and the numbers in use",
	})
	b.sink = graph.Sink[flows.Flow]{Replace: b.Flows.Replace, Refusable: true}
	return b
}

// AddSide adds a bridge that is patched to br-int.
func (h *Host) AddSide(name string, role pipeline.Role, side Side) *Bridge {
	b := h.newBridge(name, role)
	b.Side = side
	h.Sides = append(h.Sides, b)
	return b
}

// Bridges returns every managed bridge, br-int first.
func (h *Host) Bridges() []*Bridge { return append([]*Bridge{h.Integration}, h.Sides...) }

// FindSide returns the first side bridge that fits, or nil.
func (h *Host) FindSide(fits func(*Bridge) bool) *Bridge {
	for _, b := range h.Sides {
		if fits(b) {
			return b
		}
	}
	return nil
}

// PhysicalBridge returns the bridge that a physical network is mapped to, or nil.
func (h *Host) PhysicalBridge(network string) *Bridge {
	return h.FindSide(func(b *Bridge) bool { return b.Role == pipeline.PhysicalRole && b.PhysicalNetwork == network })
}

// TunnelBridge returns br-tun, or nil on a host without tunnels.
func (h *Host) TunnelBridge() *Bridge {
	return h.FindSide(func(b *Bridge) bool { return b.Role == pipeline.TunnelRole })
}

// String returns the bridge's name.
func (b *Bridge) String() string { return b.Name }

// Install asks for flows on the bridge.
func (b *Bridge) Install(v *View, wanted ...flows.Flow) { b.sink.Add(v, wanted...) }

// State returns how far the driver has come with the bridge.
func (b *Bridge) State(v *View) BridgeState { return b.state.At(v, struct{}{}) }

// SetState is for the driver.
func (b *Bridge) SetState(s BridgeState) { b.state.Set(struct{}{}, s) }

// OFPort returns the number of a device that is on the bridge, or zero.
func (b *Bridge) OFPort(v *View, device string) flows.OFPort {
	if d := b.host.Devices.At(v, device); d.Bridge == b.Name {
		return d.Number
	}
	return 0
}
