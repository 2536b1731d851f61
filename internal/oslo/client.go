// Package oslo speaks oslo.messaging's RPC protocol over one connection to RabbitMQ.
//
// A Client calls, casts and listens. It reconnects by itself, and says through Gaps when messages may have been missed.
package oslo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// Client is safe for concurrent use. Nothing is sent or received unless Run is running.
type Client struct {
	cfg  Config
	url  transportURL
	log  zerolog.Logger
	gaps chan struct{}
	// relisten wakes the session when the set of listeners has changed.
	relisten chan struct{}
	stopped  chan struct{}

	mu        sync.Mutex
	started   bool
	session   *session      // nil while disconnected
	changed   chan struct{} // closed and replaced when session changes
	listeners []*Listener
	health    Health
}

// Health is the state of the connection.
type Health struct {
	// Connected is true while calls can be made and every listener that was ever bound is bound.
	Connected bool
	// Blocked is true while the broker accepts no messages, being short of memory or disk.
	Blocked bool
	Broker  string    // host:port of the current or last broker
	Since   time.Time // when Connected last changed
	Err     error     // the latest obstacle to connecting or to binding a listener; nil if there is none
	Gaps    uint64    // how many gaps there have been
	Skipped uint64    // how many messages were malformed or too large
}

// New checks cfg and returns a client that is not yet connected.
func New(cfg Config, log zerolog.Logger) (*Client, error) {
	cfg, u, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	return &Client{
		cfg: cfg, url: u, log: log,
		gaps:     make(chan struct{}, 1),
		relisten: make(chan struct{}, 1),
		stopped:  make(chan struct{}),
		changed:  make(chan struct{}),
		health:   Health{Since: time.Now()},
	}, nil
}

// Run keeps the client connected until ctx ends, and then returns nil. It may be called once.
func (c *Client) Run(ctx context.Context) error {
	c.mu.Lock()
	again := c.started
	c.started = true
	c.mu.Unlock()
	if again {
		return errors.New("the RPC client has already been run")
	}
	defer close(c.stopped)
	if c.cfg.TLS.Enabled && c.cfg.TLS.CAFile == "" {
		c.log.Warn().Msg("RabbitMQ's certificate is not verified; set ssl_ca_file")
	}
	c.stayConnected(ctx)
	return nil
}

// Gaps receives after each time that messages may have been missed: the connection was lost, or a queue, consumer or
// exchange was removed. By then the listeners are bound again, so state that is pulled afterwards misses nothing.
// The first connection is no gap. Gaps that are not received in time merge into one.
func (c *Client) Gaps() <-chan struct{} { return c.gaps }

// Health returns the present state of the connection.
func (c *Client) Health() Health {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.health
}

func (c *Client) updateHealth(update func(*Health)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	was := c.health.Connected
	update(&c.health)
	if c.health.Connected != was {
		c.health.Since = time.Now()
	}
}

func (c *Client) setSession(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.session = s
	close(c.changed)
	c.changed = make(chan struct{})
}

// awaitSession waits for a live connection.
func (c *Client) awaitSession(ctx context.Context) (*session, error) {
	for {
		c.mu.Lock()
		s, changed := c.session, c.changed
		c.mu.Unlock()
		if s != nil && s.alive() {
			return s, nil
		}
		select {
		case <-changed:
		case <-c.stopped:
			return nil, ErrClosed
		case <-ctx.Done():
			if err := c.Health().Err; err != nil {
				return nil, fmt.Errorf("%w: not connected to RabbitMQ: %w", expired(ctx), err)
			}
			return nil, fmt.Errorf("%w: not connected to RabbitMQ", expired(ctx))
		}
	}
}

// expired says why ctx has ended. A deadline is ErrTimeout, whoever set it.
func expired(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w (%w)", ErrTimeout, ctx.Err())
	}
	return ctx.Err()
}

// signal leaves one token in ch, which has room for one.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
