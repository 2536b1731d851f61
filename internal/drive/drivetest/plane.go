package drivetest

import (
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Scope returns the scope of that kind and id.
func Scope(kind transport.ScopeKind, id string) transport.Scope {
	return transport.Scope{Kind: kind, ID: id}
}

func (h *Host) subscribe(w *wish.Watch) (stop func()) {
	h.watches[w.Scope] = w
	h.tell(w.Scope, h.records.snapshot(w.Scope))
	return func() { delete(h.watches, w.Scope) }
}

func (h *Host) tell(scope transport.Scope, u transport.Update) {
	if w := h.watches[scope]; w != nil && !h.silent[scope] && !h.silent[transport.Scope{}] {
		h.inbox.Deliver(w, u)
	}
}

// Watched returns how many scopes the agent watches.
func (h *Host) Watched() int { return len(h.watches) }

// Put adds records to a scope, or replaces those with the same keys.
func (h *Host) Put(scope transport.Scope, records ...transport.Record) {
	for _, r := range records {
		h.records.put(scope, r)
	}
	h.tell(scope, transport.Update{Put: records})
	h.rest()
}

// Delete removes a record from a scope.
func (h *Host) Delete(scope transport.Scope, key string) {
	delete(h.records[scope], key)
	h.tell(scope, transport.Update{Delete: []string{key}})
	h.rest()
}

// ChangePort edits a port's record.
func (h *Host) ChangePort(id string, change func(*transport.Port)) {
	scope := Scope(transport.PortScope, id)
	port := h.records[scope][id].(transport.Port)
	change(&port)
	h.Put(scope, port)
}

// DeletePort deletes a port and its binding.
func (h *Host) DeletePort(id string) {
	h.Delete(Scope(transport.PortScope, id), id)
	h.Delete(wish.HostScope(), transport.Binding{Port: id}.Key())
}

// Silence keeps the control plane from saying anything of a scope. The zero scope stands for all.
func (h *Host) Silence(scope transport.Scope) { h.silent[scope] = true }

// Spoil tells the agent that a silent scope cannot be read, for that reason.
func (h *Host) Spoil(scope transport.Scope, problem string) {
	h.inbox.Deliver(h.watches[scope], transport.Update{Unreadable: true, Problem: problem})
	h.rest()
}

// Answer ends a Silence.
func (h *Host) Answer(scope transport.Scope) {
	delete(h.silent, scope)
	for watched := range h.watches {
		if scope == watched || scope == (transport.Scope{}) {
			h.tell(watched, h.records.snapshot(watched))
		}
	}
	h.rest()
}
