package pipeline

import "github.com/ovsagentd/ovsagentd/pkg/flows"

// Hook is a named point on a frame's way through br-int, with a range of table numbers. Any feature may declare a
// table in that range. Frames pass the declared tables in order, and then go on their way, so the features on either
// side need not know who is in between. A Hook's value is its first table.
type Hook Table

// The hooks.
const (
	// Requests sees the requests from a port that the agent may answer itself.
	Requests Hook = 105
	// Arrived sees the frames from other hosts.
	Arrived Hook = 116
	// Accepted sees the frames that their sender may send.
	Accepted Hook = 119
	// Admitted sees the unicast frames that their receiver may have.
	Admitted Hook = 150
	// Leaving sees the frames for other hosts.
	Leaving Hook = 160
)

// hookRange says where a hook ends, and what follows it.
type hookRange struct {
	hook Hook
	name string
	last Table
	exit []flows.Action
	next []Table
}

func hooks() []hookRange {
	return []hookRange{
		{Requests, "Requests", 108, []flows.Action{Accepted.Goto()}, []Table{Accepted.Table()}},
		{Arrived, "Arrived", 116, []flows.Action{Learn.Goto()}, []Table{Learn}},
		{Accepted, "Accepted", 123, []flows.Action{Learn.Goto()}, []Table{Learn}},
		{Admitted, "Admitted", 151, []flows.Action{Commit.Run(), Output.Goto()}, []Table{Commit, Output}},
		{Leaving, "Leaving", 160, []flows.Action{ToUplink.Goto()}, []Table{ToUplink}},
	}
}

// Table returns the hook's first table.
func (h Hook) Table() Table { return Table(h) }

// Goto sends a frame through the hook, and on from there.
func (h Hook) Goto() flows.Action { return h.Table().Goto() }

// Run is Goto as a subroutine.
func (h Hook) Run() flows.Action { return h.Table().Run() }
