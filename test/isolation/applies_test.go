package isolation_test

import (
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// delayRequests puts h1 far from NATS once it is set. Changes still arrive at once, but what they name must be read,
// and that takes long enough for frames to meet whatever is in force meanwhile.
func (s *site) delayRequests() *atomic.Bool {
	s.t.Helper()
	var far atomic.Bool
	listener := labtest.Get(net.Listen("tcp", netip.AddrPortFrom(s.Lab.Addr, 0).String()))(s.t)
	relay(s.t, listener, strings.TrimPrefix(s.URL, "nats://"), func(to io.Writer, from io.Reader) {
		for buffer := make([]byte, 1<<16); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if far.Load() {
				time.Sleep(15 * labtest.Pace)
			}
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
	})
	s.h1.Configure("transport_url: nats://" + listener.Addr().String())
	return &far
}

func TestOneApplyNeverOpensWhatNeitherStateAllows(t *testing.T) {
	// Neither state lets the client reach the server's UDP port 22, and the second lets it reach port 80.
	ssh, web := udpIn(22, ""), udpIn(80, "")
	server := func(fields string) string { return port("server", "red", 2, fields) }
	// other keeps a group in use on the host.
	other := func(group string) string { return port("other", "red", 3, in(group)) }
	for name, states := range map[string]struct{ before, after []string }{
		"a port leaves a group that gains a rule": {
			before: []string{group("a"), server(in("a")), other("a")},
			after:  []string{group("a", ssh), group("b", web), server(in("b"))},
		},
		"a port leaves a group whose remote group gains a member": {
			before: []string{addressGroup("admins"), group("a", udpIn(22, "remote_address_group: admins")), server(in("a")), other("a")},
			after:  []string{addressGroup("admins", "10.0.0.1"), group("b", web), server(in("b"))},
		},
		"a port leaves a group for one that names something new": {
			before: []string{group("a"), server(in("a")), other("a")},
			after: []string{
				group("a", ssh), addressGroup("new", "10.0.0.1"), group("b", udpIn(80, "remote_address_group: new")), server(in("b")),
			},
		},
		"a port joins a group that loses a rule and names something new": {
			before: []string{group("a"), group("b", ssh), server(in("a")), other("b")},
			after:  []string{addressGroup("new", "10.0.0.1"), group("b", udpIn(80, "remote_address_group: new")), server(in("b"))},
		},
		"a rule turns to a new remote group while the old one gains a member": {
			before: []string{
				addressGroup("admins"), group("a", udpIn(22, "remote_address_group: admins")), server(in("a")),
				group("b", udpIn(22, "remote_address_group: admins")), other("b"),
			},
			after: []string{
				addressGroup("admins", "10.0.0.1"), addressGroup("new"), group("a", udpIn(22, "remote_address_group: new"), web),
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, cloudtest.Options{NoAgents: true}, append(states.before, port("client", "red", 1, unsecured))...)
			far := s.delayRequests()
			s.h1.StartAgent()
			s.boot("client", "server", "other")
			client, server := s.VM("client"), s.VM("server")
			forbidden := labtest.Listen(t, server, "forbidden")
			labtest.Repeat(t, client, datagram(client, server, 22, "forbidden"))

			far.Store(true)
			s.store(states.after...)
			s.wantPass(client, server, 80)
			far.Store(false)
			s.WaitUp("server", "other")
			s.passTime(client, server)
			labtest.WantSilence(t, "port 22 was open", forbidden)
		})
	}
}
