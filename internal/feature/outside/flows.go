package outside

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The tables that only this feature knows, all on br-int.
const (
	sized        pipeline.Table = 188
	translatedIn pipeline.Table = 190
	returned     pipeline.Table = 191
	masqueraded  pipeline.Table = 197
	announce     pipeline.Table = 213
	// Heard sends the agent the answers to its probes.
	Heard pipeline.Table = 214
)

const echoRequest = 8

// Bits of ct_state.
const ctReply, ctInvalid, ctTracked = 0x08, 0x10, 0x20

func tables() []pipeline.Declaration {
	type next = []pipeline.Table
	punt := routing.Punt
	return []pipeline.Declaration{{
		Table: sized, Name: "Sized", Does: "Stops a packet from outside that is too big or too old, while its error can still quote it",
		Default: pipeline.Otherwise("Passes on", routing.Translate.Goto()), Next: next{routing.Translate, punt},
	}, {
		Table: routing.Translate, Name: "Translate", Does: "Rewrites a floating IP, or looks up a reply to the router's own address",
		Default: pipeline.Drop(), Next: next{translatedIn, returned, pipeline.BeforeTracking},
	}, {
		Table: translatedIn, Name: "Translated in", Does: "Has the agent rewrite the address that an ICMP error quotes",
		Default: pipeline.Otherwise("Routed", routing.Routes.Goto()), Next: next{routing.Routes, punt},
	}, {
		Table: returned, Name: "Returned", Does: "Routes the replies of masqueraded connections",
		Default: pipeline.Drop(), Next: next{routing.Self, routing.Routes}, Dropped: "it is no reply to a connection from the inside",
	}, {
		Table: routing.Leave, Name: "Leave", Does: "Translates the source of a packet for the outside, or sends it to the gateway",
		Default: pipeline.Drop(), Next: next{routing.TranslatedOut, masqueraded, routing.Neighbour, pipeline.BeforeTracking, pipeline.Leaving.Table()},
		Dropped: "this host is not the router's gateway",
	}, {
		Table: routing.TranslatedOut, Name: "Translated out", Does: "Has the agent rewrite the address that an ICMP error quotes, and sends the rest",
		Default: pipeline.Drop(), Next: next{routing.Neighbour, punt},
	}, {
		Table: masqueraded, Name: "Masqueraded", Does: "Sends what conntrack has given the router's address",
		Default: pipeline.Drop(), Next: next{routing.Neighbour}, Dropped: "connection tracking could not translate it",
	}, {
		Table: announce, Name: "Announce", Does: "Drops the agent's announcement of an address that this host does not answer for",
		Default: pipeline.Otherwise("Flooded", routing.Speak()), Next: next{pipeline.Forward},
	}, {
		Table: Heard, Name: "Heard", Does: "Sends the agent what gateway hosts say of a router, through a meter", Default: pipeline.Return(),
	}}
}

// leads returns where the feature's flows in the router's tables lead.
func leads() map[pipeline.Table][]pipeline.Table {
	return map[pipeline.Table][]pipeline.Table{
		routing.Sort:      {routing.Owner, routing.Sort, Heard, pipeline.Leaving.Table()},
		routing.Addressed: {routing.Owner, pipeline.Forward},
		routing.Accept:    {pipeline.Forward},
		routing.Input:     {sized},
		routing.Fits:      {routing.Leave},
		routing.Own:       {routing.Owner, routing.Own},
	}
}

func fixedFlows() []flows.Flow {
	const unreachable, expired, badParameter = 3, 11, 12
	icmpErrors, v4 := []match.Packet{match.ICMPv4(unreachable), match.ICMPv4(expired), match.ICMPv4(badParameter)}, match.IPv4().Is()
	always, forOutside := pipeline.Always(), flows.Eq(routing.RegNext, 0)
	return slices.Concat(
		sized.Each(pipeline.Normal, routing.Expiring(), always, routing.Expired.Punt()),
		translatedIn.Each(pipeline.Normal, icmpErrors, always, routing.QuotesFloating.Punt()),
		routing.TranslatedOut.Each(pipeline.Normal, icmpErrors, always, routing.QuotesFixed.Punt()),
		[]flows.Flow{
			routing.Accept.Flow(pipeline.Low, routing.FromOutside.On()).Do(routing.PassOn()),
			// IPv4 gets in by translation alone, and cannot name an address of the inside.
			routing.Input.Flow(pipeline.Highest+2, v4, routing.FromOutside.On()),
			sized.Flow(pipeline.High, routing.TooBig.On()).Do(routing.Oversized.Punt()),
			routing.Fits.Flow(pipeline.Highest+1, forOutside, routing.FromOutside.On()),
			routing.Fits.Flow(pipeline.Normal, forOutside).Do(routing.Leave.Goto()),
			routing.TranslatedOut.Flow(pipeline.Low, v4).Do(routing.Depart()),
			announce.Flow(pipeline.Normal, flows.Eq(routing.RegFace, 0)),
		})
}

func wireFlows(w wire, host transport.MAC) []flows.Flow {
	return append(routing.Entries(w.key(), w.vlan, routing.Sort, host),
		routing.Addressed.Flow(pipeline.Low, routing.Is(w.key())).Do(routing.PassOn()))
}

// routeFlows returns a router's routes to the outside, which every host has.
func routeFlows(r wish.Router) []flows.Flow {
	all := []flows.Flow{routing.Leave.Flow(pipeline.Low, routing.Is(r.Key), pipeline.FromUplink.Off()).Do(routing.ToGateway(r.Key))}
	// Groups trust the addresses of the inside, and another router on the external network may have the same ones.
	for _, l := range r.Links {
		for _, s := range l.Subnets {
			f := match.FamilyOf(s.CIDR.Addr())
			all = append(all, routing.Input.Flow(pipeline.Highest+4, routing.Is(r.Key), routing.FromOutside.On(), f.Is(), flows.InPrefix(f.Src, s.CIDR)))
		}
	}
	fits := routing.CheckSize(routing.MTUOf(r.Outside.Network), r.WidestMTU)
	add := func(to netip.Prefix, hop netip.Addr, rank uint16) {
		all = append(all, routing.Route(r.Key, to, rank).Do(routing.Via(match.FamilyOf(to.Addr()), hop, 0, fits)...))
	}
	for _, own := range r.ExternalIPs {
		// Any other packet for the IPv4 address goes outside first: it may be a floating IP's reply to a masqueraded connection.
		toSelf := match.ICMPv4(echoRequest).And(match.Address(flows.IPv4Dst, own))
		if own.Is6() {
			toSelf = match.Packet{match.IPv6().Is(), match.Address(flows.IPv6Dst, own)}
		}
		all = append(all, routing.Input.Flow(pipeline.Highest+1, toSelf.And(routing.Is(r.Key))...).Do(routing.Self.Goto()))
		var gateway netip.Addr
		for _, s := range r.Outside.Subnets {
			if s.CIDR.Addr().Is4() != own.Is4() {
				continue
			}
			if add(s.CIDR, netip.Addr{}, routing.ConnectedRank); s.Gateway.IsValid() && (!gateway.IsValid() || s.CIDR.Contains(own)) {
				gateway = s.Gateway
			}
			for _, route := range r.Routes {
				if s.CIDR.Contains(route.NextHop) {
					add(route.Destination, route.NextHop, routing.StaticRank)
				}
			}
		}
		if gateway.IsValid() {
			add(netip.PrefixFrom(own, 0).Masked(), gateway, routing.DefaultRank)
		}
	}
	return all
}

// enter hands a packet on the external network to the router.
func (s side) enter() []flows.Action {
	return []flows.Action{s.router.Load(pipeline.RegRouter), routing.FromOutside.Raise(), routing.AskOwner(), routing.Accept.Goto()}
}

// owned matches the router's packets while this host is its gateway.
func (s side) owned() match.Packet {
	return match.Packet{routing.Is(s.router), routing.IDOf(s.host).Owns()}
}

// onto puts a packet on the external network, from mac.
func (s side) onto(mac transport.MAC) flows.Action {
	return flows.Sequence(s.vlan.Load(), routing.LoadFace(mac))
}

// gatewayFlows returns what a gateway host has whatever the router's addresses are. The only one needs no election.
func gatewayFlows(s side, alone bool) []flows.Flow {
	mac := routing.GatewayMAC(s.router)
	all := slices.Concat(routing.Entries(s.key(), s.vlan, routing.Sort, mac), claimFlows(s), []flows.Flow{
		routing.Addressed.Flow(pipeline.Normal, routing.Is(s.key()), match.ToMAC(mac)).Do(s.enter()...),
		routing.Accept.Flow(pipeline.High, s.owned().And(match.ToMAC(mac))...).Do(routing.Take(mac)...),
	})
	if alone {
		all = append(all, routing.Owner.Flow(pipeline.Low, routing.Is(s.router)).Do(flows.Load(routing.RegOwner, uint64(routing.IDOf(s.host)))))
	}
	return all
}

// ownFlows answers for an external address with mac, and tells this host's routers so without asking the wire.
func ownFlows(s side, addr netip.Addr, mac transport.MAC, asGateway bool) []flows.Flow {
	is := routing.AddressIs(addr)
	answering := is.And(routing.Is(s.router), s.vlan.Is())
	if asGateway {
		answering = answering.And(routing.IDOf(s.host).Owns())
	}
	all := []flows.Flow{
		routing.Own.Flow(pipeline.Normal, is.And(routing.Is(s.key()))...).Do(s.router.Load(pipeline.RegRouter), routing.AskOwner(), routing.Own.Run()),
		routing.Own.Flow(pipeline.Normal, answering...).Do(routing.LoadFace(mac)),
	}
	return append(all, routing.Recorded.Flow(pipeline.Normal, is.And(s.vlan.Is())...).Do(routing.At(mac, true)))
}

func ipv6Flows(s side) []flows.Flow {
	return []flows.Flow{routing.Leave.Flow(pipeline.Normal, s.owned().And(match.IPv6().Is())...).Do(s.onto(routing.GatewayMAC(s.router)), routing.Depart())}
}

// admit lets in the packets for an external IPv4 address that fit mtu.
func (s side) admit(addr netip.Addr, mtu uint16) flows.Flow {
	return routing.Input.Flow(pipeline.Highest+3, routing.Is(s.router), routing.FromOutside.On(), match.IPv4().Is(), match.Address(flows.IPv4Dst, addr)).
		Do(routing.CheckSize(mtu, s.mtu), sized.Goto())
}

// masqueradeFlows checks what conntrack gives back, since the userspace datapath adds the fragments that it has kept to
// whichever packets pass it next.
func masqueradeFlows(s side, addr netip.Addr, zone pipeline.VLAN, mtu uint16) []flows.Flow {
	packets := match.Packet{routing.Is(s.router), match.IPv4().Is()}
	back := func(state uint64) match.Packet {
		return packets.And(flows.Eq(flows.CTZone, uint64(zone)), flows.Masked(flows.CTState, ctTracked|state, ctTracked|ctInvalid|ctReply))
	}
	inZone, toAddr := flows.Sequence(zone.Load(), pipeline.BeforeTracking.Run()), match.Address(flows.IPv4Dst, addr)
	return []flows.Flow{
		routing.Leave.Flow(pipeline.Normal, s.owned().And(match.IPv4().Is())...).Do(inZone, flows.Masquerade(pipeline.RegVLAN, addr, uint8(masqueraded))),
		masqueraded.Flow(pipeline.Normal, back(0).And(match.Address(flows.IPv4Src, addr))...).Do(s.onto(routing.GatewayMAC(s.router)), routing.Depart()),
		s.admit(addr, mtu),
		routing.Translate.Flow(pipeline.Normal, packets.And(toAddr)...).Do(inZone, flows.Unmasquerade(pipeline.RegVLAN, uint8(returned))),
		returned.Flow(pipeline.Normal, back(ctReply)...).Do(s.vlan.Load(), routing.Routes.Goto()),
		returned.Flow(pipeline.Normal, back(0).And(toAddr)...).Do(s.vlan.Load(), routing.Self.Goto()),
	}
}

// floatingFlows translates a floating IP in both directions: as the router's gateway, or as the host of its port.
func floatingFlows(s side, ip transport.FloatingIP, mtu uint16, asGateway bool) []flows.Flow {
	is, v4 := routing.Is(s.router), match.IPv4().Is()
	from, to := match.Address(flows.IPv4Src, ip.Fixed), match.Address(flows.IPv4Dst, ip.Addr)
	translate := flows.LoadBytes(flows.IPv4Src, ip.Addr.AsSlice())
	all := []flows.Flow{
		s.admit(ip.Addr, mtu),
		routing.Translate.Flow(pipeline.Normal, is, v4, to).Do(flows.LoadBytes(flows.IPv4Dst, ip.Fixed.AsSlice()), translatedIn.Goto()),
	}
	if asGateway {
		return append(all, routing.Leave.Flow(pipeline.High, s.owned().And(v4, from)...).
			Do(translate, s.onto(routing.GatewayMAC(s.router)), routing.TranslatedOut.Goto()))
	}
	return append(all,
		routing.Leave.Flow(pipeline.Highest, is, v4, from).Do(translate, s.onto(s.host), routing.TranslatedOut.Goto()),
		routing.Addressed.Flow(pipeline.Normal, routing.Is(s.key()), match.ToMAC(s.host), v4, to).Do(s.enter()...))
}
