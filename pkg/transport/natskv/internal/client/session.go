package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

const (
	// swapDelay lets a port's chain of lookups finish, so that one new consumer serves them all. It delays changes
	// to a scope in its first moments, never its snapshot.
	swapDelay = 3 * time.Millisecond
	// pruneDelay is how long a host goes on receiving what it no longer watches.
	pruneDelay = time.Second
	// longestChain is the most reads for which a host that starts puts off its first consumer.
	longestChain = 8
)

// session is one unbroken stretch of following a bucket. One goroutine owns it.
type session struct {
	*mirror
	*bookmark
	bucket   kv.Bucket
	consumer *kv.Consumer
	// spread is the time over which this cloud's hosts scatter their snapshots. It is zero until the server has answered.
	spread time.Duration
	// lived is how long the mirror was current.
	lived time.Duration
	// sizes has the bytes of the feeds that readNewFeeds has left for later.
	sizes map[string]int
	// lastMessage is when the consumer was last heard from, and slow says that the session has reported errSlow.
	lastMessage time.Time
	slow        bool
	// swapIsLate says that the consumer's replacement is overdue, so that some feeds get no changes.
	swapIsLate bool
}

type swap struct {
	consumer *kv.Consumer
	err      error
}

func (s *session) run(ctx context.Context) error {
	if !s.bucket.Conn.IsConnected() {
		return errDisconnected
	}
	if err := kv.CheckServer(s.bucket.Conn); err != nil {
		return err
	}
	probe := s.bucket
	probe.Timeout = min(probe.Timeout, maxTimeout)
	if s.followed.Load() { // A bucket that has lost its leader is asked often, however slow it was before.
		probe.Pace = nil
	}
	info, err := probe.Info(ctx, "", 0)
	if err != nil {
		return err
	}
	s.spread = spreadOf(info.State.NumSubjects)
	if s.side == desiredSide {
		s.bucket.Pace.Limit(s.spread)
		if !s.followed.Load() { // All hosts may be starting.
			s.bucket.Pace.Expect(s.spread / startingShare)
		}
	}
	defer func() {
		if s.consumer != nil {
			s.consumer.Close()
		}
	}()
	begin := s.resume
	if !s.resumable(info, time.Now()) {
		*s.bookmark, begin = bookmark{created: info.Created, through: map[string]uint64{}}, s.snapshot
	}
	s.floor = info.State.LastSeq
	began := time.Now()
	if err := begin(ctx); err != nil {
		return err
	}
	s.bucket.Timeout = probe.Timeout // From here on, waiting for a read holds up changes.
	s.setCurrent()
	if !s.followed.Load() && s.consumer == nil {
		if err := s.readChain(ctx, time.Since(began)); err != nil {
			return err
		}
	}
	return s.follow(ctx)
}

// readChain reads the feeds that a starting host asks for in turn: its ports lead to groups, and those to members. One
// consumer then serves them all. It waits for the next as long as the last read took, so that the slower the servers
// are, the fewer consumers they have to make.
func (s *session) readChain(ctx context.Context, took time.Duration) error {
	for range longestChain {
		select {
		case <-s.view.changed[s.side]:
		case <-time.After(min(max(took, swapDelay), pruneDelay)):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		began := time.Now()
		if err := s.readNewFeeds(ctx); err != nil {
			return err
		}
		took = max(took, time.Since(began))
	}
	return nil
}

func (s *session) setCurrent() {
	if s.side == desiredSide {
		s.view.setCurrent(true)
	}
}

// snapshot reads every feed.
func (s *session) snapshot(ctx context.Context) error {
	s.verifyAt = time.Time{}
	if err := s.read(ctx, newChange(), append(s.view.wanted(s.side), s.bucket.Anchor), true); err != nil {
		if !errors.Is(err, kv.ErrNoAnswer) && ctx.Err() == nil {
			s.heard = time.Time{} // The store itself is at fault, so nothing can be built on the bookmark.
		}
		return err
	}
	s.heard = time.Now()
	return nil
}

// read adds the present contents of some feeds to c, and commits it.
func (s *session) read(ctx context.Context, c *change, feeds []string, full bool) error {
	if len(feeds) == 0 && len(c.entries) == 0 {
		return nil
	}
	if len(feeds) > 0 {
		snap, err := s.fetch(ctx, feeds, max(s.floor, c.newest), full)
		if err != nil {
			return err
		}
		c.load(feeds, snap)
	}
	return s.commit(ctx, c)
}

// fetch returns the present contents of some feeds, if they may be used.
func (s *session) fetch(ctx context.Context, feeds []string, floor uint64, full bool) (kv.Snapshot, error) {
	snap, err := s.bucket.ReadBeyond(ctx, feeds, s.book.copies(ctx, full), floor)
	if err == nil {
		err = s.admit(ctx, feeds, snap, full)
	}
	return snap, err
}

func (s *session) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var swapping chan swap // Not nil while a consumer is being made.
	var overdue <-chan time.Time
	var currentSince time.Time
	defer func() {
		if !currentSince.IsZero() {
			s.lived = time.Since(currentSince)
		}
		cancel()
		if swapping != nil {
			if made := <-swapping; made.err == nil {
				made.consumer.Close()
			}
		}
	}()
	silence, due, verify := time.NewTimer(s.silenceLimit()), newAlarm(), newAlarm()
	defer silence.Stop()
	due.within(0)
	if !s.verifyAt.IsZero() {
		verify.within(time.Until(s.verifyAt))
	}
	for {
		var msgs chan *nats.Msg
		if s.consumer != nil {
			if msgs = s.consumer.Msgs; currentSince.IsZero() {
				currentSince = time.Now()
				if !s.followed.Swap(true) {
					kv.Signal(s.view.unsaved)
				}
				s.report(nil)
			}
		}
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-silence.C:
			if msgs != nil && len(msgs) == 0 {
				err = s.bearSilence(silence)
			}
		case msg := <-msgs:
			silence.Reset(s.silenceLimit())
			err = s.takeIn(ctx, msg)
		case <-verify.timer.C:
			err = s.holdUp(func() error { return s.verify(ctx) })
			s.schedule(due)
		case <-s.view.changed[s.side]:
			err = s.holdUp(func() error { return s.readNewFeeds(ctx) })
			s.schedule(due)
		case <-due.timer.C:
			due.at = time.Time{}
			if swapping == nil {
				if swapping = s.startSwap(ctx); swapping != nil && s.consumer != nil {
					overdue = time.After(maxTimeout)
				}
			}
		case <-overdue:
			s.swapIsLate = true
			s.reportSlow()
		case made := <-swapping:
			if swapping, overdue = nil, nil; made.err != nil {
				return made.err
			}
			s.adopt(made.consumer)
			silence.Reset(s.silenceLimit())
			s.schedule(due)
		}
		if err != nil {
			return err
		}
	}
}

// isFixed reports whether the fixed filter stands for a feed.
func (s *session) isFixed(feed string) bool {
	return s.fixed != "" && (feed == s.bucket.Anchor || familyOf(feed) == s.fixed)
}

// schedule sets the time to compare the consumer's filters with the feeds.
func (s *session) schedule(due *alarm) {
	if s.consumer == nil {
		return
	}
	for f := range s.through {
		if !s.isFixed(f) && !covers(s.consumer, f) {
			due.within(swapDelay)
			return
		}
	}
	due.within(pruneDelay)
}

// startSwap starts making a consumer for the feeds that are wanted now, unless the present one is just that.
func (s *session) startSwap(ctx context.Context) chan swap {
	wanted := map[string]bool{s.bucket.Anchor: true}
	for _, f := range s.view.wanted(s.side) {
		wanted[f] = true
	}
	maps.DeleteFunc(s.through, func(f string, _ uint64) bool { return !wanted[f] })
	filters := coarsen(slices.DeleteFunc(slices.Collect(maps.Keys(s.through)), s.isFixed))
	if s.fixed != "" {
		filters = append(filters, s.fixed)
	}
	if c := s.consumer; c != nil && len(filters) == len(c.Filters) &&
		!slices.ContainsFunc(filters, func(f string) bool { return !c.Filters[f] }) {
		return nil
	}
	seq := oldest(s.through)
	b := s.bucket
	if s.consumer == nil { // All hosts may be in the same queue, and a second request would only lengthen it.
		b.Timeout = max(b.Timeout, min(s.spread/2, maxQueueing))
	}
	done := make(chan swap, 1)
	go func() { // follow waits for its answer.
		c, err := b.Consume(ctx, filters, seq, s.idleHeartbeat)
		done <- swap{c, err}
	}()
	return done
}

func (s *session) adopt(c *kv.Consumer) {
	if s.consumer != nil {
		s.consumer.Close()
	}
	s.consumer, s.lastMessage, s.swapIsLate = c, time.Now(), false
}

// receive commits msg together with those that wait behind it.
func (s *session) receive(ctx context.Context, msg *nats.Msg) error {
	c := newChange()
	err := s.accept(c, msg)
	for waiting := len(s.consumer.Msgs); waiting > 0 && err == nil; waiting-- {
		err = s.accept(c, <-s.consumer.Msgs)
	}
	if err != nil {
		return err
	}
	return s.commit(ctx, c)
}

// accept adds to c the entry that msg carries, if any.
func (s *session) accept(c *change, msg *nats.Msg) error {
	e, err := s.consumer.Receive(msg)
	if err != nil {
		return err
	}
	if now := time.Now(); !s.recent(now) { // The process was frozen, and msg may be as old.
		return errRestart
	} else if s.consumer.CaughtUp {
		s.heard = now
	}
	if e.Seq == 0 {
		return nil
	}
	c.newest, c.unfinished = max(c.newest, e.Seq), s.consumer.MidChange
	return s.add(c, e)
}
