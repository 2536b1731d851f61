package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ovn-org/libovsdb/client"
	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

const (
	// Lazy edits are written when nothing has been submitted for quietSpell, or at the latest after longestWait.
	quietSpell  = 250 * time.Millisecond
	longestWait = 5 * time.Second
	// reviewDelay is how long after its edit was sent an owner runs again. That repeats an edit which failed, or
	// which somebody undid before the monitor showed it.
	reviewDelay = time.Second
)

// dbWriter is the only goroutine that changes OVSDB. It has a connection of its own.
type dbWriter struct {
	db      monitor.Monitor
	log     zerolog.Logger
	reviews *events.Bus[*owner, struct{}]
	wake    chan struct{}
	conn    client.Client
	// refused holds the owners whose last edit was. One refusal is no news: the edit may have been a repeat.
	refused map[*owner]bool
	commits atomic.Uint64

	mu             sync.Mutex
	now, lazy      map[*owner][]ovsdb.Operation
	oldest, latest time.Time
}

// submit replaces the owners' edits that have not been sent.
func (w *dbWriter) submit(edits map[*owner]edit) {
	if len(edits) == 0 {
		return
	}
	w.mu.Lock()
	if w.latest = time.Now(); len(w.lazy) == 0 {
		w.oldest = w.latest
	}
	for o, e := range edits {
		delete(w.now, o)
		delete(w.lazy, o)
		if len(e.now) > 0 {
			overlay(&w.now, o, e.now)
		}
		if len(e.lazy) > 0 {
			overlay(&w.lazy, o, e.lazy)
		}
	}
	w.mu.Unlock()
	notify(w.wake)
}

// take returns the edits that are due, or else how long it is until some are. Zero means that there are none.
func (w *dbWriter) take() (due map[*owner][]ovsdb.Operation, wait time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wait = min(time.Until(w.latest.Add(quietSpell)), time.Until(w.oldest.Add(longestWait)))
	switch {
	case len(w.now) > 0:
		due, w.now = w.now, nil
	case len(w.lazy) == 0:
	case wait > 0:
		return nil, wait
	default:
		due, w.lazy = w.lazy, nil
	}
	return due, 0
}

func (w *dbWriter) run(ctx context.Context) {
	defer w.hangUp()
	_ = w.dial(ctx) // So that the first plug does not wait for it. A failure is met again by the first edit.
	for ctx.Err() == nil {
		due, wait := w.take()
		if len(due) > 0 {
			w.send(ctx, due)
			continue
		}
		var later <-chan time.Time
		if wait > 0 {
			later = time.After(wait)
		}
		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-later:
		}
	}
}

func (w *dbWriter) send(ctx context.Context, due map[*owner][]ovsdb.Operation) {
	err := w.commit(ctx, slices.Concat(slices.Collect(maps.Values(due))...))
	review := events.Delta[*owner, struct{}]{Put: map[*owner]struct{}{}}
	refused := map[*owner]bool{}
	for o, ops := range due {
		review.Put[o] = struct{}{}
		own := err
		if errors.Is(err, ovsdb.ErrRefused) && len(due) > 1 {
			own = w.commit(ctx, ops)
		}
		if errors.Is(own, ovsdb.ErrRefused) {
			refused[o] = true
			if w.refused[o] {
				w.log.Warn().Err(own).Stringer("owner", o).Msg("OVSDB refused a change again")
			}
		}
	}
	if len(refused) > 0 {
		w.refused = refused
	}
	time.AfterFunc(reviewDelay, func() { w.reviews.Publish(review) })
}

func (w *dbWriter) commit(ctx context.Context, ops []ovsdb.Operation) error {
	ctx, cancel := context.WithTimeout(ctx, w.db.Timeout)
	defer cancel()
	err := w.dial(ctx)
	if err == nil {
		err = ovsdb.Transact(ctx, w.conn, ops...)
	}
	switch {
	case err == nil:
		w.commits.Add(1)
	case !errors.Is(err, ovsdb.ErrRefused):
		w.log.Debug().Err(err).Msg("could not write to OVSDB")
		w.hangUp()
	}
	return err
}

func (w *dbWriter) dial(ctx context.Context) (err error) {
	if w.conn != nil && w.conn.Connected() {
		return nil
	}
	w.hangUp()
	ctx, cancel := context.WithTimeout(ctx, w.db.Timeout)
	defer cancel()
	w.conn, err = ovsdb.Dial(ctx, w.db.Endpoint, w.db.TLS)
	return err
}

func (w *dbWriter) hangUp() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
}

func notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
