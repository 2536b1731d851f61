package reconcile

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// scopes holds what the control plane has said. A scope is watched for as long as an owner reads it.
type scopes struct {
	g       *graph
	watches map[transport.Scope]*watch
	// news names the watches whose inbox has something.
	news *events.Bus[*watch, struct{}]
	// subscribe feeds deliver until stop is called.
	subscribe func(s transport.Scope, deliver func(transport.Update)) (stop func())
}

type watch struct {
	// cell stands for known.
	cell
	known bool
	// unreadable says that it is not going to be known soon.
	unreadable atomic.Bool
	records    *table[string, transport.Record]
	inbox      *events.Bus[string, transport.Record]
}

func (s *scopes) read(v *view, scope transport.Scope) *watch {
	w := s.watches[scope]
	if w == nil {
		w = &watch{records: newTable[string, transport.Record](s.g), inbox: events.NewBus[string, transport.Record](nil)}
		stop := s.subscribe(scope, func(u transport.Update) {
			w.unreadable.Store(u.Unreadable)
			put := make(map[string]transport.Record, len(u.Put))
			for _, r := range u.Put {
				put[r.Key()] = r
			}
			w.inbox.Publish(events.Delta[string, transport.Record]{Snapshot: u.Snapshot, Put: put, Delete: u.Delete})
			s.news.Put(w, struct{}{})
		})
		w.release = func() {
			stop()
			delete(s.watches, scope)
		}
		s.watches[scope] = w
	}
	v.read(&w.cell)
	return w
}

// receive applies what has arrived.
func (s *scopes) receive() {
	for w := range s.news.Take().Put {
		d := w.inbox.Take()
		if !w.known && d.Snapshot {
			w.known = true
			s.g.touch(&w.cell)
		}
		if w.known {
			w.records.apply(d)
		}
	}
}

// expecting reports whether an answer that ports are prepared from is still to come.
func (s *scopes) expecting() bool {
	for scope, w := range s.watches {
		if !w.known && !w.unreadable.Load() && scope.Kind != transport.EndpointsScope {
			return true
		}
	}
	return false
}

// presence is the answer to a lookup. Only absent removes anything.
type presence uint8

const (
	unknown presence = iota
	absent
	present
)

// lookup returns the record of a scope that holds at most one.
func lookup[T transport.Record](v *view, s *scopes, kind transport.ScopeKind, id string) (T, presence) {
	w := s.read(v, transport.Scope{Kind: kind, ID: id})
	record, ok := w.records.at(v, id).(T)
	switch {
	case !w.known:
		return record, unknown
	case !ok:
		return record, absent
	}
	return record, present
}

// subscriber starts and stops watches in a goroutine of its own, so that the loop never waits for the transport.
type subscriber struct {
	transport transport.Transport
	wake      chan struct{}
	wanted    *events.Bus[*subscription, struct{}]
}

type subscription struct {
	scope   transport.Scope
	deliver func(transport.Update)
}

func newSubscriber(t transport.Transport) subscriber {
	wake := make(chan struct{}, 1)
	return subscriber{t, wake, events.NewBus[*subscription, struct{}](wake)}
}

func (s subscriber) subscribe(scope transport.Scope, deliver func(transport.Update)) (stop func()) {
	sub := &subscription{scope, deliver}
	s.wanted.Put(sub, struct{}{})
	return func() { s.wanted.Publish(events.Delta[*subscription, struct{}]{Delete: []*subscription{sub}}) }
}

func (s subscriber) run(ctx context.Context) {
	stops := map[*subscription]func(){}
	for {
		select {
		case <-ctx.Done():
			for _, stop := range stops {
				stop()
			}
			return
		case <-s.wake:
		}
		// Starting first lets a transport keep what a scope had, if it is dropped and wanted again at once.
		d := s.wanted.Take()
		for sub := range d.Put {
			stops[sub] = s.transport.Watch(sub.scope, sub.deliver)
		}
		for _, sub := range d.Delete {
			if stop := stops[sub]; stop != nil {
				delete(stops, sub)
				stop()
			}
		}
	}
}

// pause waits for d, and reports whether ctx is still going.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
