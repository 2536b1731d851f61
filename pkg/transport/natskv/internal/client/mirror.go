package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

var (
	errDisconnected = errors.New("not connected to NATS")
	errRestart      = errors.New("reading the store again")
	errWatchSilent  = errors.New("the watch on NATS has gone silent")
	errSlow         = errors.New("NATS is slow to answer")
)

// mirror keeps the view's feeds from one bucket current, through a single consumer.
//
// A new feed is read directly, which takes one round trip. A consumer's filters cannot grow backwards in time, so the
// consumer is then replaced by one that also has the feed, starting from the oldest point that some feed needs.
// Any doubt ends the session. The next begins with a snapshot of everything, or after a short gap from a bookmark.
type mirror struct {
	bucket        kv.Bucket
	view          *view
	side          side
	book          *copyBook
	idleHeartbeat time.Duration
	// fixed, if set, is a family of feeds that the consumer always has, in place of the bucket's anchor.
	fixed string
	// admit decides whether a snapshot may be used. A full one has every feed.
	admit func(ctx context.Context, feeds []string, s kv.Snapshot, full bool) error
	// report is told nil when the mirror is current, and otherwise why it is not.
	report func(error)
	// restart ends the session or the pause after it.
	restart chan struct{}
	// retry ends only the pause. It is for news that a session which is under way may have found by itself.
	retry chan struct{}
	// start ends the wait for the first feeds.
	start chan struct{}
	// followed says that the mirror has been current.
	followed atomic.Bool
}

func (m *mirror) run(ctx context.Context) {
	// A mirror that waits for its first feeds, or until it is told that none are coming, needs one consumer less.
	select {
	case <-m.view.changed[m.side]:
	case <-m.start:
	case <-ctx.Done():
	}
	nc := m.bucket.Conn
	events := nc.StatusChanged(nats.CONNECTED, nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	defer nc.RemoveStatusListener(events)
	var mark bookmark
	for wait := newRetryDelay(); ctx.Err() == nil; {
		s := session{mirror: m, bucket: m.bucket, bookmark: &mark}
		s.bucket.Timeout = wait.timeout
		interrupted, err := m.interruptible(ctx, events, func(ctx context.Context) error {
			select {
			case <-time.After(wait.pause + kv.Jitter(wait.scatter)):
			case <-m.retry:
				wait = newRetryDelay()
			case <-ctx.Done():
				return nil // An interrupted pause is no news.
			}
			return s.run(ctx)
		})
		if err != nil && ctx.Err() == nil {
			m.report(err)
		}
		if errors.Is(err, errRestart) || errors.Is(err, kv.ErrDamaged) {
			mark = bookmark{}
		}
		if interrupted || s.lived > m.idleHeartbeat {
			wait = newRetryDelay()
		} else {
			wait = wait.after(err, s.spread)
		}
	}
}

// interruptible runs op until it returns, the connection changes or a restart is asked for.
func (m *mirror) interruptible(ctx context.Context, events <-chan nats.Status, op func(context.Context) error) (bool, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var interrupted bool
	var wg sync.WaitGroup
	wg.Go(func() {
		select {
		case <-events:
			interrupted = true
			cancel(errDisconnected)
		case <-m.restart:
			interrupted = true
			cancel(errRestart)
		case <-ctx.Done():
		}
	})
	err := op(ctx)
	cancel(nil)
	wg.Wait()
	return interrupted, err
}
