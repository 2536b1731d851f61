package oslo

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// Retries stay this close together so that a host catches up within 2 s of a broker's return.
	minRetry = 25 * time.Millisecond
	maxRetry = 400 * time.Millisecond
	// refusedRetry spares the broker's log when it has turned down our credentials.
	refusedRetry = 2 * time.Second
	// headStart is how long each broker has before the next is tried as well.
	headStart = 200 * time.Millisecond
	// synTimeout cuts short the kernel's ever slower repeats of an unanswered SYN.
	synTimeout = 1500 * time.Millisecond
)

// link is an open connection.
type link struct {
	broker broker
	conn   *amqp.Connection
	// socket lies beneath any TLS. Closing it ends every blocked operation at once.
	socket *socket
}

// socket notes when the broker was last heard.
type socket struct {
	net.Conn
	opened time.Time
	heard  atomic.Int64 // nanoseconds after opened
}

func (s *socket) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	if n > 0 {
		s.heard.Store(int64(time.Since(s.opened)))
	}
	return n, err
}

func (s *socket) lastHeard() time.Time { return s.opened.Add(time.Duration(s.heard.Load())) }

// connect returns the first broker to let us in, or nil once ctx has ended. Brokers are tried side by side, each a
// little after the one before it, so that a dead one delays nobody.
func (c *Client) connect(ctx context.Context, brokers []broker) *link {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		winner atomic.Pointer[link]
		wg     sync.WaitGroup
	)
	for i, b := range brokers {
		wg.Go(func() {
			if !sleep(ctx, time.Duration(min(i, 5))*headStart) {
				return
			}
			l := c.redial(ctx, b)
			if l != nil && !winner.CompareAndSwap(nil, l) {
				_ = l.conn.CloseDeadline(time.Now().Add(headStart))
			}
			cancel()
		})
	}
	wg.Wait()
	return winner.Load()
}

func (c *Client) redial(ctx context.Context, b broker) *link {
	var logged time.Time
	for pauses := newBackOff(); ; {
		l, err := c.dial(ctx, b)
		if err == nil || ctx.Err() != nil {
			return l
		}
		pause := pauses.NextBackOff()
		if hasCode(err, amqp.AccessRefused) || hasCode(err, amqp.NotAllowed) {
			err = fmt.Errorf("%w; check transport_url and rabbit_login_method", err)
			pause += refusedRetry
		}
		err = fmt.Errorf("connect to %s: %w", b, err)
		c.updateHealth(func(h *Health) { h.Err = err })
		if time.Since(logged) > time.Minute {
			logged = time.Now()
			c.log.Warn().Err(err).Msg("cannot connect to RabbitMQ; still trying")
		}
		if !sleep(ctx, pause) {
			return nil
		}
	}
}

func (c *Client) dial(ctx context.Context, b broker) (*link, error) {
	tcp, err := c.dialTCP(ctx, b)
	if err != nil {
		return nil, err
	}
	l := &link{broker: b, socket: &socket{Conn: tcp, opened: time.Now()}}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.ConnectTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = tcp.Close() })
	l.conn, err = c.login(ctx, l)
	if !keep() {
		err = fmt.Errorf("log in: %w", expired(ctx))
	}
	if err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return l, nil
}

func (c *Client) dialTCP(ctx context.Context, b broker) (net.Conn, error) {
	lookupCtx, cancel := context.WithTimeout(ctx, c.cfg.ConnectTimeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupNetIP(lookupCtx, "ip", b.host)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: synTimeout}
	err = errors.New("the host has no address")
	for _, addr := range addrs {
		var conn net.Conn
		if conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(addr.Unmap(), b.port).String()); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

func (c *Client) login(ctx context.Context, l *link) (*amqp.Connection, error) {
	var stream net.Conn = l.socket
	if c.cfg.TLS.Enabled {
		cfg, err := c.cfg.TLS.config(l.broker.host)
		if err != nil {
			return nil, err
		}
		secure := tls.Client(stream, cfg)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, fmt.Errorf("TLS: %w", err)
		}
		stream = secure
	}
	return amqp.Open(stream, amqp.Config{
		SASL:      []amqp.Authentication{authentication(c.cfg.LoginMethod, l.broker)},
		Vhost:     c.url.vhost,
		Heartbeat: c.cfg.Heartbeat,
		Locale:    "en_US",
		Properties: amqp.Table{
			"product":         "ovsagentd",
			"connection_name": fmt.Sprintf("%s:%d:%s", c.cfg.ProcessName, os.Getpid(), c.cfg.Hostname),
		},
	})
}

func authentication(method string, b broker) amqp.Authentication {
	switch method {
	case "EXTERNAL":
		return &amqp.ExternalAuth{}
	case "PLAIN":
		return &amqp.PlainAuth{Username: b.user, Password: b.password}
	default:
		return &amqp.AMQPlainAuth{Username: b.user, Password: b.password}
	}
}

// jitter spreads a cloud's hosts over the interval from d/2 to 3d/2.
// newBackOff paces the retries of one piece of work. Its jitter keeps the hosts of a cloud from retrying in step.
func newBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: minRetry, MaxInterval: maxRetry, Multiplier: 2, RandomizationFactor: 0.5}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
