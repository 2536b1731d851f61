package kv

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go/jetstream"
)

// Jitter returns a random time below limit, or zero.
func Jitter(limit time.Duration) time.Duration {
	return rand.N(max(limit, 1)) //nolint:gosec // It is no secret.
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// IsTransient reports whether the cause of err may pass by itself.
func IsTransient(err error) bool {
	const noPeers, unavailable, notLeader, offline jetstream.ErrorCode = 10005, 10008, 10009, 10118
	return errors.Is(err, ErrRaced) || errors.Is(err, ErrNoAnswer) || errors.Is(err, errBehind) ||
		hasCode(err, noPeers, unavailable, notLeader, offline)
}

// IgnoreNoStore is for reads to which a missing bucket is the same as an empty one.
func IgnoreNoStore(err error) error {
	if errors.Is(err, ErrNoStore) {
		return nil
	}
	return err
}

// Signal wakes the reader of a channel with a buffer of one.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// giveUpAfter bounds an operation that makes no progress. It is long enough for a cluster to elect a leader.
const giveUpAfter = 30 * time.Second

// Doubling returns pauses that double from first up to limit. Each is spread at random by that fraction of itself.
func Doubling(first, limit time.Duration, spread float64) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: limit, Multiplier: 2, RandomizationFactor: spread}
}

// Retry repeats op while it fails for a reason that may pass. The pauses are random, which parts racing writers.
func Retry(ctx context.Context, op func(context.Context) error) error {
	pauses := Doubling(time.Millisecond/2, 100*time.Millisecond, 1)
	var last error
	var since time.Time // The time counts from the first failure, since op may make progress for long before it.
	for {
		err := op(ctx)
		if err != nil && ctx.Err() != nil && last != nil {
			return fmt.Errorf("%w: %w", err, last)
		}
		if !IsTransient(err) {
			return err
		}
		if last == nil {
			since = time.Now()
		}
		last = err
		if time.Since(since) > giveUpAfter {
			return fmt.Errorf("gave up after %s: %w", giveUpAfter, err)
		}
		if err := Sleep(ctx, pauses.NextBackOff()); err != nil {
			return fmt.Errorf("%w: %w", err, last)
		}
	}
}
