package l2

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// A flood list is split into buckets, each of which is one flow. A plug then rewrites a short flow, and no flow outgrows
// an OpenFlow message. Ports are put in buckets by their ofport, and subports by their key.
const (
	portsPerBucket     = 32
	subportBuckets     = 64
	firstSubportBucket = 1 << 16
)

// The switch gives up on a frame once its datapath actions pass 64 KB. floodBytes leaves some of that for actions
// other than the copies, and the rest are the sizes of one copy, on the datapath where each is largest.
const (
	floodBytes    = 64_000
	portBytes     = 8
	subportBytes  = 20
	ipv4PeerBytes = 84
	ipv6PeerBytes = 104
)

// floodRoom says what a segment's broadcasts have no room for. The zero value is that all fit.
type floodRoom struct {
	// tooMany says that the copies exceed floodBytes.
	tooMany bool
	// droppedBuckets is how many buckets of subports are left out. The switch would otherwise drop the frame for all
	// ports. It makes the copies for peers last, and keeps those that fit.
	droppedBuckets uint64
}

// reconcileFloodRoom weighs a segment's broadcast. Its result seldom changes, so a plug does not rerun the other ports.
func (f *Feature) reconcileFloodRoom(v *wish.View, vlan pipeline.VLAN, _ floodRoom) floodRoom {
	count := func(to wish.FloodReceiver) int { return f.Floods.Count(v, wish.FloodCopy{VLAN: vlan, To: to}) }
	ports, subports := count(wish.ToPort)*portBytes, count(wish.ToSubport)*subportBytes
	peers := count(wish.ToIPv4Peer)*ipv4PeerBytes + count(wish.ToIPv6Peer)*ipv6PeerBytes
	room := floodRoom{tooMany: ports+subports+peers > floodBytes}
	if ports+subports > floodBytes && subports > 0 {
		const spare = 2 // Buckets are only about equal in size.
		kept := max(0, subportBuckets*(floodBytes-ports)/subports-spare)
		room.droppedBuckets = uint64(subportBuckets - kept)
	}
	return room
}

// joinFloods returns a port's share of the flood lists. Its condition says if broadcasts do not reach everybody.
func (f *Feature) joinFloods(v *wish.View, p openPort) ([]flows.Flow, wish.Condition) {
	const why = ": its network has too many ports, subports and peers on this host"
	receiver, bucket := wish.ToPort, uint64(p.at.OFPort)/portsPerBucket
	if p.at.Tag != 0 {
		receiver, bucket = wish.ToSubport, firstSubportBucket+uint64(p.Key)%subportBuckets
	}
	f.Floods.Offer(v, wish.FloodCopy{VLAN: p.VLAN, To: receiver}, struct{}{})
	switch room := f.floodRooms.Keep(v, p.VLAN); {
	case receiver == wish.ToSubport && bucket < firstSubportBucket+room.droppedBuckets:
		return nil, wish.UpWithout("it gets no broadcasts" + why)
	case room.tooMany:
		return p.floodLists(bucket), wish.UpWithout("its broadcasts may not reach everybody" + why)
	}
	return p.floodLists(bucket), wish.Up()
}

func (p openPort) floodLists(bucket uint64) []flows.Flow {
	lists := []pipeline.Key{pipeline.EveryPort, pipeline.UnfilteredPorts}
	if p.Filtered {
		lists[1] = p.Profile
	} else if !p.Secured {
		lists = append(lists, pipeline.UnsecuredPorts)
	}
	send := p.at.Output()
	if p.sharesDevice || p.Gated {
		send = flows.Clone(p.Key.Load(pipeline.RegPort), pipeline.Output.Run())
	}
	var all []flows.Flow
	for _, list := range lists {
		on := match.Packet{p.VLAN.Is(), list.In(pipeline.RegList)}
		all = append(all,
			pipeline.Flood.Flow(pipeline.Normal, on...).Also(flows.Load(pipeline.RegBucket, bucket), floodBucket.Run()),
			floodBucket.Flow(pipeline.Normal, on.And(flows.Eq(pipeline.RegBucket, bucket))...).Also(send))
	}
	return all
}
