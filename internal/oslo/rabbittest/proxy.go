package rabbittest

import (
	"net"
	"sync"
	"testing"
)

// Proxy is a stretch of network in front of the broker that a test can break.
type Proxy struct {
	Addr string

	mu       sync.Mutex
	state    proxyState
	circuits []*circuit
	inspect  func([]byte)
}

type proxyState int

const (
	passing proxyState = iota
	cut
	stalled
)

type circuit struct {
	client, broker net.Conn
	stalled        bool
}

func (c *circuit) close() {
	_ = c.client.Close()
	_ = c.broker.Close()
}

// Proxy listens on loopback until the test ends.
func (b *Broker) Proxy(t testing.TB) *Proxy {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{Addr: l.Addr().String()}
	var wg sync.WaitGroup
	t.Cleanup(func() {
		_ = l.Close()
		p.Cut()
		wg.Wait()
	})
	wg.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			if c := p.admit(client, b.Addr); c != nil {
				wg.Go(func() { p.pump(c, c.client, c.broker) })
				wg.Go(func() { p.pump(c, c.broker, c.client) })
			}
		}
	})
	return p
}

func (p *Proxy) admit(client net.Conn, addr string) *circuit {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != cut {
		if broker, err := net.Dial("tcp", addr); err == nil { //nolint:noctx // Loopback answers at once.
			c := &circuit{client, broker, p.state == stalled}
			p.circuits = append(p.circuits, c)
			return c
		}
	}
	_ = client.Close()
	return nil
}

func (p *Proxy) pump(c *circuit, from, to net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		p.mu.Lock()
		lose, inspect := c.stalled, p.inspect
		p.mu.Unlock()
		if err == nil && !lose {
			if inspect != nil && from == c.client {
				inspect(buf[:n])
			}
			_, err = to.Write(buf[:n])
		}
		if err != nil {
			if !lose {
				c.close()
			}
			return
		}
	}
}

// Cut closes every connection, and each new one until Heal.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = cut
	for _, c := range p.circuits {
		c.close()
	}
	p.circuits = nil
}

// Stall loses every byte, and tells neither end when the other closes. So it does for new connections until Heal.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = stalled
	for _, c := range p.circuits {
		c.stalled = true
	}
}

// Heal lets new connections through. Stalled ones stay stalled.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = passing
}

// Inspect shows f what clients send, before the broker gets it.
func (p *Proxy) Inspect(f func(sent []byte)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inspect = f
}
