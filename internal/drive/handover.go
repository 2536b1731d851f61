package drive

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// TakeoverHint ends each error that refuses a host because its working ports would close.
const TakeoverHint = "correct the configuration, or pass --takeover to go on and close them"

// handover is how far the agent has come in taking the switch from whoever had it before.
type handover struct {
	// flowsKnown says that br-int's flows have been read once, and the ports' owners started.
	flowsKnown bool
	// flowless says that br-int has been seen without flows, as after a reboot, so that no port was working.
	flowless bool
	// underTraffic says that br-int has been taken over with live traffic, and the side bridges not yet.
	underTraffic bool
	// done says that every bridge is owned, and the inherited numbers which nobody claimed have been given up.
	done bool
}

// surveyed takes in the flows of a bridge that is not owned yet.
func (p *Planner) surveyed(b *bridge, installed []flows.Installed) {
	if b == p.integration && !p.handover.flowsKnown {
		p.handover.flowsKnown = true
		p.inherit(installed)
		for _, start := range p.host.Hooks.FlowsKnown {
			start()
		}
	}
	if b == p.integration && len(installed) == 0 {
		p.handover.flowless = true
	}
	// Only the flows found at the start carry traffic that is worth waiting for.
	if len(installed) == 0 || b.synced {
		b.phase, b.stale = owned, true
	} else if b.phase == unread {
		b.phase = held
		p.log.Info().Str("bridge", b.Name).Int("flows", len(installed)).Msg("keeping the flows as they are until all data is known")
	}
}

// inherit recovers the numbers that are in use, from our own flows if they are in force and from the Port rows if not.
func (p *Planner) inherit(installed []flows.Installed) {
	h, found := p.host, stored.ReadFlows(installed)
	for _, pool := range h.Pools {
		for key, number := range found.Numbers[pool.Stored] {
			pool.Inherit(key, number)
		}
	}
	h.Found = wish.Found{
		Working:   map[string]bool{},
		Foreign:   !found.Ours && len(installed) > 0,
		Unclaimed: h.BridgeRows.Peek()[h.Integration.Name].ExternalIDs[stored.HostKey] == "",
	}
	devices := h.Devices.Peek()
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		d := devices[name]
		segment, open := stored.ReadPort(d.Port)
		switch {
		case d.Bridge != h.Integration.Name || d.Number == 0:
		case found.Ours && found.Open[d.Number]:
			h.Found.Working[d.UUID] = true
		case !found.Ours && open:
			h.Found.Working[d.UUID] = true
			h.VLANs.Inherit(segment.Key(), uint32(d.Port.Tag))
		}
	}
}

// lacksData reports whether a held bridge must stay as it is. Br-int also waits for the data of ports that are not
// plugged, as long as any answer is still to come.
func (p *Planner) lacksData(b *bridge) bool {
	return b.Awaited.Len() > 0 || b == p.integration && p.host.Unprepared.Len() > 0 && p.expectsAnswers()
}

func (p *Planner) expectsAnswers() bool {
	for scope, w := range p.host.Scopes.Peek() {
		if !w.Known && !w.Unreadable && scope.Kind != transport.EndpointsScope {
			return true
		}
	}
	return false
}

// Awaited names the data without which the flows found at the start stay as they are.
func (p *Planner) Awaited() []string {
	awaited := []string{}
	if p.inSync {
		return awaited
	}
	add := func(what *graph.Offers[struct{}, string]) {
		awaited = append(awaited, slices.Compact(slices.Sorted(slices.Values(what.Peek(struct{}{}).Values())))...)
	}
	add(p.integration.Awaited)
	for _, b := range p.sides() {
		if b.phase == held {
			add(b.Awaited)
		}
	}
	add(p.host.Unprepared)
	return awaited
}

// takeOver owns the held bridges whose data is complete, and reports whether there were any. No timer has a say in it.
func (p *Planner) takeOver() (changed bool, err error) {
	own := func(b *bridge) { b.phase, b.stale, changed = owned, true, true }
	if p.integration.phase == held {
		sidesUnread := slices.ContainsFunc(p.sides(), func(b *bridge) bool { return b.row != "" && b.phase == unread })
		if sidesUnread || p.lacksData(p.integration) {
			return false, nil
		}
		if err := p.refuseUnknownHost(); err != nil {
			return false, err
		}
		own(p.integration)
		p.handover.underTraffic = true
	}
	if p.integration.phase != owned {
		return changed, nil
	}
	// Under traffic br-int goes first. Our flows there suit the other agent's side bridges, but not the reverse: it
	// rewrites a distributed router's MAC on the side bridges, and we do on br-int.
	for _, b := range p.sides() {
		if b.phase == held && (!p.handover.underTraffic || p.integration.synced && !p.lacksData(b)) {
			own(b)
		}
	}
	if slices.ContainsFunc(p.sides(), func(b *bridge) bool { return b.phase == held }) {
		return changed, nil
	}
	p.handover.underTraffic = false
	if !p.handover.done && !p.lacksData(p.integration) {
		p.handover.done = true
		for _, pool := range p.host.Pools {
			pool.ReturnInherited()
		}
	}
	return changed, nil
}

// refuseUnknownHost refuses a first takeover in which the control plane knows none of the working ports. That is what
// a wrong host name, or the wrong cloud, looks like.
func (p *Planner) refuseUnknownHost() error {
	unknown := 0
	for id := range p.host.PortReports.Keys() {
		switch report, _ := p.host.PortReports.One(id); {
		case report.UnknownToControlPlane:
			unknown++
		case report.WasWorking:
			return nil
		}
	}
	if unknown == 0 || !p.host.Found.Unclaimed || p.options.Takeover {
		return nil
	}
	return fmt.Errorf("%s has working ports (%d), and the control plane binds none of them to host %q; %s",
		p.integration.Name, unknown, p.options.Host, TakeoverHint)
}
