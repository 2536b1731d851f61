package drive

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

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/wish"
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
	db  monitor.Monitor
	log zerolog.Logger
	// reviews receives the owners that are to run again.
	reviews *events.Bus[*graph.Owner, struct{}]
	wake    chan struct{}
	conn    client.Client
	// refused holds the owners whose last edit OVSDB rejected. Only a second rejection is logged, since the first may
	// be of a repeated edit.
	refused map[*graph.Owner]bool
	commits atomic.Uint64

	mu             sync.Mutex
	now, lazy      map[*graph.Owner][]ovsdb.Operation
	oldest, latest time.Time
}

func newDBWriter(db monitor.Monitor, log zerolog.Logger, wakeLoop chan<- struct{}) *dbWriter {
	return &dbWriter{db: db, log: log, reviews: events.NewBus[*graph.Owner, struct{}](wakeLoop), wake: make(chan struct{}, 1)}
}

// Edit replaces the owners' edits that have not been sent.
func (w *dbWriter) Edit(edits map[*graph.Owner][]wish.Edit) {
	w.mu.Lock()
	w.latest = time.Now()
	if len(w.lazy) == 0 {
		w.oldest = w.latest
	}
	for o, wanted := range edits {
		delete(w.now, o)
		delete(w.lazy, o)
		for _, e := range wanted {
			if e.Lazy {
				put(&w.lazy, o, append(w.lazy[o], e.Operation))
			} else {
				put(&w.now, o, append(w.now[o], e.Operation))
			}
		}
	}
	w.mu.Unlock()
	notify(w.wake)
}

// take returns the edits that are due, or else how long it is until some are. Zero means that there are none.
func (w *dbWriter) take() (due map[*graph.Owner][]ovsdb.Operation, wait time.Duration) {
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

func (w *dbWriter) send(ctx context.Context, due map[*graph.Owner][]ovsdb.Operation) {
	err := w.commit(ctx, slices.Concat(slices.Collect(maps.Values(due))...))
	review := events.Delta[*graph.Owner, struct{}]{Put: map[*graph.Owner]struct{}{}}
	refused := map[*graph.Owner]bool{}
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
