package pipeline

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// regTunnelType, on br-tun, tells apart equal keys of different encapsulations.
	regTunnelType = regPort
	// peerBuckets spreads a segment's peers over several flows.
	peerBuckets = 16
)

// TunnelSegment is a segment as br-tun sees it.
type TunnelSegment struct {
	VLAN VLAN
	Type transport.NetworkType
	ID   uint32
	// Patch leads to br-int, and Tunnel is the flow-based port of Type.
	Patch, Tunnel flows.OFPort
	// LocalIP gives the family of the underlay.
	LocalIP netip.Addr
}

// Tunnels returns the fixed flows of br-tun. Its entry flows each name a port, so that after a rollback the ports
// which Neutron's agent adds are its own.
func Tunnels(patch flows.OFPort) []flows.Flow {
	all := append(tunIn.malformed(),
		tunResponder.otherwise(tunOut.next()), tunOut.otherwise(), tunRemote.otherwise(),
		tunSend.flow(prioHigh, flagPeerKnown.on()).Do(flows.OutputTo(regOut)), tunSend.otherwise(), tunFlood.otherwise(),
		tunPeers.otherwise(), tunIn.otherwise(), tunLearn.otherwise())
	if patch != 0 {
		all = append(all, Entry.flow(prioEntry, inPort(patch)).Do(tunResponder.next()))
	}
	return all
}

// TunnelPort admits what known peers send to a flow-based tunnel port.
func TunnelPort(port flows.OFPort, kind transport.NetworkType) []flows.Flow {
	return []flows.Flow{Entry.flow(prioEntry, inPort(port)).Do(KeyOf(string(kind)).load(regTunnelType), tunPeers.next())}
}

// SoleTunnelType admits what known peers send to any tunnel port, on a host where that can be of one type only. In a
// rollback, Neutron's agent adds its ports, which the switch prefers, before the flows that admit them.
func SoleTunnelType(local netip.Addr, kind transport.NetworkType) []flows.Flow {
	return []flows.Flow{Entry.flow(prioEntry-1, address(familyOf(local).tunDst, local)).
		Do(KeyOf(string(kind)).load(regTunnelType), tunPeers.next())}
}

// Peer makes a host known.
func Peer(addr netip.Addr) []flows.Flow {
	return []flows.Flow{tunPeers.flow(prioNormal, address(familyOf(addr).tunSrc, addr)).Do(tunIn.next())}
}

// Tunnelled returns the flows that carry a segment between its local VLAN and its tunnel key.
func Tunnelled(s TunnelSegment) []flows.Flow {
	underlay, key := familyOf(s.LocalIP), uint64(s.ID)
	return []flows.Flow{
		tunOut.flow(prioNormal, tagged(uint16(s.VLAN))).Do(
			flows.PopVLAN(), s.VLAN.load(), flows.Load(flows.TunID, key), flows.Load(regOut, uint64(s.Tunnel)),
			tunRemote.run(), tunSend.next()),
		tunIn.flow(prioNormal, KeyOf(string(s.Type)).in(regTunnelType), flows.Eq(flows.TunID, key), tagged(0)).Do(
			s.VLAN.load(), flagPeerKnown.raise(), tunLearn.run(), outputTagged(s.Patch, uint16(s.VLAN))),
		// What the control plane says of a MAC comes before what was learned.
		tunLearn.flow(prioNormal, s.VLAN.is()).Do(flows.Learn(flows.Learning{
			Group: uint64(KeyOf(string(s.Type)))<<44 | key<<12 | uint64(s.VLAN), Table: uint8(tunRemote), Priority: prioLow,
			Seconds: learnSeconds, Max: learnPerUplink,
			Match: []flows.Copy{{From: regVLAN, To: regVLAN}, {From: flows.EthSrc, To: flows.EthDst}},
			Load:  []flows.Copy{{From: underlay.tunSrc, To: underlay.tunDst}, {From: regFlags, To: regFlags}},
		})),
	}
}

func toPeer(addr netip.Addr) flows.Action {
	return flows.LoadBytes(familyOf(addr).tunDst, addr.AsSlice())
}

// FloodTo adds a host to those that get a segment's broadcast and unknown unicast.
func FloodTo(vlan VLAN, addr netip.Addr) []flows.Flow {
	bucket := uint64(addr.As16()[15] % peerBuckets)
	return []flows.Flow{
		tunSend.flow(prioNormal, vlan.is()).Also(flows.Load(regBucket, bucket), tunFlood.run()),
		tunFlood.flow(prioNormal, vlan.is(), flows.Eq(regBucket, bucket)).Also(toPeer(addr), flows.OutputTo(regOut)),
	}
}

// Endpoint sends a remote MAC's frames straight to its host.
func Endpoint(vlan VLAN, e transport.Endpoint) []flows.Flow {
	return []flows.Flow{tunRemote.flow(prioNormal, vlan.is(), toMAC(e.MAC)).Do(toPeer(e.Peer), flagPeerKnown.raise())}
}

// Responder answers broadcast ARP requests for a remote MAC's IPv4 addresses.
func Responder(vlan VLAN, e transport.Endpoint) []flows.Flow {
	const request, reply = 1, 2
	var all []flows.Flow
	for _, ip := range e.IPs {
		if !ip.Is4() {
			continue
		}
		asked := packet{tagged(uint16(vlan)), multicast(flows.EthDst), ethertype(ethARP), address(flows.ARPTPA, ip)}
		all = append(all,
			// An announcement is no question: it says that the address has moved here, and the others must hear it.
			tunResponder.flow(prioHigh, asked.and(address(flows.ARPSPA, ip))...).Do(tunOut.next()),
			tunResponder.flow(prioNormal, asked.and(flows.Eq(flows.ARPOp, request))...).Do(
				flows.Load(flows.ARPOp, reply),
				flows.Move(flows.ARPSHA, flows.ARPTHA), flows.Move(flows.ARPSPA, flows.ARPTPA), flows.Move(flows.EthSrc, flows.EthDst),
				flows.LoadBytes(flows.ARPSHA, e.MAC[:]), flows.LoadBytes(flows.ARPSPA, ip.AsSlice()), flows.LoadBytes(flows.EthSrc, e.MAC[:]),
				flows.Output(flows.Back)))
	}
	return all
}
