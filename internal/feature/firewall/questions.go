package firewall

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Question keeps the flows by which a group that is in use can be asked about a packet. A verdict does not say which
// groups allow the packet, because the first matching rule ends the search.
func (f *Feature) Question(v *wish.View, group string) pipeline.Question {
	return f.questions.Get(v, group)
}

// reconcileQuestion makes the flows of a profile with one group. No port has it, so it has no part in the flow budget.
func (f *Feature) reconcileQuestion(v *wish.View, id string, _ pipeline.Question) pipeline.Question {
	const fixedLookups, lookupsPerSet = 2, 3
	naming := map[addressSet][]pipeline.Key{}
	if g := f.groups.Keep(v, id); g.plan != nil {
		for _, set := range g.plan.sets {
			naming[set] = []pipeline.Key{groupKey(id)}
		}
	}
	q := pipeline.Question{Profile: pipeline.KeyOf("question", id), Lookups: fixedLookups + lookupsPerSet*len(naming)}
	wanted, _ := profileFlows(q.Profile, naming) // A group that names too many sets has no ports.
	f.Integration.Install(v, wanted...)
	f.Integration.Define(v, q.Profile)
	return q
}

// Openings returns the tracked packets that are about to have their connection recorded: its first, and the first after
// its rule has come back or its address has passed to another port. ct_state alone does not tell, since it calls every
// packet new until there is a reply.
func Openings() []match.Packet {
	first := match.Packet{connectionNot(ctInvalid | ctRelated | ctReply)}
	return []match.Packet{
		first.And(unlabelled(), pipeline.Tracked.On()),
		first.And(flows.Eq(flows.CTMark, markDenied), pipeline.Tracked.On()),
		first.And(flows.Masked(pipeline.RegFlags, pipeline.Tracked.Bit()|pipeline.Relabel.Bit(), pipeline.Tracked.Bit()|pipeline.Relabel.Bit())),
	}
}
