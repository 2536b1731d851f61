package firewall_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// clientsAndServer returns a site where p1 serves p2, on its own host, and p3, on another. The clients may only
// send, and the server has the given rules.
func clientsAndServer(t *testing.T, rules ...string) *site {
	t.Helper()
	s := newSite(t, cloudtest.Options{Hosts: 2}, group("server", rules...), group("clients", allOut),
		port(1, "h1", in("server")), port(2, "h1", in("clients")), port(3, "h2", in("clients")))
	s.boot(1, 2, 3)
	return s
}

func TestOnlyAnswersToAllowedPacketsPassWithoutARule(t *testing.T) {
	t.Parallel()
	s := clientsAndServer(t, ingress("protocol: udp, port_range_min: 53"), ingress("protocol: tcp"), ingress("protocol: icmp"))
	for _, f := range families() {
		for _, n := range []int{2, 3} {
			client, server, closed := f.at(n, 4000), f.at(1, 53), f.at(1, 54)
			query, answer := udp(client, server), udp(server, client)
			s.wantDrop("an answer before its query", 1, n, answer)
			s.wantDrop("an error about no connection", 1, n, tooBig(server, client, query))
			s.wantPass("a query", n, 1, query)
			s.wantPass("an error about the query", 1, n, tooBig(server, client, query))
			s.wantPass("its answer", 1, n, answer)
			s.wantPass("an error about the answer", n, 1, tooBig(client, server, answer))
			s.wantDrop("an answer to another port", 1, n, udp(server, f.at(n, 4001)))

			s.wantDrop("a denied query", n, 1, udp(client, closed))
			s.wantDrop("an answer to the denied query", 1, n, udp(closed, client))
			s.wantDrop("an error about the denied query", 1, n, tooBig(closed, client, udp(client, closed)))

			// A rule matches each of these.
			s.wantPass("a SYN", n, 1, tcp(client, server, tcpSYN))
			s.wantDrop("a SYN with FIN", n, 1, tcp(f.at(n, 4002), server, tcpSYN|tcpFIN))
			s.wantDrop("an echo reply to no request", n, 1, icmp(client, server, pick[uint8](client.addr, 0, 129), 0))
			s.wantDrop("an error about no connection", n, 1, tooBig(client, server, udp(closed, f.at(n, 9))))
		}
	}
}

func TestConnectionsEndAndResumeWithTheirRules(t *testing.T) {
	t.Parallel()
	rules := []string{ingress("protocol: icmp"), ingress("protocol: udp, port_range_min: 53"), ingress("protocol: tcp, port_range_min: 80")}
	s := clientsAndServer(t, rules...)
	type path struct {
		n int
		f family
	}
	paths := []path{{2, ipv4Of}, {2, ipv6Of}, {3, ipv4Of}, {3, ipv6Of}}
	var conns []*lab.Conn
	for _, p := range paths {
		conns = append(conns, labtest.Get(s.vm(p.n).Connect(lab.TCP(s.vm(1), 80).At(p.f(1))))(t))
	}
	// The same identifier and ports throughout make each exchange one connection.
	exchange := func(want func(string, int, int, lab.Frame)) {
		t.Helper()
		for _, p := range paths {
			client, server := p.f.at(p.n, 4000), p.f.at(1, 53)
			want("a ping", p.n, 1, echo(client, server))
			server.port = client.port
			want("its reply", 1, p.n, icmp(server, client, pick[uint8](client.addr, 0, 129), 0))
			server.port = 53
			want("a query", p.n, 1, udp(client, server))
			want("its answer", 1, p.n, udp(server, client))
		}
	}
	working := func() {
		t.Helper()
		exchange(s.wantPass)
		for _, c := range conns {
			labtest.Must(t, c.Echo(lab.Patience))
		}
	}
	working()
	for _, edit := range [][2]string{{group("server"), group("server", rules...)}, {group("clients"), group("clients", allOut)}} {
		s.enforce(edit[0])
		exchange(s.wantDrop)
		for _, c := range conns {
			if err := c.Echo(labtest.Silence / 3); !errors.Is(err, lab.ErrNoAnswer) {
				t.Errorf("a TCP connection after %s: %v", edit[0], err)
			}
		}
		s.enforce(edit[1])
		working()
	}

	// As under Neutron, it is the initiator's next packet that ends a connection.
	client, server := family(ipv4Of).at(2, 4000), family(ipv4Of).at(1, 53)
	s.enforce(group("server"))
	s.wantPass("an answer before the next query", 1, 2, udp(server, client))
	s.wantDrop("the next query", 2, 1, udp(client, server))
	s.wantDrop("an answer after it", 1, 2, udp(server, client))

	// Either end can resume it, but only by the rule of the connection's own direction.
	for _, p := range paths {
		client, server := p.f.at(p.n, 4000), p.f.at(1, 53)
		for _, edit := range [][2]string{
			{group("server", allOut, ingress("protocol: udp, port_range_min: 4000")), group("server", rules...)},
			{group("clients", allIn), group("clients", allOut)},
		} {
			s.enforce(group("server", rules...))
			s.wantPass("a query", p.n, 1, udp(client, server))
			s.wantPass("its answer", 1, p.n, udp(server, client))
			s.enforce(edit[0])
			s.wantDrop("a query without its rule", p.n, 1, udp(client, server))
			s.wantDrop("an answer without the query's rule", 1, p.n, udp(server, client))
			s.enforce(edit[1])
			s.wantPass("an answer once the rule is back", 1, p.n, udp(server, client))
		}
	}
}

func TestFragmentsShareTheVerdictOfTheirDatagram(t *testing.T) {
	t.Parallel()
	const size = 4000
	other := ingress("protocol: udp, port_range_min: 99")
	s := clientsAndServer(t, other, ingress("protocol: udp, port_range_min: 53"),
		"{direction: ingress, protocol: icmp, port_range_min: 8}, {direction: ingress, protocol: icmp, ethertype: IPv6, port_range_min: 128}")
	query := func(f family, port uint16) lab.Probe {
		p := lab.UDP(s.vm(1), port).At(f(1))
		p.Size, p.SourcePort = size, 4000
		return p
	}
	for _, n := range []int{2, 3} {
		for _, f := range families() {
			ping := lab.Ping(s.vm(1)).At(f(1))
			ping.Size = size
			labtest.WantReach(t, s.vm(n), ping, query(f, 53))
		}
	}

	// The rule that remains admits later fragments, which must not bring the first along or revive its connection.
	s.enforce(group("server", other))
	first := labtest.Get(s.vm(1).Capture(isFirstFragment))(t)
	for _, n := range []int{2, 3} {
		for _, f := range families() {
			s.wantDrop("a small query", n, 1, udp(f.at(n, 4000), f.at(1, 53)))
		}
		labtest.WantBlocked(t, s.vm(n), query(ipv4Of, 53), query(ipv6Of, 53))
		labtest.WantBlocked(t, s.vm(n), query(ipv4Of, 54), query(ipv6Of, 54))
		for _, f := range families() {
			s.wantDrop("an answer", 1, n, udp(f.at(1, 53), f.at(n, 4000)))
		}
	}
	if got := first.Frames(); len(got) > 0 {
		t.Errorf("%d denied datagrams began to arrive, such as %s", len(got), got[0])
	}

	s.enforce(statelessGroup("server", allOut, ingress("protocol: udp, port_range_min: 55")))
	for _, n := range []int{2, 3} {
		labtest.WantReach(t, s.vm(n), query(ipv4Of, 55), query(ipv6Of, 55))
		labtest.WantBlocked(t, s.vm(n), query(ipv4Of, 56), query(ipv6Of, 56))
	}
	if first.Count() == 0 {
		t.Error("the capture missed the fragments that were allowed")
	}
}

func isFirstFragment(f lab.Frame) bool {
	switch p := f.Payload(); f.EtherType() {
	case 0x0800:
		return p[6] == 0x20 && p[7] == 0
	case 0x86dd:
		return p[6] == 44 && p[42] == 0 && p[43] == 1
	}
	return false
}

func TestStatelessGroupsJudgeEveryPacket(t *testing.T) {
	t.Parallel()
	s := clientsAndServer(t)
	queries, answers := ingress("protocol: udp, port_range_min: 53"), egress("protocol: udp, port_range_min: 4000")
	each := func(check func(n int, client, server end)) {
		for _, f := range families() {
			for _, n := range []int{2, 3} {
				check(n, f.at(n, 4000), f.at(1, 53))
			}
		}
	}
	s.enforce(statelessGroup("server", queries, ingress("protocol: tcp")))
	each(func(n int, client, server end) {
		s.wantPass("a query", n, 1, udp(client, server))
		s.wantDrop("an answer with no rule", 1, n, udp(server, client))
	})
	s.enforce(statelessGroup("server", queries, answers))
	each(func(n int, client, server end) {
		s.wantPass("an answer to a stateful client", 1, n, udp(server, client))
	})

	// Now the stateless port initiates. What it is denied says nothing about the stateful end's connection.
	each(func(n int, client, server end) {
		if n == 2 {
			s.enforce(statelessGroup("server", allOut), group("clients", allIn))
		}
		server.port = 60
		s.wantPass("a stateless query", 1, n, udp(server, client))
		s.wantDrop("an answer with no rule", n, 1, udp(client, server))
	})
	s.enforce(statelessGroup("server", allIn, allOut))
	each(func(n int, client, server end) {
		server.port = 60
		s.wantPass("an answer with a rule", n, 1, udp(client, server))
	})

	s.enforce(statelessGroup("clients", allIn, allOut))
	each(func(n int, client, server end) {
		s.wantPass("what conntrack calls invalid", n, 1, tcp(client, server, tcpSYN|tcpFIN))
	})
	s.wantDrop("a foreign source", 2, 1, udp(end{macOf(2), netip.MustParseAddr("10.0.9.9"), 1}, family(ipv4Of).at(1, 53)))
}
