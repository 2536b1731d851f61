package neutron

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// hostLevel is one step of a hierarchical binding. A host's deepest level has the segment that its switch uses.
type hostLevel struct {
	host    string
	depth   int
	segment segment
	// problem says why the segment cannot be used. That matters only to a host whose switch would use it.
	problem string
}

// mergedWith returns p, with what only the port's previous state can tell.
func (p *port) mergedWith(previous *port) *port {
	if previous == nil {
		return p
	}
	// While the cloud has older agents, each change is also pushed in their version, which says nothing of hints.
	if minor, _ := minorOf(p.version); minor < hintsSince && p.txSteering != previous.txSteering {
		hinted := *p
		hinted.txSteering = previous.txSteering
		p = &hinted
	}
	if p.owner == ownerSubport && previous.owner == ownerSubport {
		moved := *p
		moved.formerHost = previous.formerHost
		if previous.host != p.host {
			moved.formerHost = previous.host
		}
		p = &moved
	}
	return p.keepingBindingOf(previous)
}

// keepingBindingOf returns p, with the binding of its previous state if the server is binding it again: to the same host, or
// to any host if it works on any. A change of binding:profile or of the host, as in a migration or a router's failover,
// passes through that state, and the port's traffic must not notice. It ends in a binding or in binding_failed.
func (p *port) keepingBindingOf(previous *port) *port {
	if p.vifType != "unbound" || p.host == "" || p.hasLevelOn(p.host) || p.host != previous.host && !p.worksOnAnyHost() {
		return p
	}
	kept := *p
	kept.levels, kept.vifType, kept.rebinding = slices.Clone(p.levels), previous.vifType, true
	for _, l := range previous.levels {
		if !p.hasLevelOn(l.host) { // An inactive binding keeps its levels.
			kept.levels = append(kept.levels, l)
		}
	}
	return &kept
}

func (p *port) hasLevelOn(host string) bool {
	return slices.ContainsFunc(p.levels, func(l hostLevel) bool { return l.host == host })
}

// segmentOn returns the segment of levelOn.
func (p *port) segmentOn(host string) (transport.Segment, bool) {
	l, ok := p.levelOn(host)
	return l.segment.Segment, ok
}

// levelOn returns the deepest level for host, or else for the active binding, or else for any host.
func (p *port) levelOn(host string) (hostLevel, bool) {
	rank := func(l hostLevel) int {
		switch l.host {
		case host:
			return 2
		case p.host:
			return 1
		}
		return 0
	}
	if len(p.levels) == 0 {
		return hostLevel{}, false
	}
	best := p.levels[0]
	for _, l := range p.levels[1:] {
		if rank(l) > rank(best) || rank(l) == rank(best) && l.depth >= best.depth {
			best = l
		}
	}
	return best, true
}

// acceptsStatusFrom reports whether the server would now take host's word for the port's status.
func (p *port) acceptsStatusFrom(host string) bool { return p.boundTo(host) && !p.rebinding }

func (p *port) boundTo(host string) bool {
	if p.owner == ownerDVR {
		_, ok := p.distributedStatus[host]
		return ok
	}
	return p.host == host
}

// statusOn returns the status that host's reports set.
func (p *port) statusOn(host string) string {
	if p.owner == ownerDVR {
		return p.distributedStatus[host]
	}
	return p.status
}

// expectedOn reports whether the port's device is, or is about to be, on host's Open vSwitch.
func (p *port) expectedOn(host string) bool {
	onSwitch := p.owner == ownerDVR || p.vifType == "ovs" || p.vifType == "vhostuser"
	return onSwitch && len(p.levels) > 0 && (p.boundTo(host) || p.migratingTo == host)
}

// wirableOn reports whether host may open the port if its device appears there.
func (p *port) wirableOn(host string) bool {
	if p.host == host && !p.worksOnAnyHost() {
		return p.hasLevelOn(host) // The segment of another host's inactive binding may be a stranger's here.
	}
	return len(p.levels) > 0 && (p.migratingTo == host || p.worksOnAnyHost())
}

// worksOnAnyHost reports whether the port works on hosts that it is not bound to. Routers have a device on several hosts
// under one binding, and a subport is rebound while its VM still runs on the old host.
func (p *port) worksOnAnyHost() bool { return p.isInfrastructure() || p.owner == ownerSubport }
