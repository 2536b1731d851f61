package natskv

import (
	"errors"
	"math/rand/v2"
	"time"
)

const (
	minPatience = 1500 * time.Millisecond
	maxPatience = 4 * minPatience
	maxPause    = 500 * time.Millisecond
	// maxQueueing is the longest wait for a session's first consumer.
	maxQueueing = 20 * time.Second

	// spreadPerKey is a few times what a small server spends on a key of the store when every host takes a snapshot.
	spreadPerKey = 250 * time.Microsecond
	maxSpread    = 5 * time.Minute
	// cheapSpread is that of a cloud whose hosts can all take snapshots again and again.
	cheapSpread = 2 * time.Second
)

// spreadOf returns the time over which the hosts of a store with that many keys scatter their snapshots.
func spreadOf(keys uint64) time.Duration {
	return min(time.Duration(keys)*spreadPerKey, maxSpread)
}

// backoff is how long a mirror waits before its next session, and for each answer within it.
type backoff struct {
	pause, patience time.Duration
	// scatter is the most that is added to pause at random.
	scatter time.Duration
}

func newBackoff() backoff { return backoff{patience: minPatience} }

// after returns the backoff that follows a session that failed. Its spread is zero if the server never answered.
//
// A server that is away is asked often, since that costs nothing. One that answers and is then late may be swamped by
// all hosts at once. It goes on with the reads that they abandon, so asking again soon would keep it swamped for ever.
func (b backoff) after(err error, spread time.Duration) backoff {
	next := backoff{pause: min(2*b.pause+10*time.Millisecond, maxPause), patience: b.patience, scatter: b.scatter / 2}
	switch {
	case !errors.Is(err, errSilent):
		next.scatter = 0
		return next
	case errors.Is(err, errLate) && spread > 0:
		next.scatter = min(4*max(b.scatter, minPatience/2), spread)
	}
	next.patience = min(2*b.patience, max(maxPatience, next.scatter))
	return next
}

// jitter returns a random time below limit, or zero.
func jitter(limit time.Duration) time.Duration {
	return rand.N(max(limit, 1)) //nolint:gosec // It is no secret.
}
