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
	tunRemote                   = pipeline.TunnelRemote
	tunSend      pipeline.Table = 103
	tunFlood     pipeline.Table = 104
	tunRecorded  pipeline.Table = 105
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
		Table: tunResponder, Name: "Responder", Does: "Answers ARP requests for the remote addresses that cannot be elsewhere",
		Default: pipeline.Otherwise("Passes on", tunOut.Goto()), Next: next{tunOut},
	}, {
		Table: tunOut, Name: "Out", Does: "Turns the local VLAN into the tunnel key",
		Default: pipeline.Drop(), Next: next{tunRemote, tunPeers, tunSend, tunRecorded}, Dropped: "the network has no tunnel yet",
	}, {
		Table: tunRemote, Name: "Remote", Does: "Sets the peer of a MAC that cannot move, or else where it was seen, or else where its record says",
		Default: pipeline.Return(),
	}, {
		Table: tunSend, Name: "Send", Does: "Outputs to that peer, or sends each bucket of the network's peers",
		Default: pipeline.Drop(), Next: next{tunFlood},
		Dropped: "no port here has the destination MAC, and no other host is on the network",
	}, {
		Table: tunFlood, Name: "Flood bucket", Does: "Outputs to some of the network's peers", Default: pipeline.Return(),
	}, {
		Table: tunRecorded, Name: "Recorded", Does: "Outputs a copy of what a local port got, if the MAC is a secured remote port's",
		Default: pipeline.Drop(),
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
		tunSend.Flow(pipeline.High, pipeline.PeerKnown.On()).Do(flows.OutputTo(pipeline.RegOut)),
		tunRecorded.Flow(pipeline.Normal, pipeline.PeerKnown.On()).Do(flows.OutputTo(pipeline.RegOut)))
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
	key, fromHere := uint64(s.ID), match.Packet{match.Tagged(uint16(s.VLAN))}
	findPeer := flows.Sequence(
		flows.PopVLAN(), s.VLAN.Load(), flows.Load(flows.TunID, key), flows.Load(pipeline.RegOut, uint64(s.Tunnel)),
		s.kind().Load(regTunnelType), tunRemote.Run())
	return []flows.Flow{
		tunOut.Flow(pipeline.Normal, fromHere...).Do(findPeer, tunPeers.Run(), tunSend.Goto()),
		tunOut.Flow(pipeline.High, fromHere.And(flows.Eq(flows.VLANPCP, secondCopy))...).Do(findPeer, tunRecorded.Goto()),
		tunIn.Flow(pipeline.Normal, pipeline.PeerKnown.On(), s.kind().In(regTunnelType), flows.Eq(flows.TunID, key), match.Tagged(0)).Do(
			s.VLAN.Load(), tunLearn.Run(), pipeline.OutputTagged(s.Patch, uint16(s.VLAN))),
		tunLearn.Flow(pipeline.Normal, s.VLAN.Is()).Do(flows.Learn(flows.Learning{
			Group: uint64(s.kind())<<44 | key<<12 | uint64(s.VLAN), Table: uint8(tunRemote), Priority: pipeline.Low,
			Seconds: pipeline.LearnSeconds, Max: pipeline.LearnPerUplink,
			Match: pipeline.LearnedDestination(), Load: pipeline.LearnedPeer(s.LocalIP),
		})),
	}
}

// secondCopy is the 802.1p priority that marks, between br-int and br-tun, a frame that a local port has got already.
const secondCopy = 1

// offerSecondCopy has br-int pass such frames of a segment to br-tun, which alone knows the remote ports' MACs.
func offerSecondCopy(vlan pipeline.VLAN, patch flows.OFPort) flows.Flow {
	return pipeline.ToUplink.Flow(pipeline.Highest, vlan.Is(), pipeline.Delivered.On()).
		Do(flows.PushVLAN(uint16(vlan)), flows.Load(flows.VLANPCP, secondCopy), flows.Output(patch))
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
