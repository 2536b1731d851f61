package reconcile

import (
	"cmp"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// shownRecords is how many of a group's members, or of a network's endpoints, have their flows shown.
const shownRecords = 32

// share is flows that an owner wants on one bridge.
type share struct {
	origin, bridge string
	flows          []flows.Flow
	omitted        int
}

// walk finds all that an owner depends on.
type walk struct {
	read   map[*cell]bool
	shares []share
}

func (w *walk) visit(o *owner) {
	w.take(o, o, 0)
	for _, h := range o.holds {
		f, ok := h.(*follower[string, transport.Record])
		if !ok {
			continue
		}
		shown := 0
		for _, child := range f.children {
			if shown++; shown > shownRecords {
				break
			}
			w.take(child, o, max(len(f.children)-shownRecords, 0))
		}
	}
	for _, c := range o.reads {
		if w.read[c] {
			continue
		}
		if w.read[c] = true; c.source != nil {
			w.visit(c.source)
		}
	}
}

// take enters the flows of o under the name of origin.
func (w *walk) take(o, origin *owner, omitted int) {
	for _, b := range o.bridges {
		w.shares = append(w.shares, share{origin.String(), b.name, b.flows.Of(o), omitted})
	}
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
