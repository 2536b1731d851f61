package pipeline

import "github.com/ovsagentd/ovsagentd/pkg/flows"

// How long a MAC is remembered, and how many one port or one segment's uplink may teach.
const (
	learnSeconds   = 300
	learnPerPort   = 4096
	learnPerUplink = 50000
)

// toUplink sends a copy to the segment's patch port. The switch skips it if the frame came from there.
func toUplink() flows.Action { return flows.Clone(ToRouterUplink.run()) }

func forwarding() []flows.Flow {
	return append(FromUplink.malformed(),
		FromUplink.otherwise(Learn.next()),
		Learn.otherwise(Forward.next()),
		Forward.flow(prioHighest, multicast(flows.EthDst)).Do(Multicast.next()),
		Forward.otherwise(flows.Load(regPort, 0), Learned.run(), ToLearned.next()),
		Learned.otherwise(),
		ToLearned.flow(prioNormal, uplinkKey.in(regPort)).Do(Commit.run(), ToRouterUplink.next()),
		ToLearned.otherwise(PairMACs.next()),
		PairMACs.otherwise(Unknown.next()),
		Unknown.otherwise(Commit.run(), flood(unsecuredPorts), ToRouterUplink.next()),
		Output.flow(prioLow, flagSubport.off()).Do(flows.OutputTo(regOut)),
		Output.otherwise(),
		ToUplink.otherwise(),
	)
}

// delivery returns the flows that bring unicast frames to a port. A MAC that a record names as a port's own always
// goes there; any other goes where it was last seen.
func delivery(p Port, at Plug) []flows.Flow {
	deliver := flows.Clone(
		flows.LoadBits(regFlags, 0, portFlags, p.flags()|flagSubport.when(at.Tag != 0)), flows.Load(regOut, uint64(at.OFPort)),
		p.Key.load(regPort), p.Profile.load(regProfile), Ingress.run())
	all := []flows.Flow{Forward.flow(prioNormal, p.VLAN.is(), toMAC(p.MAC)).Also(deliver)}
	if at.Tag != 0 {
		all = append(all, Output.flow(prioNormal, p.is()).Do(outputTagged(at.OFPort, at.Tag)))
	}
	pairs := p.MACs()[1:]
	for _, mac := range pairs {
		f := PairMACs.flow(prioNormal, p.VLAN.is(), toMAC(mac))
		all = append(all, f.Also(deliver), f.Also(flows.Clone(Commit.run(), ToRouterUplink.run())))
	}
	if p.Secured && len(pairs) == 0 {
		return all
	}
	return append(all,
		ToLearned.flow(prioNormal, p.is(), p.VLAN.is()).Do(deliver),
		learn(p.VLAN, p.Key, learnPerPort),
		learn(p.VLAN, uplinkKey, learnPerUplink))
}

// learn remembers the source MACs of a port. They are forgotten with this flow, so none outlives its port or VLAN.
func learn(vlan VLAN, port Key, limit uint32) flows.Flow {
	return Learn.flow(prioNormal, vlan.is(), port.in(regPort)).Do(flows.Learn(flows.Learning{
		Group: uint64(port)<<12 | uint64(vlan), Table: uint8(Learned), Priority: prioNormal,
		Seconds: learnSeconds, Max: limit,
		Match: []flows.Copy{{From: regVLAN, To: regVLAN}, {From: flows.EthSrc, To: flows.EthDst}},
		Load:  []flows.Copy{{From: regPort, To: regPort}},
	}), Forward.next())
}
