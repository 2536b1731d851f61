package pipeline

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// How long a learned MAC is remembered, and how many one port or one segment's uplink may teach.
const (
	LearnSeconds   = 300
	LearnPerPort   = 4096
	LearnPerUplink = 50000
)

// announcementSeconds is how long, after a MAC's announcement, only another announcement can move it. The switch counts
// forwarded frames up to half a second late, and learns from them again. The last frames from the MAC's old place would
// so undo the one broadcast from its new place.
const announcementSeconds = 2

// Follower learns where the MAC of a port's record really is.
type Follower struct {
	VLAN VLAN
	MAC  transport.MAC
	// Home stands for the place that the record gives the MAC. When it changes, all that was learned is forgotten.
	Home Key
	// In is the subroutine that learns, and Into the table that gets the learned flow, at priority Low+2.
	In, Into Table
	// Load is what the learned flow writes.
	Load []flows.Copy
}

// Flows returns the flows that learn.
func (f Follower) Flows() []flows.Flow {
	const maxFlows = 8 // The switch also counts a flow that is being replaced.
	group := uint64(KeyOf("follow", string(f.MAC[:]))^f.Home)<<12 | uint64(f.VLAN)
	seen := flows.Learn(flows.Learning{
		Group: group, Table: uint8(f.Into), Priority: Low + 2, Seconds: LearnSeconds, Max: maxFlows, Match: LearnedDestination(), Load: f.Load,
	})
	from := match.Packet{f.VLAN.Is(), match.FromMAC(f.MAC)}
	all := []flows.Flow{f.In.Flow(Normal+1, from...).Do(seen)}
	for _, announcement := range Announcements() {
		all = append(all, f.In.Flow(Normal+3, from.And(announcement...)...).Do(seen, Settle(group, f.In, Normal+2, maxFlows)))
	}
	return all
}

// Announcements returns the frames by which a MAC tells its new place: those to all stations, or to all IPv6 nodes.
func Announcements() []match.Packet {
	return []match.Packet{{match.ToMAC(transport.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff})}, {match.ToMAC(transport.MAC{0x33, 0x33, 5: 1})}}
}

// Settle learns a flow without actions for the sender's MAC, which for a moment hides the one that learns from any frame.
func Settle(group uint64, in Table, priority uint16, maxFlows uint32) flows.Action {
	return flows.Learn(flows.Learning{
		Group: group, Table: uint8(in), Priority: priority, Seconds: announcementSeconds, Max: maxFlows,
		Match: []flows.Copy{{From: RegVLAN, To: RegVLAN}, {From: flows.EthSrc, To: flows.EthSrc}},
	})
}

// LearnedDestination makes a learned flow match the frames for the sender's MAC, on its segment.
func LearnedDestination() []flows.Copy {
	return []flows.Copy{{From: RegVLAN, To: RegVLAN}, {From: flows.EthSrc, To: flows.EthDst}}
}

// LearnedPeer is what a flow that br-tun learns writes. It can outlast its host's place on the network, so it also puts
// the host in the tunnel source, where the check of peers looks. The port sets the real source.
func LearnedPeer(underlay netip.Addr) []flows.Copy {
	f := match.FamilyOf(underlay)
	return []flows.Copy{{From: f.TunnelSrc, To: f.TunnelDst}, {From: f.TunnelSrc, To: f.TunnelSrc}}
}
