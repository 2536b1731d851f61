package firewalllog

import (
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// DeniedTable and AllowedTable send the copies. Those from AllowedTable have a group in pipeline.RegGroup.
const (
	DeniedTable                 = pipeline.LogDenied
	askTable     pipeline.Table = 168
	AllowedTable pipeline.Table = 169
)

// sentBit is the bit of pipeline.RegWatch which says that a copy has been sent, so that a second group sends no other.
const sentBit = 1

func tables() []pipeline.Declaration {
	return []pipeline.Declaration{{
		Table: askTable, Name: "Log groups", Does: "Asks each of the port's groups that logs whether it allows the packet",
		Default: pipeline.Return(), From: []pipeline.Table{pipeline.LogAllowed},
		Next: []pipeline.Table{pipeline.EgressProfile, pipeline.IngressProfile, AllowedTable},
	}, {
		Table: AllowedTable, Name: "Log connection", Does: "Sends the agent a copy, through a meter, for the first group that does",
		Default: pipeline.Return(),
	}}
}

// skipLaterFragments leaves a datagram to its first fragment, which has the ports.
func skipLaterFragments(t pipeline.Table, p pipeline.Port) (all []flows.Flow) {
	for _, f := range match.Families() {
		all = append(all, t.Flow(pipeline.Highest, p.Is(), f.Is(), match.LaterFragment()))
	}
	return all
}

func deniedFlows(p pipeline.Port, meter uint32) []flows.Flow {
	return append(skipLaterFragments(DeniedTable, p), DeniedTable.Flow(pipeline.Normal, p.Is()).Do(flows.ToController(meter)))
}

// groupQuestion is a group that logs. Without a Question, the firewall's verdict is its answer.
type groupQuestion struct {
	group pipeline.Key
	*pipeline.Question
}

func allowedFlows(p pipeline.Port, meter uint32, openings []match.Packet, groups []groupQuestion) []flows.Flow {
	all := skipLaterFragments(pipeline.LogAllowed, p)
	if p.Stateless {
		all = append(all, statelessOpenings(p)...)
	} else {
		all = append(all, pipeline.LogAllowed.Each(pipeline.Normal, openings, p.Is(), askTable.Run())...)
	}
	for _, d := range []transport.Direction{transport.Egress, transport.Ingress} {
		var steps []flows.Action
		for _, g := range groups {
			if g.Question != nil {
				steps = append(steps, g.Ask(d))
			}
			steps = append(steps, g.group.Load(pipeline.RegGroup), AllowedTable.Run())
		}
		all = append(all, askTable.Flow(pipeline.Normal, p.Is(), flows.Eq(pipeline.RegWatch, pipeline.WatchBits(d))).Do(steps...))
	}
	return append(all, AllowedTable.Flow(pipeline.Normal, p.Is(), pipeline.Allowed.On(), flows.Masked(pipeline.RegWatch, 0, 1<<sentBit)).
		Do(flows.LoadBits(pipeline.RegWatch, sentBit, 1, 1), flows.ToController(meter)))
}

// statelessOpenings picks TCP's requests to connect. Nothing in a packet of another protocol says that it is the first.
func statelessOpenings(p pipeline.Port) []flows.Flow {
	const syn, ack = 0x02, 0x10
	all := []flows.Flow{pipeline.LogAllowed.Flow(pipeline.Low, p.Is()).Do(askTable.Run())}
	for _, f := range match.Families() {
		tcp := f.Protocol(ipproto.TCP).And(p.Is())
		all = append(all,
			pipeline.LogAllowed.Flow(pipeline.High, tcp.And(flows.Masked(flows.TCPFlags, syn, syn|ack))...).Do(askTable.Run()),
			pipeline.LogAllowed.Flow(pipeline.Normal, tcp...))
	}
	return all
}
