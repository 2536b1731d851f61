// Package antispoof keeps a port with port security to its own MACs and addresses.
package antispoof

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options are the host's choices.
type Options struct {
	Exempt pipeline.Exempt
	// LikeIPTables gives the verdicts of Neutron's iptables driver.
	LikeIPTables bool
}

// Package tally counts what these tables and Source drop, by flows just above the ones that do.
const unowned, claims = pipeline.Unowned, pipeline.Claims

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	type next = []pipeline.Table
	requests, accepted := pipeline.Requests.Table(), pipeline.Accepted.Table()
	h.Integration.Layout.Declare(pipeline.Declaration{
		Table: pipeline.Source, Name: "Source", Does: "Sorts a port's frames by whether it owns their source addresses",
		Default: pipeline.Drop(), Next: next{unowned, pipeline.Owned, claims, requests, accepted},
		Dropped: "anti-spoofing: the port may not use this source MAC",
	}, pipeline.Declaration{
		Table: unowned, Name: "Unowned", Does: "Passes the little that may be sent from an owned MAC without an owned IP address",
		Default: pipeline.Drop(), Next: next{pipeline.Source, requests, accepted},
		Dropped: "anti-spoofing: the port may not use this source address",
	}, pipeline.Declaration{
		Table: pipeline.Owned, Name: "Owned", Does: "Has what is always allowed or dropped from an owned address, and starts the egress firewall",
		Default: pipeline.Drop(), Next: next{claims, requests, pipeline.BeforeTracking, pipeline.EgressState, pipeline.EgressProfile, accepted},
		Dropped: "a port with port security may not act as a DHCP server or a router",
	}, pipeline.Declaration{
		Table: claims, Name: "Claims", Does: "Checks the address that an ARP or a neighbour advertisement announces",
		Default: pipeline.Drop(), Next: next{accepted},
		Dropped: "anti-spoofing: the port may not announce this address",
	})
	h.Integration.Fixed = append(h.Integration.Fixed, fixedFlows(o)...)
	if o.LikeIPTables {
		likeIPTables(h)
	}
	h.Hooks.Prepare = append(h.Hooks.Prepare, func(_ *wish.View, p wish.Port) ([]flows.Flow, wish.Condition) {
		return addresses(p.Wire), wish.Up()
	})
}

func fixedFlows(o Options) []flows.Flow {
	accept, request, always := pipeline.Accepted.Goto(), pipeline.Requests.Goto(), pipeline.Always()
	noIPv4, noIPv6 := netip.IPv4Unspecified(), match.Address(flows.IPv6Src, netip.IPv6Unspecified())
	arp := match.Packet{match.Ethertype(match.EthARP)}
	// A guest probes for an address, joins groups and looks for routers before it has the address.
	discovery := append(match.MLDReports(), match.ICMPv6(match.NeighbourSolicit), match.ICMPv6(match.RouterSolicit))
	// An ARP probe passes Source twice, the second time with the MAC inside it. That costs no flow for each port.
	probe, exchange := []match.Packet{arp.And(match.Address(flows.ARPSPA, noIPv4))}, flows.Swap(flows.EthSrc, flows.ARPSHA)
	return slices.Concat(
		pipeline.Source.Each(pipeline.Highest, match.Malformed(), always),
		pipeline.Source.Each(pipeline.High+1, match.DHCPRequests(), pipeline.Secured.Off(), request),
		[]flows.Flow{pipeline.Source.Flow(pipeline.High, pipeline.Secured.Off()).Do(accept)},

		unowned.Each(pipeline.High, []match.Packet{match.DHCPv4Request()}, match.Address(flows.IPv4Src, noIPv4), request),
		unowned.Each(pipeline.High, append(o.Exempt.Packets(), match.Packet{match.Ethertype(match.EthRARP)}), always, accept),
		unowned.Each(pipeline.High, probe, pipeline.Exchanged.Off(), exchange, pipeline.Exchanged.Raise(), pipeline.Source.Run()),
		unowned.Each(pipeline.High, probe, pipeline.Exchanged.On(), exchange, accept),
		unowned.Each(pipeline.High, discovery, noIPv6, accept),
		unowned.Each(pipeline.High, []match.Packet{match.IGMP()}, match.Address(flows.IPv4Src, noIPv4), accept),
		// A client renews from an address that the port has lost, or asks from a link-local address of its own choice.
		unowned.Each(pipeline.High-1, match.DHCPRequests(), always, pipeline.AgentOnly.Raise(), request),
		unowned.Each(pipeline.Normal, append(match.IP(), arp), always),
		[]flows.Flow{unowned.Flow(pipeline.Low, pipeline.Filtered.Off()).Do(accept)},

		pipeline.Owned.Each(pipeline.Highest, []match.Packet{match.ICMPv6(match.NeighbourAdvert)}, always, claims.Goto()),
		pipeline.Owned.Each(pipeline.Highest, match.DHCPRequests(), always, request),
		pipeline.Owned.Each(pipeline.Highest, append(match.MLDReports(), match.IGMP()), always, accept),
		[]flows.Flow{pipeline.Owned.Flow(pipeline.High, pipeline.Filtered.Off()).Do(accept)},
	)
}

// addresses returns the flows that say which sources a secured port owns.
func addresses(p pipeline.Port) []flows.Flow {
	if !p.Secured {
		return nil
	}
	var all []flows.Flow
	sources, macs, isARP := slices.Clone(p.Sources), p.MACs(), match.Ethertype(match.EthARP)
	// An ARP may name any of the port's MACs as its sender. With only one, that needs no second table.
	sender, afterARP := flows.EqBytes(flows.ARPSHA, p.MAC[:]), pipeline.Accepted.Goto()
	if len(macs) > 1 {
		sender, afterARP = pipeline.Always(), claims.Goto()
	}
	for _, mac := range macs {
		sources = append(sources, transport.AddressPair{MAC: mac, Prefix: netip.PrefixFrom(pipeline.LinkLocal(mac), 128)})
		all = append(all, pipeline.Source.Flow(pipeline.Low, p.Is(), match.FromMAC(mac)).Do(unowned.Goto()))
		if len(macs) > 1 {
			all = append(all, claims.Flow(pipeline.Normal, p.Is(), isARP, flows.EqBytes(flows.ARPSHA, mac[:])).Do(pipeline.Accepted.Goto()))
		}
	}
	for _, s := range sources {
		f, from := match.FamilyOf(s.Prefix.Addr()), match.Packet{p.Is(), match.FromMAC(s.MAC)}
		all = append(all, pipeline.Source.Flow(pipeline.Normal, from.And(f.Is(), flows.InPrefix(f.Src, s.Prefix))...).Do(pipeline.Owned.Goto()))
		if s.Prefix.Addr().Is4() {
			arp := from.And(isARP, flows.InPrefix(flows.ARPSPA, s.Prefix), sender)
			all = append(all, pipeline.Source.Flow(pipeline.Normal, arp...).Do(afterARP))
		} else {
			advert := match.ICMPv6(match.NeighbourAdvert).And(p.Is(), flows.InPrefix(flows.NDTarget, s.Prefix))
			all = append(all, claims.Flow(pipeline.Normal, advert...).Do(pipeline.Accepted.Goto()))
		}
	}
	return all
}

// SentUnowned returns how many frames br-int's flows have counted from one of a port's MACs but from none of its IP
// addresses. Of these, little but DHCP and address probes passes.
func SentUnowned(p pipeline.Port, installed []flows.Installed) (frames uint64) {
	for _, i := range installed {
		f := i.Flow
		if i.Own() && f.Table() == uint8(pipeline.Source) && f.Priority() == pipeline.Low && pipeline.Key(f.Value(pipeline.RegPort)) == p.Key {
			frames += i.Packets
		}
	}
	return frames
}
