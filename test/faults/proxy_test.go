package faults_test

import (
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// proxy relays a Unix socket, records what its clients send, and can keep the answers from them.
type proxy struct {
	path string

	mu      sync.Mutex
	sent    strings.Builder
	clients map[net.Conn]*relay
	// muteAt makes a connection fall silent for good once its client has sent this text.
	muteAt string
	muted  int
}

type relay struct{ mute bool }

func newProxy(t *testing.T, path, target string) *proxy {
	t.Helper()
	p := &proxy{path: path, clients: map[net.Conn]*relay{}}
	listener := labtest.Get(net.ListenUnix("unix", &net.UnixAddr{Name: path}))(t)
	var accepting, relaying sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: target})
			if err != nil {
				_ = client.Close()
				continue
			}
			r := &relay{}
			p.locked(func() { p.clients[client] = r })
			relaying.Go(func() { p.pump(server, client, func([]byte) bool { return !r.mute }) })
			relaying.Go(func() {
				p.pump(client, server, func(data []byte) bool { return p.record(r, data) })
				p.locked(func() { delete(p.clients, client) })
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		p.cut()
		relaying.Wait()
	})
	return p
}

func (p *proxy) locked(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
}

// pump copies what pass accepts. It calls pass with the lock held.
func (p *proxy) pump(from, to net.Conn, pass func([]byte) bool) {
	defer func() { _, _ = from.Close(), to.Close() }()
	buffer := make([]byte, 1<<16)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		var ok bool
		p.locked(func() { ok = pass(buffer[:n]) })
		if !ok {
			continue
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (p *proxy) record(r *relay, data []byte) bool {
	p.sent.Write(data)
	if !r.mute && p.muteAt != "" && strings.Contains(string(data), p.muteAt) {
		r.mute = true
		p.muted++
	}
	return true
}

// cut closes every connection.
func (p *proxy) cut() {
	p.locked(func() {
		for client := range p.clients {
			_ = client.Close()
		}
	})
}

// silence leaves the present connections open, and passes no more answers on them.
func (p *proxy) silence() {
	p.locked(func() {
		for _, r := range p.clients {
			r.mute = true
		}
	})
}

func (p *proxy) silenceAt(request string) { p.locked(func() { p.muteAt, p.muted = request, 0 }) }

func (p *proxy) requests() (all string) {
	p.locked(func() { all = p.sent.String() })
	return all
}

func (p *proxy) counts() (open, silenced int) {
	p.locked(func() { open, silenced = len(p.clients), p.muted })
	return open, silenced
}
