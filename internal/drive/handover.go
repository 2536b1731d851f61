package drive

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// TakeoverHint ends each error that refuses a host because its working ports would close.
const TakeoverHint = "correct the configuration, or pass --takeover to go on and close them"

// grace is how long the flows of an earlier run stay wholly as they are, for the sake of data that is on its way. After
// that only the ports that lack data keep theirs.
const grace = time.Second

// handover is how far the agent has come in taking the switch from whoever had it before.
type handover struct {
	// flowsKnown says that br-int's flows have been read once, and the ports' owners started.
	flowsKnown bool
	// graceOver says that grace has passed since.
	graceOver bool
	// flowless says that br-int has been seen without flows, as after a reboot, so that no port was working.
	flowless bool
	// underTraffic says that br-int has been taken over with live traffic, and the side bridges not yet.
	underTraffic bool
	// done says that no bridge is held and no answer expected, and that the inherited numbers which nobody claimed have
	// been given up.
	done bool
	// usurped holds the ofports that are yet to be cut off on a held br-int.
	usurped []flows.OFPort
}

// surveyed takes in the flows of a bridge that is not owned yet.
func (p *Planner) surveyed(s *step, now time.Time) {
	b, installed := s.bridge, s.installed
	if b == p.integration && !p.handover.flowsKnown {
		p.handover.flowsKnown = true
		p.timers.add(now.Add(grace), func() { p.handover.graceOver = true })
		p.inherit(installed)
		for _, start := range p.host.Hooks.FlowsKnown {
			start()
		}
	}
	if b == p.integration && len(installed) == 0 {
		p.handover.flowless = true
	}
	b.Found.Remove(struct{}{})
	// Only the flows found at the start carry traffic that is worth waiting for.
	if len(installed) == 0 || b.synced {
		b.phase, b.stale = owned, true
		return
	}
	if stored.HasLayout(installed) && !p.host.Found.Foreign && !p.host.Found.Unclaimed && !p.handover.done {
		b.Found.Set(struct{}{}, &wish.FoundFlows{Flows: installed, Meters: s.meters})
	}
	if b.phase == unread {
		b.phase = held
		p.log.Info().Str("bridge", b.Name).Int("flows", len(installed)).Msg("keeping the flows as they are until their data is known")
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
		Working: map[string]bool{}, Ports: map[pipeline.Key]bool{}, Open: found.Open, Grants: found.Grants, Flows: len(installed),
		Foreign:   !found.Ours && len(installed) > 0,
		Unclaimed: h.BridgeRows.Peek()[h.Integration.Name].ExternalIDs[stored.HostKey] == "",
	}
	devices := h.Devices.Peek()
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		d := devices[name]
		row := stored.PortOf(d.Interface)
		segment, open := stored.ReadPort(row)
		switch {
		case d.Bridge != h.Integration.Name || d.Number == 0:
		case found.Ours && (h.Found.Owns(d) || h.Found.IsBareTrunk(d)):
			h.Found.Working[d.UUID] = true
		case !found.Ours && open:
			h.Found.Working[d.UUID] = true
			h.Found.Open[d.Number] = []stored.Admission{{Port: pipeline.PortKey(d.PortID())}}
			h.VLANs.Inherit(segment.Key(), uint32(row.Tag))
		}
	}
	for _, ports := range h.Found.Open {
		for _, a := range ports {
			h.Found.Ports[a.Port] = true
		}
	}
}

// expectsData reports whether a bridge lacks data that is on its way. Br-int also waits for the data of ports that are
// not plugged, as long as any answer is still to come.
func (p *Planner) expectsData(b *bridge) bool {
	for _, lack := range b.Awaited.Peek(struct{}{}).All() {
		if !lack.Unreadable {
			return true
		}
	}
	return b == p.integration && p.host.Unprepared.Len() > 0 && (p.host.Graph.Backlog() > 0 ||
		p.anyScope(func(w *wish.Watch) bool { return !w.Known && !w.Unreadable && w.Scope.Kind != transport.EndpointsScope }))
}

func (p *Planner) anyScope(fits func(*wish.Watch) bool) bool {
	for _, w := range p.host.Scopes.Peek() {
		if fits(w) {
			return true
		}
	}
	return false
}

// mayOwn reports whether a held bridge can be taken over. Flows that cannot be retained wait for all the data, and no
// timer has a say in that. The others wait for the grace, and then for any word on a port: until that comes, nothing is
// known that would change them.
func (p *Planner) mayOwn(b *bridge) bool {
	retainable := len(b.Found.Peek()) > 0
	unreadSide := b == p.integration && slices.ContainsFunc(p.sides(), func(side *bridge) bool { return side.state().Unread })
	if !unreadSide && !p.expectsData(b) {
		return retainable || b.Awaited.Len() == 0
	}
	return retainable && p.handover.graceOver && (b != p.integration || !p.expectsData(b) ||
		p.anyScope(func(w *wish.Watch) bool { return w.Scope.Kind == transport.PortScope && (w.Known || w.Unreadable) }))
}

// Awaited names the data without which flows that were found at the start stay as they are.
func (p *Planner) Awaited() []string {
	awaited := []string{}
	for _, b := range p.host.Bridges() {
		var names []string
		for _, lack := range b.Awaited.Peek(struct{}{}).All() {
			names = append(names, lack.Lacks())
		}
		slices.Sort(names)
		awaited = append(awaited, slices.Compact(names)...)
	}
	if !p.handover.done {
		awaited = append(awaited, slices.Compact(slices.Sorted(slices.Values(p.host.Unprepared.Peek(struct{}{}).Values())))...)
	}
	return awaited
}

// takeOver owns the held bridges that it can, and reports whether anything changed.
func (p *Planner) takeOver() (changed bool, err error) {
	own := func(b *bridge) { b.phase, b.stale, b.early, changed = owned, true, p.expectsData(b), true }
	if p.integration.phase == held {
		if !p.mayOwn(p.integration) {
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
		if b.phase == held && (!p.handover.underTraffic || p.integration.synced && p.mayOwn(b)) {
			own(b)
		}
	}
	if changed || slices.ContainsFunc(p.sides(), func(b *bridge) bool { return b.phase == held }) {
		return changed, nil
	}
	p.handover.underTraffic = false
	if !p.handover.done && !slices.ContainsFunc(p.bridges, p.expectsData) {
		p.handover.done = true
		p.host.SetStarted()
		for _, pool := range p.host.Pools {
			pool.ReturnInherited()
		}
		return true, nil
	}
	return false, nil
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
