package dvr

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// routerPort keeps what concerns a distributed router's interface on this host, and sends what it has routed under
// host, this host's router MAC.
func routerPort(vlan pipeline.VLAN, mac transport.MAC, ips []netip.Addr, host transport.MAC) []flows.Flow {
	all := []flows.Flow{
		toRouterUplink.Flow(pipeline.High, vlan.Is(), match.ToMAC(mac)),
		toRouterUplink.Flow(pipeline.High, match.ICMPv6(match.RouterAdvert).And(vlan.Is(), match.FromMAC(mac))...),
		toRouterUplink.Flow(pipeline.Normal, vlan.Is(), match.FromMAC(mac)).Do(flows.LoadBytes(flows.EthSrc, host[:]), pipeline.ToUplink.Goto()),
	}
	for _, ip := range append([]netip.Addr{pipeline.LinkLocal(mac)}, ips...) {
		if !ip.Is4() {
			all = append(all, toRouterUplink.Flow(pipeline.High, match.ICMPv6(match.NeighbourSolicit).And(vlan.Is(), match.Address(flows.NDTarget, ip))...))
			continue
		}
		gateway := match.Packet{vlan.Is(), match.Ethertype(match.EthARP), match.Address(flows.ARPTPA, ip)}
		all = append(all,
			toRouterUplink.Flow(pipeline.High, gateway...),
			// A device that is not a VM may answer the router's ARP request to the MAC that it came from.
			pipeline.Arrived.Table().Flow(pipeline.High, gateway.And(match.ToMAC(host))...).Do(flows.LoadBytes(flows.EthDst, mac[:]), pipeline.Learn.Goto()))
	}
	return all
}

// remoteRouter recognises, on br-int, the frames that another host has routed.
func remoteRouter(host transport.MAC) []flows.Flow {
	// That host's copy of a router, probing for its address, would make this host's copy give the address up.
	probe := match.ICMPv6(match.NeighbourSolicit).And(match.Address(flows.IPv6Src, netip.IPv6Unspecified()))
	return []flows.Flow{pipeline.Arrived.Table().Flow(pipeline.Normal, match.FromMAC(host)).Do(pipeline.FromRouter.Goto()), pipeline.FromRouter.Flow(pipeline.High, probe...)}
}

// unlearnedRouter keeps br-tun from learning another host's router MAC.
func unlearnedRouter(host transport.MAC) []flows.Flow {
	return []flows.Flow{pipeline.TunnelLearn.Flow(pipeline.High, match.FromMAC(host))}
}

// routed gives frames that another host has routed the MAC of their subnet's router. Those bound for no subnet of
// the network, such as for a SNAT port, get the first router's.
func routed(vlan pipeline.VLAN, subnets []transport.Subnet) []flows.Flow {
	var all []flows.Flow
	for _, s := range subnets {
		if s.RouterMAC.IsZero() || !s.CIDR.IsValid() {
			continue
		}
		f, restore := match.FamilyOf(s.CIDR.Addr()), flows.LoadBytes(flows.EthSrc, s.RouterMAC[:])
		if all == nil {
			all = append(all, pipeline.FromRouter.Flow(pipeline.Low, vlan.Is()).Do(restore, pipeline.Forward.Goto()))
		}
		all = append(all, pipeline.FromRouter.Flow(pipeline.Normal, vlan.Is(), f.Is(), flows.InPrefix(f.Dst, s.CIDR)).Do(restore, pipeline.Forward.Goto()))
	}
	return all
}
