package firewall

import (
	"fmt"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// A profile that costs more than Options.FlowsPerPort gets no new port. The ports that work in it keep what they have,
// and its groups and sets gain nothing more, unless a profile within the budget needs them too.

// fits reports whether a profile is within the budget. That is all that its readers learn, so that a new member does not
// run every port again.
func (f *Feature) fits(v *wish.View, k profileKey) bool {
	return f.options.FlowsPerPort == 0 || f.prices.Get(v, k)
}

// reconcilePrice adds up a profile's rules and members, as far as they are known.
func (f *Feature) reconcilePrice(v *wish.View, k profileKey, _ bool) (fits bool) {
	planOf := func(id string) *plan { return f.plans.Get(v, id) }
	members := func(set addressSet) int { return f.Scopes.Read(v, set.scope).Records.Len(v) }
	return price(k, planOf, members) <= f.options.FlowsPerPort
}

// Cost returns how many flows a port with these groups counts for, as far as they are known.
func (f *Feature) Cost(groups []string) int {
	return price(profileOf(groups), f.plans.Peek, func(set addressSet) int {
		if w := f.Scopes.Peek()[set.scope]; w != nil {
			return len(w.Records.Peek())
		}
		return 0
	})
}

// IsOverBudget reports whether a prepared port's condition says that its groups cost too much.
func (f *Feature) IsOverBudget(c wish.Condition) bool {
	return c.Reason != "" && strings.Contains(c.Reason, f.overBudget())
}

func price(k profileKey, planOf func(string) *plan, members func(addressSet) int) (total int) {
	counted := map[addressSet]bool{}
	for _, id := range k.groups() {
		p := planOf(id)
		if p == nil {
			continue
		}
		total += p.flows
		for _, set := range p.sets {
			if !set.isNone() && !counted[set] {
				counted[set] = true
				total += members(set)
			}
		}
	}
	return total
}

// afford says that a profile within the budget needs the group or set of that key.
func (f *Feature) afford(v *wish.View, key pipeline.Key) {
	if f.options.FlowsPerPort != 0 {
		f.affordable.Offer(v, key, struct{}{})
	}
}

func (f *Feature) isAffordable(v *wish.View, key pipeline.Key) bool {
	return f.options.FlowsPerPort == 0 || f.affordable.Has(v, key)
}

func (f *Feature) overBudget() string {
	return fmt.Sprintf("its security groups need more flows than limits.flows_per_port allows (%d)", f.options.FlowsPerPort)
}
