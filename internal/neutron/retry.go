package neutron

import (
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsagentd/ovsagentd/internal/oslo"
)

// failure is how a call went wrong.
type failure struct {
	at time.Time
	// timedOut says that no reply came, so the server may still act on the call.
	timedOut bool
	// problem is set if a reply came that was an error or could not be read. Unlike a timeout or a lost connection,
	// that may be the fault of one record.
	problem string
}

func failureOf(err error) failure {
	f := failure{at: time.Now(), timedOut: errors.Is(err, oslo.ErrTimeout)}
	if _, remote := errors.AsType[*oslo.RemoteError](err); remote || errors.Is(err, errUnreadable) {
		f.problem = err.Error()
	}
	return f
}

// retryState paces the attempts at one piece of work. The zero value is ready at once.
type retryState struct {
	failures  int
	notBefore time.Time
	pauses    *backoff.ExponentialBackOff
}

// fail sets the next attempt: within 0.1 s at first, and within 10 s at most. The jitter keeps the hosts of a cloud
// from retrying in step.
func (r *retryState) fail(now time.Time) {
	if r.pauses == nil {
		r.pauses = &backoff.ExponentialBackOff{
			InitialInterval: 75 * time.Millisecond, MaxInterval: 7500 * time.Millisecond,
			Multiplier: 2, RandomizationFactor: 1.0 / 3,
		}
	}
	r.failures++
	r.notBefore = now.Add(r.pauses.NextBackOff())
}

// timer gives the model the time, and collects the earliest time at which the model wants to be asked again.
type timer struct{ now, wakeAt time.Time }

// reached reports whether it is t or later. If not, it asks to be woken at t.
func (c *timer) reached(t time.Time) bool {
	if !t.After(c.now) {
		return true
	}
	if c.wakeAt.IsZero() || t.Before(c.wakeAt) {
		c.wakeAt = t
	}
	return false
}
