package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// bookmark is how far the view has a bucket. It outlives a session.
type bookmark struct {
	// created tells the bucket from a later one of the same name.
	created time.Time
	// floor is the latest sequence seen. No read may be older, or a port could vanish and come back.
	floor uint64
	// through has, for each feed, the sequence up to which the view has it.
	through map[string]uint64
	// heard is when the view was last known to be complete.
	heard time.Time
	// verifyAt, if set, is when a snapshot is due.
	verifyAt time.Time
	// verifyTimeout is how long that may take, if the last one was late.
	verifyTimeout time.Duration
}

// resumable reports whether the bucket should still hold every change since the bookmark, tombstones included.
func (b *bookmark) resumable(info kv.StreamInfo, now time.Time) bool {
	return info.Created.Equal(b.created) && info.State.LastSeq >= b.floor && b.recent(now)
}

// recent asks both clocks: the wall clock can be set back, and the monotonic one stops while a machine is suspended.
func (b *bookmark) recent(now time.Time) bool {
	return max(now.Sub(b.heard), now.Round(0).Sub(b.heard)) < kv.TombstoneTTL/2
}

// resume applies the changes since the bookmark, as one. That costs the server little, so all hosts can do it at once.
//
// It cannot show a tombstone that was purged by hand, or a store that was rolled back and has grown again. A snapshot
// therefore follows, at a time of this host's own.
func (s *session) resume(ctx context.Context) error {
	if err := s.read(ctx, newChange(), []string{s.bucket.Anchor}, false); err != nil {
		return err
	}
	made := <-s.startSwap(ctx)
	if made.err != nil {
		if s.spread < cheapSpread && ctx.Err() == nil {
			s.heard = time.Time{} // A snapshot needs no consumer.
		}
		return made.err
	}
	s.adopt(made.consumer)
	heard := s.heard
	if err := s.catchUp(ctx); err != nil {
		s.heard = heard
		return err
	}
	if now := time.Now(); now.After(s.verifyAt) {
		s.verifyAt = now.Add(kv.Jitter(s.spread))
	}
	return nil
}

// verify takes the snapshot that follows a resume. It holds up changes, so it waits longer only after it was late.
func (s *session) verify(ctx context.Context) error {
	usual := s.bucket.Timeout
	s.bucket.Timeout = max(usual, s.verifyTimeout)
	err := s.snapshot(ctx)
	if s.verifyTimeout = 0; errors.Is(err, kv.ErrLate) {
		s.verifyTimeout = min(2*s.bucket.Timeout, max(maxTimeout, s.spread))
	}
	s.bucket.Timeout = usual
	return err
}

// catchUp receives until the consumer has delivered all that the view missed, and commits that as one change. The
// bucket keeps no history, so a part of it could be a state that never was.
func (s *session) catchUp(ctx context.Context) error {
	c := newChange()
	for !s.consumer.CaughtUp {
		select {
		case msg := <-s.consumer.Msgs:
			if err := s.accept(c, msg); err != nil {
				return err
			}
		case <-time.After(max(s.silenceLimit(), s.bucket.Patience())):
			return fmt.Errorf("%w for the changes to bucket %s", kv.ErrLate, s.bucket.Name)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	c.unfinished = c.unfinished && c.newest > s.floor // What was stored before the consumer was made has come whole.
	feeds := s.view.unread(s.side)
	if s.side == desiredSide { // The consumer's replica may lag, and a port that is not in this feed is told absent.
		feeds = append(feeds, s.view.bound.name, s.view.moving.name)
	}
	return s.read(ctx, c, feeds, false)
}
