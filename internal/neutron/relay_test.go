//go:build neutron

package neutron

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// relay is a path to the broker that a test can cut.
type relay struct {
	net.Listener
	mu    sync.Mutex
	cut   bool
	conns []net.Conn
}

func startRelay(t *testing.T, to string) *relay {
	r := &relay{Listener: labtest.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)}
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = r.Close()
		r.setOpen(false)
		running.Wait()
	})
	running.Go(func() {
		for {
			near, err := r.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", to)
			if err != nil {
				_ = near.Close()
				continue
			}
			r.mu.Lock()
			r.conns = append(r.conns, near, far)
			r.closeIfCut()
			r.mu.Unlock()
			running.Go(func() { _, _ = io.Copy(near, far); _ = near.Close() })
			running.Go(func() { _, _ = io.Copy(far, near); _ = far.Close() })
		}
	})
	return r
}

func (r *relay) setOpen(open bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut = !open
	r.closeIfCut()
}

func (r *relay) closeIfCut() {
	if r.cut {
		for _, c := range r.conns {
			_ = c.Close()
		}
		r.conns = nil
	}
}
