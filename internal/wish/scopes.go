package wish

import (
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Scopes holds what the control plane has said. A scope is watched for as long as an owner reads it.
type Scopes struct {
	// Subscribe starts feeding a watch, and returns how to stop. The driver sets it.
	Subscribe func(*Watch) (stop func())

	g       *graph.Graph
	watches map[transport.Scope]*Watch
}

func newScopes(g *graph.Graph) *Scopes { return &Scopes{g: g, watches: map[transport.Scope]*Watch{}} }

// Watch is one scope.
type Watch struct {
	Scope transport.Scope
	// Known says that the control plane has answered.
	Known bool
	// Unreadable says that it is not going to be known until somebody mends a record.
	Unreadable bool
	// Problem goes with Unreadable, and may name that record.
	Problem string
	// Records is keyed by each record's Key.
	Records *graph.Table[string, transport.Record]
	// Cell stands for Known, Unreadable and Problem.
	Cell graph.Cell
}

// Read returns a scope, and makes the owner run again when it becomes known.
func (s *Scopes) Read(v *View, scope transport.Scope) *Watch {
	w := s.watches[scope]
	if w == nil {
		w = &Watch{Scope: scope, Records: graph.NewTable[string, transport.Record](s.g)}
		stop := s.Subscribe(w)
		w.Cell.Release = func() {
			stop()
			delete(s.watches, scope)
		}
		s.watches[scope] = w
	}
	v.Read(&w.Cell)
	return w
}

// Peek returns the watched scopes without recording a read. The caller must not change the map.
func (s *Scopes) Peek() map[transport.Scope]*Watch { return s.watches }

// Lack returns the condition of what needs a scope that is not known.
func (s *Scopes) Lack(v *View, scope transport.Scope) Condition {
	w := s.Read(v, scope)
	c := Waiting(scope.String())
	if c.Unreadable = w.Unreadable; w.Problem != "" {
		c.Reason += " (" + w.Problem + ")"
	}
	return c
}

// News is what has been said of one scope.
type News struct {
	events.Delta[string, transport.Record]
	Unreadable bool
	Problem    string
}

// Apply takes in the news of w. Those before the first snapshot change no record.
func (s *Scopes) Apply(w *Watch, n News) {
	switch {
	case w.Known:
	case n.Snapshot:
		w.Known, w.Unreadable, w.Problem = true, false, ""
		s.g.Touch(&w.Cell)
	case n.Unreadable:
		w.Unreadable, w.Problem = true, n.Problem
		s.g.Touch(&w.Cell)
	}
	if w.Known {
		w.Records.Apply(n.Delta)
	}
}

// Presence is the answer to a lookup. Only Absent removes anything, and no timer turns Unknown into it.
type Presence uint8

// The answers.
const (
	Unknown Presence = iota
	Absent
	Present
)

// Lookup returns the record of a scope that holds at most one.
func Lookup[T transport.Record](v *View, h *Host, kind transport.ScopeKind, id string) (T, Presence) {
	w := h.Scopes.Read(v, transport.Scope{Kind: kind, ID: id})
	record, ok := w.Records.At(v, id).(T)
	switch {
	case !w.Known:
		return record, Unknown
	case !ok:
		return record, Absent
	}
	return record, Present
}

// PortAndNetwork returns a port's latest record and its network's, and whether both are there to be wired.
func (h *Host) PortAndNetwork(v *View, id string) (transport.Port, transport.Network, bool) {
	port, found := Lookup[transport.Port](v, h, transport.PortScope, id)
	if found != Present || port.Problem != "" {
		return port, transport.Network{}, false
	}
	network, found := Lookup[transport.Network](v, h, transport.NetworkScope, port.Network)
	return port, network, found == Present
}

// HostScope returns the scope of this host's bindings.
func HostScope() transport.Scope { return transport.Scope{Kind: transport.HostScope} }

// EndpointsScope returns the scope of the other hosts' part of a network.
func EndpointsScope(network string) transport.Scope {
	return transport.Scope{Kind: transport.EndpointsScope, ID: network}
}

// Version returns the revision of a scope's single record, as a port reports it.
func Version(kind transport.ScopeKind, id string, revision uint64) transport.Version {
	return transport.Version{Scope: transport.Scope{Kind: kind, ID: id}, Revision: revision}
}
