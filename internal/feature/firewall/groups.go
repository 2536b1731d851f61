package firewall

import (
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// profileKey is a sorted set of group ids.
type profileKey string

const groupSeparator = "\x00"

func profileOf(groups []string) profileKey {
	return profileKey(strings.Join(slices.Compact(slices.Sorted(slices.Values(groups))), groupSeparator))
}

func (k profileKey) groups() []string {
	return strings.FieldsFunc(string(k), func(r rune) bool { return string(r) == groupSeparator })
}

func (k profileKey) String() string     { return "[" + strings.Join(k.groups(), ", ") + "]" }
func (k profileKey) hash() pipeline.Key { return pipeline.KeyOf("profile", string(k)) }

// profile leaves out the groups' revisions, so that editing a rule does not run every port again.
type profile struct {
	wish.Condition
	stateless bool
}

func (f *Feature) reconcileProfile(v *wish.View, k profileKey, _ profile) profile {
	var (
		ids       []uint32
		sets      []addressSet
		stateless []string
		state     = wish.Up()
	)
	for _, id := range k.groups() {
		g := f.groups.Get(v, id)
		state, ids, sets = wish.Worst(state, g.Condition), append(ids, g.conjunction), append(sets, g.sets...)
		if g.record.Stateless {
			stateless = append(stateless, id)
		}
	}
	switch {
	case !state.IsUp():
		return profile{Condition: state}
	case len(stateless) > 0 && len(stateless) < len(ids):
		return profile{Condition: wish.Failed("security group %s is stateless, and others of the port are not", stateless[0])}
	}
	wanted, err := profileFlows(k.hash(), ids, sets)
	if err != nil {
		return profile{Condition: wish.Failed("security groups %s: %v", k, err)}
	}
	f.Integration.Install(v, wanted...)
	return profile{Condition: wish.Up(), stateless: len(stateless) > 0}
}

type group struct {
	wish.Condition
	// record is the version in force.
	record      transport.Group
	conjunction uint32
	sets        []addressSet
}

func (f *Feature) reconcileGroup(v *wish.View, id string, last group) group {
	record, found := wish.Lookup[transport.Group](v, f.Host, transport.GroupScope, id)
	switch {
	case found == wish.Unknown:
		return group{Condition: wish.Waiting("security group " + id)}
	case found == wish.Absent:
		return group{Condition: wish.Failed("security group %s does not exist", id)}
	case record.Problem != "":
		return group{Condition: wish.Unreadable("security group " + id + ": " + record.Problem)}
	}
	sets, known := f.needSets(v, record)
	if !known.IsUp() {
		// Rules whose members are not known yet would drop what they are meant to allow.
		if !last.IsUp() {
			return group{Condition: known}
		}
		record = last.record
		sets, _ = f.needSets(v, record)
	}
	number := f.conjunctions.Take(v, pipeline.KeyOf("group", id))
	if number == nil {
		return group{Condition: wish.Failed("security group %s: this host already has %d groups", id, MaxGroups)}
	}
	wanted, err := groupFlows(number.Value, record.Rules)
	if err != nil {
		return group{Condition: wish.Failed("security group %s: %v", id, err)}
	}
	f.Integration.Install(v, wanted...)
	return group{Condition: wish.Up(), record: record, conjunction: number.Value, sets: sets}
}

// needSets returns the address sets that a group's rules name, and whether all their members are known.
func (f *Feature) needSets(v *wish.View, g transport.Group) ([]addressSet, wish.Condition) {
	var sets []addressSet
	state := wish.Up()
	for _, rule := range g.Rules {
		if set, ok := setOf(rule); ok {
			sets = append(sets, set)
			if !f.sets.Get(v, set) {
				state = wish.Waiting(set.scope.String())
			}
		}
	}
	return sets, state
}

// reconcileSet gives each member its flow, and reports whether the members are known.
func (f *Feature) reconcileSet(v *wish.View, set addressSet, _ bool) bool {
	w := f.Scopes.Read(v, set.scope)
	w.Records.ForEach(v, set.String()+":", func(v *wish.View, record transport.Record) {
		if member, ok := record.(transport.Member); ok {
			f.Integration.Install(v, memberFlows(set, member)...)
		}
	})
	return w.Known
}
