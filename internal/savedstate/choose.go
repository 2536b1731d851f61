package savedstate

import (
	"context"
	"maps"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// grace is how long after the start the control plane has to answer before saved records are served.
	// connectedGrace applies instead while the transport is connected, as an answer is then likely to come.
	grace          = 2 * time.Second
	connectedGrace = 5 * time.Second
	// lookInterval is how often the transport's health is looked at until the file follows the control plane.
	lookInterval = 250 * time.Millisecond
	// lookPause spaces the looks that answers cause, since each visits every watch.
	lookPause = 10 * time.Millisecond
)

// choose moves through the phases until the last, or until ctx ends.
func (t *Transport) choose(ctx context.Context) {
	started, tick := time.Now(), time.NewTicker(lookInterval)
	defer tick.Stop()
	for t.advance(t.opts.Health(), time.Since(started)) != following && pause(ctx, lookPause) {
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-t.news:
		}
	}
}

// advance takes the next step, if it is due, and returns the phase.
func (t *Transport) advance(h Health, running time.Duration) phase {
	t.mu.Lock()
	defer t.mu.Unlock()
	narrowed := t.narrowSaved()
	overdue := running >= connectedGrace || running >= grace && !h.Connected
	switch {
	case t.phase == serving && (h.Fresh || t.heard) && t.allAnswered():
		t.handBack()
	case t.phase == serving:
		send(narrowed)
	case h.Fresh && t.host.Synced && t.allAnswered():
		t.follow()
	case t.phase == waiting && t.hasPorts && (t.host.Blank || t.inForce) && overdue && !h.Fresh && t.liveIsSaved():
		t.startServing()
	}
	t.noteInForce()
	return t.phase
}

// noteInForce has the file say whether the switch is wired from it. Once the agent has live records of a port, it is not.
func (t *Transport) noteInForce() {
	if inForce := t.phase == serving || t.phase == waiting && t.inForce && !t.heard; inForce != t.inForce {
		t.inForce, t.dirty = inForce, true
		signal(t.unsaved)
	}
}

// active yields the watches that the agent has not stopped.
func (t *Transport) active(yield func(*watch) bool) {
	for w := range t.watches {
		if w.stopped.IsZero() && !yield(w) {
			return
		}
	}
}

// allAnswered reports whether no answer that is sure to come is outstanding. Endpoints may be sent only once a port
// is up, and an unreadable scope only once somebody mends it.
func (t *Transport) allAnswered() bool {
	for w := range t.active {
		if !w.answered && !w.unreadable && w.scope.Kind != transport.EndpointsScope {
			return false
		}
	}
	return true
}

// liveIsSaved reports whether the answers that the agent has had so far allow only what the saved records do, so that
// those can complete them.
func (t *Transport) liveIsSaved() bool {
	for w := range t.active {
		if w.answered && grantsAccess(w.scope.Kind) && !sameRecords(t.saved[w.scope], w.live) {
			return false
		}
	}
	return true
}

// narrowSaved takes from the saved records what the control plane's latest answers have taken away. It returns the
// updates for an agent that has those records.
func (t *Transport) narrowSaved() (change []delivery) {
	for w := range t.watches {
		before, isSaved := t.saved[w.scope]
		if !w.uncompared || !isSaved {
			continue
		}
		w.uncompared = false
		t.heard = t.heard || w.scope.Kind == transport.PortScope && len(before) > 0
		if after, changed := narrow(w.scope.Kind, before, w.live); changed {
			t.saved[w.scope], t.dirty, t.revoked = after, true, true
			change = append(change, delivery{w, transport.Update{Snapshot: true, Put: after}})
			signal(t.unsaved)
		}
	}
	return change
}

func (t *Transport) startServing() {
	t.phase = serving
	t.opts.Log.Warn().Time("as_of", t.freshAt).Msg("the control plane has not answered; wiring ports from the saved state")
	var change []delivery
	for w := range t.active {
		change = t.serve(change, w)
	}
	send(change)
}

// serve adds to change the saved records of w's scope, if it has any.
func (t *Transport) serve(change []delivery, w *watch) []delivery {
	records, isSaved := t.saved[w.scope]
	if !isSaved {
		return change
	}
	w.onSaved = true
	return append(change, delivery{w, transport.Update{Snapshot: true, Put: records}})
}

// handBack replaces the saved records with the live ones, in one change. A scope without an answer keeps what it has.
func (t *Transport) handBack() {
	t.phase = settling
	t.opts.Log.Info().Msg("the control plane has answered; its records replace the saved state")
	var change []delivery
	for w := range t.active {
		switch {
		case w.answered:
			w.onSaved = false
			change = append(change, delivery{w, transport.Update{Snapshot: true, Put: w.live.Values()}})
		case w.unreadable && !w.onSaved:
			change = append(change, delivery{w, transport.Update{Unreadable: true, Problem: w.problem}})
		}
	}
	send(change)
}

// follow makes the live records those of the file.
func (t *Transport) follow() {
	unanswered := map[transport.Scope]bool{}
	for w := range t.active {
		unanswered[w.scope] = !w.answered
	}
	maps.DeleteFunc(t.saved, func(s transport.Scope, _ []transport.Record) bool { return !unanswered[s] })
	t.phase, t.dirty, t.freshAt = following, true, time.Now()
	signal(t.unsaved)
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
