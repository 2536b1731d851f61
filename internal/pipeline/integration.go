package pipeline

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Options are the host's choices that shape br-int's fixed flows.
type Options struct {
	// Ethertypes pass the firewall in both directions.
	Ethertypes []uint16
	// FilterMulticast applies ingress rules to broadcast and multicast IP.
	FilterMulticast bool
	// IGMPSnooping leaves IPv4 multicast groups to the switch.
	IGMPSnooping bool
}

// Integration returns the flows of br-int that no port or segment changes. Alone, they drop every frame.
func Integration(o Options) []flows.Flow {
	return slices.Concat(
		[]flows.Flow{entry(), Classify.otherwise()},
		antiSpoofing(o), firewall(o), routing(), qos(), forwarding(), flooding(o),
		[]flows.Flow{DHCP.otherwise(EgressBandwidth.next())},
	)
}

func entry() flows.Flow { return Entry.flow(prioEntry).Do(Classify.next()) }

// permitted returns the extra ethertypes. Those with checks of their own cannot be exempted from them.
func (o Options) permitted() []packet {
	var all []packet
	for _, t := range o.Ethertypes {
		if !slices.Contains([]uint16{ethIPv4, ethIPv6, ethARP, ethRARP, ethVLAN, ethQinQ}, t) {
			all = append(all, packet{ethertype(uint64(t))})
		}
	}
	return all
}

// each returns a flow for every one of packets.
func (t Table) each(priority uint16, packets []packet, also flows.Match, actions ...flows.Action) []flows.Flow {
	var all []flows.Flow
	for _, p := range packets {
		all = append(all, t.flow(priority, p.and(also)...).Do(actions...))
	}
	return all
}

// malformed drops what no port may send: a second VLAN tag, which would name another network on the wire, and a
// group source address, which would be learned as the way to every broadcast.
func (t Table) malformed() []flows.Flow {
	// The switch shows a second tag as an ethertype, or as a tag if its vlan-limit is above one.
	secondTag := []packet{{ethertype(ethVLAN)}, {ethertype(ethQinQ)}, {flows.Masked(flows.VLANVID, 0x1000, 0x1000)}}
	return t.each(prioHighest, append(secondTag, packet{multicast(flows.EthSrc)}), flows.Match{})
}
