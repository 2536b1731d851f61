package pipeline

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Port is what the flows know of a port before it has a device.
type Port struct {
	Key  Key
	VLAN VLAN
	MAC  transport.MAC
	// Sources are its fixed addresses and its address pairs, each with its MAC.
	Sources []transport.AddressPair
	// Secured turns on anti-spoofing, and Filtered the firewall as well.
	Secured, Filtered, Stateless bool
	Profile                      Key
	// Gated says that floods too must reach the port by way of the Output table, where a feature may hold them back.
	Gated bool
}

// Plug is where a port meets br-int.
type Plug struct {
	OFPort flows.OFPort
	// Tag is the VLAN under which a subport's frames cross its parent's device, or zero.
	Tag uint16
}

// Output sends a frame to the plug.
func (p Plug) Output() flows.Action { return OutputTagged(p.OFPort, p.Tag) }

// ToPort sends a frame of the agent's to a plug, if the port still has that and a flow from AllowReplies.
func ToPort(port Key, at Plug) flows.Action {
	return flows.Sequence(port.Load(RegPort), flows.Load(RegOut, uint64(at.OFPort)), Reply.Run())
}

// AllowReplies returns the flow that ToPort needs.
func AllowReplies(port Key, at Plug) flows.Flow {
	return Reply.Flow(Normal, port.In(RegPort), flows.Eq(RegOut, uint64(at.OFPort))).Do(at.Output())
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

// LinkLocal returns the EUI-64 address that a port may use with mac without being given it.
func LinkLocal(mac transport.MAC) netip.Addr {
	return netip.AddrFrom16([16]byte{0: 0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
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

// Is matches the frames that have the port in RegPort.
func (p Port) Is() flows.Match { return p.Key.In(RegPort) }

// Flags returns the bits of RegFlags that describe the port.
func (p Port) Flags() uint64 {
	return Secured.When(p.Secured) | Filtered.When(p.Filtered) | Stateless.When(p.Stateless)
}

// Exempt lists the ethertypes that an operator lets pass anti-spoofing and the firewall.
type Exempt []uint16

// Packets returns their frames. The ethertypes that have checks of their own cannot be exempted from them.
func (e Exempt) Packets() []match.Packet {
	checked := []uint16{match.EthIPv4, match.EthIPv6, match.EthARP, match.EthRARP, match.EthVLAN, match.EthQinQ}
	var all []match.Packet
	for _, t := range e {
		if !slices.Contains(checked, t) {
			all = append(all, match.Packet{match.Ethertype(uint64(t))})
		}
	}
	return all
}
