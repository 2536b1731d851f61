package pool

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// lateAnswer is a connection that gets the answer to its first atomic write only once it has sent another request.
type lateAnswer struct {
	net.Conn
	held    sync.Mutex
	holding bool
	commits atomic.Int32
}

func (c *lateAnswer) Dial(network, address string) (_ net.Conn, err error) {
	c.Conn, err = new(net.Dialer).DialContext(context.Background(), network, address)
	return c, err
}

func (c *lateAnswer) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("Nats-Batch-Commit")) && c.commits.Add(1) == 1 {
		c.held.Lock()
		c.holding = true
	} else if c.holding && bytes.Contains(p, []byte("PUB $JS.")) {
		c.held.Unlock()
		c.holding = false
	}
	return c.Conn.Write(p)
}

func (c *lateAnswer) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.held.Lock()
	defer c.held.Unlock()
	return n, err
}

// The agent may have opened the device by the first record, so it must not be deleted and made again.
func TestAPortWhoseWriteIsAnsweredLateIsKept(t *testing.T) {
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
	network := natskv.Resources{Networks: []natskv.Network{{ID: "net", Type: transport.Local}}}
	if _, err := publisher(natsembed.Options{}).Apply(t.Context(), network, natskv.ApplyOptions{}); err != nil {
		t.Fatal(err)
	}

	conn := new(lateAnswer)
	p := &Pool{options: Options{Host: "h1", Publisher: publisher(natsembed.Options{Dialer: conn})}, writes: &writes{turn: make(chan struct{}, 1)}}
	asked := natskv.Port{ID: "job", Network: "net", Host: "h1", MAC: transport.MAC{2, 0, 0, 0, 0, 1}}
	asked.Labels = natskv.NewLabels(map[string]string{api.PoolLabel: "h1"})
	port, err := p.store(t.Context(), asked)
	if written := conn.commits.Load(); err != nil || port.ID != "job" || written != 1 {
		t.Errorf("got %+v after %d writes: %v", port, written, err)
	}
}
