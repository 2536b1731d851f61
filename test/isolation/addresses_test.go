package isolation_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// handover is one way in which the addresses of machine n pass from the port old-N to the port new-N, which is in no
// group and has the MAC of machine 100+n unless it reuses the old one.
type handover struct {
	name             string
	oldHost, newHost string
	// reusesMAC gives the new port the old one's MAC too.
	reusesMAC bool
	// wasUp says that the new port was working before it got the addresses.
	wasUp bool
	// asPairs says that it gets them as address pairs.
	asPairs bool
	// oldStays keeps the old port, under other addresses.
	oldStays bool
}

func handovers() []handover {
	return []handover{
		{name: "a new port", oldHost: "h1", newHost: "h1"},
		{name: "a new port with the same MAC", oldHost: "h1", newHost: "h1", reusesMAC: true},
		{name: "a new port on another host than the peer", oldHost: "h2", newHost: "h2", reusesMAC: true},
		{name: "a new port on the peer's host", oldHost: "h2", newHost: "h1"},
		{name: "a working port, from one that stays", oldHost: "h1", newHost: "h1", wasUp: true, oldStays: true},
		{name: "a working port's address pairs", oldHost: "h1", newHost: "h1", wasUp: true, asPairs: true},
	}
}

func (h handover) newMAC(n int) transport.MAC {
	if h.reusesMAC {
		return mac(n)
	}
	return mac(100 + n)
}

// change stores the handover.
func (h handover) change(s *site, n int) {
	old, addresses := fmt.Sprint("old-", n), fmt.Sprintf("ips: [%s, '%s']", ipv4(n), ipv6(n))
	if h.oldStays {
		s.store(fmt.Sprintf("ports: [{id: %s, network: red, host: %s, mac: '%s', ips: [%s]}]", old, h.oldHost, mac(n), ipv4(200+n)))
	} else {
		labtest.Must(s.t, s.VM(old).Unplug())
		s.Delete(natskv.KindPort, old)
	}
	if h.asPairs {
		addresses = fmt.Sprintf("ips: [%s], allowed_address_pairs: [{ip: %s}, {ip: '%s'}]", ipv4(100+n), ipv4(n), ipv6(n))
	}
	s.store(fmt.Sprintf("ports: [{id: new-%d, network: red, host: %s, mac: '%s', %s}]", n, h.newHost, h.newMAC(n), addresses))
}

// peerNumber is the machine at the other end of every connection.
const peerNumber = 1

// exchange returns a datagram of each family from the addresses of one machine to those of another.
func exchange(src, dst transport.MAC, from, to int, port uint16, text string) (frames []lab.Frame) {
	for _, address := range []func(int) netip.Addr{ipv4, ipv6} {
		frames = append(frames, lab.UDPFrame(src, dst, netip.AddrPortFrom(address(from), port), netip.AddrPortFrom(address(to), port), []byte(text)))
	}
	return frames
}

func (s *site) wantDelivered(from, to *lab.VM, text string, frames []lab.Frame) {
	s.t.Helper()
	s.passTime(from, to)
	heard := labtest.Listen(s.t, to, text)
	defer heard.Stop()
	labtest.Must(s.t, from.Send(frames...))
	labtest.Get(heard.Await(len(frames), lab.Patience))(s.t)
}

func TestAReusedAddressInheritsNoConnection(t *testing.T) {
	for name, stopped := range map[string]bool{"with the agents running": false, "with the agents stopped": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testHandovers(t, stopped)
		})
	}
}

func testHandovers(t *testing.T, stopAgents bool) {
	// The old port opens a connection to the peer on one UDP port, and the peer opens one to it on the other.
	const first, outbound, inbound = 10, 5000, 5001
	s := newSite(t, cloudtest.Options{Hosts: 2}, port("peer", "red", peerNumber, in("open")),
		group("old", allOut, udpIn(inbound, ""), udpIn(inbound, "ethertype: IPv6")),
		// These keep the network on both hosts. Its conntrack zone would be flushed if it left.
		portOn("h2", "other", "red", 2, unsecured))
	s.boot("peer", "other")
	peer, cases := s.VM("peer"), handovers()
	if s.Lab.Datapath == lab.System {
		// Under QEMU, more would take so long that conntrack forgets the connections by itself.
		cases = cases[:1]
	}

	// A bystander's connection must outlive the handovers. No rule allows these replies.
	s.store(port("bystander", "red", 3, in("old")))
	bystander := s.UpVM("bystander")
	s.wantDelivered(bystander, peer, "request", exchange(bystander.MAC, peer.MAC, 3, peerNumber, 6000, "request"))
	replies := lab.UDP(bystander, 6000)
	replies.SourcePort = 6000
	stream := labtest.Get(peer.Stream(replies, 10*labtest.Pace))(t)

	for i, h := range cases {
		n := first + i
		s.store(portOn(h.oldHost, fmt.Sprint("old-", n), "red", n, in("old")))
		old := s.UpVM(fmt.Sprint("old-", n))
		if h.wasUp {
			s.store(portOn(h.newHost, fmt.Sprint("new-", n), "red", 100+n, in()))
			s.boot(fmt.Sprint("new-", n))
		}
		s.wantDelivered(old, peer, "request", exchange(old.MAC, peer.MAC, n, peerNumber, outbound, "request"))
		s.wantDelivered(peer, old, "reply", exchange(peer.MAC, old.MAC, peerNumber, n, outbound, "reply"))
		s.wantDelivered(peer, old, "request", exchange(peer.MAC, old.MAC, peerNumber, n, inbound, "request"))
	}

	if stopAgents {
		for _, h := range s.Hosts {
			h.StopAgent()
		}
	}
	leaks := map[string]*lab.Capture{}
	for i, h := range cases {
		n := first + i
		h.change(s, n)
		id := fmt.Sprint("new-", n)
		if !h.wasUp {
			s.UnpluggedVM(id)
		}
		// The replies go on in both directions, from before the new port has the addresses.
		vm, text := s.VM(id), fmt.Sprintf("reply for %d.", n)
		leaks[h.name+" got replies to the last owner's request"] = labtest.Listen(t, vm, text)
		leaks[h.name+" answered a request to the last owner"] = labtest.Listen(t, peer, text)
		for _, frame := range exchange(peer.MAC, vm.MAC, peerNumber, n, outbound, text) {
			labtest.Repeat(t, peer, frame)
		}
		for _, frame := range exchange(vm.MAC, peer.MAC, n, peerNumber, inbound, text) {
			labtest.Repeat(t, vm, frame)
		}
		if !h.wasUp {
			labtest.Must(t, vm.Plug())
		}
	}
	if stopAgents {
		for _, h := range s.Hosts {
			h.StartAgent()
		}
	}
	for i := range cases {
		s.passTime(peer, s.UpVM(fmt.Sprint("new-", first+i)))
	}
	if err := stream.Await(2, lab.Patience); err != nil {
		t.Errorf("the bystander's connection has ended: %v", err)
	}
	for meaning, capture := range leaks {
		labtest.WantSilence(t, meaning, capture)
	}
}
