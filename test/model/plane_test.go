package model_test

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// plane is a transport.Transport in memory. It delivers at once, except in the scopes that are withheld, and so can
// take every liberty that the contract allows: any delay, any order across scopes, repeats and new snapshots.
type plane struct {
	mu       sync.Mutex
	records  map[transport.Scope]map[string]transport.Record
	watches  map[*watch]struct{}
	withheld map[transport.Scope]bool
	// unreadable holds the withheld scopes that say so to a new watch.
	unreadable map[transport.Scope]bool
	offline    bool
	reported   map[string]transport.PortStatus
}

type watch struct {
	scope   transport.Scope
	deliver func(transport.Update)
	pending []transport.Update
	last    transport.Update
}

type offlineError struct{}

func (offlineError) Error() string { return "the control plane is out of reach" }

func newPlane() *plane {
	return &plane{
		records: map[transport.Scope]map[string]transport.Record{}, watches: map[*watch]struct{}{},
		withheld: map[transport.Scope]bool{}, unreadable: map[transport.Scope]bool{}, reported: map[string]transport.PortStatus{},
	}
}

// Watch implements transport.Transport.
func (p *plane) Watch(s transport.Scope, deliver func(transport.Update)) (stop func()) {
	w := &watch{scope: s, deliver: deliver}
	p.change(func() {
		p.watches[w] = struct{}{}
		if p.unreadable[s] && p.withheld[s] && !p.offline {
			deliver(transport.Update{Unreadable: true, Problem: s.String() + " is damaged"})
		}
		w.pending = []transport.Update{p.snapshot(s)}
	})
	return func() { p.change(func() { delete(p.watches, w) }) }
}

// Report implements transport.Transport.
func (p *plane) Report(_ context.Context, s transport.Status) ([]string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.offline {
		return nil, offlineError{}
	}
	for _, port := range s.Ports {
		if p.reported[port.ID] = port; port.Gone {
			delete(p.reported, port.ID)
		}
	}
	return nil, nil
}

// change runs fn, and then delivers whatever may be delivered.
func (p *plane) change(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
	for w := range p.watches {
		for len(w.pending) > 0 && !p.offline && !p.withheld[w.scope] {
			w.advance()
		}
	}
}

func (w *watch) advance() {
	if len(w.pending) > 0 {
		w.last, w.pending = w.pending[0], w.pending[1:]
		w.deliver(w.last)
	}
}

func (p *plane) snapshot(s transport.Scope) transport.Update {
	return transport.Update{Snapshot: true, Put: slices.Collect(maps.Values(p.records[s]))}
}

func (p *plane) eachWatch(s transport.Scope, fn func(*watch)) {
	for w := range p.watches {
		if w.scope == s {
			fn(w)
		}
	}
}

func (p *plane) put(s transport.Scope, r transport.Record) {
	p.change(func() {
		if p.records[s] == nil {
			p.records[s] = map[string]transport.Record{}
		}
		p.records[s][r.Key()] = r
		p.eachWatch(s, func(w *watch) { w.pending = append(w.pending, transport.Update{Put: []transport.Record{r}}) })
	})
}

func (p *plane) remove(s transport.Scope, r transport.Record) {
	p.change(func() {
		delete(p.records[s], r.Key())
		p.eachWatch(s, func(w *watch) { w.pending = append(w.pending, transport.Update{Delete: []string{r.Key()}}) })
	})
}

func (p *plane) withhold(s transport.Scope) { p.change(func() { p.withheld[s] = true }) }
func (p *plane) release(s transport.Scope)  { p.change(func() { delete(p.withheld, s) }) }
func (p *plane) disconnect()                { p.change(func() { p.offline = true }) }

// damage is withhold for a record that cannot be read.
func (p *plane) damage(s transport.Scope) {
	p.change(func() { p.withheld[s], p.unreadable[s] = true, true })
}

// delivers reports whether the scopes' changes reach the agent at once.
func (p *plane) delivers(scopes ...transport.Scope) (all bool) {
	p.change(func() {
		all = !p.offline && !slices.ContainsFunc(scopes, func(s transport.Scope) bool { return p.withheld[s] })
	})
	return all
}

// recordsOf returns a scope's present records of one type.
func recordsOf[R transport.Record](p *plane, s transport.Scope) (all []R) {
	p.change(func() {
		for _, record := range p.records[s] {
			if r, ok := record.(R); ok {
				all = append(all, r)
			}
		}
	})
	return all
}

// trickle delivers the oldest update that a scope is owed.
func (p *plane) trickle(s transport.Scope) { p.change(func() { p.eachWatch(s, (*watch).advance) }) }

// repeat delivers a scope's last update again.
func (p *plane) repeat(s transport.Scope) {
	p.change(func() { p.eachWatch(s, func(w *watch) { w.deliver(w.last) }) })
}

// resnapshot replaces what a scope is owed by its present contents.
func (p *plane) resnapshot(s transport.Scope) {
	p.change(func() { p.eachWatch(s, func(w *watch) { w.pending = []transport.Update{p.snapshot(s)} }) })
}

// reconnect ends an outage, whose updates are lost, with a snapshot of every scope.
func (p *plane) reconnect() {
	p.change(func() {
		p.offline = false
		for w := range p.watches {
			w.pending = []transport.Update{p.snapshot(w.scope)}
		}
	})
}

// catchUp delivers everything that is owed, update by update.
func (p *plane) catchUp() {
	p.change(func() {
		p.offline = false
		clear(p.withheld)
		clear(p.unreadable)
	})
}

// copy returns a plane with the same records and no past.
func (p *plane) copy() *plane {
	fresh := newPlane()
	p.change(func() {
		for s, records := range p.records {
			fresh.records[s] = maps.Clone(records)
		}
	})
	return fresh
}

// view returns the port states that were last reported, and the scopes being watched.
func (p *plane) view() (ports map[string]transport.PortStatus, scopes []string) {
	p.change(func() {
		ports = maps.Clone(p.reported)
		for w := range p.watches {
			scopes = append(scopes, w.scope.String())
		}
	})
	slices.Sort(scopes)
	return ports, scopes
}
