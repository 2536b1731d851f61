package natskv

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// swapDelay lets a port's chain of lookups finish, so that one new consumer serves them all. It delays changes
	// to a scope in its first moments, never its snapshot.
	swapDelay = 3 * time.Millisecond
	// pruneDelay is how long a host goes on receiving what it no longer watches.
	pruneDelay  = time.Second
	minPatience = 1500 * time.Millisecond
	maxPatience = 4 * minPatience
	maxPause    = 500 * time.Millisecond
)

var (
	errDisconnected = errors.New("not connected to NATS")
	errRestart      = errors.New("reading the store again")
	errDeaf         = errors.New("the watch on NATS has gone silent")
)

// mirror keeps the view's feeds from one bucket current, through a single consumer.
//
// A new feed is read directly, which takes one round trip. A consumer's filters cannot grow backwards in time, so the
// consumer is then replaced by one that also has the feed, starting from the oldest point that some feed needs.
// Any doubt ends the session, and the next begins with a snapshot of everything.
type mirror struct {
	bucket bucket
	view   *view
	side   side
	pulse  time.Duration
	// fixed, if set, is the consumer's only filter. It must cover every feed.
	fixed string
	// admit decides whether a snapshot may be used. A full one has every feed.
	admit func(s snapshot, full bool) error
	// report is told nil when the mirror is current, and otherwise why it is not.
	report func(error)
	// restart ends the session or the pause after it.
	restart chan struct{}
}

func (m *mirror) run(ctx context.Context) {
	nc := m.bucket.nc
	events := nc.StatusChanged(nats.CONNECTED, nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	defer nc.RemoveStatusListener(events)
	var pause time.Duration
	for patience := minPatience; ctx.Err() == nil; {
		s := session{mirror: m, bucket: m.bucket, through: map[string]uint64{}}
		s.bucket.patience = patience
		interrupted, err := m.interruptible(ctx, events, func(ctx context.Context) error {
			if err := sleep(ctx, pause); err != nil {
				return nil //nolint:nilerr // An interrupted pause is no news.
			}
			return s.run(ctx)
		})
		if err != nil && ctx.Err() == nil {
			m.report(err)
		}
		switch {
		case interrupted || s.lived > m.pulse:
			pause, patience = 0, minPatience
		case errors.Is(err, errSilent): // Perhaps the server is only busy.
			pause, patience = min(2*pause+10*time.Millisecond, maxPause), min(2*patience, maxPatience)
		default:
			pause = min(2*pause+10*time.Millisecond, maxPause)
		}
	}
}

// interruptible runs op until it returns, the connection changes or a restart is asked for.
func (m *mirror) interruptible(ctx context.Context, events <-chan nats.Status, op func(context.Context) error) (bool, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var interrupted bool
	var wg sync.WaitGroup
	wg.Go(func() {
		select {
		case <-events:
			interrupted = true
			cancel(errDisconnected)
		case <-m.restart:
			interrupted = true
			cancel(errRestart)
		case <-ctx.Done():
		}
	})
	err := op(ctx)
	cancel(nil)
	wg.Wait()
	return interrupted, err
}

// session is one unbroken stretch of following a bucket. One goroutine owns it.
type session struct {
	*mirror
	bucket bucket
	// floor is the latest sequence seen. No read may be older, or a port could vanish and come back.
	floor uint64
	// through has, for each feed, the sequence up to which the view has it.
	through  map[string]uint64
	consumer *consumer
	lived    time.Duration
}

type swap struct {
	consumer *consumer
	err      error
}

func (s *session) run(ctx context.Context) error {
	if !s.bucket.nc.IsConnected() {
		return errDisconnected
	}
	if err := checkServer(s.bucket.nc); err != nil {
		return err
	}
	info, err := s.bucket.info(ctx, "", 0)
	if err != nil {
		return err
	}
	s.floor = info.State.LastSeq
	if err := s.read(ctx, append(s.view.wanted(s.side), s.bucket.anchor), true); err != nil {
		return err
	}
	if s.side == desiredSide {
		s.view.setCurrent(true)
	}
	start := time.Now()
	defer func() { s.lived = time.Since(start) }()
	return s.follow(ctx)
}

func (s *session) read(ctx context.Context, feeds []string, full bool) error {
	if len(feeds) == 0 {
		return nil
	}
	snap, err := s.bucket.read(ctx, feeds, s.floor)
	if err != nil {
		return err
	}
	if err := s.admit(snap, full); err != nil {
		return err
	}
	s.floor = max(s.floor, snap.seq)
	for _, f := range feeds {
		s.through[f] = snap.seq
	}
	s.view.load(s.side, feeds, snap.entries)
	return nil
}

func (s *session) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var swapping chan swap // Not nil while a consumer is being made.
	defer func() {
		cancel()
		if swapping != nil {
			if made := <-swapping; made.err == nil {
				made.consumer.close()
			}
		}
		if s.consumer != nil {
			s.consumer.close()
		}
	}()
	silenceLimit := s.pulse * 5 / 2
	silence, due := time.NewTimer(silenceLimit), newAlarm()
	defer silence.Stop()
	due.within(0)
	var msgs chan *nats.Msg
	for {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-silence.C:
			if msgs != nil && len(msgs) == 0 {
				return errDeaf
			}
		case msg := <-msgs:
			silence.Reset(silenceLimit)
			err = s.receive(msg)
		case <-s.view.changed[s.side]:
			err = s.read(ctx, s.view.unread(s.side), false)
			s.schedule(due)
		case <-due.timer.C:
			due.at = time.Time{}
			if swapping == nil {
				swapping = s.startSwap(ctx)
			}
		case made := <-swapping:
			if swapping = nil; made.err != nil {
				return made.err
			}
			s.adopt(made.consumer)
			msgs = made.consumer.msgs
			silence.Reset(silenceLimit)
			s.schedule(due)
		}
		if err != nil {
			return err
		}
	}
}

// schedule sets the time to compare the consumer's filters with the feeds.
func (s *session) schedule(due *alarm) {
	if s.fixed != "" || s.consumer == nil {
		return
	}
	for f := range s.through {
		if !s.consumer.covers(f) {
			due.within(swapDelay)
			return
		}
	}
	due.within(pruneDelay)
}

// startSwap starts making a consumer for the feeds that are wanted now, unless the present one is just that.
func (s *session) startSwap(ctx context.Context) chan swap {
	s.catchUp()
	wanted := map[string]bool{s.bucket.anchor: true}
	for _, f := range s.view.wanted(s.side) {
		wanted[f] = true
	}
	maps.DeleteFunc(s.through, func(f string, _ uint64) bool { return !wanted[f] })
	filters := coarsen(slices.Collect(maps.Keys(s.through)))
	if s.fixed != "" {
		filters = []string{s.fixed}
	}
	if c := s.consumer; c != nil && len(filters) == len(c.filters) &&
		!slices.ContainsFunc(filters, func(f string) bool { return !c.filters[f] }) {
		return nil
	}
	seq := slices.Min(slices.Collect(maps.Values(s.through)))
	done := make(chan swap, 1)
	go func() { // follow waits for its answer.
		c, err := s.bucket.consume(ctx, filters, seq, s.pulse)
		done <- swap{c, err}
	}()
	return done
}

// catchUp credits the feeds that the consumer covers with its progress.
func (s *session) catchUp() {
	if s.consumer == nil {
		return
	}
	for f, seq := range s.through {
		if s.consumer.covers(f) {
			s.through[f] = max(seq, s.consumer.position)
		}
	}
}

func (s *session) adopt(c *consumer) {
	if s.consumer == nil {
		s.report(nil)
	} else {
		s.catchUp()
		s.consumer.close()
	}
	s.consumer = c
}

// receive applies msg together with those that wait behind it.
func (s *session) receive(msg *nats.Msg) error {
	var changes []entry
	for waiting := len(s.consumer.msgs); ; waiting-- {
		e, err := s.consumer.receive(msg)
		if err != nil {
			return err
		}
		feed := feedOf(e.key)
		if seq, read := s.through[feed]; read && e.seq > seq {
			if e.key == s.bucket.anchor {
				return errRestart
			}
			s.through[feed] = e.seq
			changes = append(changes, e)
		}
		if waiting == 0 {
			break
		}
		msg = <-s.consumer.msgs
	}
	s.floor = max(s.floor, s.consumer.position)
	if len(changes) > 0 {
		s.view.apply(s.side, changes)
	}
	return nil
}

// alarm is a timer that can only be brought forward.
type alarm struct {
	timer *time.Timer
	at    time.Time
}

func newAlarm() *alarm {
	a := &alarm{timer: time.NewTimer(time.Hour)}
	a.timer.Stop()
	return a
}

func (a *alarm) within(d time.Duration) {
	if at := time.Now().Add(d); a.at.IsZero() || at.Before(a.at) {
		a.at = at
		a.timer.Reset(d)
	}
}
