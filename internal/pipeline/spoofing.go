package pipeline

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func antiSpoofing(o Options) []flows.Flow {
	accept, always := EgressBandwidth.next(), flows.Match{}
	noIPv4, noIPv6 := netip.IPv4Unspecified(), address(flows.IPv6Src, netip.IPv6Unspecified())
	dhcpRequests := []packet{ipv4().udp(dhcpClient, dhcpServer), ipv6().udp(dhcp6Client, dhcp6Server)}
	// A port that is only checked for spoofing may probe for its address. Neutron's firewall does not allow that.
	probes := []packet{
		{ethertype(ethARP), address(flows.ARPSPA, noIPv4)},
		icmp6(neighbourSolicit).and(noIPv6), icmp6(routerSolicit).and(noIPv6),
		icmp6(mldReport).and(noIPv6), icmp6(mld2Report).and(noIPv6),
	}
	return slices.Concat(
		Source.malformed(),
		Source.each(prioHigh+1, dhcpRequests, flagSecured.off(), DHCP.next()),
		[]flows.Flow{Source.flow(prioHigh, flagSecured.off()).Do(accept), Source.otherwise()},

		Unowned.each(prioHigh, dhcpRequests[:1], address(flows.IPv4Src, noIPv4), DHCP.next()),
		Unowned.each(prioHigh, append(o.permitted(), packet{ethertype(ethRARP)}), always, accept),
		Unowned.each(prioHigh, probes, flagFiltered.off(), accept),
		Unowned.each(prioNormal, []packet{{ethertype(ethARP)}, {ipv4().is()}, {ipv6().is()}}, always),
		[]flows.Flow{Unowned.flow(prioLow, flagFiltered.off()).Do(accept), Unowned.otherwise()},

		Owned.each(prioHighest, []packet{icmp6(neighbourAdvert)}, always, Claims.next()),
		Owned.each(prioHighest, dhcpRequests, always, DHCP.next()),
		[]flows.Flow{Owned.flow(prioHigh, flagFiltered.off()).Do(accept), Owned.otherwise(), Claims.otherwise()},
	)
}

// Addresses returns the flows that say which sources a secured port owns. They can be installed before its plug.
func Addresses(p Port) []flows.Flow {
	if !p.Secured {
		return nil
	}
	var all []flows.Flow
	sources := slices.Clone(p.Sources)
	macs := p.MACs()
	// An ARP may name any of the port's MACs as its sender. With only one, that needs no second table.
	sha, afterARP := flows.EqBytes(flows.ARPSHA, p.MAC[:]), EgressBandwidth
	if len(macs) > 1 {
		sha, afterARP = flows.Match{}, Claims
	}
	for _, mac := range macs {
		sources = append(sources, transport.AddressPair{MAC: mac, Prefix: linkLocal(mac)})
		all = append(all, Source.flow(prioLow, p.is(), fromMAC(mac)).Do(Unowned.next()))
		if afterARP == Claims {
			all = append(all,
				Claims.flow(prioNormal, p.is(), ethertype(ethARP), flows.EqBytes(flows.ARPSHA, mac[:])).Do(EgressBandwidth.next()))
		}
	}
	for _, s := range sources {
		f, sender := familyOf(s.Prefix.Addr()), packet{p.is(), fromMAC(s.MAC)}
		all = append(all, Source.flow(prioNormal, sender.and(f.is(), flows.InPrefix(f.src, s.Prefix))...).Do(Owned.next()))
		if s.Prefix.Addr().Is4() {
			arp := sender.and(ethertype(ethARP), flows.InPrefix(flows.ARPSPA, s.Prefix), sha)
			all = append(all, Source.flow(prioNormal, arp...).Do(afterARP.next()))
		} else {
			advert := icmp6(neighbourAdvert).and(p.is(), flows.InPrefix(flows.NDTarget, s.Prefix))
			all = append(all, Claims.flow(prioNormal, advert...).Do(EgressBandwidth.next()))
		}
	}
	return all
}
