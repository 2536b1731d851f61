package l2

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// grantsOf returns a key for each thing that a port is allowed by its record and its groups. They are kept on the switch,
// so that the next run can tell whether a record takes anything away while the rest of its data is lacking.
func grantsOf(p transport.Port, groups []string) []pipeline.Key {
	grants := []pipeline.Key{pipeline.KeyOf("place", p.Network, string(p.MAC[:]))}
	if !p.PortSecurity {
		grants = append(grants, pipeline.KeyOf("any source"))
	}
	for _, s := range pipeline.SourcesOf(p) {
		grants = append(grants, pipeline.KeyOf("source", string(s.MAC[:]), s.Prefix.String()))
	}
	for _, id := range groups {
		grants = append(grants, pipeline.KeyOf("group", id))
	}
	slices.Sort(grants)
	return slices.Compact(grants)
}

// isOverruled reports whether the flows that a port was found with allow something that is known to be over.
func (f *Feature) isOverruled(p wish.Port, at wish.Attachment) bool {
	key := pipeline.PortKey(p.Record.ID)
	if p.Record.Problem != "" || len(f.Found.Grants[key]) == 0 {
		return false
	}
	now := grantsOf(p.Record, p.Record.Groups)
	return slices.ContainsFunc(f.Found.Grants[key], func(grant pipeline.Key) bool {
		_, stays := slices.BinarySearch(now, grant)
		return !stays
	}) || slices.ContainsFunc(f.Found.Open[at.Number], func(a stored.Admission) bool {
		return a.Port == key && p.Segment.VLAN != 0 && a.VLAN != p.Segment.VLAN
	})
}
