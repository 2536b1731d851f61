package router

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// ICMP types.
const echoReply4, echoRequest4, echoRequest6, echoReply6 = 0, 8, 128, 129

func fixedFlows(host transport.MAC) []flows.Flow {
	always := pipeline.Always()
	local := flows.Masked(pipeline.RegFlags, 0, pipeline.FromUplink.Bit()|routing.FromOutside.Bit())
	all := slices.Concat(
		routing.Sort.Each(pipeline.Low, match.IP(), always, routing.Addressed.Goto()),
		routing.Input.Each(pipeline.Highest, unroutable(), always),
		routing.Input.Each(pipeline.Normal, routing.Expiring(), always, routing.Expired.Punt()),
		[]flows.Flow{
			pipeline.Forward.Flow(pipeline.Normal, match.ToMAC(host)),
			routing.Accept.Flow(pipeline.Normal, local).Do(routing.Take(host)...),
			routing.Accept.Flow(pipeline.Normal, match.ToMAC(host)).Do(routing.Take(host)...),
			routing.Fits.Flow(pipeline.Highest, routing.TooBig.On()).Do(routing.Oversized.Punt()),
			routing.Self.Flow(pipeline.Normal, match.ICMPv4(echoRequest4)...).Do(flows.Load(flows.ICMPType, echoReply4), turnBack(match.IPv4())),
			routing.Self.Flow(pipeline.Normal, match.ICMPv6(echoRequest6)...).Do(flows.Load(flows.ICMPv6Type, echoReply6), turnBack(match.IPv6())),
			routing.Self.Flow(pipeline.High, match.IPv4().Protocol(ipproto.ICMP).And(match.LaterFragment())...).Do(turnBack(match.IPv4())),
			routing.Self.Flow(pipeline.High, match.IPv6().Is(), match.LaterFragment()).Do(turnBack(match.IPv6())),
		})
	for _, f := range match.Families() {
		all = append(all, routing.Fits.Flow(pipeline.Low, f.Is()).Do(flows.Move(routing.RegNext, pipeline.RegVLAN), routing.Depart()))
		all = append(all, routing.Self.Each(pipeline.Low, []match.Packet{f.Protocol(ipproto.TCP), f.Protocol(ipproto.UDP)}, always, routing.Closed.Punt())...)
	}
	return all
}

// unroutable returns the packets whose addresses mean something on one link only, or nothing.
func unroutable() (all []match.Packet) {
	for _, text := range []string{"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32", "::/96", "fe80::/10", "ff00::/8"} {
		p := netip.MustParsePrefix(text)
		f := match.FamilyOf(p.Addr())
		all = append(all, match.Packet{f.Is(), flows.InPrefix(f.Src, p)}, match.Packet{f.Is(), flows.InPrefix(f.Dst, p)})
	}
	return all
}

// turnBack returns a packet to its sender.
func turnBack(f match.Family) flows.Action {
	const hops = 64
	return flows.Sequence(flows.Swap(f.Src, f.Dst), flows.Swap(flows.EthSrc, flows.EthDst), flows.Load(flows.IPTTL, hops), routing.Send())
}

// gatewaysOf returns a router's addresses on one of its networks.
func gatewaysOf(r wish.Router, l wish.Link) []netip.Addr {
	var all []netip.Addr
	for _, s := range l.Subnets {
		if s.Gateway.IsValid() {
			all = append(all, s.Gateway)
		}
		if s.CIDR.Addr().Is6() {
			all = append(all, pipeline.LinkLocal(routing.RouterMAC(r.Key)))
		}
	}
	return all
}

func routerFlows(r wish.Router, host transport.MAC) []flows.Flow {
	is, own, gateway := routing.Is(r.Key), routing.RouterMAC(r.Key), routing.GatewayMAC(r.Key)
	// A machine on the wire, or behind a host without routers, gets the MAC of one host that will route for it.
	remote := face.Flow(pipeline.Low, is).Do(routing.LoadFace(host))
	if len(r.Hosts) > 0 {
		remote = face.Flow(pipeline.Low, is, routing.IDOf(host).Owns()).Do(routing.LoadFace(gateway))
	}
	all := []flows.Flow{face.Flow(pipeline.Normal, is, pipeline.FromUplink.Off()).Do(routing.LoadFace(own)), remote}
	for _, l := range r.Links {
		for _, addr := range gatewaysOf(r, l) {
			f := match.FamilyOf(addr)
			all = append(all, routing.Input.Flow(pipeline.Highest+1, is, f.Is(), match.Address(f.Dst, addr)).Do(routing.Self.Goto()))
			if l.VLAN != 0 {
				all = append(all, routing.Own.Flow(pipeline.Normal, routing.AddressIs(addr).And(is, l.VLAN.Is())...).Do(face.Run()))
			}
		}
		for _, s := range l.Subnets {
			all = append(all, routeTo(r, l, transport.Route{Destination: s.CIDR}, routing.ConnectedRank)...)
		}
		for _, route := range r.Routes {
			if slices.ContainsFunc(l.Subnets, func(s transport.Subnet) bool { return s.CIDR.Contains(route.NextHop) }) {
				all = append(all, routeTo(r, l, route, routing.StaticRank)...)
			}
		}
		if l.VLAN != 0 {
			all = append(all, routing.Entries(r.Key, l.VLAN, inside, own, gateway, host)...)
			all = append(all, inside.Flow(pipeline.Normal, is, l.VLAN.Is()).Do(routing.AskOwner(), routing.Sort.Goto()))
		}
	}
	return all
}

// routeTo returns a route into one of the router's own networks. If this host cannot carry that, the gateway may.
func routeTo(r wish.Router, l wish.Link, route transport.Route, rank uint16) []flows.Flow {
	to := route.Destination
	if l.VLAN != 0 {
		fits := routing.CheckSize(routing.MTUOf(l.Network), r.WidestMTU)
		return []flows.Flow{routing.Route(r.Key, to, rank).Do(routing.Via(match.FamilyOf(to.Addr()), route.NextHop, l.VLAN, fits)...)}
	}
	local := routing.Route(r.Key, to, rank, flows.Masked(pipeline.RegFlags, 0, pipeline.FromUplink.Bit()|routing.FromOutside.Bit()))
	all := []flows.Flow{
		routing.Route(r.Key, to, rank, pipeline.FromUplink.On()).Do(routing.Unroutable.Punt()),
		routing.Route(r.Key, to, rank, routing.FromOutside.On()).Do(routing.Unroutable.Punt()),
	}
	if len(r.Hosts) == 0 {
		return append(all, local.Do(routing.Unroutable.Punt()))
	}
	return append(all, local.Do(routing.ToGateway(r.Key)))
}
