package neutron

import (
	"github.com/ovsagentd/ovsagentd/internal/recordset"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// view turns answers into the records of one watched scope.
//
// Most records are computed together, and again whenever an answer that the view read changes. A scope that grows
// with the cloud, such as a group's members, also has an answer of ports. Each of those ports contributes its records
// separately, so that a change to one port costs only that port.
type view struct {
	scope    transport.Scope
	watchers map[*watcher]struct{}
	records  recordset.Set

	// reads has the answers that the view has read, with true for those that it cannot deliver anything without.
	reads map[*answer]bool
	// ports is the answer whose ports each contribute records, or nil.
	ports *answer
	// unlocated has the active ports whose host has no known tunnel address. The first snapshot waits until
	// l2population has said where they are.
	unlocated map[ref]struct{}
	// refetchedForSegment is the last segment that a port's network lacked, and was pulled again for.
	refetchedForSegment string

	// dirty says that the records which belong to no one port must be computed again, and dirtyPorts which ports'.
	dirty      bool
	dirtyPorts map[ref]struct{}
}

// scopeSource names, in view.records, the records that belong to no one port. A port's source is its id.
const scopeSource = ""

type watcher struct {
	deliver     func(transport.Update)
	hasSnapshot bool
	// problem is the last reason that it was given for having no snapshot.
	problem string
}

// delivery is an update on its way to a watcher.
type delivery struct {
	to     *watcher
	update transport.Update
}

func newView(s transport.Scope) *view {
	return &view{
		scope: s, dirty: true, unlocated: map[ref]struct{}{},
		watchers: map[*watcher]struct{}{}, reads: map[*answer]bool{}, dirtyPorts: map[ref]struct{}{},
	}
}

// known reports whether every required answer is known. If not, problem says why one cannot be read, if that is so.
func (v *view) known() (known bool, problem string) {
	known = true
	for a, required := range v.reads {
		if required && !a.known {
			known, problem = false, max(problem, a.problem)
		}
	}
	return known, problem
}

// appendDeliveries adds a snapshot for each new watcher and the net change for the others. While something is
// unknown, new watchers hear only of what is unreadable, and the others keep what they have.
func (v *view) appendDeliveries(out []delivery) []delivery {
	if known, problem := v.known(); !known {
		for w := range v.watchers {
			if !w.hasSnapshot && problem != "" && problem != w.problem {
				w.problem = problem
				out = append(out, delivery{w, transport.Update{Unreadable: true, Problem: problem}})
			}
		}
		return out
	}
	change := v.records.Changes()
	for w := range v.watchers {
		switch {
		case !w.hasSnapshot && len(v.unlocated) == 0:
			w.hasSnapshot = true
			out = append(out, delivery{w, v.records.Snapshot()})
		case w.hasSnapshot && len(change.Put)+len(change.Delete) > 0:
			out = append(out, delivery{w, change})
		}
	}
	return out
}
