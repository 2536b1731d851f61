package firewall_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// keepSending sends frames from a VM about every millisecond, until the test ends or for ten minutes.
func keepSending(t *testing.T, vm *lab.VM, frames ...lab.Frame) {
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	sending.Go(func() {
		ticker := time.NewTicker(time.Millisecond)
		defer ticker.Stop()
		for end := time.Now().Add(10 * time.Minute); t.Context().Err() == nil && time.Now().Before(end); <-ticker.C {
			_ = vm.Send(frames...) // A device that is not plugged may refuse them.
		}
	})
}

func TestADenyAllPortPassesNoFrameFromTheInstantOfItsPlug(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{}, group("g"), port(1, "h1", in("g")), port(2, "h1", unsecured))
	s.boot(2)
	closed, open := s.UnpluggedVM("p1"), s.vm(2)
	var captures []*lab.Capture
	for n, vm := range map[int]*lab.VM{1: closed, 2: open} {
		captures = append(captures, labtest.Get(vm.Capture(func(f lab.Frame) bool {
			return f.EtherType() != 0x0806 && lab.Containing(stamp)(f) && f.Src() != vm.MAC
		}))(t))
		v4, v6 := family(ipv4Of), family(ipv6Of)
		keepSending(t, vm, udp(v4.at(n, 1000), v4.at(3-n, 53)), udp(v6.at(n, 1000), multicast(v6, 53)))
	}
	s.captures[1] = labtest.Get(closed.Capture(lab.Containing(stamp)))(t)
	wantNothing := func(when string) {
		t.Helper()
		s.fence(1, 2)
		s.fence(2, 1)
		for _, c := range captures {
			if got := c.Frames(); len(got) > 0 {
				t.Fatalf("%d frames passed %s, such as %s", len(got), when, got[0])
			}
		}
	}

	labtest.Must(t, closed.Plug())
	wantNothing("at the plug")
	for range 3 {
		labtest.Must(t, closed.Replug())
		wantNothing("at a replug")
	}
	s.Delete(natskv.KindPort, "p1")
	s.Hosts[0].WaitInstalled(closed, false)
	labtest.Must(t, closed.Replug())
	s.store(port(1, "h1", in("g")))
	wantNothing("at a plug that came before its port")
	s.Hosts[0].StopAgent()
	labtest.Must(t, closed.Replug())
	s.Hosts[0].StartAgent()
	wantNothing("at a plug while the agent was stopped")

	s.store(group("g", allIn, allOut))
	for _, c := range captures {
		labtest.Get(c.Await(1, lab.Patience))(t)
	}
}

func TestTheFirstPacketAfterUpIsDelivered(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{}, port(1, "h1", "admin_up: false"), port(2, "h1", unsecured))
	s.boot(2)
	s.captures[1] = labtest.Get(s.vm(1).Capture(lab.Containing(stamp)))(t)
	// The host asks for the members only once it has the group, and they take far longer to arrive.
	addresses := make([]string, 3000)
	for i := range addresses {
		addresses[i] = ipv4Of(len(addresses) + 1 - i).String()
	}
	s.store(group("g", "{direction: ingress, remote_address_group: many}"),
		"address_groups: [{id: many, addresses: ["+strings.Join(addresses, ", ")+"]}]")
	s.store(port(1, "h1", in("g")))
	s.Hosts[0].WaitInstalled(s.vm(1), true)
	s.wantPass("the first packet", 2, 1, udp(family(ipv4Of).at(2, 1000), family(ipv4Of).at(1, 53)))
}

// watch starts streams that must lose nothing and streams that must deliver nothing. The function that it returns
// ends and judges them.
func (s *site) watch(allowed, denied map[int][]lab.Probe) func() {
	s.t.Helper()
	start := func(probes map[int][]lab.Probe) (streams []*lab.Stream) {
		for from, list := range probes {
			for _, p := range list {
				labtest.Must(s.t, s.vm(from).SetNeighbour(p.Addr, p.To.MAC))
				streams = append(streams, labtest.Get(s.vm(from).Stream(p, 10*time.Millisecond))(s.t))
			}
		}
		return streams
	}
	passing, blocked := start(allowed), start(denied)
	flowing := func() {
		for _, stream := range passing {
			labtest.Must(s.t, stream.Await(5, lab.Patience))
		}
	}
	flowing()
	return func() {
		s.t.Helper()
		flowing()
		for _, stream := range passing {
			if c := stream.Stop(); c.Lost() > 0 {
				s.t.Errorf("an allowed stream: %s", c)
			}
		}
		for _, stream := range blocked {
			if c := stream.Counts(); c.Received > 0 || c.Sent == 0 {
				s.t.Errorf("a denied stream: %s", c)
			}
		}
	}
}

func (s *site) udpTo(n int, f family, port uint16) lab.Probe { return lab.UDP(s.vm(n), port).At(f(n)) }

func TestUnrelatedEditsLoseAndLeakNothing(t *testing.T) {
	t.Parallel()
	kept := ingress("protocol: udp, port_range_min: 5000, port_range_max: 5001, remote_group: clients")
	s := clientsAndServer(t, kept)
	finish := s.watch(
		map[int][]lab.Probe{2: {s.udpTo(1, ipv4Of, 5000)}, 3: {s.udpTo(1, ipv6Of, 5001)}},
		map[int][]lab.Probe{2: {s.udpTo(1, ipv6Of, 5002)}, 3: {s.udpTo(1, ipv4Of, 5003)}})
	for i := range 100 {
		rule := ingress(fmt.Sprintf("protocol: udp, port_range_min: 5004, port_range_max: %d, remote_group: extra", 6000+i))
		s.store([]string{
			group("extra", kept) + "\n---\n" + group("server", kept, rule),
			port(1, "h1", in("server", "extra")),
			group("server", kept),
			port(1, "h1", in("server")),
			port(100+i, "h2", in("clients")),
		}[i%5])
		s.WaitUp("p1")
	}
	finish()
}

func TestARestartChangesNoVerdict(t *testing.T) {
	t.Parallel()
	const first, second = "first", "second"
	s := newSite(t, cloudtest.Options{}, group("a", allOut), group("b", allOut),
		group(first, ingress("remote_group: a")), group(second, ingress("remote_group: b")),
		port(1, "h1", in(first)), port(2, "h1"), port(3, "h1", in("a")), port(4, "h1", in("b")))
	s.boot(1, 2, 3, 4)
	s.enforce(port(2, "h1", in(second)))
	h := s.Hosts[0]
	conn := labtest.Get(s.vm(4).Connect(lab.TCP(s.vm(2), 80)))(t)
	finish := s.watch(
		map[int][]lab.Probe{4: {s.udpTo(2, ipv4Of, 5000), s.udpTo(2, ipv6Of, 5001)}},
		map[int][]lab.Probe{3: {s.udpTo(2, ipv4Of, 5002)}, 4: {s.udpTo(1, ipv6Of, 5003)}})

	// One run starts without the first group, and the next with it.
	h.StopAgent()
	s.store(port(1, "h1"))
	h.StartAgent()
	s.waitBooted()
	s.enforce(port(1, "h1", in(first)))
	h.KillAgent()
	h.StartAgent()
	s.waitBooted()

	finish()
	labtest.Must(t, conn.Echo(lab.Patience))
	labtest.WantReach(t, s.vm(3), lab.Ping(s.vm(1)))
}

func TestOverlappingRulesAllowTheirUnion(t *testing.T) {
	t.Parallel()
	s := clientsAndServer(t)
	every := ingress("protocol: tcp, remote_group: clients")
	some := ingress("protocol: tcp, port_range_min: 1000, port_range_max: 1999, remote_group: clients")
	source := uint16(4000)
	want := func(inside, outside func(string, int, int, lab.Frame)) {
		t.Helper()
		for _, f := range families() {
			source++
			inside("TCP in the range", 3, 1, tcp(f.at(3, source), f.at(1, 1999), tcpSYN))
			outside("TCP beyond the range", 3, 1, tcp(f.at(3, source), f.at(1, 2000), tcpSYN))
		}
	}
	s.enforce(group("x", every), group("y", some, some), group("z", some), port(1, "h1", in("x", "y", "z")))
	want(s.wantPass, s.wantPass)
	s.enforce(group("x"))
	want(s.wantPass, s.wantDrop)
	s.enforce(group("y"))
	want(s.wantPass, s.wantDrop)
	s.enforce(group("z"))
	want(s.wantDrop, s.wantDrop)
	s.enforce(group("x", every))
	want(s.wantPass, s.wantPass)
}
