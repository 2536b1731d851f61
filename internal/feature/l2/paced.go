package l2

import (
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// fewFlows is the most flows of one port's addresses that are written at once.
const fewFlows = 64

// pacedFlows holds, by cookie, the flows of a port that go through a lane.
type pacedFlows = graph.Table[uint64, flows.Flow]

func (f *Feature) reconcilePaced(_ *wish.View, _ string, _ *pacedFlows) *pacedFlows {
	return graph.NewTable[uint64, flows.Flow](f.Graph)
}

// installPaced asks for the flows of a port's addresses, through a lane if they are many. It reports whether they are
// all asked for by now, and no others.
func (f *Feature) installPaced(v *wish.View, id, network string, wanted []flows.Flow) (done bool) {
	kind := "addresses of port " + id + ":"
	if len(wanted) <= fewFlows && !f.Graph.HasLane(kind) {
		f.Integration.Install(v, wanted...)
		return true
	}
	// A flow that the port has outside the lane stays there, or it would be missing until its turn.
	direct, paced := map[uint64]bool{}, map[uint64]flows.Flow{}
	for _, flow := range f.Integration.Flows.Of(f.Prepared.Owner(id)) {
		direct[flow.Cookie()] = true
	}
	for _, flow := range wanted {
		if cookie := flow.Cookie(); direct[cookie] || len(wanted) <= fewFlows {
			f.Integration.Install(v, flow)
		} else {
			paced[cookie] = flow
		}
	}
	table := f.paced.Keep(v, id)
	table.Apply(events.Delta[uint64, flows.Flow]{Snapshot: true, Put: paced})
	lane := table.Gradually(v, kind, func(v *wish.View, flow flows.Flow) { f.Integration.Install(v, flow) }, nil).Essential()
	lane.Serve(v, network)
	return lane.Filled(v) && !lane.Adding(v) && !lane.Removing(v)
}
