// Package wish is what a feature's reconcilers read and what they may ask for. Features meet each other only here and
// in package pipeline, and know nothing of the driver that makes their wishes come true.
//
// Two things take care of themselves. If the switch refuses an owner's flows, that becomes the owner's graph.Problem
// and reaches the ports that need it. And while a bridge is held as it was found, edits of OVSDB are withheld.
package wish

import (
	"errors"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// View is one run of a reconciler.
type View = graph.View

// Pool hands out numbers to keys.
type Pool = graph.Pool[pipeline.Key]

// Host is one host's facts and wishes. It belongs to the goroutine of its Graph.
type Host struct {
	Graph *graph.Graph
	Hooks Hooks
	// Snooping says that the switch's IGMP snooping is on, which is the one user of the tags in Port rows.
	Snooping bool

	// Integration is br-int. Sides are the bridges that are patched to it, in the order in which they are written.
	Integration *Bridge
	Sides       []*Bridge

	// Scopes is what the control plane has said.
	Scopes *Scopes
	// Devices, BridgeRows and System are what OVSDB has said. The first two are keyed by name.
	Devices    *graph.Table[string, Device]
	BridgeRows *graph.Table[string, monitor.Bridge]
	System     *graph.Table[struct{}, monitor.System]
	// Arrivals has, for each port that is migrating here and whose guest has sent a frame, its transport.Port.Arriving.
	Arrivals *graph.Table[string, uint64]
	// Found is what was on the switch at the start. It is set before any port's owner runs, and does not change.
	Found Found

	// VLANs hands out the local VLANs.
	VLANs *Pool
	// Pools holds every pool, VLANs included.
	Pools []StoredPool

	// Plugs has the devices that claim to be each port.
	Plugs *graph.Offers[string, Device]
	// Prepared has each port as far as it does not depend on its device.
	Prepared *graph.Derived[string, Port]
	// Segments has each network that something here needs, on its local VLAN.
	Segments *graph.Derived[stored.SegmentKey, Segment]
	// Stations has the ports of each router's networks, wherever they are.
	Stations *graph.Offers[RouterPort, RoutedStation]
	// Zones has the conntrack zones that are in use.
	Zones *graph.Offers[pipeline.VLAN, struct{}]

	// Claims has the networks that want each segment.
	Claims *graph.Offers[transport.Segment, Claim]
	// RetainedPorts has the keys of the ports that still have the plug, and the flows, that they had at the start.
	RetainedPorts *graph.Offers[pipeline.Key, struct{}]
	// UncleanZones has the local VLANs whose conntrack zones wait for their turn to be flushed.
	UncleanZones *graph.Table[pipeline.VLAN, bool]
	// Floods has an offer for each copy that a segment's broadcast makes.
	Floods *graph.Offers[FloodCopy, struct{}]

	// The rest is read by the driver.

	// Usurped has the ofports that the flows of a held br-int take for another device than the one that has them now.
	Usurped *graph.Offers[flows.OFPort, PlugID]

	Meters     *graph.Offers[uint32, flows.Meter]
	Responders *graph.Offers[Request, Responder]
	// PortReports, TrunkReports and GroupReports are published once the switch has the flows wanted with them.
	PortReports  *graph.Offers[string, PortReport]
	TrunkReports *graph.Offers[string, transport.TrunkStatus]
	GroupReports *graph.Offers[string, uint64]
	// Unprepared names the data that bound ports without a device lack. Waiting for it spares the switch needless writes.
	Unprepared *graph.Offers[struct{}, string]
	// Edits receives what each owner wants changed in OVSDB.
	Edits graph.Sink[Edit]

	meterIDs *Pool
	started  *graph.Table[struct{}, bool]
}

// StoredPool is a pool, with the name under which its numbers are kept on the switch, or zero if they are not.
type StoredPool struct {
	*Pool
	Stored stored.Pool
}

// Found is what the agent found on br-int.
type Found struct {
	// Working holds the UUIDs of the interfaces that an earlier agent had opened.
	Working map[string]bool
	// Ports holds the keys of the ports that were open.
	Ports map[pipeline.Key]bool
	// Open holds, for each ofport that was open, the ports there. That is one with only a key if the flows were foreign.
	Open map[flows.OFPort][]stored.Admission
	// Grants holds what the flows of each port allowed it.
	Grants map[pipeline.Key][]pipeline.Key
	// Flows is how many flows there were.
	Flows int
	// Foreign says that the flows in force were another agent's.
	Foreign bool
	// Unclaimed says that no run of this agent had recorded itself.
	Unclaimed bool
}

// Meters stay clear of the low numbers that Neutron's agent uses.
const firstMeter, lastMeter = 1 << 15, 1<<16 - 1

// NewHost returns a host that has an integration bridge of that name, and no features yet.
func NewHost(integrationBridge string) *Host {
	g := &graph.Graph{}
	h := &Host{
		Graph:         g,
		Scopes:        newScopes(g),
		Devices:       graph.NewTable[string, Device](g),
		BridgeRows:    graph.NewTable[string, monitor.Bridge](g),
		System:        graph.NewTable[struct{}, monitor.System](g),
		Arrivals:      graph.NewTable[string, uint64](g),
		Plugs:         graph.NewOffers[string, Device](g),
		Stations:      graph.NewOffers[RouterPort, RoutedStation](g),
		Zones:         graph.NewOffers[pipeline.VLAN, struct{}](g).Tracked(),
		Floods:        graph.NewOffers[FloodCopy, struct{}](g),
		Meters:        graph.NewOffers[uint32, flows.Meter](g).Tracked(),
		Responders:    graph.NewOffers[Request, Responder](g).Tracked(),
		PortReports:   graph.NewOffers[string, PortReport](g).Tracked(),
		TrunkReports:  graph.NewOffers[string, transport.TrunkStatus](g).Tracked(),
		GroupReports:  graph.NewOffers[string, uint64](g).Tracked(),
		Unprepared:    graph.NewOffers[struct{}, string](g),
		Claims:        graph.NewOffers[transport.Segment, Claim](g),
		RetainedPorts: graph.NewOffers[pipeline.Key, struct{}](g),
		UncleanZones:  graph.NewTable[pipeline.VLAN, bool](g),
		Usurped:       graph.NewOffers[flows.OFPort, PlugID](g).Tracked(),
		started:       graph.NewTable[struct{}, bool](g),
	}
	h.Integration = h.newBridge(integrationBridge, pipeline.IntegrationRole)
	h.VLANs = h.NewPool(stored.VLANs, 1, pipeline.LastVLAN, pipeline.LastVLAN)
	h.meterIDs = h.NewPool(stored.Meters, firstMeter, lastMeter, lastMeter-firstMeter+1)
	return h
}

// NewPool adds a pool. A number that it has handed out is reused only when the switch has acknowledged that the flows
// which had it are gone.
func (h *Host) NewPool(name stored.Pool, first, last uint32, capacity int) *Pool {
	p := graph.NewPool[pipeline.Key](h.Graph, first, last, capacity)
	h.Pools = append(h.Pools, StoredPool{p, name})
	return p
}

// Switch returns the facts of the switch as a whole.
func (h *Host) Switch(v *View) monitor.System { return h.System.At(v, struct{}{}) }

// NoMeters is why Meter fails.
const NoMeters = "all meters are in use"

// Meter asks for m as a port's meter in a table, and returns its number.
func (h *Host) Meter(v *View, port pipeline.Key, table pipeline.Table, m flows.Meter) (uint32, bool) {
	n := h.meterIDs.Take(v, stored.MeterKey(port, table))
	if n == nil {
		return 0, false
	}
	m.ID = n.Value
	if !v.Refused() { // A refused owner does without its meters, as without its flows.
		h.Meters.Offer(v, m.ID, m)
	}
	return m.ID, true
}

// Request identifies the frames of one port that a table of br-int sends to the agent.
type Request struct {
	Table pipeline.Table
	// Port is a port key, or for the uplink of one segment its pipeline.Sender.
	Port pipeline.Key
}

// Responder answers those frames.
type Responder struct {
	// Answerer is called on another goroutine, so it must be a value that nothing changes.
	Answerer Answerer
	// Plug is where the answers go.
	Plug pipeline.Plug
	// PassOn is applied to a frame for which the Answerer returns ErrNotOurs.
	PassOn flows.Action
}

// ErrNotOurs is an Answerer's error for a request that is meant for somebody on the network.
var ErrNotOurs = errors.New("the request is not for the agent")

// Answerer makes the reply to a frame. It returns nil for a frame that needs none.
type Answerer interface {
	Answer(frame []byte) ([]byte, error)
}

// Owns reports whether d is the device that the ports which were open at its ofport are for.
func (f Found) Owns(d Device) bool {
	key := pipeline.PortKey(d.PortID())
	return slices.ContainsFunc(f.Open[d.Number], func(a stored.Admission) bool { return a.Tag == 0 && a.Port == key })
}

// IsBareTrunk reports whether only subports were open at d's ofport, so that nothing says whose device it was.
func (f Found) IsBareTrunk(d Device) bool {
	open := f.Open[d.Number]
	return len(open) > 0 && !slices.ContainsFunc(open, func(a stored.Admission) bool { return a.Tag == 0 })
}
