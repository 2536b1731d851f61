package client

import (
	"errors"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

const (
	minTimeout = 1500 * time.Millisecond
	maxTimeout = 4 * minTimeout
	maxPause   = 500 * time.Millisecond
	// maxQueueing is the longest wait for a session's first consumer.
	maxQueueing = 20 * time.Second

	// spreadPerKey is a few times what a small server spends on a key of the store when every host takes a snapshot.
	spreadPerKey = 250 * time.Microsecond
	maxSpread    = 5 * time.Minute
	// cheapSpread is that of a cloud whose hosts can all take snapshots again and again.
	cheapSpread = 2 * time.Second
	// startingShare is the part of the spread for which a starting host waits for an answer, until it knows better.
	startingShare = 8
)

// spreadOf returns the time over which the hosts of a store with that many keys scatter their snapshots.
func spreadOf(keys uint64) time.Duration {
	return min(time.Duration(keys)*spreadPerKey, maxSpread)
}

// retryDelay is how long a mirror waits before its next session, and for each answer within it.
type retryDelay struct {
	pause, timeout time.Duration
	// scatter is the most that is added to pause at random.
	scatter time.Duration
}

func newRetryDelay() retryDelay { return retryDelay{timeout: minTimeout} }

// after returns the retryDelay that follows a session that failed. Its spread is zero if the server never answered.
//
// A server that is away is asked often, since that costs nothing. One that answers and is then late may be swamped by
// all hosts at once. It goes on with the reads that they abandon, so asking again soon would keep it swamped for ever.
func (b retryDelay) after(err error, spread time.Duration) retryDelay {
	next := retryDelay{pause: min(2*b.pause+10*time.Millisecond, maxPause), timeout: b.timeout, scatter: b.scatter / 2}
	switch {
	case !errors.Is(err, kv.ErrNoAnswer):
		next.scatter = 0
		return next
	case errors.Is(err, kv.ErrLate) && spread > 0:
		next.scatter = min(4*max(b.scatter, minTimeout/2), spread)
	}
	next.timeout = min(2*b.timeout, max(maxTimeout, next.scatter))
	return next
}
