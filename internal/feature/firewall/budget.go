package firewall

import (
	"fmt"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// A profile that costs more than Options.FlowsPerPort gets no new port. The ports that work in it keep what they have,
// and its groups and sets gain nothing more, unless a profile within the budget needs them too.

// price is what a profile costs. It holds no count, so that a new member does not run every port again.
type price struct {
	fits bool
	// plausible says that the switch may have had that many flows at the start.
	plausible bool
}

func (f *Feature) priceOf(v *wish.View, k profileKey) price {
	if f.options.FlowsPerPort == 0 {
		return price{fits: true}
	}
	return f.prices.Get(v, k)
}

// reconcilePrice adds up a profile's rules and members, as far as they are known.
func (f *Feature) reconcilePrice(v *wish.View, k profileKey, _ price) price {
	total, counted := 0, map[addressSet]bool{}
	for _, id := range k.groups() {
		p := f.plans.Get(v, id)
		total += p.flows
		for _, set := range p.sets {
			if !set.isNone() && !counted[set] {
				counted[set] = true
				total += f.Scopes.Read(v, set.scope).Records.Len(v)
			}
		}
	}
	// Another agent may have spent fewer flows on the same rules. An empty switch says nothing.
	const margin = 2
	return price{fits: total <= f.options.FlowsPerPort, plausible: f.Found.Flows == 0 || total <= margin*f.Found.Flows}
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
