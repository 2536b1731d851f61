//go:build neutron

package neutron_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// traffic watches what passes between VMs while something is done to their hosts.
type traffic struct {
	allowed, forbidden map[string]*lab.Stream
	connections        map[string]*lab.Conn
	lastPort           uint16
}

// Streams use UDP ports from firstAllowedPort or firstForbiddenPort, so that a group can tell them apart.
const (
	firstAllowedPort   = 5000
	firstForbiddenPort = 6000
	streamInterval     = 20 * time.Millisecond
)

func newTraffic(t *testing.T) *traffic {
	t.Helper()
	tr := &traffic{allowed: map[string]*lab.Stream{}, forbidden: map[string]*lab.Stream{}, connections: map[string]*lab.Conn{}}
	t.Cleanup(func() {
		for _, streams := range []map[string]*lab.Stream{tr.allowed, tr.forbidden} {
			for _, s := range streams {
				s.Stop()
			}
		}
	})
	return tr
}

// allowStreams is the ingress rule that traffic.allow needs.
func allowStreams() neutronrig.Rule {
	r := allowTCP(firstAllowedPort, firstForbiddenPort-1)
	r.Protocol = "udp"
	return r
}

// allow starts a stream that must lose nothing.
func (tr *traffic) allow(t *testing.T, from, to *lab.VM) {
	t.Helper()
	labtest.WantReach(t, from, lab.UDP(to, firstAllowedPort))
	tr.lastPort++
	p := lab.UDP(to, firstAllowedPort+tr.lastPort)
	s := labtest.Get(from.Stream(p, streamInterval))(t)
	tr.allowed[from.Name+" to "+p.String()] = s
}

// forbid starts a stream of which nothing may arrive.
func (tr *traffic) forbid(t *testing.T, from, to *lab.VM) {
	t.Helper()
	labtest.Must(t, from.SetNeighbour(to.IPv4(), to.MAC))
	tr.lastPort++
	p := lab.UDP(to, firstForbiddenPort+tr.lastPort)
	tr.forbidden[from.Name+" to "+p.String()] = labtest.Get(from.Stream(p, streamInterval))(t)
}

// connect opens a TCP connection that must stay alive.
func (tr *traffic) connect(t *testing.T, from, to *lab.VM) {
	t.Helper()
	tr.connections[from.Name+" to "+to.Name] = labtest.Get(from.Connect(lab.TCP(to, 80)))(t)
}

// finish stops the traffic, and fails the test if any was lost, doubled or leaked.
func (tr *traffic) finish(t *testing.T) {
	t.Helper()
	for name, conn := range tr.connections {
		if err := errors.Join(conn.Echo(lab.Patience), conn.Close()); err != nil {
			t.Errorf("connection from %s: %v", name, err)
		}
	}
	for name, s := range tr.allowed {
		if err := s.Await(5, lab.Patience); err != nil {
			t.Errorf("stream from %s has stopped: %v", name, err)
		}
	}
	for name, s := range tr.allowed {
		if counts := s.Stop(); counts.Lost() > 0 || counts.Duplicates > 0 {
			t.Errorf("stream from %s: %s", name, counts)
		}
	}
	var stopping sync.WaitGroup
	for name, s := range tr.forbidden {
		stopping.Go(func() {
			if counts := s.Stop(); counts.Received > 0 || counts.Sent == 0 {
				t.Errorf("forbidden stream from %s: %s", name, counts)
			}
		})
	}
	stopping.Wait()
	clear(tr.allowed)
	clear(tr.forbidden)
}
