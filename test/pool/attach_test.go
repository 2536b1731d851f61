package pool_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/attach"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func once(p lab.Probe) lab.Probe {
	p.Once = true
	return p
}

// waitTagged waits for the last write that follows a plug, and reconfigures the switch.
func (s *site) waitTagged() {
	labtest.Eventually(s.t, func() error {
		if tag, err := s.h.Vsctl("get", "Port", s.peer.Device, "tag"); err != nil || tag == "4095" {
			return fmt.Errorf("the peer's tag is %s: %w", tag, err)
		}
		return nil
	})
}

func TestAnAttachedPortWorksAtOnceAndTheSwitchNeverReconfigures(t *testing.T) {
	s := newSite(t, 1)
	s.waitTagged()
	s.h.StartPool("--namespaces=4", "--open-taps=2")
	before := s.reconfigurations()

	got := cloudtest.JSON[api.AttachReply](s.h, "attach", "--network", "front", "--group", "web", "--netns")
	vm := s.adopt(s.h, got.Port, got.Netns)
	labtest.WantReach(t, vm, once(lab.Ping(s.peer)), lab.TCP(s.peer, 80), lab.TCP(s.peer, 80).V6())
	if shown := s.h.CLI("status") + s.h.CLI("explain", got.Port.ID); !strings.Contains(shown, "open-tap: 0 attached, 2 unattached; veth: 1 attached, 3 unattached") ||
		!strings.Contains(shown, "attached to a veth of the pool, in namespace") {
		t.Errorf("status and explain do not show the pool:\n%s", shown)
	}
	big := lab.TCP(vm, 80)
	big.Size = 100_000
	labtest.WantReach(t, s.peer, big, big.V6())
	labtest.WantBlocked(t, s.peer, lab.TCP(vm, 22))
	if shown := labtest.Get(vm.Exec("sh", "-c", "ip route; ip link show eth0"))(t); !strings.Contains(shown, "default via 10.1.0.1") ||
		!strings.Contains(shown, "mtu 1430") || !strings.Contains(shown, got.Port.MAC.String()) || got.Device != "eth0" {
		t.Errorf("%s lacks its route, MTU or MAC:\n%s", got.Device, shown)
	}
	spoofed := labtest.Listen(t, s.peer, "spoofed")
	labtest.Must(t, vm.Send(lab.UDPFrame(vm.MAC, s.peer.MAC, netip.MustParseAddrPort("10.1.0.99:1"), netip.AddrPortFrom(s.peer.IPv4(), 1), []byte("spoofed"))))
	labtest.WantReach(t, vm, lab.Ping(s.peer))
	labtest.WantSilence(t, "a foreign address passed", spoofed)
	labtest.Get(vm.Exec("sh", "-c", "ip link set eth0 down; ip link set eth0 up"))(t)

	tap := labtest.Get(s.client.OpenTap(t.Context(), web("")))(t)
	s.wantARPAnswer(tap.File, tap.Port, vnetHeader)
	labtest.Must(t, tap.File.Close())
	s.release(tap.Port.ID)

	if said := s.h.CLI("release", vm.Port); !strings.Contains(said, "deleted") || exists(got.Netns) {
		t.Errorf("release said %q; the namespace is there: %t", said, exists(got.Netns))
	}
	if said := s.h.CLI("release", vm.Port); !strings.Contains(said, "absent") {
		t.Errorf("a second release said %q", said)
	}
	s.waitRow(vm.Device, "warm", isWarm)
	if after := s.reconfigurations(); after != before {
		t.Errorf("the switch's reconfigurations went from %s to %s", before, after)
	}
	s.waitOnly()
}

const vnetHeader = 10

func (s *site) askARP(tap *os.File, port natskv.Port, header int) error {
	_, err := tap.Write(append(make([]byte, header), lab.ARPRequest(port.MAC, port.IPs[0], s.peer.IPv4())...))
	return err
}

// readTap returns the next frame, or nil if none comes in time.
func readTap(tap *os.File, header int, wait time.Duration) lab.Frame {
	buffer := make([]byte, 2048)
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(tap.Fd()), Events: unix.POLLIN}}, int(wait.Milliseconds()))
		if errors.Is(err, unix.EINTR) {
			continue
		} else if ready <= 0 {
			return nil
		}
		if n, err := tap.Read(buffer); err == nil {
			return buffer[header:n]
		}
		return nil
	}
}

// wantARPAnswer asks once, since the first frame must pass.
func (s *site) wantARPAnswer(tap *os.File, port natskv.Port, header int) {
	s.t.Helper()
	labtest.Must(s.t, s.askARP(tap, port, header))
	for {
		frame := readTap(tap, header, lab.Patience)
		if frame == nil {
			s.t.Fatal("the tap's first frame got no answer")
		} else if frame.Src() == s.peer.MAC && frame.Dst() == port.MAC {
			return
		}
	}
}

func (s *site) openByName(name string) (tap *os.File) {
	s.t.Helper()
	labtest.Must(s.t, s.h.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		request := labtest.Get(unix.NewIfreq(name))(s.t)
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		tap = os.NewFile(uintptr(fd), name)
		return err
	}))
	s.t.Cleanup(func() { _ = tap.Close() })
	return tap
}

func TestATapIsNeverGivenOutTwice(t *testing.T) {
	s := newSite(t, 1)
	s.h.StartPool("--namespaces=0", "--taps=1")
	first := cloudtest.JSON[api.AttachReply](s.h, "attach", "--network=front", "--group=web", "--tap", "--id=vm", "--ip=10.1.0.77")
	kept := s.openByName(first.Device)
	labtest.Eventually(t, func() error { // The kernel starts the queue of a tap a moment after it is opened.
		if err := s.askARP(kept, first.Port, 0); err != nil || readTap(kept, 0, 100*time.Millisecond) == nil {
			return fmt.Errorf("no answer: %w", err)
		}
		return nil
	})
	s.release("vm")

	second := labtest.Get(s.client.OpenTap(t.Context(), web("vm")))(t)
	defer second.File.Close()
	if second.Device == first.Device || second.MTU != 1430 {
		t.Fatalf("after %s came %+v", first.Device, second)
	}
	for readTap(kept, 0, 0) != nil {
		t.Log("dropped a frame from before the release")
	}
	heard := labtest.Get(s.peer.Capture(lab.FromMAC(first.Port.MAC)))(t)
	_ = s.askARP(kept, first.Port, 0) // It fails once the tap is removed.
	labtest.Must(t, s.peer.Send(labtest.Shout(s.peer, "secret")))
	s.wantARPAnswer(second.File, second.Port, vnetHeader)
	labtest.WantSilence(t, "the released tap still sends", heard)
	if frame := readTap(kept, 0, 0); frame != nil {
		t.Errorf("the released tap got %v", frame)
	}
	labtest.Get(s.client.Tap(t.Context(), web("")))(t) // The refill that follows removes spent taps.
	s.waitRow(first.Device, "removed", isGone)
}

func TestARepeatedRequestForAnOpenTapAfterARestart(t *testing.T) {
	s := newSite(t, 1)
	pool := s.h.StartPool("--namespaces=0", "--open-taps=1")
	first := labtest.Get(s.client.OpenTap(t.Context(), web("vm")))(t)
	defer first.File.Close()
	pool.Kill()
	s.h.StartPool("--namespaces=0", "--open-taps=1")

	if _, err := s.client.OpenTap(t.Context(), web("vm")); err == nil || !strings.Contains(err.Error(), "its user has the tap open") {
		t.Errorf("while the tap is open: %v", err)
	}
	s.wantARPAnswer(first.File, first.Port, vnetHeader)
	labtest.Must(t, first.File.Close())
	again := labtest.Get(s.client.OpenTap(t.Context(), web("vm")))(t)
	defer again.File.Close()
	if again.Device != first.Device {
		t.Errorf("after %s came %s", first.Device, again.Device)
	}
}

func TestRequestsOnNATSReachThePoolOfTheirHost(t *testing.T) {
	s := newSite(t, 2)
	conn := labtest.Get(nats.Connect(s.URL))(t)
	defer conn.Close()
	type reply struct {
		api.AttachReply
		api.DeleteReply
		Error api.Error
	}
	ask := func(verb, body string) (r reply) {
		msg := labtest.Get(conn.Request("ovsagentd.v1."+verb, []byte(strings.ReplaceAll(body, "'", `"`)), lab.Patience))(t)
		labtest.Must(t, json.Unmarshal(msg.Data, &r))
		return r
	}
	h2 := s.Hosts[1]
	s.h.StartPool("--namespaces=2")
	const onH2 = "{'into': 'netns', 'port': {'id': 'far', 'network': 'front', 'host': 'h2', 'security_groups': ['web']}}"
	if e := ask("attach", onH2).Error; e.Code != api.Unavailable || !strings.Contains(e.Message, "pool on host h2") {
		t.Errorf("without a pool: %+v", e)
	}
	h2.StartPool("--namespaces=2")
	far := ask("attach", onH2)
	labtest.WantReach(t, s.adopt(h2, far.Port, far.Netns), lab.Ping(s.peer), lab.TCP(s.peer, 80).V6())

	// The server picks a pool at random for each of these.
	const anywhere = "{'into': 'netns', 'port': {'id': 'any', 'network': 'front'}}"
	first := ask("attach", anywhere)
	for range 8 {
		if again := ask("attach", anywhere); again.Netns == "" || again.Netns != first.Netns || again.Port.MAC != first.Port.MAC {
			t.Fatalf("a repeat got %+v, after %+v", again, first)
		}
	}
	if r := ask("release", "{'port': 'any'}"); len(r.Changes) != 1 || r.Changes[0].Action != natskv.Deleted || exists(first.Netns) {
		t.Errorf("release: %+v", r)
	}
	s.h.CLI("release", "far")
	if exists(far.Netns) {
		t.Error("a release on h1 left the namespace on h2")
	}
	s.waitOnly()
}

func TestARefusedAttachLeavesNothing(t *testing.T) {
	s := newSite(t, 1)
	s.Apply(`
networks:
  - {id: tiny, type: local, subnets: [{cidr: 10.9.0.0/24, allocation: [{first: 10.9.0.5, last: 10.9.0.5}]}]}
  - {id: unserved, type: flat, physical_network: nowhere}`)
	s.h.StartPool("--namespaces=4")
	s.attach(natskv.Port{ID: "only", Network: "tiny"})
	for _, c := range []struct {
		port       natskv.Port
		code, text string
	}{
		{natskv.Port{Network: "absent"}, "invalid", "port.network: "},
		{natskv.Port{Network: "front", SecurityGroups: []string{"absent"}}, "invalid", "port.security_groups[0]: "},
		{natskv.Port{Network: "front", IPs: []netip.Addr{s.peer.IPv4()}}, "invalid", "already used by port peer"},
		{natskv.Port{Network: "front", Host: "h2"}, "invalid", "port.host: "},
		{natskv.Port{Network: "tiny"}, "exhausted", "tiny"},
		{natskv.Port{Network: "unserved"}, "invalid", "nowhere"},
		{web("peer"), "conflict", "exists already"},
		{web("only"), "conflict", "by a different request"},
	} {
		_, err := s.client.Namespace(t.Context(), c.port)
		if e, ok := errors.AsType[*attach.Error](err); !ok || e.Code != c.code || !strings.Contains(e.Message, c.text) {
			t.Errorf("%+v: want %s with %q, got %#v", c.port, c.code, c.text, err)
		}
	}
	if err := s.client.Release(t.Context(), "peer"); err == nil || !strings.Contains(err.Error(), "not made by an attach") {
		t.Errorf("the release of a declared port: %v", err)
	}
	if r := s.h.Try("pool"); r.Status != 1 || !strings.Contains(r.Stderr, "another pool answers") {
		t.Errorf("a second pool: %+v", r)
	}
	s.waitOnly("only")
	labtest.WantReach(t, s.attach(web("")), lab.Ping(s.peer))
}

func TestMoreAttachesThanThePoolHas(t *testing.T) {
	s := newSite(t, 1)
	s.Apply(`networks: [{id: jumbo, type: local, mtu: 9000, subnets: [{cidr: 10.9.0.0/24}]}]`)
	s.h.StartPool("--namespaces=2")
	attached, failures := make([]attach.Attachment, 8), make([]error, 8)
	var clients sync.WaitGroup
	for i := range attached {
		clients.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
			defer cancel()
			attached[i], failures[i] = s.client.Namespace(ctx, natskv.Port{Network: "jumbo", SecurityGroups: []string{"web"}})
		})
	}
	if _, err := s.client.Namespace(t.Context(), natskv.Port{Network: "absent"}); err == nil { // It must spoil no other's write.
		t.Error("a port on no network was attached")
	}
	clients.Wait()
	labtest.Must(t, errors.Join(failures...))
	var ids []string
	last := s.adopt(s.h, attached[0].Port, attached[0].Netns)
	for _, a := range attached[1:] {
		labtest.Get(s.adopt(s.h, a.Port, a.Netns).Exec("ping", "-c1", "-w30", "-Mdo", "-s8972", last.IPv4().String()))(t)
		ids = append(ids, a.Port.ID)
	}
	s.waitOnly(append(ids, last.Port)...)
	labtest.Eventually(t, func() error {
		var all []monitor.Interface
		for _, row := range s.rows() {
			all = append(all, row)
		}
		if !slices.ContainsFunc(all, isWarm) {
			return errors.New("the pool has not been refilled")
		}
		return nil
	})
}

func TestAttachedPortsAreRoutedAtOnce(t *testing.T) {
	s := newSite(t, 1)
	s.Apply(`
networks:
  - {id: a, type: vxlan, domain: a.test, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}, {cidr: "fd00:2::/64", gateway: "fd00:2::1"}]}
  - {id: b, type: vxlan, domain: b.test, subnets: [{cidr: 10.3.0.0/24, gateway: 10.3.0.1}, {cidr: "fd00:3::/64", gateway: "fd00:3::1"}]}
routers:
  - {id: r, networks: [a, b]}`)
	s.h.StartPool("--namespaces=4")
	client := s.attach(natskv.Port{Network: "a", SecurityGroups: []string{"web"}})
	server := s.attach(natskv.Port{Network: "b", SecurityGroups: []string{"web"}})
	labtest.WantReach(t, client, once(lab.Ping(server)), lab.TCP(server, 80).V6())
}
