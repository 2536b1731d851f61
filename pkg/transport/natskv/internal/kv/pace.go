package kv

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// patienceFactor is how many times the slowest recent answer a request waits for its own.
	patienceFactor = 4
	// halfLife is how soon a slow answer is forgotten. A slower one counts for as long as it took.
	halfLife = 10 * time.Second
)

// Pace lengthens a client's timeouts while the servers are slow.
//
// A server goes on with a request that its client has given up. If many clients repeat requests that merely wait in a
// queue, the queue never empties, and no answer is in time any more.
//
// The zero value lengthens nothing until it has a limit, and nor does nil.
type Pace struct {
	mu sync.Mutex
	// slowest is the longest recent wait, as it counted at the time at.
	slowest time.Duration
	at      time.Time
	limit   time.Duration
}

// Limit sets the longest timeout.
func (p *Pace) Limit(limit time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = limit
}

// Expect makes timeouts at least that long for a while.
func (p *Pace) Expect(timeout time.Duration) { p.note(timeout/patienceFactor, time.Now()) }

// answered takes in that a request which was sent at that time has had its answer.
func (p *Pace) answered(sent time.Time) { p.note(time.Since(sent), time.Now()) }

func (p *Pace) note(took time.Duration, now time.Time) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if took > p.recent(now) {
		p.slowest, p.at = took, now
	}
}

func (p *Pace) recent(now time.Time) time.Duration {
	return time.Duration(float64(p.slowest) * math.Exp2(-float64(now.Sub(p.at))/float64(max(halfLife, p.slowest))))
}

// timeout returns how long to wait in place of the usual time.
func (p *Pace) timeout(usual time.Duration, now time.Time) time.Duration {
	if p == nil {
		return usual
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(usual, min(patienceFactor*p.recent(now), p.limit))
}

// Patience returns how long the server may stay silent now.
func (b Bucket) Patience() time.Duration {
	patience := b.Pace.timeout(b.Timeout, time.Now())
	if b.LongestTimeout > 0 {
		return min(patience, b.LongestTimeout)
	}
	return patience
}

// bePatient lengthens the timeout of one request. A long wait must end when the connection does, since the request is
// then lost, and the returned context sees to that. The caller calls done.
func (b *Bucket) bePatient(ctx context.Context) (_ context.Context, done func()) {
	usual, nc := b.Timeout, b.Conn
	if b.Timeout = b.Patience(); b.Timeout == usual {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	events := nc.StatusChanged(nats.CONNECTED, nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	go func() {
		defer nc.RemoveStatusListener(events)
		select {
		case <-events:
			cancel(errNotConnected)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}
