package hold

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// index sorts the flows that were found on one bridge by subject. It goes by what the registers mean, and knows no
// feature's tables.
type index struct {
	source *wish.FoundFlows
	// subjects lists all that flows once had. Each entry of that is taken at most once.
	subjects []wish.Subject
	flows    map[wish.Subject][]flows.Flow
}

func newIndex(found *wish.FoundFlows, role pipeline.Role) *index {
	var spares []flows.Flow
	for _, i := range found.Flows {
		if i.Flow.Table() != uint8(pipeline.Entry) || vlanOf(i.Flow) != 0 { // The others need no data of the control plane.
			spares = append(spares, i.Spares()...)
		}
	}
	subjectOf := attribution(onSideBridge)
	if role == pipeline.IntegrationRole {
		subjectOf = onIntegrationBridge(spares)
	}
	x := &index{source: found, flows: map[wish.Subject][]flows.Flow{}}
	for _, f := range spares {
		if s, ok := subjectOf(f); ok {
			x.flows[s] = append(x.flows[s], f)
		}
	}
	x.subjects = slices.Collect(maps.Keys(x.flows))
	return x
}

func (x *index) take(s wish.Subject) []flows.Flow {
	taken := x.flows[s]
	delete(x.flows, s)
	return taken
}

// attribution returns the subject of a flow, and false if it has several.
type attribution func(flows.Flow) (wish.Subject, bool)

func onIntegrationBridge(all []flows.Flow) attribution {
	ports, plugged := map[pipeline.Plug]wish.Subject{}, map[flows.OFPort]bool{}
	for _, f := range all {
		if a, ok := stored.ReadAdmission(f); ok {
			ports[a.Plug], plugged[a.OFPort] = a.Port, true
		}
	}
	return func(f flows.Flow) (wish.Subject, bool) {
		if pool, _, number, ok := stored.ReadRecord(f); ok && pool == stored.VLANs {
			return wish.SegmentSubject(pipeline.VLAN(number)), true
		}
		if router := pipeline.Key(f.Value(pipeline.RegRouter)); router.IsHash() {
			return router, true
		}
		named := hashes(append(f.Loads(pipeline.RegPort), f.Value(pipeline.RegPort)))
		for _, ofport := range f.Outputs() {
			if plugged[ofport] && len(named) == 0 {
				port, known := ports[pipeline.Plug{OFPort: ofport, Tag: uint16(cmp.Or(f.Loads(flows.VLANVID)...) &^ match.TagPresent)}]
				return port, known && len(f.Outputs()) == 1
			}
		}
		if len(named) > 0 {
			return named[0], len(named) == 1
		}
		if group := hashes([]uint64{f.Value(pipeline.RegGroup)}); len(group) > 0 {
			return group[0], true
		}
		if vlan := vlanOf(f); vlan != 0 {
			return wish.SegmentSubject(vlan), true
		}
		// With neither, it is the HostSubject.
		return wish.Subject(cmp.Or(f.Value(pipeline.RegProfile), f.Value(pipeline.RegSet))), true
	}
}

func onSideBridge(f flows.Flow) (wish.Subject, bool) {
	// Frames from br-int have their local VLAN as a tag.
	if vlan := cmp.Or(vlanOf(f), pipeline.VLAN(f.Value(flows.VLANVID)&^match.TagPresent)); vlan != 0 {
		return wish.SegmentSubject(vlan), true
	}
	return tunnelOf(f), true
}

// tunnelOf returns the subject of the tunnel key that a flow matches, or else HostSubject.
func tunnelOf(f flows.Flow) wish.Subject {
	if kind := pipeline.Key(f.Value(pipeline.RegPort)); kind.IsHash() {
		return wish.TunnelSubject(kind, uint32(f.Value(flows.TunID)))
	}
	return wish.HostSubject
}

// vlanOf returns the local VLAN that a flow matches or loads, or zero.
func vlanOf(f flows.Flow) pipeline.VLAN {
	if f.Table() == uint8(pipeline.Registry) {
		return 0
	}
	return pipeline.VLAN(cmp.Or(f.Value(pipeline.RegVLAN), cmp.Or(f.Loads(pipeline.RegVLAN)...)))
}

// needs returns the profiles, groups, address sets, routers and tunnel keys that a bridge's flows depend on.
func needs(all []flows.Flow, role pipeline.Role) []wish.Subject {
	var loaded []uint64
	for _, f := range all {
		if role == pipeline.TunnelRole {
			loaded = append(loaded, uint64(tunnelOf(f)))
		}
		if loaded = append(loaded, f.Loads(pipeline.RegRouter)...); isRouters(f) {
			continue // It has other uses for the registers.
		}
		for _, register := range []flows.Field{pipeline.RegProfile, pipeline.RegGroup, pipeline.RegSet} {
			loaded = append(loaded, f.Loads(register)...)
		}
	}
	return hashes(loaded)
}

func isRouters(f flows.Flow) bool { return pipeline.Key(f.Value(pipeline.RegRouter)).IsHash() }

// segmentsOf returns the segments that the flows of a router lead from and to.
func segmentsOf(all []flows.Flow) (segments []wish.Subject) {
	for _, f := range all {
		if vlan := vlanOf(f); vlan != 0 && isRouters(f) {
			segments = append(segments, wish.SegmentSubject(vlan))
		}
	}
	slices.Sort(segments)
	return slices.Compact(segments)
}

// hashes returns the distinct values that are the keys of subjects.
func hashes(values []uint64) (keys []wish.Subject) {
	for _, value := range values {
		if key := pipeline.Key(value); key.IsHash() {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
