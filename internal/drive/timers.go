package drive

import (
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// timers is the planner's list of things to do later, sorted by time.
type timers []timer

type timer struct {
	at time.Time
	do func()
}

func (ts *timers) add(at time.Time, do func()) {
	i, _ := slices.BinarySearchFunc(*ts, at, func(t timer, at time.Time) int { return t.at.Compare(at) })
	*ts = slices.Insert(*ts, i, timer{at, do})
}

// wakeAt only brings about a turn.
func (ts *timers) wakeAt(at time.Time) { ts.add(at, func() {}) }

// fire does what is due.
func (ts *timers) fire(now time.Time) {
	for len(*ts) > 0 && !(*ts)[0].at.After(now) {
		do := (*ts)[0].do
		*ts = slices.Delete(*ts, 0, 1)
		do()
	}
}

// next returns when something is due, or the zero time.
func (ts *timers) next() time.Time {
	if len(*ts) == 0 {
		return time.Time{}
	}
	return (*ts)[0].at
}

// newBackOff returns delays that double from first to last.
func newBackOff(first, last time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: last, Multiplier: 2}
}
