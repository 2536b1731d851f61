package l2

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// plugged returns the flows that name a port's ofport. There are only a handful, whatever its groups hold. snoop says
// that the Port row has the segment's tag, without which IGMP snooping would misplace the port's frames.
func plugged(p pipeline.Port, at pipeline.Plug, snoop bool) []flows.Flow {
	classify := pipeline.Classify.Flow(pipeline.Normal, match.InPort(at.OFPort), match.Tagged(at.Tag)).Do(
		pipeline.Untag(at.Tag), p.VLAN.Load(), flows.Load(pipeline.RegFlags, p.Flags()|pipeline.Snoop.When(snoop)),
		p.Key.Load(pipeline.RegPort), p.Profile.Load(pipeline.RegProfile), pipeline.Source.Goto())
	return slices.Concat([]flows.Flow{classify}, delivery(p, at), floodLists(p, at))
}

// delivery returns the flows that bring unicast frames to a port. A MAC that a record names as a port's own always
// goes there; any other goes where it was last seen.
func delivery(p pipeline.Port, at pipeline.Plug) []flows.Flow {
	deliver := flows.Clone(
		flows.LoadBits(pipeline.RegFlags, 0, pipeline.PortFlags, p.Flags()|pipeline.Subport.When(at.Tag != 0)),
		flows.Load(pipeline.RegOut, uint64(at.OFPort)),
		p.Key.Load(pipeline.RegPort), p.Profile.Load(pipeline.RegProfile), pipeline.Ingress.Run())
	all := []flows.Flow{pipeline.Forward.Flow(pipeline.Normal, p.VLAN.Is(), match.ToMAC(p.MAC)).Also(deliver)}
	if at.Tag != 0 {
		all = append(all, pipeline.Output.Flow(pipeline.Normal, p.Is()).Do(at.Output()))
	}
	pairs := p.MACs()[1:]
	for _, mac := range pairs {
		f := pairMACs.Flow(pipeline.Normal, p.VLAN.Is(), match.ToMAC(mac))
		all = append(all, f.Also(deliver), f.Also(flows.Clone(pipeline.Commit.Run(), pipeline.Leaving.Run())))
	}
	if p.Secured && len(pairs) == 0 {
		return all
	}
	return append(all,
		toLearned.Flow(pipeline.Normal, p.Is(), p.VLAN.Is()).Do(deliver),
		learn(p.VLAN, p.Key, pipeline.LearnPerPort),
		learn(p.VLAN, pipeline.UplinkKey, pipeline.LearnPerUplink))
}

// learn remembers the source MACs of a port. They are forgotten with this flow, so none outlives its port or VLAN.
func learn(vlan pipeline.VLAN, port pipeline.Key, limit uint32) flows.Flow {
	return pipeline.Learn.Flow(pipeline.Normal, vlan.Is(), port.In(pipeline.RegPort)).Do(flows.Learn(flows.Learning{
		Group: uint64(port)<<12 | uint64(vlan), Table: uint8(learned), Priority: pipeline.Normal,
		Seconds: pipeline.LearnSeconds, Max: limit,
		Match: []flows.Copy{{From: pipeline.RegVLAN, To: pipeline.RegVLAN}, {From: flows.EthSrc, To: flows.EthDst}},
		Load:  []flows.Copy{{From: pipeline.RegPort, To: pipeline.RegPort}},
	}), pipeline.Forward.Goto())
}

const portsPerBucket = 32

// floodLists returns a port's share of the lists that it is on.
func floodLists(p pipeline.Port, at pipeline.Plug) []flows.Flow {
	lists := []pipeline.Key{pipeline.EveryPort, pipeline.UnfilteredPorts}
	if p.Filtered {
		lists[1] = p.Profile
	} else if !p.Secured {
		lists = append(lists, pipeline.UnsecuredPorts)
	}
	// A trunk's subports share an ofport, and are on different segments or have different tags.
	bucket := uint64(at.OFPort) / portsPerBucket
	var all []flows.Flow
	for _, list := range lists {
		on := match.Packet{p.VLAN.Is(), list.In(pipeline.RegList)}
		all = append(all,
			pipeline.Flood.Flow(pipeline.Normal, on...).Also(flows.Load(pipeline.RegBucket, bucket), floodBucket.Run()),
			floodBucket.Flow(pipeline.Normal, on.And(flows.Eq(pipeline.RegBucket, bucket))...).Also(at.Output()))
	}
	return all
}
