package tunnel

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The tables of br-tun.
const (
	tunResponder pipeline.Table = 100
	tunOut       pipeline.Table = 101
	tunRemote    pipeline.Table = 102
	tunSend      pipeline.Table = 103
	tunFlood     pipeline.Table = 104
	tunPeers     pipeline.Table = 110
	tunIn        pipeline.Table = 111
	tunLearn                    = pipeline.TunnelLearn
)

const (
	// regTunnelType, on br-tun, tells apart equal keys of different encapsulations.
	regTunnelType = pipeline.RegPort
	// peerBuckets spreads a segment's peers over several flows.
	peerBuckets = 16
)

// segment is a segment as br-tun sees it.
type segment struct {
	VLAN pipeline.VLAN
	Type transport.NetworkType
	ID   uint32
	// Patch leads to br-int, and Tunnel is the flow-based port of Type.
	Patch, Tunnel flows.OFPort
	// LocalIP gives the family of the underlay.
	LocalIP netip.Addr
}

// kind returns what regTunnelType holds for the segment.
func (s segment) kind() pipeline.Key { return pipeline.KeyOf(string(s.Type)) }

func tables() []pipeline.Declaration {
	type next = []pipeline.Table
	return []pipeline.Declaration{{
		Table: pipeline.Entry, Name: "Entry", Does: "Tells frames from br-int from those of each type of tunnel",
		Default: pipeline.NoDefault(), Next: next{tunResponder, tunPeers, tunIn}, Dropped: pipeline.NotEntered,
	}, {
		Table: tunResponder, Name: "Responder", Does: "Answers ARP requests for known remote addresses",
		Default: pipeline.Otherwise("Passes on", tunOut.Goto()), Next: next{tunOut},
	}, {
		Table: tunOut, Name: "Out", Does: "Turns the local VLAN into the tunnel key",
		Default: pipeline.Drop(), Next: next{tunRemote, tunPeers, tunSend}, Dropped: "the network has no tunnel yet",
	}, {
		Table: tunRemote, Name: "Remote", Does: "Sets the peer of a known MAC, or else of a learned one",
		Default: pipeline.Return(),
	}, {
		Table: tunSend, Name: "Send", Does: "Outputs to that peer, or sends each bucket of the network's peers",
		Default: pipeline.Drop(), Next: next{tunFlood},
		Dropped: "no port here has the destination MAC, and no other host is on the network",
	}, {
		Table: tunFlood, Name: "Flood bucket", Does: "Outputs to some of the network's peers", Default: pipeline.Return(),
	}, {
		Table: tunPeers, Name: "Peers", Does: "Notes that the host which sent the frame, or where its destination was learned, has the network",
		Default: pipeline.Return(),
	}, {
		Table: tunIn, Name: "In", Does: "Turns the tunnel type and key of such a host's frame into the local VLAN, and outputs to br-int",
		Default: pipeline.Drop(), Next: next{tunLearn},
	}, {
		Table: tunLearn, Name: "Learn", Does: "Learns the source MAC for 300 s, unless it is a distributed router's",
		Default: pipeline.Return(),
	}}
}

func fixedFlows() []flows.Flow {
	return append(tunIn.Each(pipeline.Highest, match.Malformed(), pipeline.Always()),
		tunSend.Flow(pipeline.High, pipeline.PeerKnown.On()).Do(flows.OutputTo(pipeline.RegOut)))
}

// fromTunnel takes in a frame that came out of a tunnel of that type.
func fromTunnel(kind transport.NetworkType) []flows.Action {
	return []flows.Action{pipeline.KeyOf(string(kind)).Load(regTunnelType), tunPeers.Run(), tunIn.Goto()}
}

// admitPort admits what known peers send to a flow-based tunnel port.
func admitPort(port flows.OFPort, kind transport.NetworkType) []flows.Flow {
	return []flows.Flow{pipeline.Entry.Flow(pipeline.Entering, match.InPort(port)).Do(fromTunnel(kind)...)}
}

// admitAnyPort admits what known peers send to any tunnel port, on a host where that can be of one type only. In a
// rollback, Neutron's agent adds its ports, which the switch prefers, before the flows that admit them.
func admitAnyPort(local netip.Addr, kind transport.NetworkType) []flows.Flow {
	return []flows.Flow{pipeline.Entry.Flow(pipeline.Entering-1, match.Address(match.FamilyOf(local).TunnelDst, local)).
		Do(fromTunnel(kind)...)}
}

// admitEverywhere says that a host has every network.
func admitEverywhere(addr netip.Addr) flows.Flow {
	return tunPeers.Flow(pipeline.Low, fromPeer(addr)).Do(pipeline.PeerKnown.Raise())
}

// admitTo says that a host has the network of one segment. A host that uses the same key for another network, because
// it has not heard that the key was given away, has no such flow.
func admitTo(s segment, addr netip.Addr) flows.Flow {
	return tunPeers.Flow(pipeline.Normal, s.kind().In(regTunnelType), flows.Eq(flows.TunID, uint64(s.ID)), fromPeer(addr)).
		Do(pipeline.PeerKnown.Raise())
}

func fromPeer(addr netip.Addr) flows.Match {
	return match.Address(match.FamilyOf(addr).TunnelSrc, addr)
}

// carry returns the flows that carry a segment between its local VLAN and its tunnel key.
func carry(s segment) []flows.Flow {
	underlay, key := match.FamilyOf(s.LocalIP), uint64(s.ID)
	return []flows.Flow{
		tunOut.Flow(pipeline.Normal, match.Tagged(uint16(s.VLAN))).Do(
			flows.PopVLAN(), s.VLAN.Load(), flows.Load(flows.TunID, key), flows.Load(pipeline.RegOut, uint64(s.Tunnel)),
			s.kind().Load(regTunnelType), tunRemote.Run(), tunPeers.Run(), tunSend.Goto()),
		tunIn.Flow(pipeline.Normal, pipeline.PeerKnown.On(), s.kind().In(regTunnelType), flows.Eq(flows.TunID, key), match.Tagged(0)).Do(
			s.VLAN.Load(), tunLearn.Run(), pipeline.OutputTagged(s.Patch, uint16(s.VLAN))),
		// What the control plane says of a MAC comes before what was learned. A learned flow can outlast its host's place
		// on the network, so it also puts the host in the tunnel source, where tunPeers looks. The port sets the real source.
		tunLearn.Flow(pipeline.Normal, s.VLAN.Is()).Do(flows.Learn(flows.Learning{
			Group: uint64(s.kind())<<44 | key<<12 | uint64(s.VLAN), Table: uint8(tunRemote), Priority: pipeline.Low,
			Seconds: pipeline.LearnSeconds, Max: pipeline.LearnPerUplink,
			Match: []flows.Copy{{From: pipeline.RegVLAN, To: pipeline.RegVLAN}, {From: flows.EthSrc, To: flows.EthDst}},
			Load:  []flows.Copy{{From: underlay.TunnelSrc, To: underlay.TunnelDst}, {From: underlay.TunnelSrc, To: underlay.TunnelSrc}},
		})),
	}
}

func toPeer(addr netip.Addr) flows.Action {
	return flows.LoadBytes(match.FamilyOf(addr).TunnelDst, addr.AsSlice())
}

// floodTo adds a host to those that get a segment's broadcast and unknown unicast.
func floodTo(vlan pipeline.VLAN, addr netip.Addr) []flows.Flow {
	bucket := uint64(addr.As16()[15] % peerBuckets)
	return []flows.Flow{
		tunSend.Flow(pipeline.Normal, vlan.Is()).Also(flows.Load(pipeline.RegBucket, bucket), tunFlood.Run()),
		tunFlood.Flow(pipeline.Normal, vlan.Is(), flows.Eq(pipeline.RegBucket, bucket)).Also(toPeer(addr), flows.OutputTo(pipeline.RegOut)),
	}
}

// sendTo sends a remote MAC's frames straight to its host.
func sendTo(vlan pipeline.VLAN, e transport.Endpoint) []flows.Flow {
	return []flows.Flow{tunRemote.Flow(pipeline.Normal, vlan.Is(), match.ToMAC(e.MAC)).Do(toPeer(e.Peer), pipeline.PeerKnown.Raise())}
}

// answerFor answers broadcast ARP requests for a remote MAC's IPv4 addresses.
func answerFor(vlan pipeline.VLAN, e transport.Endpoint) []flows.Flow {
	var all []flows.Flow
	for _, ip := range e.IPs {
		if !ip.Is4() {
			continue
		}
		asked := match.Packet{match.Tagged(uint16(vlan)), match.GroupMAC(flows.EthDst), match.Ethertype(match.EthARP), match.Address(flows.ARPTPA, ip)}
		all = append(all,
			// An announcement is no question: it says that the address has moved here, and the others must hear it.
			tunResponder.Flow(pipeline.High, asked.And(match.Address(flows.ARPSPA, ip))...).Do(tunOut.Goto()),
			tunResponder.Flow(pipeline.Normal, asked.And(flows.Eq(flows.ARPOp, match.ARPRequest))...).Do(
				flows.Load(flows.ARPOp, match.ARPReply),
				flows.Move(flows.ARPSHA, flows.ARPTHA), flows.Move(flows.ARPSPA, flows.ARPTPA), flows.Move(flows.EthSrc, flows.EthDst),
				flows.LoadBytes(flows.ARPSHA, e.MAC[:]), flows.LoadBytes(flows.ARPSPA, ip.AsSlice()), flows.LoadBytes(flows.EthSrc, e.MAC[:]),
				flows.Output(flows.Back)))
	}
	return all
}
