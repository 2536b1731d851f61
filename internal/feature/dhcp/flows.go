package dhcp

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// regPassedOn is set in a request that the agent has handed back. Nothing else uses the register so early.
const regPassedOn = pipeline.RegBucket

// toAgent takes the requests from a port's own MAC. Those of the guests behind it are for another server.
func toAgent(port pipeline.Key, mac transport.MAC, only flows.Match, meter uint32) flows.Flow {
	return Table.Flow(pipeline.Normal, port.In(pipeline.RegPort), match.FromMAC(mac), flows.Eq(regPassedOn, 0), only).
		Do(flows.ToController(meter))
}

// passOn has a request come in at the plug once more, this time to go past the agent.
func passOn(at pipeline.Plug) flows.Action {
	var tag flows.Action
	if at.Tag != 0 {
		tag = flows.PushVLAN(at.Tag)
	}
	return flows.Sequence(tag, flows.ComeFrom(at.OFPort), flows.Load(regPassedOn, 1), pipeline.Classify.Run())
}
