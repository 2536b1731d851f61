package savedstate

import (
	"context"
	"maps"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/disk"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// saveDelay lets the agent act on a change first, and ask for what the change names.
	saveDelay = 50 * time.Millisecond
	// After a write the saver rests restFactor times as long as the write took, and at most maxRest. So a large host
	// whose records never stop changing spends a small share of its time here.
	restFactor = 20
	maxRest    = 2 * time.Second
	// renewInterval is how often an unchanged file is written for the sake of its date.
	renewInterval = 5 * time.Minute
	// retryInterval is how soon a write that failed is tried again.
	retryInterval = 5 * time.Second
	// linger is how long a scope stays in the file after the agent has stopped watching it. An agent that is shutting
	// down stops all its watches, and that must not empty the file.
	linger = 2 * time.Second
)

// keepSaving writes the file soon after each change, until ctx ends.
func (t *Transport) keepSaving(ctx context.Context) {
	renew := time.NewTicker(min(renewInterval, t.opts.MaxAge/4))
	defer renew.Stop()
	trunks := map[string]func(){}
	defer func() { t.watchTrunks(trunks, nil) }()
	var again <-chan time.Time
	for failing := false; ; {
		renewing := false
		select {
		case <-ctx.Done():
		case <-t.unsaved:
		case <-again:
		case <-renew.C:
			renewing = true
		}
		if !pause(ctx, saveDelay) {
			return
		}
		if again = nil; t.forgetStopped(time.Now()) {
			again = time.After(linger)
		}
		if t.opts.FollowTrunks {
			t.watchTrunks(trunks, t.trunkParents())
		}
		began := time.Now()
		err := t.save(renewing)
		if err != nil {
			again = time.After(retryInterval)
		}
		if err != nil && !failing {
			t.opts.Log.Error().Err(err).Msg("cannot write the saved state; after a reboot, ports may have to wait for the control plane")
		}
		failing = err != nil
		pause(ctx, min(restFactor*time.Since(began), maxRest))
	}
}

// Save brings the file up to date. Call it after Run has returned, and while the wrapped transport still has its Health.
func (t *Transport) Save() error {
	t.mu.Lock()
	if t.phase != following {
		t.narrowSaved()
		t.noteInForce()
	}
	t.mu.Unlock()
	return t.save(true)
}

// save writes the file if its records are behind or, with renew, its date.
func (t *Transport) save(renew bool) error {
	h := t.opts.Health()
	t.mu.Lock()
	lastFresh := h.Since
	if h.Fresh {
		lastFresh = time.Now()
	}
	if t.phase == following && (t.dirty || renew) && lastFresh.After(t.freshAt) {
		t.freshAt, t.dirty = lastFresh, true
	}
	if !t.dirty {
		t.mu.Unlock()
		return nil
	}
	s, revoked := t.state(), t.revoked
	t.dirty, t.revoked = false, false
	t.mu.Unlock()

	data, err := s.encode()
	if err == nil {
		err = disk.WriteFile(t.path, data)
	}
	if err != nil && revoked {
		t.discard() // Having no saved state is safer than having one which allows too much.
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failure = err; err == nil {
		t.written = time.Now()
	} else {
		t.dirty = true
	}
	return err
}

// state returns what the file should hold now.
func (t *Transport) state() state {
	s := state{header{formatVersion, t.opts.Origin, t.freshAt, t.inForce}, map[transport.Scope][]transport.Record{}}
	if t.phase == following {
		for w := range t.watches {
			if w.answered && !w.stopped.IsZero() {
				s.scopes[w.scope] = w.live.Values()
			}
		}
		// A watch that is running knows better than one of the same scope that has stopped, even if it knows nothing yet.
		for w := range t.active {
			delete(s.scopes, w.scope)
			if w.answered {
				s.scopes[w.scope] = w.live.Values()
			}
		}
	}
	maps.Copy(s.scopes, t.saved)
	return s
}

// forgetStopped drops the watches that have lingered long enough, and reports whether any are still lingering.
func (t *Transport) forgetStopped(now time.Time) (lingering bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for w := range t.watches {
		switch {
		case w.stopped.IsZero():
		case now.Sub(w.stopped) < linger:
			lingering = true
		default:
			delete(t.watches, w)
			if t.phase == following {
				delete(t.saved, w.scope)
				t.dirty = true
			}
		}
	}
	return lingering
}

// trunkParents returns the parents of the subports that the agent is watching.
func (t *Transport) trunkParents() map[string]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	parents := map[string]bool{}
	for w := range t.active {
		if port, ok := w.live.At(w.scope.ID).(transport.Port); ok && port.Parent != "" {
			parents[port.Parent] = true
		}
	}
	return parents
}

// watchTrunks makes stops, which ends a watch of each parent's trunk, cover just the wanted parents.
func (t *Transport) watchTrunks(stops map[string]func(), wanted map[string]bool) {
	for parent, stop := range stops {
		if !wanted[parent] {
			stop()
			delete(stops, parent)
		}
	}
	for parent := range wanted {
		if stops[parent] == nil {
			stops[parent] = t.Watch(transport.Scope{Kind: transport.TrunkScope, ID: parent}, nil)
		}
	}
}
