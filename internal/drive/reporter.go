package drive

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// reporter tells the control plane the latest states, off the wiring path and with one report in flight.
type reporter struct {
	transport transport.Transport
	log       zerolog.Logger
	wake      chan struct{}
	// delivered receives the time at which a port was reported up.
	delivered *events.Bus[string, time.Time]

	mu        sync.Mutex
	host      transport.HostStatus
	hostDirty bool
	ports     map[string]portNews
	trunks    map[string]transport.TrunkStatus
	groups    map[string]transport.Version
}

// portNews is what the control plane has not yet been told of a port.
type portNews struct {
	// closed, if set, is reported before latest: Nova waits for a re-plugged port to go down and up.
	closed *transport.PortStatus
	latest transport.PortStatus
}

func newReporter(t transport.Transport, log zerolog.Logger, wakeLoop chan<- struct{}) *reporter {
	return &reporter{transport: t, log: log, wake: make(chan struct{}, 1), delivered: events.NewBus[string, time.Time](wakeLoop)}
}

func (r *reporter) update(change func()) {
	r.mu.Lock()
	change()
	r.mu.Unlock()
	notify(r.wake)
}

// Port queues a state. ended says that the plug which was last up no longer is.
func (r *reporter) Port(s transport.PortStatus, ended bool) {
	r.update(func() {
		news := r.ports[s.ID]
		news.latest = s
		switch {
		case s.State == transport.Down || s.State == transport.Failed:
			news.closed = nil
			if ended || r.ports[s.ID].closed != nil {
				news.closed = &s
			}
		case ended:
			news.closed = &transport.PortStatus{ID: s.ID, State: transport.Down, Reason: "unplugged", Revision: s.Revision}
		}
		put(&r.ports, s.ID, news)
	})
}

// Trunk queues a trunk's state.
func (r *reporter) Trunk(s transport.TrunkStatus) { r.update(func() { put(&r.trunks, s.ID, s) }) }

// Group queues the revision of a group that is in force.
func (r *reporter) Group(id string, revision uint64) {
	r.update(func() { put(&r.groups, id, wish.Version(transport.GroupScope, id, revision)) })
}

func (r *reporter) setHost(h transport.HostStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !reflect.DeepEqual(r.host, h) {
		r.host, r.hostDirty = h, true
		notify(r.wake)
	}
}

// take returns the next report, and the news that it was made from.
func (r *reporter) take() (s transport.Status, taken map[string]portNews, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s = transport.Status{Host: r.host, Trunks: slices.Collect(maps.Values(r.trunks)), Groups: slices.Collect(maps.Values(r.groups))}
	taken, ok = r.ports, r.hostDirty || len(r.ports)+len(r.trunks)+len(r.groups) > 0
	r.ports, r.trunks, r.groups, r.hostDirty = nil, nil, nil, false
	for id, news := range taken {
		if news.closed == nil || reflect.DeepEqual(*news.closed, news.latest) {
			s.Ports = append(s.Ports, news.latest)
			continue
		}
		s.Ports = append(s.Ports, *news.closed)
		put(&r.ports, id, portNews{latest: news.latest})
	}
	return s, taken, ok
}

// giveBack queues again what was not delivered, unless there is later news.
func (r *reporter) giveBack(s transport.Status, taken map[string]portNews, failed func(id string) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, news := range taken {
		if !failed(id) {
			continue
		}
		if later, ok := r.ports[id]; ok {
			news.latest = later.latest
			if later.closed != nil {
				news.closed = later.closed
			}
		}
		put(&r.ports, id, news)
	}
	for _, t := range s.Trunks {
		if _, later := r.trunks[t.ID]; !later && failed(t.ID) {
			put(&r.trunks, t.ID, t)
		}
	}
	for _, g := range s.Groups {
		if _, later := r.groups[g.Scope.ID]; !later && failed(g.Scope.ID) {
			put(&r.groups, g.Scope.ID, g)
		}
	}
	r.hostDirty = true
}

func (r *reporter) run(ctx context.Context) {
	delays := newBackOff(50*time.Millisecond, time.Second)
	for ctx.Err() == nil {
		s, taken, ok := r.take()
		if !ok {
			select {
			case <-ctx.Done():
			case <-r.wake:
			}
			continue
		}
		retry, err := r.transport.Report(ctx, s)
		again := map[string]bool{}
		for _, id := range retry {
			again[id] = true
		}
		failed := func(id string) bool { return err != nil || again[id] }
		for _, p := range s.Ports {
			if p.State == transport.Up && !failed(p.ID) {
				r.delivered.Put(p.ID, time.Now())
			}
		}
		if err == nil && len(retry) == 0 {
			delays.Reset()
			continue
		}
		r.log.Debug().Err(err).Int("ports", len(retry)).Msg("the status must be sent again")
		r.giveBack(s, taken, failed)
		pause(ctx, delays.NextBackOff())
	}
}
