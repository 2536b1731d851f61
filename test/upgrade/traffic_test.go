//go:build upgrade

package upgrade_test

import (
	"net/netip"
	"sync"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// pace leaves a starved userspace switch room to queue the datagrams of all the streams.
const pace = 3 * labtest.Pace

// traffic is allowed and forbidden traffic through every feature of a site, all running at once.
type traffic struct {
	s           *site
	allowed     map[string]*lab.Stream
	connections map[string]*lab.Conn
	// forbidden must capture nothing. Its keys say what a frame would mean.
	forbidden map[string]*lab.Capture
	// hearers must capture every broadcast.
	hearers        map[string]*lab.Capture
	stopBroadcasts func() int
}

func (s *site) startTraffic() *traffic {
	s.t.Helper()
	tr := &traffic{
		s: s, allowed: map[string]*lab.Stream{}, connections: map[string]*lab.Conn{},
		forbidden: map[string]*lab.Capture{}, hearers: map[string]*lab.Capture{},
	}
	tr.wantNewConnections()
	for _, network := range networks() {
		client, server := s.VM(network+"-client"), s.VM(network+"-server")
		tr.allow(network, client, lab.UDP(server, 5000))
		tr.connections[network] = labtest.Get(client.Connect(lab.TCP(server, 80)))(s.t)
		tr.allowReplies(network, client, server)
	}
	client, server := s.VM("vxlan-client"), s.VM("vxlan-server")
	tr.allow("IPv6", client, lab.UDP(server, 5000).V6())
	tr.allow("a stateless group on the same host", client, lab.UDP(s.VM("near"), 5000))
	tr.allow("a trunk's parent", s.VM("parent"), lab.UDP(server, 5001))
	tr.allow("a subport", s.VM("subport"), lab.UDP(s.VM("gre-server"), 5001))
	pair := netip.MustParsePrefix("10.0.0.100/24")
	labtest.Must(s.t, client.AddAddrs(pair))
	tr.allow("an address pair in an address group", client, lab.UDP(server, 7000).From(pair.Addr()))
	tr.startForbidden()
	tr.flowFor(2 * pace)
	return tr
}

func (tr *traffic) allow(name string, from *lab.VM, p lab.Probe) {
	tr.s.t.Helper()
	tr.allowed[name] = labtest.Get(from.Stream(p, pace))(tr.s.t)
}

func datagram(src transport.MAC, from, to *lab.VM, port uint16, text string) lab.Frame {
	return lab.UDPFrame(src, to.MAC, netip.AddrPortFrom(from.IPv4(), port), netip.AddrPortFrom(to.IPv4(), port), []byte(text))
}

// allowReplies starts a stream that no rule allows. It passes only while conntrack remembers the client's one request.
func (tr *traffic) allowReplies(network string, client, server *lab.VM) {
	t := tr.s.t
	t.Helper()
	const port = 5009
	request := labtest.Listen(t, server, "the request")
	labtest.Must(t, client.Send(datagram(client.MAC, client, server, port, "the request")))
	labtest.Get(request.Await(1, lab.Patience))(t)
	replies := lab.UDP(client, port)
	replies.SourcePort = port
	tr.allow("replies on "+network, server, replies)
}

// startForbidden also starts the broadcasts, which other networks must not hear.
func (tr *traffic) startForbidden() {
	s, t := tr.s, tr.s.t
	t.Helper()
	client, server, stranger := s.VM("vxlan-client"), s.VM("vxlan-server"), s.VM("stranger")
	tr.forbidden["the firewall let a stranger in"] = labtest.Listen(t, client, "unasked")
	labtest.Repeat(t, stranger, datagram(stranger.MAC, stranger, client, 5000, "unasked"))

	// A packet socket on the device, like the switch, sees only what the guard has passed.
	tr.forbidden["the guard passed a foreign MAC"] = labtest.Get(client.Host.CaptureOn(client.Device, lab.Containing("spoofed")))(t)
	labtest.Repeat(t, client, datagram(transport.MAC{2, 0, 0, 0, 0, 1}, client, server, 5000, "spoofed"))

	for _, network := range networks()[1:] {
		tr.forbidden[network+" heard another network"] = labtest.Listen(t, s.VM(network+"-server"), "to all")
	}
	for _, port := range []string{"vxlan-server", "near", "parent"} {
		tr.hearers[port] = labtest.Listen(t, s.VM(port), "to all")
	}
	tr.stopBroadcasts = labtest.Repeat(t, client, labtest.Shout(client, "to all"))
}

// wantNewConnections requires that what needs the agent or a rule, and not only conntrack, works.
func (tr *traffic) wantNewConnections() {
	s, t := tr.s, tr.s.t
	t.Helper()
	for _, network := range networks() {
		server := s.VM(network + "-server")
		labtest.WantReach(t, s.VM(network+"-client"), lab.TCP(server, 80), lab.TCP(server, 80).V6())
	}
	labtest.WantReach(t, s.VM("vxlan-client"), lab.Ping(s.VM("near")))
	labtest.WantReach(t, s.VM("parent"), lab.TCP(s.VM("vxlan-server"), 80))
	labtest.WantReach(t, s.VM("subport"), lab.TCP(s.VM("gre-server"), 80))
	for _, port := range []string{"vxlan-client", "vxlan-server"} {
		labtest.Get(s.VM(port).DHCP(lab.Patience))(t)
	}
}

// outlastDelayedWrites lets the traffic flow for longer than an agent keeps the flows that it has replaced.
func (tr *traffic) outlastDelayedWrites() { tr.flowFor(2500 * time.Millisecond) }

// flowFor waits until one stream has delivered that much more, and the others have delivered something since.
func (tr *traffic) flowFor(d time.Duration) {
	t := tr.s.t
	t.Helper()
	labtest.Must(t, tr.allowed["local"].Await(int(d/pace), lab.Patience))
	for name, stream := range tr.allowed {
		if err := stream.Await(1, lab.Patience); err != nil {
			t.Fatalf("%s has stalled: %v", name, err)
		}
	}
}

// wantUndisturbed ends the traffic. Nothing allowed may have been lost, and nothing forbidden delivered.
func (tr *traffic) wantUndisturbed() {
	t := tr.s.t
	t.Helper()
	sent := tr.stopBroadcasts()
	var stopping sync.WaitGroup
	for name, stream := range tr.allowed {
		stopping.Go(func() {
			if counts := stream.Stop(); counts.Lost() > 0 || counts.Duplicates > 0 {
				t.Errorf("%s: %v", name, counts)
			}
		})
	}
	stopping.Wait()
	for name, conn := range tr.connections {
		if err := conn.Echo(lab.Patience); err != nil {
			t.Errorf("the TCP connection on %s: %v", name, err)
		}
	}
	for name, capture := range tr.hearers {
		if frames, _ := capture.Await(sent, lab.Patience/10); len(frames) != sent {
			t.Errorf("%s heard %d of %d broadcasts", name, len(frames), sent)
		}
	}
	for meaning, capture := range tr.forbidden {
		labtest.WantSilence(t, meaning, capture)
	}
}
