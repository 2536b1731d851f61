package pipeline

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Port is what the pipeline knows of a port before it has a device.
type Port struct {
	Key  Key
	VLAN VLAN
	MAC  transport.MAC
	// Sources are its fixed addresses and its address pairs, each with its MAC.
	Sources []transport.AddressPair
	// Secured turns on anti-spoofing, and Filtered the firewall as well.
	Secured, Filtered, Stateless bool
	Profile                      Key
}

// Plug is where a port meets br-int.
type Plug struct {
	OFPort flows.OFPort
	// Tag is the VLAN under which a subport's frames cross its parent's device, or zero.
	Tag uint16
	// Snoop says that the Port row has the segment's tag, without which IGMP snooping would misplace its frames.
	Snoop bool
}

// SourcesOf returns the addresses that a port's record lets it use.
func SourcesOf(p transport.Port) []transport.AddressPair {
	var sources []transport.AddressPair
	for _, ip := range p.IPs {
		sources = append(sources, transport.AddressPair{MAC: p.MAC, Prefix: netip.PrefixFrom(ip, ip.BitLen())})
	}
	for _, pair := range p.AddressPairs {
		if pair.MAC.IsZero() {
			pair.MAC = p.MAC
		}
		sources = append(sources, pair)
	}
	return slices.DeleteFunc(sources, func(s transport.AddressPair) bool { return !s.Prefix.IsValid() || s.MAC.IsMulticast() })
}

// MACs returns the port's own MAC, followed by the other MACs of its address pairs.
func (p Port) MACs() []transport.MAC {
	macs := []transport.MAC{p.MAC}
	for _, s := range p.Sources {
		if !slices.Contains(macs, s.MAC) {
			macs = append(macs, s.MAC)
		}
	}
	return macs
}

func (p Port) is() flows.Match { return p.Key.in(regPort) }

func (p Port) flags() uint64 {
	return flagSecured.when(p.Secured) | flagFiltered.when(p.Filtered) | flagStateless.when(p.Stateless)
}

// Plugged returns the flows that name a port's ofport. There are only a handful, whatever its groups hold.
func Plugged(p Port, at Plug) []flows.Flow {
	classify := Classify.flow(prioNormal, inPort(at.OFPort), tagged(at.Tag)).Do(
		untag(at.Tag), p.VLAN.load(), flows.Load(regFlags, p.flags()|flagSnoop.when(at.Snoop)),
		p.Key.load(regPort), p.Profile.load(regProfile), Source.next())
	return slices.Concat([]flows.Flow{classify}, delivery(p, at), floodLists(p, at))
}
