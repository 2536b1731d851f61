package natskv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"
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
	// verifyPatience is how long that may take, if the last one was late.
	verifyPatience time.Duration
}

// resumable reports whether the bucket should still hold every change since the bookmark, tombstones included.
func (b *bookmark) resumable(info streamInfo, now time.Time) bool {
	return info.Created.Equal(b.created) && info.State.LastSeq >= b.floor && b.recent(now)
}

// recent asks both clocks: the wall clock can be set back, and the monotonic one stops while a machine is suspended.
func (b *bookmark) recent(now time.Time) bool {
	return max(now.Sub(b.heard), now.Round(0).Sub(b.heard)) < tombstoneTTL/2
}

// resume applies the changes since the bookmark, as one. That costs the server little, so all hosts can do it at once.
//
// It cannot show a tombstone that was purged by hand, or a store that was rolled back and has grown again. A snapshot
// therefore follows, at a time of this host's own.
func (s *session) resume(ctx context.Context) error {
	if err := s.read(ctx, []string{s.bucket.anchor}, false); err != nil {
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
	before := *s.bookmark
	before.through = maps.Clone(s.through)
	changes, err := s.backlog(ctx)
	if err != nil { // The bucket keeps no history, so a part of the changes may be a state that never was.
		s.consumer.close()
		s.consumer, *s.bookmark = nil, before
		return err
	}
	s.apply(changes)
	if now := time.Now(); now.After(s.verifyAt) {
		s.verifyAt = now.Add(jitter(s.spread))
	}
	feeds := s.view.unread(s.side)
	if s.side == desiredSide { // The consumer's replica may lag, and a port that is not in this feed is told absent.
		feeds = append(feeds, s.view.bound.name)
	}
	return s.read(ctx, feeds, false)
}

// verify takes the snapshot that follows a resume. It holds up changes, so it waits longer only after it was late,
// and the host is stale during a long wait.
func (s *session) verify(ctx context.Context) error {
	usual := s.bucket.patience
	s.bucket.patience = max(usual, s.verifyPatience)
	slow := s.bucket.patience > maxPatience
	if slow {
		s.report(errRestart)
	}
	err := s.snapshot(ctx)
	switch s.verifyPatience = 0; {
	case errors.Is(err, errLate):
		s.verifyPatience = min(2*s.bucket.patience, max(maxPatience, s.spread))
	case err == nil && slow:
		s.setCurrent()
		s.report(nil)
	}
	s.bucket.patience = usual
	return err
}

// backlog receives until the consumer has caught up.
func (s *session) backlog(ctx context.Context) (changes []entry, err error) {
	for err == nil && !s.consumer.caughtUp {
		select {
		case msg := <-s.consumer.msgs:
			changes, err = s.accept(changes, msg)
		case <-time.After(max(s.silenceLimit(), s.bucket.patience)):
			err = fmt.Errorf("%w for the changes to bucket %s", errLate, s.bucket.name)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return changes, err
}
