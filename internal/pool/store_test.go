package pool

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// lateAnswer is a connection that gets the answer to its first request of a kind only once it has given up, and asks again.
type lateAnswer struct {
	net.Conn
	// request is text that such a request contains, and seen counts them.
	request string
	seen    atomic.Int32
	held    sync.Mutex
	// heldAt is zero unless an answer is being held.
	heldAt time.Time
}

func (c *lateAnswer) Dial(network, address string) (_ net.Conn, err error) {
	c.Conn, err = new(net.Dialer).DialContext(context.Background(), network, address)
	return c, err
}

func (c *lateAnswer) Write(p []byte) (int, error) {
	if c.request != "" && bytes.Contains(p, []byte(c.request)) && c.seen.Add(1) == 1 {
		c.held.Lock()
		c.heldAt = time.Now()
	} else if !c.heldAt.IsZero() && time.Since(c.heldAt) > sharedTime/2 && bytes.Contains(p, []byte("PUB $JS.")) {
		c.held.Unlock()
		c.heldAt = time.Time{}
	}
	return c.Conn.Write(p)
}

func (c *lateAnswer) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.held.Lock()
	defer c.held.Unlock()
	return n, err
}

// poolWithALateAnswer returns a pool on a store that has the networks "net" and "former", and some ports.
func poolWithALateAnswer(t *testing.T, ports ...natskv.Port) (*Pool, *lateAnswer) {
	t.Helper()
	server, err := natsembed.Start(natsembed.ServerOptions{StateDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	publisher := func(o natsembed.Options) *natskv.Publisher {
		nc, err := server.Connect(o)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(nc.Close)
		return natskv.NewPublisher(nc, natskv.PublisherOptions{})
	}
	networks := []natskv.Network{{ID: "net", Type: transport.Local}, {ID: "former", Type: transport.Local}}
	if _, err := publisher(natsembed.Options{}).Apply(t.Context(), natskv.Resources{Networks: networks, Ports: ports}, natskv.ApplyOptions{}); err != nil {
		t.Fatal(err)
	}
	conn := new(lateAnswer)
	options := Options{Host: "h1", Publisher: publisher(natsembed.Options{Dialer: conn})}
	return &Pool{options: options, writes: &writes{turn: make(chan struct{}, 1)}}, conn
}

func job(network string) natskv.Port {
	port := natskv.Port{ID: "job", Network: network, Host: "h1", MAC: transport.MAC{2, 0, 0, 0, 0, 1}}
	port.Labels = natskv.NewLabels(map[string]string{api.PoolLabel: "h1"})
	return port
}

// The agent may have opened the device by the first record, so it must not be deleted and made again.
func TestAPortWhoseWriteIsAnsweredLateIsKept(t *testing.T) {
	t.Parallel()
	p, conn := poolWithALateAnswer(t)
	conn.request = "Nats-Batch-Commit"
	port, err := p.store(t.Context(), job("net"), true)
	if written := conn.seen.Load(); err != nil || port.ID != "job" || written != 1 {
		t.Errorf("got %+v after %d writes: %v", port, written, err)
	}
}

func TestAFormerPortIsNotTakenForALateWrite(t *testing.T) {
	t.Parallel()
	p, conn := poolWithALateAnswer(t, job("former"))
	conn.request = "PUB $JS."
	if port, err := p.store(t.Context(), job("net"), false); err != nil || port.Network != "net" {
		t.Errorf("got %+v: %v", port, err)
	}
}
