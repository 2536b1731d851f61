package drive

import (
	"time"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// phase is how far the agent has come with a bridge.
type phase uint8

const (
	// unread bridges have not had their flows read yet.
	unread phase = iota
	// held bridges were found with flows, and are left as they are while the data is read.
	held
	// owned bridges are kept equal to their set of flows.
	owned
)

// bridge is the planner's knowledge of a managed bridge.
type bridge struct {
	*wish.Bridge
	// row is the UUID of its Bridge row, or empty. With a new row it is a new bridge.
	row string
	// sw is nil while there is no connection.
	sw    Switch
	phase phase
	// early says that it was taken over while answers were still expected.
	early bool
	// refilled says that it was found empty, and that the lanes have been told.
	refilled bool
	// clashes counts the flows that are left out, and clashing holds their owners.
	clashes  int
	clashing map[*graph.Owner]flows.Flow
	// stale says that its flows must be read again.
	stale bool
	// synced says that it has been brought up to date at least once.
	synced bool
	// problem is why the switch refused its fixed flows. They are tried again at retryAt.
	problem string
	retryAt time.Time
	// cleanUpAt, if set, is when the remaining flows of the agent that was taken over from are to be removed.
	cleanUpAt time.Time
}

func (b *bridge) state() wish.BridgeState {
	return wish.BridgeState{
		Unread: b.phase == unread && b.row != "", Held: b.phase == held, Owned: b.phase == owned, Early: b.early, Problem: b.problem,
		Up: b.phase == owned && b.sw != nil && b.problem == "",
	}
}

// behind reports whether a bridge that should exist has yet to get its flows.
func (b *bridge) behind() bool { return !b.synced && (b.row != "" || b.Role != pipeline.PhysicalRole) }

// BridgeStatus is the state of one managed bridge. The fields are those of reconcile.BridgeStatus.
type BridgeStatus struct {
	Name, State, Problem string
	Flows                int
}

// The states of a bridge that others ask about.
const (
	Disconnected = "disconnected"
	Held         = "held"
	InSync       = "in sync"
)

// BridgeStatus returns the state of a managed bridge.
func (p *Planner) BridgeStatus(name string) BridgeStatus {
	b := p.bridge(name)
	s := BridgeStatus{Name: name, State: InSync, Problem: b.problem, Flows: b.Flows.Len()}
	switch {
	case b.row == "":
		s.State = "missing"
	case b.sw == nil:
		s.State = Disconnected
	case b.problem != "":
		s.State = "failed"
	case b.phase == held:
		s.State = Held
	case b.phase == unread || b.stale || !b.synced:
		s.State = "syncing"
	}
	return s
}

// mayWrite reports whether the next batch brings the bridge up to date.
func (b *bridge) mayWrite(now time.Time) bool {
	return b.phase == owned && b.sw != nil && !now.Before(b.retryAt)
}
