package firewall

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// maxConjunctions is how many conjunctions one flow can be part of, within one OpenFlow message. A group's further
// ranges of that protocol get plain flows.
const maxConjunctions = 4000

// plan is one version of a group, checked and priced. No flow has been made of it.
type plan struct {
	wish.Condition
	record transport.Group
	rules  map[rule]plannedRule
	// sets has the address sets that the rules name. One without a scope stands for the rules that name none.
	sets []addressSet
	// flows is the most that the rules cost, without the members of their sets.
	flows int
}

type plannedRule struct {
	rule
	conjoined bool
}

func (f *Feature) reconcilePlan(v *wish.View, id string, _ *plan) *plan {
	record, found := wish.Lookup[transport.Group](v, f.Host, transport.GroupScope, id)
	switch {
	case found == wish.Unknown:
		return &plan{Condition: f.Scopes.Lack(v, transport.Scope{Kind: transport.GroupScope, ID: id})}
	case found == wish.Absent:
		return &plan{Condition: wish.Failed("security group %s does not exist", id)}
	case record.Problem != "":
		return &plan{Condition: wish.Unreadable("security group " + id + ": " + record.Problem)}
	}
	return planOf(record)
}

func planOf(record transport.Group) *plan {
	p := &plan{Condition: wish.Up(), record: record, rules: make(map[rule]plannedRule, len(record.Rules))}
	remotes := map[service]int{}
	for i, given := range record.Rules {
		r, err := ruleOf(given)
		if err != nil {
			return &plan{Condition: wish.Failed("security group %s: rule %s: %v", record.ID, cmp.Or(given.ID, fmt.Sprint(i+1)), err)}
		}
		if _, repeated := p.rules[r]; !repeated && r.remote != (remote{}) {
			remotes[r.service]++
		}
		p.rules[r] = plannedRule{rule: r}
	}
	conjoined, sets := worthConjoining(remotes), map[addressSet]bool{}
	for r := range p.rules {
		p.rules[r] = plannedRule{r, conjoined[r.service] && r.remote != remote{}}
		sets[r.addressSet()] = true
	}
	p.sets, p.flows = slices.SortedFunc(maps.Keys(sets), addressSet.compare), priceOf(p.rules, conjoined)
	return p
}

// worthConjoining picks the services that cost fewer flows as a conjunction, given how many remotes each has. A long
// range does even with one, since ranges share their blocks.
func worthConjoining(remotes map[service]int) map[service]bool {
	const few = 3
	worth, counts := map[service]bool{}, map[protocol]int{}
	for _, s := range slices.SortedFunc(maps.Keys(remotes), func(a, b service) int { return cmp.Compare(a.conjunction(), b.conjunction()) }) {
		blocks := s.blocks()
		if blocks[0].mask != 0 && len(blocks)*remotes[s] > few && counts[s.protocol] < maxConjunctions {
			worth[s] = true
			counts[s.protocol]++
		}
	}
	return worth
}

// priceOf counts the flows of rules without making them.
func priceOf(rules map[rule]plannedRule, conjoined map[service]bool) int {
	type sharedBlock struct {
		protocol
		conjoined bool
		block
	}
	type sharedRemote struct {
		protocol
		fragments bool
		remote
	}
	blocks, remotes, others := map[sharedBlock]struct{}{}, map[sharedRemote]struct{}{}, len(conjoined)
	for s := range conjoined {
		for _, b := range s.blocks() {
			blocks[sharedBlock{s.protocol, true, b}] = struct{}{}
		}
	}
	for _, r := range rules {
		if r.needsFragmentFlow() {
			remotes[sharedRemote{r.protocol, true, r.remote}] = struct{}{}
		}
		switch {
		case r.conjoined:
			remotes[sharedRemote{r.protocol, false, r.remote}] = struct{}{}
		case r.remote != remote{} || r.portMax == 0:
			others += len(r.blocks())
		default:
			for _, b := range r.blocks() {
				blocks[sharedBlock{r.protocol, false, b}] = struct{}{}
			}
		}
	}
	return len(blocks) + len(remotes) + others
}

// within returns what remains of p without the rules that a later version has dropped.
func (p *plan) within(later *plan) *plan {
	record := p.record
	record.Rules = slices.DeleteFunc(slices.Clone(record.Rules), func(given transport.Rule) bool {
		r, _ := ruleOf(given) // It passed when p was made.
		_, stays := later.rules[r]
		return !stays
	})
	if len(record.Rules) == len(p.record.Rules) {
		return p
	}
	return planOf(record)
}

// names reports whether a rule names the set.
func (p *plan) names(set addressSet) bool {
	_, found := slices.BinarySearchFunc(p.sets, set, addressSet.compare)
	return found
}
