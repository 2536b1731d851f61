package client

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

const patience = time.Minute

// queue makes connections on which the server's answers can be held back, and the client's requests lost.
type queue struct {
	held sync.Mutex
	// While lose is set, the requests that begin with it are lost, and counted.
	lose atomic.Pointer[string]
	lost atomic.Int32

	mu   sync.Mutex
	sent []byte
}

type queued struct {
	net.Conn
	*queue
}

func (q *queue) Dial(network, address string) (net.Conn, error) {
	q.lose.Store(nil)
	conn, err := new(net.Dialer).DialContext(context.Background(), network, address)
	return queued{conn, q}, err
}

func (q queued) Read(p []byte) (int, error) {
	n, err := q.Conn.Read(p)
	q.held.Lock()
	defer q.held.Unlock()
	return n, err
}

func (q queued) Write(p []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sent = append(q.sent, p...)
	if lose := q.lose.Load(); lose != nil && bytes.Contains(p, []byte(*lose)) {
		q.lost.Add(1)
		// They go to a subject of the same length, whose subscriber never answers.
		return q.Conn.Write(bytes.ReplaceAll(p, []byte(*lose), []byte("PUB lost."+(*lose)[len("PUB lost."):])))
	}
	return q.Conn.Write(p)
}

func (q *queue) count(text string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return bytes.Count(q.sent, []byte(text))
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("never saw that %s", what)
		}
	}
}

// followSlowServer returns a fresh host that has seen its server take very long.
func followSlowServer(t *testing.T) (*Client, *queue) {
	t.Helper()
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true, JetStream: true, StoreDir: t.TempDir(),
	})
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	until(t, "the server started", func() bool { return s.ReadyForConnections(time.Second) })
	q := new(queue)
	nc, err := nats.Connect(s.ClientURL(), nats.SetCustomDialer(q), nats.ReconnectWait(time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nc.Close)
	if _, err := nc.SubscribeSync("lost.>"); err != nil {
		t.Fatal(err)
	}
	c, err := New(nc, nil, Options{Host: "h1"})
	if err = errors.Join(err, store.New(nc, nil, 0).Init(t.Context())); err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { _ = c.Run(t.Context()) })
	t.Cleanup(running.Wait)
	until(t, "the host is fresh", func() bool { return c.Health().Fresh })
	pace := c.mirrors[desiredSide].bucket.Pace
	pace.Limit(time.Hour)
	pace.Expect(time.Hour)
	return c, q
}

func TestAHostWaitsForASlowServerAndAsksNothingTwice(t *testing.T) {
	t.Parallel()
	t.Run("for its consumer", func(t *testing.T) {
		t.Parallel()
		c, q := followSlowServer(t)
		before := q.count("CONSUMER.CREATE.KV_ovsagentd.")
		q.held.Lock()
		resume := sync.OnceFunc(q.held.Unlock)
		defer resume()
		until(t, "the host is stale", func() bool { return !c.Health().Fresh })
		resume()
		until(t, "the host is fresh again", func() bool { return c.Health().Fresh })
		if more := q.count("CONSUMER.CREATE.KV_ovsagentd.") - before; more > 0 {
			t.Errorf("it asked for %d more consumers", more)
		}
	})
	t.Run("for a read", func(t *testing.T) {
		t.Parallel()
		c, q := followSlowServer(t)
		q.held.Lock()
		resume := sync.OnceFunc(q.held.Unlock)
		defer resume()
		known := make(chan transport.Update, 1)
		defer c.Watch(transport.Scope{Kind: transport.MembersScope, ID: "web"}, func(u transport.Update) { known <- u })()
		until(t, "the read makes the host stale", func() bool {
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.faults[desiredSide] != nil
		})
		resume()
		until(t, "the host is fresh, with the members", func() bool { return c.Health().Fresh && len(known) > 0 })
		if reads := q.count(`"$KV.ovsagentd.v1.use.security_group.web.port.*"],"max_bytes"`); reads != 1 {
			t.Errorf("it read the members %d times", reads)
		}
	})
}

func TestAHostDoesNotWaitForARequestThatWentWithItsConnection(t *testing.T) {
	t.Parallel()
	c, q := followSlowServer(t)
	q.lose.Store(new("PUB $KV.ovsagentd-status."))
	reported := make(chan error, 1)
	go func() {
		_, err := c.Report(t.Context(), transport.Status{Ports: []transport.PortStatus{{ID: "p1", State: transport.Up}}})
		reported <- err
	}()
	until(t, "a request is lost", func() bool { return q.lost.Load() > 0 })
	if err := c.nc.ForceReconnect(); err != nil {
		t.Fatal(err)
	}
	until(t, "the report has ended, and the host is fresh", func() bool { return len(reported) > 0 && c.Health().Fresh })
}

func TestAHostIsStaleWhileANewFeedLacksItsConsumer(t *testing.T) {
	t.Parallel()
	c, q := followSlowServer(t)
	q.lose.Store(new("PUB $JS.API.CONSUMER.CREATE."))
	defer c.Watch(transport.Scope{Kind: transport.MembersScope, ID: "web"}, func(transport.Update) {})()
	until(t, "the host is stale", func() bool { return !c.Health().Fresh })
	heard := c.nc.Stats().InMsgs
	until(t, "the old consumers have sent more heartbeats", func() bool { return c.nc.Stats().InMsgs > heard+3 })
	if c.Health().Fresh {
		t.Error("the host is fresh again")
	}
}

func TestNoRequestOfTheReporterCanMakeItsHostSeemDead(t *testing.T) {
	t.Parallel()
	c, _ := followSlowServer(t)
	if gap := schema.HeartbeatInterval + minTimeout + c.reporter.bucket.Patience(); gap >= schema.AgentTimeout {
		t.Errorf("a lost write keeps the next heartbeat back until %s after the last", gap)
	}
}
