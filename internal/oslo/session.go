package oslo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	defaultPrefetch = 1024
	// goodbyeTimeout bounds the removal of queues and the closing handshake.
	goodbyeTimeout = 2 * time.Second
)

// session is the life of one connection. Whatever goes wrong ends it, and the next one declares everything again,
// so there is a single way to recover.
type session struct {
	*link
	client *Client
	cfg    *Config
	past   *history

	ctx  context.Context //nolint:containedctx // It is the session's lifetime, which callers on other goroutines watch.
	fail context.CancelCauseFunc
	wg   sync.WaitGroup

	// Requests have a channel apart from replies, so that a method can make a call.
	sending, replies, requests *amqp.Channel

	slot    int
	replyQ  string
	outbox  chan outgoing
	inbox   chan incoming
	blocked atomic.Bool
	// owed counts the calls whose reply may still come, whether or not anyone waits for it.
	owed atomic.Int64

	// Only the goroutine in run touches these three.
	restored      bool // every listener of earlier sessions has been bound again
	declarer      declarer
	subscriptions map[*Listener][]binding

	mu      sync.Mutex
	pending map[string]chan outcome // by _msg_id
}

// history is what one session leaves to the next.
type history struct {
	sessions int // how many became ready
	slot     int // of the private queues; 0 before the first claim
	// interrupted says that a session has ended after it was of use to someone.
	interrupted bool
	// unclosed says that the broker never confirmed the end of the last connection, and may still deliver to it.
	unclosed  bool
	lastHeard time.Time
	fanouts   map[string]queue // private fanout queues that we have declared and not removed, by name
	seen      recentIDs
}

func (c *Client) stayConnected(ctx context.Context) {
	past := &history{fanouts: map[string]queue{}}
	brokers := slices.Clone(c.url.brokers)
	pauses := newBackOff()
	var logged time.Time
	for first := true; ; first = false {
		if first || c.cfg.Shuffle {
			//nolint:gosec // The order only spreads the load.
			rand.Shuffle(len(brokers), func(i, j int) { brokers[i], brokers[j] = brokers[j], brokers[i] })
		}
		l := c.connect(ctx, brokers)
		if l == nil {
			return
		}
		before := past.sessions
		err := c.runSession(ctx, l, past)
		if ctx.Err() != nil {
			return
		}
		if past.sessions > before || time.Since(logged) > time.Minute {
			logged = time.Now()
			c.log.Warn().Err(err).Stringer("broker", l.broker).Msg("lost RabbitMQ; reconnecting")
		}
		// The broker that failed goes last.
		next := slices.Index(brokers, l.broker) + 1
		brokers = slices.Concat(brokers[next:], brokers[:next])
		if time.Since(l.socket.opened) > time.Second {
			pauses.Reset()
		}
		if !sleep(ctx, pauses.NextBackOff()) {
			return
		}
	}
}

// runSession uses l until it fails or ctx ends, and returns the reason.
func (c *Client) runSession(ctx context.Context, l *link, past *history) error {
	s := &session{
		link: l, client: c, cfg: &c.cfg, past: past,
		outbox:        make(chan outgoing),
		inbox:         make(chan incoming, 64),
		declarer:      declarer{conn: l.conn, log: c.log},
		subscriptions: map[*Listener][]binding{},
		pending:       map[string]chan outcome{},
	}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	// The library's operations take no context. Only closing the socket interrupts them.
	finished := make(chan struct{})
	s.wg.Go(func() {
		<-s.ctx.Done()
		select {
		case <-finished:
		case <-time.After(goodbyeTimeout):
		}
		_ = l.socket.Close()
	})

	s.fail(s.run())
	err := context.Cause(s.ctx)
	c.setSession(nil)
	c.updateHealth(func(h *Health) { h.Connected, h.Blocked, h.Err = false, false, err })
	past.interrupted = past.interrupted || past.sessions > 0 || len(s.subscriptions) > 0
	if s.restored || past.sessions == 0 {
		past.lastHeard = l.socket.lastHeard()
	}
	if ctx.Err() != nil && s.slot != 0 && !c.cfg.Queues.Manager {
		s.removePrivateQueues()
	}
	if closeErr := l.conn.Close(); s.slot != 0 {
		past.unclosed = closeErr != nil
	}
	close(finished)
	s.wg.Wait()
	return err
}

func (s *session) alive() bool { return s.ctx.Err() == nil }

// lost is the error of an operation that the session's end has cut short.
func (s *session) lost() error {
	if cause := context.Cause(s.ctx); !errors.Is(cause, s.ctx.Err()) {
		return fmt.Errorf("%w: %w", ErrDisconnected, cause)
	}
	return ErrClosed
}

func (s *session) run() error {
	if err := s.openChannels(); err != nil {
		return fmt.Errorf("open channels: %w", err)
	}
	if err := s.declarer.exchange(s.cfg.controlExchange()); err != nil {
		return err
	}
	if err := s.claimReplyQueue(); err != nil {
		return err
	}
	s.wg.Go(s.send)
	s.wg.Go(s.serve)
	return s.maintainSubscriptions()
}

func (s *session) openChannels() error {
	s.wg.Go(s.watchSilence)
	// The library stalls on a notification that nobody reads, so each is read until the library closes it.
	blocks := s.conn.NotifyBlocked(make(chan amqp.Blocking, 1))
	s.wg.Go(func() {
		for b := range blocks {
			s.blocked.Store(b.Active)
			s.client.updateHealth(func(h *Health) { h.Blocked = b.Active && s.alive() })
			s.client.log.Warn().Bool("blocked", b.Active).Str("reason", b.Reason).Msg("RabbitMQ's resource alarm changed")
		}
	})
	for _, field := range []**amqp.Channel{&s.sending, &s.replies, &s.requests} {
		ch, err := s.conn.Channel()
		if err != nil {
			return err
		}
		*field = ch
		closes, cancels := ch.NotifyClose(make(chan *amqp.Error, 1)), ch.NotifyCancel(make(chan string, 1))
		s.wg.Go(func() {
			for queue := range cancels {
				s.fail(fmt.Errorf("the broker cancelled the consumer of %q", queue))
			}
			if err := <-closes; err != nil {
				s.fail(err)
			}
			s.fail(amqp.ErrClosed)
		})
	}
	returns := s.sending.NotifyReturn(make(chan amqp.Return, 1))
	s.wg.Go(func() {
		for r := range returns {
			s.finish(r.MessageId, outcome{err: errUnroutable})
		}
	})
	if err := s.sending.Confirm(false); err != nil {
		return err
	}
	s.wg.Go(s.probe)
	return s.requests.Qos(cmp.Or(s.cfg.Queues.Prefetch, defaultPrefetch), 0, false)
}

// probe makes a quiet broker say something. At their usual setting, heartbeats alone take 90 s to show a stall.
func (s *session) probe() {
	interval := s.cfg.StallTimeout / 4
	for sleep(s.ctx, interval) {
		if time.Since(s.socket.lastHeard()) < interval {
			continue
		}
		// Nothing is consumed on this channel, so this changes nothing.
		if err := s.sending.Qos(0, 0, false); err != nil {
			s.fail(err)
		}
	}
}

// watchSilence counts its own rounds and not the clock, so that a pause of this process is not blamed on the broker.
func (s *session) watchSilence() {
	const rounds = 8
	heard, silent := s.socket.lastHeard(), 0
	for sleep(s.ctx, s.cfg.StallTimeout/rounds) {
		// A broker under a resource alarm reads no probes. Its heartbeats still show whether it lives.
		if latest := s.socket.lastHeard(); latest.After(heard) || s.blocked.Load() {
			heard, silent = latest, 0
		} else if silent++; silent == rounds {
			s.fail(fmt.Errorf("the broker has been silent for %s", s.cfg.StallTimeout))
			_ = s.socket.Close()
		}
	}
}

// decode reads a delivery. It logs one that is unfit, and then reports false.
func (s *session) decode(d *amqp.Delivery) (message, bool) {
	compression, _ := d.Headers["compression"].(string)
	body, err := decompress(d.Body, compression, s.cfg.MaxMessageBytes)
	var m message
	if err == nil {
		m, err = decodeEnvelope(body)
	}
	if err != nil {
		s.skip(d, err)
	}
	return m, err == nil
}

func (s *session) skip(d *amqp.Delivery, err error) {
	s.client.updateHealth(func(h *Health) { h.Skipped++ })
	s.client.log.Warn().Err(err).Str("queue", d.ConsumerTag).Int("bytes", len(d.Body)).Msg("skipped a malformed message")
}
