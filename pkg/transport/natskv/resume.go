package natskv

import (
	"context"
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
}

// resumable reports whether the bucket should still hold every change since the bookmark, tombstones included.
func (b *bookmark) resumable(info streamInfo, now time.Time) bool {
	gap := now.Round(0).Sub(b.heard) // By the wall clock, which also runs while a machine is suspended.
	return info.Created.Equal(b.created) && info.State.LastSeq >= b.floor && gap >= 0 && gap < tombstoneTTL/2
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
		return made.err
	}
	s.adopt(made.consumer)
	changes, err := s.backlog(ctx)
	if s.apply(changes); err != nil {
		return err
	}
	if s.verifyAt.IsZero() {
		s.verifyAt = time.Now().Add(jitter(s.spread))
	}
	return s.read(ctx, s.view.unread(s.side), false)
}

// backlog receives until the consumer has caught up.
func (s *session) backlog(ctx context.Context) (changes []entry, err error) {
	for err == nil && !s.consumer.caughtUp {
		select {
		case msg := <-s.consumer.msgs:
			changes, err = s.accept(changes, msg)
		case <-time.After(max(s.silenceLimit(), s.bucket.patience)):
			err = errDeaf
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return changes, err
}
