package l2

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// The tables that only this feature knows.
const (
	follow      pipeline.Table = 128
	moved       pipeline.Table = 129
	learned     pipeline.Table = 131
	toLearned   pipeline.Table = 132
	unseen      pipeline.Table = 133
	unknown     pipeline.Table = 134
	floodBucket pipeline.Table = 138
	remember    pipeline.Table = 180
	announced   pipeline.Table = 181
)

func tables(o Options) []pipeline.Declaration {
	type next = []pipeline.Table
	leaving := pipeline.Leaving.Table()
	multicast := pipeline.Otherwise("Flooded", pipeline.FloodToAll())
	if o.FilterMulticast {
		multicast = pipeline.Otherwise("Flooded to unfiltered ports and the uplink",
			pipeline.FloodTo(pipeline.UnfilteredPorts), pipeline.CopyToUplink())
	}
	return []pipeline.Declaration{{
		Table: pipeline.Classify, Name: "Classify", Does: "Finds the network and port from the ofport and tag, and removes the tag",
		Default: pipeline.Drop(), Next: next{pipeline.Classify, pipeline.Source, pipeline.Arrived.Table()},
		Dropped: "the switch does not admit the port's frames",
	}, {
		Table: pipeline.Arrived.Table(), Name: "From uplink", Does: "Drops malformed frames from other hosts",
		Default: pipeline.Pass(), Next: next{pipeline.FromRouter},
	}, {
		Table: pipeline.Learn, Name: "Learn", Does: "Learns MACs, on networks with ports that lack port security or have address-pair MACs",
		Default: pipeline.Otherwise("Passes on", pipeline.Forward.Goto()), Next: next{pipeline.Learn, follow, pipeline.Forward},
	}, {
		Table: follow, Name: "Follow", Does: "Learns an unsecured port's own MAC, and from no frame but an announcement just after a move",
		Default: pipeline.Otherwise("Remembers the MAC", remember.Run()), Next: next{learned, announced, remember},
	}, {
		Table: remember, Name: "Remember", Does: "Learns that the source MAC is at the sender's port", Default: pipeline.Return(),
	}, {
		Table: announced, Name: "Announced", Does: "Notes a move, if an announced MAC was last seen at another port",
		Default: pipeline.Return(),
	}, {
		Table: moved, Name: "Moved", Does: "Loads the key of the port where an unsecured port's own MAC was last seen",
		Default: pipeline.Return(),
	}, {
		Table: pipeline.Forward, Name: "Forward", Does: "Delivers to the port whose record has the destination MAC, unless that can move",
		Default: pipeline.Otherwise("Tries the learned MACs", lookUp(learned)...),
		Next:    next{pipeline.Forward, moved, learned, toLearned, pipeline.Multicast, pipeline.Ingress, pipeline.Commit, leaving},
	}, {
		Table: learned, Name: "Learned", Does: "Loads the key of the port where any other MAC was last seen",
		Default: pipeline.Return(),
	}, {
		Table: toLearned, Name: "To learned", Does: "Delivers to the port of that key",
		Default: pipeline.Otherwise("Tries the records", unseen.Goto()),
		Next:    next{unseen, pipeline.Ingress, pipeline.Commit, leaving},
	}, {
		Table: unseen, Name: "Unseen", Does: "Delivers wherever a record says that the destination MAC may be",
		Default: pipeline.Otherwise("Passes on", unknown.Goto()), Next: next{unknown, pipeline.Ingress, pipeline.Commit, leaving},
	}, {
		Table: unknown, Name: "Unknown", Does: "Takes the unicast for any other MAC",
		Default: pipeline.Otherwise("Flooded to ports without port security and the uplink",
			pipeline.Commit.Run(), pipeline.FloodTo(pipeline.UnsecuredPorts), pipeline.Leaving.Goto()),
		Next: next{pipeline.Flood, pipeline.Commit, leaving},
	}, {
		Table: pipeline.Multicast, Name: "Multicast", Does: "Chooses the flood lists of a broadcast or multicast frame",
		Default: multicast, Next: next{pipeline.Multicast, pipeline.Snooped, pipeline.SnoopingMode, pipeline.Overheard, pipeline.Flood, leaving},
	}, {
		Table: pipeline.Flood, Name: "Flood", Does: "Sends each bucket of a flood list, or asks each profile",
		Default: pipeline.Return(), Next: next{floodBucket, pipeline.IngressProfile},
	}, {
		Table: floodBucket, Name: "Flood bucket", Does: "Outputs to a few ports, so that a plug rewrites a short flow",
		Default: pipeline.Return(), Next: next{pipeline.Output},
	}, {
		Table: pipeline.Output, Name: "Output", Does: "Sends the frame to the receiver, tagged if that is a subport, and back if the sender is on the same trunk",
		Default: pipeline.Drop(),
	}, {
		Table: pipeline.Reply, Name: "Reply", Does: "Sends a frame of the agent's to a port, if that still has the device it was meant for",
		Default: pipeline.NoDefault(),
	}, {
		Table: pipeline.ToUplink, Name: "To uplink", Does: "Tags the frame, and sends it to its network's patch port",
		Default: pipeline.Drop(),
		Dropped: "no port here has the destination MAC, and the network does not leave this host",
	}}
}

func fixedFlows() []flows.Flow {
	return append(pipeline.Arrived.Table().Each(pipeline.Highest, match.Malformed(), pipeline.Always()),
		// A tag with VLAN id 0 carries only a priority, and its frame counts as untagged (802.1Q).
		pipeline.Classify.Flow(pipeline.Low, flows.Eq(flows.VLANVID, match.TagPresent)).Do(flows.PopVLAN(), pipeline.Classify.Run()),
		pipeline.Forward.Flow(pipeline.Highest, match.GroupMAC(flows.EthDst)).Do(pipeline.Multicast.Goto()),
		toLearned.Flow(pipeline.Normal, pipeline.UplinkKey.In(pipeline.RegPort)).Do(pipeline.Commit.Run(), pipeline.Leaving.Goto()),
		announced.Flow(pipeline.Normal, flows.Eq(pipeline.RegPort, 0)),
		pipeline.ToUplink.Flow(pipeline.High, pipeline.Delivered.On()),
		pipeline.Output.Flow(pipeline.Low, pipeline.Subport.Off()).Do(flows.OutputTo(pipeline.RegOut)))
}
