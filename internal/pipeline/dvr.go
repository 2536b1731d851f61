package pipeline

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// A distributed router has the same MAC and IP addresses on every host. Between hosts its frames therefore carry a
// MAC of the sending host, and the receiver puts the router's back. Neutron's agent does the same on the wire.

func routing() []flows.Flow {
	return []flows.Flow{FromRouter.otherwise(Forward.next()), ToRouterUplink.otherwise(ToUplink.next())}
}

// RouterPort keeps what concerns a distributed router's interface on this host, and sends what it has routed under
// host, this host's router MAC.
func RouterPort(vlan VLAN, mac transport.MAC, ips []netip.Addr, host transport.MAC) []flows.Flow {
	all := []flows.Flow{
		ToRouterUplink.flow(prioHigh, vlan.is(), toMAC(mac)),
		ToRouterUplink.flow(prioHigh, icmp6(routerAdvert).and(vlan.is(), fromMAC(mac))...),
		ToRouterUplink.flow(prioNormal, vlan.is(), fromMAC(mac)).Do(flows.LoadBytes(flows.EthSrc, host[:]), ToUplink.next()),
	}
	for _, ip := range append([]netip.Addr{linkLocal(mac).Addr()}, ips...) {
		if !ip.Is4() {
			all = append(all, ToRouterUplink.flow(prioHigh, icmp6(neighbourSolicit).and(vlan.is(), address(flows.NDTarget, ip))...))
			continue
		}
		gateway := packet{vlan.is(), ethertype(ethARP), address(flows.ARPTPA, ip)}
		all = append(all,
			ToRouterUplink.flow(prioHigh, gateway...),
			// A device that is not a VM may answer the router's ARP request to the MAC that it came from.
			FromUplink.flow(prioHigh, gateway.and(toMAC(host))...).Do(flows.LoadBytes(flows.EthDst, mac[:]), Learn.next()))
	}
	return all
}

// RemoteRouter recognises, on br-int, the frames that another host has routed.
func RemoteRouter(host transport.MAC) []flows.Flow {
	// That host's copy of a router, probing for its address, would make this host's copy give the address up.
	probe := icmp6(neighbourSolicit).and(address(flows.IPv6Src, netip.IPv6Unspecified()))
	return []flows.Flow{FromUplink.flow(prioNormal, fromMAC(host)).Do(FromRouter.next()), FromRouter.flow(prioHigh, probe...)}
}

// UnlearnedRouter keeps br-tun from learning another host's router MAC.
func UnlearnedRouter(host transport.MAC) []flows.Flow {
	return []flows.Flow{tunLearn.flow(prioHigh, fromMAC(host))}
}

// Routed gives frames that another host has routed the MAC of their subnet's router. Those bound for no subnet of
// the network, such as for a SNAT port, get the first router's.
func Routed(vlan VLAN, subnets []transport.Subnet) []flows.Flow {
	var all []flows.Flow
	for _, s := range subnets {
		if s.RouterMAC.IsZero() || !s.CIDR.IsValid() {
			continue
		}
		f, restore := familyOf(s.CIDR.Addr()), flows.LoadBytes(flows.EthSrc, s.RouterMAC[:])
		if all == nil {
			all = append(all, FromRouter.flow(prioLow, vlan.is()).Do(restore, Forward.next()))
		}
		all = append(all, FromRouter.flow(prioNormal, vlan.is(), f.is(), flows.InPrefix(f.dst, s.CIDR)).Do(restore, Forward.next()))
	}
	return all
}
