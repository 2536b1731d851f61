package igmp

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// The tables that only this feature knows.
const (
	listTable   pipeline.Table = 172
	memberTable pipeline.Table = 173
)

// regMode holds the Mode until the way of a frame is chosen. regGroup then holds the address of the List being sent.
const regMode, regGroup = pipeline.RegBucket, pipeline.RegBucket

// maxMembers is the longest list that is kept in flows. A longer one is flooded.
const maxMembers = 500

// Mode says how far the lists can be trusted. The switch keeps it for ModeLifetime, so that with the agent stopped,
// when nobody hears who joins, it floods all multicast.
type Mode uint8

const (
	flooding Mode = iota
	// Learning floods the groups, and keeps the reports from other members.
	Learning
	// Snooping follows the lists.
	Snooping
)

// ModeLifetime is how long the switch keeps a Mode.
const ModeLifetime = 6 * time.Second

// Set returns the actions that put the switch in the mode, whatever frame they are applied to.
func (m Mode) Set() flows.Action {
	const maxFlows = 8 // There is one, but the switch counts a flow that is being replaced.
	return flows.Sequence(flows.Load(regMode, uint64(m)), flows.Learn(flows.Learning{
		Group: uint64(pipeline.KeyOf("IGMP mode")), Table: uint8(pipeline.SnoopingMode), Priority: pipeline.Normal,
		Seconds: uint16(ModeLifetime / time.Second), Max: maxFlows, Load: []flows.Copy{{From: regMode, To: regMode}},
	}))
}

func (m Mode) is() flows.Match { return flows.Eq(regMode, uint64(m)) }

func tables() []pipeline.Declaration {
	type next = []pipeline.Table
	return []pipeline.Declaration{{
		Table: pipeline.Snooped, Name: "Snooped", Does: "With IGMP snooping, chooses the lists of an IPv4 group or an IGMP report",
		Default: pipeline.Otherwise("Flooded", flood()), Next: next{pipeline.Multicast, listTable},
	}, {
		Table: pipeline.SnoopingMode, Name: "Snooping mode", Does: "Says whether the agent is snooping, by a flow that expires when it stops",
		Default: pipeline.Otherwise("It is not", flows.Load(regMode, uint64(flooding))),
	}, {
		Table: pipeline.Overheard, Name: "Overheard", Does: "Sends the agent a copy of IGMP and PIM, through a meter",
		Default: pipeline.Return(),
	}, {
		Table: listTable, Name: "Group", Does: "Asks each profile of a list's members whether they may have the packet",
		Default: pipeline.Return(), Next: next{pipeline.IngressProfile, memberTable, pipeline.Leaving.Table()},
		Dropped: "IGMP snooping: nobody who may have it has joined the group",
	}, {
		Table: memberTable, Name: "Members", Does: "Sends it to the members with that profile",
		Default: pipeline.Return(), Next: next{pipeline.Output},
	}}
}

// flood has a frame take the way that it would without snooping.
func flood() flows.Action { return flows.Sequence(pipeline.Snoop.Raise(), pipeline.Multicast.Run()) }

func toGroups(prefix string) match.Packet {
	return match.Packet{match.IPv4().Is(), flows.InPrefix(flows.IPv4Dst, netip.MustParsePrefix(prefix))}
}

func groupNumber(group netip.Addr) uint64 { return uint64(binary.BigEndian.Uint32(group.AsSlice())) }

// send has the listeners on some lists of the frame's segment get it.
func send(groups ...netip.Addr) flows.Action {
	actions := []flows.Action{pipeline.Tracked.Lower(), pipeline.Asking.Raise()}
	for _, g := range groups {
		actions = append(actions, flows.Load(regGroup, groupNumber(g)), listTable.Run())
	}
	return flows.Sequence(actions...)
}

func fixedFlows() []flows.Flow {
	arriving, igmp := match.Packet{pipeline.Snoop.Off(), flows.Masked(flows.EthDst, 0x01005e<<24, 0xffffff<<24)}, match.IGMP()
	pim := toGroups("224.0.0.13/32").And(flows.Eq(flows.IPProto, protocolPIM))
	generalQuery := toGroups("224.0.0.1/32")
	snooped := pipeline.Snooped
	return slices.Concat(
		pipeline.Multicast.Each(pipeline.Highest+1, []match.Packet{arriving.And(igmp...), arriving.And(pim...)}, pipeline.Always(),
			pipeline.Overheard.Run(), pipeline.SnoopingMode.Run(), snooped.Goto()),
		[]flows.Flow{
			pipeline.Multicast.Flow(pipeline.Highest, arriving.And(toGroups("224.0.0.0/4")...)...).Do(pipeline.SnoopingMode.Run(), snooped.Goto()),
			snooped.Flow(pipeline.Highest+1, flooding.is()).Do(flood()),
			snooped.Flow(pipeline.Highest, generalQuery...).Do(flood()),
			snooped.Flow(pipeline.High+2, igmp...).Do(send(allRouters())),
			snooped.Flow(pipeline.High+1, Learning.is()).Do(flood()),
			// Guests do not report the groups of the link itself.
			snooped.Flow(pipeline.High, toGroups("224.0.0.0/24")...).Do(flood()),
		})
}

// unregistered sends a segment's groups that nobody has joined only to those who get every group.
func unregistered(vlan pipeline.VLAN) flows.Flow {
	return pipeline.Snooped.Flow(pipeline.Low, vlan.Is()).Do(send(everyGroup()))
}

// hear sends the agent what a listener says.
func hear(l Listener, meter uint32) flows.Flow {
	return pipeline.Overheard.Flow(pipeline.Normal, l.VLAN.Is(), l.Port.In(pipeline.RegPort)).Do(flows.ToController(meter))
}

// floodInstead floods whatever a list would be sent.
func floodInstead(l List) flows.Flow {
	switch l.Group {
	case allRouters():
		return pipeline.Snooped.Flow(pipeline.High+3, match.IGMP().And(l.VLAN.Is())...).Do(flood())
	case everyGroup():
		return pipeline.Snooped.Flow(pipeline.Normal+1, l.VLAN.Is()).Do(flood())
	}
	return groupFlow(l).Do(flood())
}

func groupFlow(l List) flows.Flow {
	return pipeline.Snooped.Flow(pipeline.Normal, l.VLAN.Is(), match.IPv4().Is(), match.Address(flows.IPv4Dst, l.Group))
}

// memberFlows returns a listener's share of a list. Members with one profile share one run of its rules.
func memberFlows(l List, port pipeline.Key, r Receiver) []flows.Flow {
	on := match.Packet{l.VLAN.Is(), flows.Eq(regGroup, groupNumber(l.Group))}
	list := listTable.Flow(pipeline.Normal, on...)
	if port == pipeline.UplinkKey {
		return []flows.Flow{list.Also(pipeline.CopyToUplink())}
	}
	profile, ask := pipeline.UnfilteredPorts, pipeline.Allowed.Raise()
	if r.Profile != 0 && l.Group != allRouters() { // IGMP needs no rule.
		profile, ask = r.Profile, flows.Sequence(pipeline.Allowed.Lower(), pipeline.IngressProfile.Run())
	}
	var subport flows.Action
	if r.Plug.Tag != 0 {
		subport = pipeline.Subport.Raise()
	}
	return []flows.Flow{
		list.Also(profile.Load(pipeline.RegProfile), ask, memberTable.Run()),
		memberTable.Flow(pipeline.Normal, on.And(profile.In(pipeline.RegProfile), pipeline.Allowed.On())...).Also(flows.Clone(
			subport, flows.Load(pipeline.RegOut, uint64(r.Plug.OFPort)), port.Load(pipeline.RegPort), pipeline.Output.Run())),
	}
}

// Deliver returns the actions that take a frame of the agent's to a listener.
func Deliver(l Listener, r Receiver) flows.Action {
	if l.isUplink() {
		return flows.Clone(l.VLAN.Load(), pipeline.ToUplink.Run())
	}
	return r.Plug.Output()
}
