// Package igmp sends an IPv4 multicast group only to the ports that have joined it.
//
// The agent snoops, and not the switch, whose own snooping outputs past the firewall and to devices that are no ports.
// The flows copy IGMP to the agent, a Snooper turns that into lists, and the lists become flows. Nothing is stored:
// whenever the lists may be incomplete, multicast is flooded.
package igmp

import (
	"errors"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options configures snooping on br-int.
type Options struct {
	Snooping bool
	// Flood and FloodReports send all groups, and all reports, to the uplinks.
	Flood, FloodReports bool
	// FloodUnregistered floods the groups that nobody has joined.
	FloodUnregistered bool
	// FilterMulticast applies ingress rules to the members.
	FilterMulticast bool
}

// uplinkLists returns the lists that an uplink is always on.
func (o Options) uplinkLists() (groups []netip.Addr) {
	if o.Flood {
		groups = append(groups, everyGroup())
	}
	if o.FloodReports {
		groups = append(groups, allRouters())
	}
	return groups
}

// The messages of one listener that reach the agent each second, and at once.
const messageRate, messageBurst = 100, 2 * MaxGroups

// Receiver is how a listener gets its groups.
type Receiver struct {
	// Plug is zero for an uplink. PlugID changes when another device takes its place.
	Plug   pipeline.Plug
	PlugID wish.PlugID
	// Profile is set if the port's ingress rules apply.
	Profile pipeline.Key
	// WasWorking says that the port was working when the agent started.
	WasWorking bool
}

// Heard is a listener's message.
type Heard struct {
	From    Listener
	Message Message
	Frame   []byte
}

// Feature is the registered feature. Whoever runs the Snooper gives it Listeners and Heard, and fills in Lists.
type Feature struct {
	*wish.Host
	Options Options

	Listeners *graph.Offers[Listener, Receiver]
	Heard     chan Heard
	Lists     *graph.Table[List, Members]

	ears *graph.Derived[Listener, wish.Condition]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{Host: h, Options: o}
	h.Hooks.SwitchKnown = append(h.Hooks.SwitchKnown, func() { h.Graph.Start("IGMP snooping", "", f.reconcileSettings) })
	if !o.Snooping {
		return f
	}
	f.Listeners, f.Lists = graph.NewOffers[Listener, Receiver](h.Graph).Tracked(), graph.NewTable[List, Members](h.Graph)
	f.Heard = make(chan Heard, 2*messageBurst)
	h.Integration.Layout.Declare(tables()...)
	h.Integration.Fixed = append(h.Integration.Fixed, fixedFlows()...)
	h.Hooks.FlowsKnown = append(h.Hooks.FlowsKnown, func() {
		h.Graph.Start("multicast groups", "", func(v *wish.View) { f.Lists.ForEach(v, "multicast group", f.reconcileList) })
	})
	f.ears = graph.NewDerived(h.Graph, "IGMP of", f.reconcileEar).Optional()
	h.Hooks.Segment = append(h.Hooks.Segment, f.snoopOn)
	h.Hooks.Serve = append(h.Hooks.Serve, func(v *wish.View, p wish.Port) wish.Service {
		return wish.Service{Condition: f.ears.Get(v, Listener{p.Wire.VLAN, p.Wire.Key})}
	})
	h.Hooks.Wired = append(h.Hooks.Wired, f.offerPort)
	return f
}

// snoopOn adds a segment and its uplink.
func (f *Feature) snoopOn(v *wish.View, s wish.Segment) wish.Condition {
	if !f.Options.FloodUnregistered {
		f.Integration.Install(v, unregistered(s.VLAN))
	}
	if s.Type == transport.Local {
		return wish.Up()
	}
	uplink := Listener{s.VLAN, pipeline.UplinkKey}
	f.ears.Keep(v, uplink)
	if s.Uplink.IsUp() {
		f.Listeners.Offer(v, uplink, Receiver{})
	}
	// These do not wait for the Snooper, so that a restart leaves them in place.
	for _, group := range f.Options.uplinkLists() {
		f.Integration.Install(v, memberFlows(List{s.VLAN, group}, uplink.Port, Receiver{})...)
	}
	return wish.Up()
}

func (f *Feature) offerPort(v *wish.View, p wish.Port, at wish.Attachment, open bool) {
	if !open {
		return
	}
	r := Receiver{Plug: at.Plug(), PlugID: at.PlugID(), WasWorking: f.Found.Working[at.UUID]}
	if p.Wire.Filtered && f.Options.FilterMulticast {
		r.Profile = p.Wire.Profile
	}
	f.Listeners.Offer(v, Listener{p.Wire.VLAN, p.Wire.Key}, r)
}

// reconcileEar has a listener's IGMP sent to the agent.
func (f *Feature) reconcileEar(v *wish.View, l Listener, _ wish.Condition) wish.Condition {
	key := pipeline.Sender(l.VLAN, l.Port)
	meter, ok := f.Meter(v, key, pipeline.Overheard, flows.Meter{Packets: true, Rate: messageRate, Burst: messageBurst})
	if !ok {
		return wish.UpWithout("it cannot join multicast groups: " + wish.NoMeters)
	}
	f.Integration.Install(v, hear(l, meter))
	f.Responders.Offer(v, wish.Request{Table: pipeline.Overheard, Port: key}, wish.Responder{Answerer: ear{l, f.Heard}})
	return wish.Up()
}

// ear passes one listener's messages on to the Snooper.
type ear struct {
	listener Listener
	heard    chan<- Heard
}

// Answer implements wish.Answerer. It has no answers.
func (e ear) Answer(frame []byte) ([]byte, error) {
	m, err := Parse(frame)
	if err != nil {
		return nil, err
	}
	select {
	case e.heard <- Heard{e.listener, m, frame}:
		return nil, nil
	default:
		return nil, errors.New("too many IGMP messages are waiting")
	}
}

// reconcileList sends a list's frames to those on it that are open now, whatever the Snooper has heard of that yet.
func (f *Feature) reconcileList(v *wish.View, m Members) {
	l := m.List
	if len(m.Ports) > maxMembers {
		f.Integration.Install(v, floodInstead(l))
		return
	}
	if l.Group != everyGroup() && l.Group != allRouters() {
		f.Integration.Install(v, groupFlow(l).Do(send(l.Group, everyGroup())))
	}
	for _, port := range m.Ports {
		for _, r := range f.Listeners.All(v, Listener{l.VLAN, port}) {
			f.Integration.Install(v, memberFlows(l, port, r)...)
		}
	}
}
