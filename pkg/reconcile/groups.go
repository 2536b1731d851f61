package reconcile

import (
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// profileKey is a sorted set of group ids. Ports with the same groups share a profile, and all of its flows.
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

// profile leaves out the groups' revisions, so that editing a rule does not run every port's stage again.
type profile struct {
	condition
	stateless bool
}

func (r *reconciler) reconcileProfile(v *view, k profileKey, _ profile) profile {
	var (
		ids       []uint32
		sets      []pipeline.AddressSet
		stateless []string
		state     = up()
	)
	for _, id := range k.groups() {
		g := r.groups.get(v, id)
		state, ids, sets = worst(state, g.condition), append(ids, g.conjunction), append(sets, g.sets...)
		if g.record.Stateless {
			stateless = append(stateless, id)
		}
	}
	switch {
	case !state.isUp():
		return profile{condition: state}
	case v.fault != "":
		return profile{condition: failed("security groups %s: %s", k, v.fault)}
	case len(stateless) > 0 && len(stateless) < len(ids):
		return profile{condition: failed("security group %s is stateless, and others of the port are not", stateless[0])}
	}
	wanted, err := pipeline.Profile(k.hash(), ids, sets)
	if err != nil {
		return profile{condition: failed("security groups %s: %v", k, err)}
	}
	v.install(r.integration, wanted...)
	return profile{condition: up(), stateless: len(stateless) > 0}
}

type group struct {
	condition
	// record is the version in force.
	record      transport.Group
	conjunction uint32
	sets        []pipeline.AddressSet
}

func (r *reconciler) reconcileGroup(v *view, id string, last group) group {
	record, found := lookup[transport.Group](v, r.scopes, transport.GroupScope, id)
	switch {
	case found == unknown:
		return group{condition: waiting("security group " + id)}
	case found == absent:
		return group{condition: failed("security group %s does not exist", id)}
	case record.Problem != "":
		return group{condition: unreadable("security group " + id + ": " + record.Problem)}
	}
	sets, known := r.needSets(v, record)
	if !known.isUp() {
		// Rules whose members are not known yet would drop what they are meant to allow.
		if !last.isUp() {
			return group{condition: known}
		}
		record = last.record
		sets, _ = r.needSets(v, record)
	}
	l := r.conjunctions.take(v, pipeline.KeyOf("group", id))
	switch {
	case l == nil:
		return group{condition: failed("security group %s: this host already has %d groups", id, pipeline.MaxGroups)}
	case v.fault != "":
		return group{condition: failed("security group %s: %s", id, v.fault)}
	}
	wanted, err := pipeline.Group(l.number, record.Rules)
	if err != nil {
		return group{condition: failed("security group %s: %v", id, err)}
	}
	v.install(r.integration, wanted...)
	return group{condition: up(), record: record, conjunction: l.number, sets: sets}
}

// needSets returns the address sets that a group's rules name, and whether all their members are known.
func (r *reconciler) needSets(v *view, g transport.Group) ([]pipeline.AddressSet, condition) {
	var sets []pipeline.AddressSet
	state := up()
	for _, rule := range g.Rules {
		if set, ok := pipeline.SetOf(rule); ok {
			sets = append(sets, set)
			if !r.sets.get(v, setKey(set)) {
				state = waiting(set.Scope.String())
			}
		}
	}
	return sets, state
}

type setKey pipeline.AddressSet

func (k setKey) String() string { return k.Scope.String() + " (" + string(k.Direction) + ")" }

// reconcileSet gives each member its flow, and reports whether the members are known.
func (r *reconciler) reconcileSet(v *view, k setKey, _ bool) bool {
	w := r.scopes.read(v, k.Scope)
	w.records.forEach(v, k.String()+":", func(v *view, record transport.Record) {
		if member, ok := record.(transport.Member); ok {
			v.install(r.integration, pipeline.Member(pipeline.AddressSet(k), member)...)
		}
	})
	return w.known
}
