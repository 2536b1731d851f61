// Package pipeline is what the features' flows have in common: the tables and hooks at which features meet, the
// registers, and the record of numbers that is kept on the switch. It does no I/O.
//
// All tables are numbered from 100, above those of Neutron's agent, and are entered from table 0 above its
// priorities. After a rollback this pipeline therefore works on, whole, until that agent removes the entry flows.
package pipeline

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Table is the number of a flow table. Each is declared in a Layout by the one feature that owns it.
type Table uint8

// Entry is the first table of every bridge.
const Entry Table = 0

// The tables of br-int that more than one feature knows. Frames are untagged from Classify to the output, and their
// segment is in RegVLAN. docs/contributing/flows.md describes all tables.
const (
	Classify         Table = 100
	Source           Table = 101
	Unowned          Table = 102
	Owned            Table = 103
	Claims           Table = 104
	BeforeTracking   Table = 109
	EgressState      Table = 110
	EgressProfile    Table = 111
	FromRouter       Table = 117
	EgressBandwidth  Table = 120
	EgressPackets    Table = 121
	Learn            Table = 124
	Forward          Table = 130
	Multicast        Table = 135
	Snooped          Table = 136
	Flood            Table = 137
	Ingress          Table = 140
	IngressProfile   Table = 142
	IngressBandwidth Table = 150
	IngressPackets   Table = 151
	Commit           Table = 152
	Output           Table = 153
	ToUplink         Table = 161
	SnoopingMode     Table = 170
	Overheard        Table = 171
	Reply            Table = 174
	Registry         Table = 200
)

// The tables of br-tun that more than one feature knows. TunnelLearn learns which host a MAC is behind, and TunnelRemote
// has the result.
const (
	TunnelRemote Table = 102
	TunnelLearn  Table = 112
)

// Priorities.
const (
	Lowest  = 0
	Low     = 10
	Normal  = 50
	High    = 70
	Highest = 90
	// Entering is that of the flows in table 0.
	Entering = 1000
)

// Flow returns a flow of t that drops what it matches, until it is given actions.
func (t Table) Flow(priority uint16, m ...flows.Match) flows.Flow {
	return flows.New(uint8(t), priority, m...)
}

// Each returns a flow for every one of packets, which also has to meet one more condition.
func (t Table) Each(priority uint16, packets []match.Packet, also flows.Match, actions ...flows.Action) []flows.Flow {
	var all []flows.Flow
	for _, p := range packets {
		all = append(all, t.Flow(priority, p.And(also)...).Do(actions...))
	}
	return all
}

// Always is the condition that every packet meets.
func Always() flows.Match { return flows.Match{} }

// Goto continues in t, after the flow's other actions. It can only lead to a higher number.
func (t Table) Goto() flows.Action { return flows.Goto(uint8(t)) }

// Run runs t as a subroutine.
func (t Table) Run() flows.Action { return flows.Resubmit(uint8(t)) }

// Untag removes the tag that match.Tagged(id) matched.
func Untag(id uint16) flows.Action {
	if id == 0 {
		return flows.Action{}
	}
	return flows.PopVLAN()
}

// OutputTagged sends the frame under a tag, or with id 0 under none, and leaves it as it was.
func OutputTagged(port flows.OFPort, id uint16) flows.Action {
	if id == 0 {
		return flows.Output(port)
	}
	return flows.Sequence(flows.PushVLAN(id), flows.Output(port), flows.PopVLAN())
}
