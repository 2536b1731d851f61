package reconcile

import (
	"cmp"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// stage is all of a port that does not depend on its device. It is prepared when the port is bound to this host,
// so that the plug itself costs a handful of flows.
type stage struct {
	// condition is Up if the port may be opened.
	condition
	// record is the version in force.
	record  transport.Port
	network transport.Network
	key     segmentKey
	segment segment
	wire    pipeline.Port
	// absent says that the control plane does not give this port to this host.
	absent bool
	// profile is the port's if it is filtered, and former the one that it has just left.
	profile, former *profileKey
}

func portKey(id string) pipeline.Key { return pipeline.KeyOf("port", id) }

// portNetwork returns a port's record and its network's, and whether both are there to be wired.
func (r *reconciler) portNetwork(v *view, id string) (transport.Port, transport.Network, bool) {
	port, found := lookup[transport.Port](v, r.scopes, transport.PortScope, id)
	if found != present || port.Problem != "" {
		return port, transport.Network{}, false
	}
	network, found := lookup[transport.Network](v, r.scopes, transport.NetworkScope, port.Network)
	return port, network, found == present
}

func (r *reconciler) reconcileStage(v *view, id string, last stage) stage {
	record, found := lookup[transport.Port](v, r.scopes, transport.PortScope, id)
	switch found {
	case unknown:
		return stage{condition: waiting("port " + id)}
	case absent:
		return stage{condition: down("no such port is bound to this host"), absent: true}
	case present:
	}
	s, wanted := r.prepare(v, record)
	if s.isWaiting() && last.isUp() {
		// A working port keeps its last record until all that the new one names is known.
		if old, oldFlows := r.prepare(v, last.record); old.isUp() {
			old.reason = s.reason
			s, wanted = old, oldFlows
		}
	}
	if s.isUp() && v.fault != "" {
		s.condition = failed("%s", v.fault)
	}
	if s.isUp() && last.isUp() {
		s.former = r.keepFormer(v, s, last)
	}
	v.install(r.integration, wanted...)
	return s
}

// keepFormer keeps the flows of a port's last profile for a moment. Packets that the datapath sent into conntrack
// before the change come out with that profile, and would be dropped without them.
func (r *reconciler) keepFormer(v *view, s, last stage) *profileKey {
	former := last.former
	if last.profile != nil && last.wire.Profile != s.wire.Profile {
		former = last.profile
		r.remind(v)
	} else if v.reminded {
		return nil
	}
	if former != nil {
		r.profiles.get(v, *former)
	}
	return former
}

func (r *reconciler) prepare(v *view, p transport.Port) (stage, []flows.Flow) {
	s := stage{record: p}
	switch {
	case p.Problem != "":
		s.condition = unreadable(p.Problem)
	case !p.AdminUp:
		s.condition = down("the port is administratively down")
	case p.MAC.IsZero() || p.MAC.IsMulticast():
		s.condition = failed("%s is not a unicast MAC", p.MAC)
	}
	if s.state != "" {
		return s, nil
	}

	// Everything is asked for before any answer is judged, so that the lookups travel together.
	s.wire = pipeline.Port{
		Key: portKey(p.ID), MAC: p.MAC, Sources: pipeline.SourcesOf(p),
		Secured: p.PortSecurity, Filtered: p.PortSecurity && !r.cfg.Firewall.Disabled,
	}
	filter := up()
	if s.wire.Filtered {
		key := profileOf(p.Groups)
		profile := r.profiles.get(v, key)
		s.profile = &key
		filter, s.wire.Profile, s.wire.Stateless = profile.condition, key.hash(), profile.stateless
	}
	var found presence
	s.network, found = lookup[transport.Network](v, r.scopes, transport.NetworkScope, p.Network)
	switch found {
	case unknown:
		s.condition = worst(waiting("network "+p.Network), filter)
		return s, nil
	case absent:
		s.condition = failed("network %s does not exist", p.Network)
		return s, nil
	case present:
	}
	s.key = newSegmentKey(p.Network, cmp.Or(p.Segment, s.network.Segment))
	if s.segment = r.segments.get(v, s.key); s.segment.vlan == 0 {
		s.condition = s.segment.uplink
		return s, nil
	}
	s.wire.VLAN = s.segment.vlan
	routing, routed := r.routerPort(v, p, s.wire.VLAN)
	if s.condition = worst(filter, routed); !s.isUp() {
		return s, nil
	}
	return s, append(pipeline.Addresses(s.wire), routing...)
}
