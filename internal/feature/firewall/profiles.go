package firewall

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Limits that keep every flow within one OpenFlow message, and a packet within the switch's 4,096 resubmits.
const (
	// MaxGroups is the most security groups of one port.
	MaxGroups = 1000
	// MaxSets is the most remote groups and address groups that one port's rules may name in one direction.
	MaxSets = 1000
)

// profileKey is a sorted set of group ids.
type profileKey string

const groupSeparator = "\x00"

func profileOf(groups []string) profileKey {
	return profileKey(strings.Join(slices.Compact(slices.Sorted(slices.Values(groups))), groupSeparator))
}

// groups never returns nil.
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
	ids := k.groups()
	if len(ids) > MaxGroups {
		return profile{Condition: wish.Failed("it is in %d security groups, and the limit is %d", len(ids), MaxGroups)}
	}
	var stateless []string
	state, naming, fits := wish.Up(), map[addressSet][]pipeline.Key{}, f.fits(v, k)
	for _, id := range ids {
		key := groupKey(id)
		if fits {
			f.afford(v, key)
		}
		g := f.groups.Get(v, id)
		if state = wish.Worst(state, g.Condition); !g.IsUp() {
			continue
		}
		for _, set := range g.plan.sets {
			naming[set] = append(naming[set], key)
		}
		if g.plan.record.Stateless {
			stateless = append(stateless, id)
		}
	}
	switch {
	case !state.IsUp():
		return profile{Condition: state}
	case len(stateless) > 0 && len(stateless) < len(ids):
		return profile{Condition: wish.Failed("security group %s is stateless, and others of the port are not", stateless[0])}
	}
	wanted, err := profileFlows(k.hash(), naming)
	if err != nil {
		return profile{Condition: wish.Failed("security groups %s: %v", k, err)}
	}
	f.Integration.Install(v, wanted...)
	f.Integration.Define(v, k.hash())
	return profile{Condition: state, stateless: len(stateless) > 0}
}

// demand is a profile that ports of a network have.
type demand struct {
	profile profileKey
	network string
}

func (d demand) String() string { return "network " + d.network + " for " + d.profile.String() }

// reconcileDemand counts a profile's rules and members as the network's work, so that networks take turns.
func (f *Feature) reconcileDemand(v *wish.View, d demand, _ struct{}) struct{} {
	for _, id := range d.profile.groups() {
		for _, lane := range f.groups.Keep(v, id).lanes {
			lane.Serve(v, d.network)
		}
	}
	return struct{}{}
}

// profileFlows returns the flows shared by all ports of a profile. naming has the groups whose rules name each set.
func profileFlows(key pipeline.Key, naming map[addressSet][]pipeline.Key) ([]flows.Flow, error) {
	var all []flows.Flow
	sets := slices.SortedFunc(maps.Keys(naming), addressSet.compare)
	for _, s := range []side{sideOf(transport.Egress), sideOf(transport.Ingress)} {
		steps, named := []flows.Action{pipeline.Allowed.Lower()}, 0
		for _, set := range sets {
			if set.direction != s.direction {
				continue
			}
			setKey, next := set.key(), s.groups
			if !set.isNone() {
				next, named = s.members, named+1
			}
			steps = append(steps, setKey.Load(pipeline.RegSet), next.Run())
			var groups []flows.Action
			for _, group := range naming[set] {
				groups = append(groups, group.Load(pipeline.RegGroup), s.rules.Run())
			}
			all = append(all, s.groups.Flow(pipeline.Normal, key.In(pipeline.RegProfile), setKey.In(pipeline.RegSet)).Do(groups...))
		}
		if named > MaxSets {
			return nil, fmt.Errorf("its %s rules name %d remote groups, and the limit is %d", s.direction, named, MaxSets)
		}
		all = append(all, s.profile.Flow(pipeline.Normal, key.In(pipeline.RegProfile)).Do(append(steps, s.verdict.Goto())...))
	}
	return all, nil
}

// supersede has a port's present profile judge the packets that come with a former one.
func supersede(p pipeline.Port, former pipeline.Key) (all []flows.Flow) {
	// When a profile is asked about a multicast packet, the port in the register is not one of its own.
	ownPacket := flows.Masked(pipeline.RegFlags, 0, pipeline.Flooding.Bit()|pipeline.Asking.Bit())
	for _, s := range []side{sideOf(transport.Egress), sideOf(transport.Ingress)} {
		all = append(all, s.profile.Flow(pipeline.High, p.Is(), former.In(pipeline.RegProfile), ownPacket).
			Do(p.Profile.Load(pipeline.RegProfile), s.profile.Run()))
	}
	return all
}
