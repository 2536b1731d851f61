package pipeline

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

const portsPerBucket = 32

func flood(list Key) flows.Action { return flows.Sequence(list.load(regList), Flood.run()) }

func flooding(o Options) []flows.Flow {
	toAll := flows.Sequence(flood(everyPort), toUplink())
	all := []flows.Flow{Flood.otherwise(), FloodBucket.otherwise()}
	if o.IGMPSnooping {
		groups := func(prefix string) packet {
			groupMAC := flows.Masked(flows.EthDst, 0x01005e<<24, 0xffffff<<24)
			return packet{groupMAC, ipv4().is(), flows.InPrefix(flows.IPv4Dst, netip.MustParsePrefix(prefix))}
		}
		const protoIGMP = 2
		// Link-local groups are always flooded, so they take the usual way.
		all = append(all,
			Multicast.flow(prioHighest+2, groups("224.0.0.0/4").and(flagSnoop.on(), flows.Eq(flows.IPProto, protoIGMP))...).
				Do(Snooped.next()),
			Multicast.flow(prioHighest+1, groups("224.0.0.0/24").and(flagSnoop.on())...).Do(flagSnoop.lower(), Multicast.run()),
			Multicast.flow(prioHighest, groups("224.0.0.0/4").and(flagSnoop.on())...).Do(Snooped.next()),
			Snooped.flow(prioLow, flagFromUplink.off()).Do(flows.Output(flows.Normal)),
			Snooped.otherwise())
	}
	if !o.FilterMulticast {
		return append(all, Multicast.otherwise(toAll))
	}
	return slices.Concat(all,
		Multicast.each(prioHigh, alwaysReceived(o), flows.Match{}, toAll),
		Multicast.each(prioNormal, []packet{{ipv4().is()}, {ipv6().is()}}, flows.Match{},
			flood(unfilteredPorts), toUplink(), flagTracked.lower(), flagFlooding.raise(), flood(everyProfile)),
		[]flows.Flow{Multicast.otherwise(flood(unfilteredPorts), toUplink())})
}

// floodLists returns a port's share of the lists that it is on.
func floodLists(p Port, at Plug) []flows.Flow {
	var all []flows.Flow
	lists := []Key{everyPort, unfilteredPorts}
	if p.Filtered {
		lists[1] = p.Profile
		ask := flows.Sequence(p.Profile.load(regProfile), IngressProfile.run())
		all = append(all, Flood.flow(prioNormal, p.VLAN.is(), everyProfile.in(regList)).Also(ask))
	} else if !p.Secured {
		lists = append(lists, unsecuredPorts)
	}
	// A trunk's subports share an ofport, and are on different segments or have different tags.
	bucket := uint64(at.OFPort) / portsPerBucket
	for _, list := range lists {
		on := packet{p.VLAN.is(), list.in(regList)}
		all = append(all,
			Flood.flow(prioNormal, on...).Also(flows.Load(regBucket, bucket), FloodBucket.run()),
			FloodBucket.flow(prioNormal, on.and(flows.Eq(regBucket, bucket))...).Also(outputTagged(at.OFPort, at.Tag)))
	}
	return all
}
