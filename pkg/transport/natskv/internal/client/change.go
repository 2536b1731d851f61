package client

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// change is what a session has read and not yet shown to the view.
//
// The view must only ever hold a state that the store had: half of an apply could open what neither the state before
// it nor the one after it allows. But a consumer delivers an atomic batch one key at a time, without saying which is the
// last for this host, and a direct read may be ahead of the consumer. So a change is completed before it is shown.
type change struct {
	// entries has the latest of each key that changed, and all of the feeds in loaded.
	entries map[string]kv.Entry
	// loaded has the feeds that were read whole, each with the sequence as of which it was.
	loaded map[string]uint64
	// newest is the latest sequence that the change is known to reach.
	newest uint64
	// unfinished says that more of the same apply may follow newest.
	unfinished bool
	// through is the sequence up to which it has everything, once it is complete.
	through uint64
}

func newChange() *change { return &change{entries: map[string]kv.Entry{}, loaded: map[string]uint64{}} }

// load adds a read of whole feeds.
func (c *change) load(feeds []string, snap kv.Snapshot) {
	for _, f := range feeds {
		c.loaded[f] = snap.Seq
	}
	c.forget(c.loaded)
	for k, e := range snap.Entries {
		if _, loaded := c.loaded[feedOf(k)]; loaded {
			c.entries[k], c.newest = e, max(c.newest, e.Seq)
		}
	}
}

// extend adds the entries and the feeds of a later change.
func (c *change) extend(later *change) {
	c.forget(later.loaded)
	maps.Copy(c.loaded, later.loaded)
	maps.Copy(c.entries, later.entries)
}

// forget drops the entries of some feeds.
func (c *change) forget(feeds map[string]uint64) {
	if len(feeds) > 0 {
		maps.DeleteFunc(c.entries, func(k string, _ kv.Entry) bool {
			_, forgotten := feeds[feedOf(k)]
			return forgotten
		})
	}
}

// add puts an entry into c if it is news for a feed that the view has.
func (s *session) add(c *change, e kv.Entry) error {
	feed := feedOf(e.Key)
	seq, read := c.loaded[feed]
	if !read {
		seq, read = s.through[feed]
	}
	switch {
	case !read || e.Seq <= max(seq, c.entries[e.Key].Seq):
	case e.Key == s.bucket.Anchor:
		return errRestart
	default:
		c.entries[e.Key], c.newest = e, max(c.newest, e.Seq)
	}
	return nil
}

// positions returns, for each feed, the sequence up to which the view and c together have it.
func (s *session) positions(c *change) map[string]uint64 {
	through := maps.Clone(s.through)
	maps.Copy(through, c.loaded)
	for f, seq := range through {
		if s.consumer != nil && covers(s.consumer, f) {
			through[f] = max(seq, s.consumer.Position)
		}
	}
	return through
}

func oldest(through map[string]uint64) uint64 {
	seq := uint64(math.MaxUint64)
	for _, at := range through {
		seq = min(seq, at)
	}
	return seq
}

// commit completes c and shows it. After an error, neither the view nor the bookmark has any of it.
func (s *session) commit(ctx context.Context, c *change) error {
	through := s.positions(c)
	seq := oldest(through)
	// The keys of the status bucket do not depend on each other.
	if s.side == desiredSide && len(c.entries) > 0 && (c.newest > seq || c.unfinished) {
		var err error
		if seq, err = s.complete(ctx, c, slices.Collect(maps.Keys(through)), seq); err != nil {
			return err
		}
	}
	for f, at := range through {
		through[f] = max(at, seq)
		s.floor = max(s.floor, through[f])
	}
	s.through, c.through = through, seq
	s.view.update(s.side, c)
	s.book.note(c, through)
	return nil
}

// complete adds to c all that was written to the feeds after a sequence, and returns the sequence that c then reaches.
// That usually takes one round trip and a few messages: the rest of the apply.
func (s *session) complete(ctx context.Context, c *change, feeds []string, after uint64) (uint64, error) {
	const keysPerMessage = 8 // The server visits about so many keys in the time that it takes to send one on request.
	tail, ok, err := s.bucket.Tail(ctx, after, c.newest, s.view.size()/keysPerMessage)
	if err == nil && !ok { // So much was written that it is cheaper to ask for this host's keys.
		var snap kv.Snapshot
		if snap, err = s.bucket.ReadAfter(ctx, feeds, after, max(s.floor, c.newest)); err != nil {
			return 0, err
		}
		for _, e := range snap.Entries {
			if err := s.add(c, e); err != nil {
				return 0, err
			}
		}
		if c.newest <= snap.Seq {
			return snap.Seq, nil
		}
		// The read took several requests, and a write came between them.
		if tail, ok, err = s.bucket.Tail(ctx, snap.Seq, c.newest, math.MaxUint32); err == nil && !ok {
			err = errRestart
		}
	}
	if err != nil {
		return 0, err
	}
	for _, e := range tail {
		if err := s.add(c, e); err != nil {
			return 0, err
		}
	}
	return tail[len(tail)-1].Seq, nil
}
