package reconcile

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// segmentKey identifies what gets a local VLAN.
type segmentKey struct {
	network string
	wire    transport.Segment
}

func newSegmentKey(network string, wire transport.Segment) segmentKey {
	if wire.Type == transport.Flat || wire.Type == transport.Local {
		wire.ID = 0
	}
	if wire.Type != transport.Flat && wire.Type != transport.VLAN {
		wire.PhysicalNetwork = ""
	}
	return segmentKey{network, wire}
}

func (k segmentKey) String() string { return k.network }

func (k segmentKey) hash() pipeline.Key {
	return pipeline.KeyOf(k.network, string(k.wire.Type), k.wire.PhysicalNetwork, strconv.FormatUint(uint64(k.wire.ID), 10))
}

// segment is a network's presence on this host.
type segment struct {
	// vlan is zero if the segment cannot be wired at all.
	vlan      pipeline.VLAN
	inherited bool
	// uplink is Up if the segment reaches other hosts. Its ports reach each other in any case.
	uplink condition
}

// condition is a state with its reason.
type condition struct {
	state  transport.State
	reason string
	// unreadable marks a failure that says nothing of what the control plane wants.
	unreadable bool
}

func up() condition                { return condition{state: transport.Up} }
func down(reason string) condition { return condition{state: transport.Down, reason: reason} }
func waiting(what string) condition {
	return condition{state: transport.Waiting, reason: "waiting for " + what}
}
func (c condition) isUp() bool      { return c.state == transport.Up }
func (c condition) isWaiting() bool { return c.state == transport.Waiting }

func failed(format string, args ...any) condition {
	return condition{state: transport.Failed, reason: fmt.Sprintf(format, args...)}
}

func unreadable(problem string) condition {
	return condition{state: transport.Failed, reason: problem, unreadable: true}
}

// worst returns the first condition that closes a port for good, or else the first that is not up.
func worst(conditions ...condition) condition {
	result := up()
	for _, c := range conditions {
		if !c.isUp() && !c.isWaiting() {
			return c
		}
		if result.isUp() {
			result = c
		}
	}
	return result
}

func (r *reconciler) reconcileSegment(v *view, k segmentKey, last segment) segment {
	if problem := r.cfg.serves(k.wire); problem != "" {
		return segment{uplink: failed("%s", problem)}
	}
	if k.wire.Type != transport.Local {
		// Two networks on one segment would hear each other. The one that has it keeps it.
		r.wires.offer(v, k.wire, k.network)
		others := slices.DeleteFunc(r.wires.all(v, k.wire), func(id string) bool { return id == k.network })
		if len(others) > 0 && last.vlan == 0 {
			return segment{uplink: failed("its segment is in use by network %s", slices.Min(others))}
		}
	}
	l := r.vlans.take(v, k.hash())
	switch {
	case l == nil:
		return segment{uplink: failed("all %d local VLANs are in use", lastVLAN)}
	case v.fault != "":
		return segment{uplink: failed("network %s: %s", k.network, v.fault)}
	}
	s := segment{vlan: pipeline.VLAN(l.number), inherited: l.inherited, uplink: up()}
	// A recorded VLAN counts as one that br-tun knows, which a new one is not while that bridge is held.
	if s.inherited || !k.wire.Type.IsTunnel() || !r.links.at(v, r.tunnel).held {
		v.install(r.integration, pipeline.Register(pipeline.VLANs, k.hash(), l.number))
	}
	network, _ := lookup[transport.Network](v, r.scopes, transport.NetworkScope, k.network)
	v.install(r.integration, pipeline.Routed(s.vlan, network.Subnets)...)
	switch {
	case k.wire.Type.IsTunnel():
		s.uplink = r.joinTunnel(v, k, s)
	case k.wire.Type != transport.Local:
		side := r.physical[k.wire.PhysicalNetwork]
		v.install(side, pipeline.Provider(s.vlan, uint16(k.wire.ID))...)
		s.uplink = r.join(v, side, s, uint16(k.wire.ID))
	}
	return s
}

func (r *reconciler) joinTunnel(v *view, k segmentKey, s segment) condition {
	r.remotes.get(v, remoteKey{k.network, s.vlan})
	joined := r.join(v, r.tunnel, s, uint16(s.vlan))
	name := tunnelPortName(k.wire.Type)
	port, patch := r.ofport(v, r.tunnel, name), r.ofport(v, r.tunnel, r.tunnel.far)
	switch cause := r.devices.at(v, name).Error; {
	case port == 0 && cause != "":
		return failed("the switch cannot make tunnel port %s: %s", name, cause)
	case port == 0:
		return worst(joined, waiting("tunnel port "+name))
	case patch != 0:
		v.install(r.tunnel, pipeline.Tunnelled(pipeline.TunnelSegment{
			VLAN: s.vlan, Type: k.wire.Type, ID: k.wire.ID, Patch: patch, Tunnel: port, LocalIP: r.cfg.Tunnels.LocalIP,
		})...)
	}
	return joined
}

// join connects a segment to the patch port of a side bridge, from which its frames arrive under tag.
func (r *reconciler) join(v *view, side *link, s segment, tag uint16) condition {
	if _, exists := r.bridges.get(v, side.name); !exists && side != r.tunnel {
		return failed("bridge %s does not exist; create it, or correct ovs.bridge_mappings", side.name)
	}
	near, far := r.ofport(v, r.integration, side.near), r.ofport(v, side, side.far)
	state := r.links.at(v, side)
	// A bridge that is still as it was found knows the inherited VLANs, and may take any other for something else.
	carried := state.held && s.inherited
	switch {
	case state.problem != "":
		return failed("bridge %s: %s", side.name, state.problem)
	case near == 0 || far == 0 || !state.ours && !carried:
		return waiting("bridge " + side.name)
	}
	v.install(r.integration, pipeline.Uplink(s.vlan, near, tag, r.options)...)
	if !state.up && !carried {
		return waiting("bridge " + side.name)
	}
	return up()
}
