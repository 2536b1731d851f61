package reconcile

import (
	"cmp"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// shownRecords is how many of a group's members, or of a network's endpoints, have their flows shown.
const shownRecords = 32

// share is flows that an owner wants on one bridge.
type share struct {
	origin, bridge string
	flows          []flows.Flow
	omitted        int
}

// sharesOf returns the flows of owners, and of some of their children.
func sharesOf(owners []*graph.Owner, bridges []*wish.Bridge) []share {
	var shares []share
	for _, origin := range owners {
		children, omitted := origin.Children(shownRecords)
		for _, o := range append(children, origin) {
			for _, b := range bridges {
				if wanted := b.Flows.Of(o); len(wanted) > 0 {
					shares = append(shares, share{origin.String(), b.Name, wanted, omitted})
				}
			}
		}
	}
	return shares
}

// originsOf unites the shares of each origin and bridge. The port's own come first.
func originsOf(shares []share) []Origin {
	origins, rank := []Origin{}, map[string]int{}
	for _, s := range shares {
		if _, seen := rank[s.origin]; !seen {
			rank[s.origin] = len(rank)
		}
		i := slices.IndexFunc(origins, func(o Origin) bool { return o.Origin == s.origin && o.Bridge == s.bridge })
		if i < 0 {
			i, origins = len(origins), append(origins, Origin{Origin: s.origin, Bridge: s.bridge, Omitted: s.omitted})
		}
		for _, f := range s.flows {
			origins[i].Flows = append(origins[i].Flows, f.String())
		}
	}
	for i, o := range origins {
		slices.Sort(o.Flows)
		origins[i].Flows = slices.Compact(o.Flows)
	}
	slices.SortFunc(origins, func(a, b Origin) int {
		return cmp.Or(cmp.Compare(rank[a.Origin], rank[b.Origin]), cmp.Compare(a.Bridge, b.Bridge))
	})
	return origins
}
