package pool_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/attach"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// attachOn attaches ports until one has that device.
func (s *site) attachOn(device string, port natskv.Port) *lab.VM {
	s.t.Helper()
	s.waitRow(device, "warm", isWarm)
	for range 40 {
		if vm := s.attach(port); vm.Device == device {
			return vm
		}
	}
	s.t.Fatalf("%s was not given out again", device)
	return nil
}

func TestARecycledDeviceShowsNothingOfItsLastUser(t *testing.T) {
	s := newSite(t, 1)
	s.h.StartPool("--namespaces=2")
	first := s.attach(web("first"))
	labtest.WantReach(t, first, lab.TCP(s.peer, 80))
	labtest.Get(first.Exec("sh", "-ec", `ip addr add 192.0.2.9/24 dev eth0; ip route add 198.51.100.0/24 dev eth0; ip rule add to 192.0.2.1 prohibit
		echo 7 > /proc/sys/net/ipv4/ip_default_ttl; tc qdisc add dev eth0 ingress; ip link set eth0 promisc on`))(t)
	lingering := labtest.Get(first.Start("sleep", "600"))(t)
	labtest.Repeat(t, s.peer, labtest.Shout(s.peer, "of front"))
	s.release("first")

	// Without port security, nothing but the switch's flows keeps the other network's frames away.
	second := s.attachOn(first.Device, natskv.Port{Network: "other", PortSecurity: new(false)})
	heard := labtest.Listen(t, second, "of front")
	shown := labtest.Get(second.Exec("sh", "-ec", `ip addr; ip route; ip rule; ip neigh; tc qdisc; ss -tan
		echo ttl $(cat /proc/sys/net/ipv4/ip_default_ttl); readlink /proc/self/ns/net`))(t)
	old := labtest.Get(second.Exec("readlink", fmt.Sprintf("/proc/%d/ns/net", lingering.PID())))(t)
	for _, trace := range []string{"192.0.2", "198.51.100", "ttl 7", "ingress", "PROMISC", "fd00:1::", ":80", first.MAC.String(), s.peer.MAC.String(), old} {
		if strings.Contains(shown, trace) {
			t.Errorf("the next user sees %q:\n%s", trace, shown)
		}
	}
	if devices := labtest.Get(second.Exec("cat", fmt.Sprintf("/proc/%d/net/dev", lingering.PID())))(t); strings.Contains(devices, "eth0") {
		t.Errorf("the last user still has its device:\n%s", devices)
	}
	neighbour := s.attach(natskv.Port{Network: "other", PortSecurity: new(false)})
	labtest.WantReach(t, second, lab.Ping(neighbour))
	labtest.WantBlocked(t, s.peer, lab.Ping(second).At(first.IPv6()))
	labtest.WantSilence(t, "the next user hears the last one's network", heard)
}

func TestADeviceThatItsUserHasHiddenIsDiscarded(t *testing.T) {
	s := newSite(t, 1)
	s.h.StartPool("--namespaces=1")
	vm := s.attach(web("hider"))
	elsewhere := labtest.Get(s.Lab.AddNamespace("elsewhere"))(t)
	labtest.Get(vm.Exec("ip", "link", "set", "eth0", "netns", elsewhere.Netns))(t)
	s.release("hider")
	labtest.Eventually(t, func() error {
		if isWarm(s.rows()[vm.Device]) {
			t.Fatal("the device is warm, and its last user still has it")
		}
		if _, err := elsewhere.Exec("ip", "link", "show", "eth0"); err == nil {
			return errors.New("the last user still has the device")
		}
		return nil
	})
	s.waitOnly()
}

func TestAReusedAddressStartsAfresh(t *testing.T) {
	s := newSite(t, 1)
	s.h.StartPool("--namespaces=4")
	first := labtest.Get(s.client.Namespace(t.Context(), web("first")))(t)
	old := s.adopt(s.h, first.Port, first.Netns)
	labtest.WantReach(t, s.peer, lab.TCP(old, 80), lab.TCP(old, 80).V6())
	stream := labtest.Get(s.peer.Stream(lab.UDP(old, 5000), labtest.Pace))(t)
	defer stream.Stop()
	labtest.Must(t, stream.Await(3, lab.Patience))
	// The peer must learn the new MAC by being told, and not by asking.
	labtest.Get(s.peer.Exec("sh", "-ec", `for f in ipv4 ipv6; do cd /proc/sys/net/$f/neigh/eth0
		echo 600 > delay_first_probe_time; echo 0 > locktime || true; done`))(t)
	s.release("first")

	heir := s.attach(natskv.Port{Network: "front", IPs: first.Port.IPs})
	const udp = 17
	datagrams := labtest.Get(heir.Capture(func(f lab.Frame) bool { return f.EtherType() == 0x800 && f.Payload()[9] == udp }))(t)
	labtest.Must(t, lab.Until(10*time.Second, func() error {
		for _, ip := range first.Port.IPs {
			if entry, err := s.peer.Exec("ip", "neigh", "show", ip.String()); !strings.Contains(entry, heir.MAC.String()) {
				return fmt.Errorf("the peer has %q for %s: %w", entry, ip, err)
			}
		}
		return nil
	}))
	labtest.WantBlocked(t, s.peer, lab.Ping(heir))
	labtest.WantSilence(t, "the old stream reaches a port without rules", datagrams)
}

func TestAStoppedAgentLeavesNoDeviceWithItsLastUsersFlows(t *testing.T) {
	s := newSite(t, 1)
	pool := s.h.StartPool("--namespaces=2", "--open-taps=1")
	vm, stays := s.attach(web("first")), s.attach(web("stays"))
	tap := labtest.Get(s.client.OpenTap(t.Context(), web("tap")))(t)
	defer tap.File.Close()
	s.h.KillAgent()
	s.release("first")
	s.release("tap")
	if err := s.askARP(tap.File, tap.Port, vnetHeader); err == nil {
		t.Error("the released tap can still send, and its flows are still there")
	}

	// Neither time nor a restart of the pool may stand in for the agent's word.
	labtest.Must(t, pool.Stop())
	s.h.StartPool("--namespaces=2")
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	if r := s.h.Try("attach", "--network=other", "--netns", "--timeout=2500ms"); r.Status != 1 || !strings.Contains(r.Stderr, "did not open in time") {
		t.Errorf("an attach without an agent: %+v", r)
	}
	for _, device := range []string{vm.Device, tap.Device} {
		if row := s.rows()[device]; row.UUID == "" || isWarm(row) {
			t.Errorf("%s was given up while the switch has its flows: %+v", device, row)
		}
	}
	labtest.WantReach(t, stays, lab.Ping(s.peer))

	s.h.StartAgent()
	s.waitRow(vm.Device, "warm", isWarm)
	for _, flow := range labtest.Get(s.h.Flows(lab.IntegrationBridge))(t) {
		if strings.Contains(flow, vm.Device) || strings.Contains(flow, vm.MAC.String()) {
			t.Errorf("a warm device has the flow %s", flow)
		}
	}
	labtest.WantReach(t, stays, lab.Ping(s.peer))
	labtest.Get(s.client.Namespace(ctx, web("later")))(t)
	s.waitOnly("later", "stays")
}

func TestACrashLeaksNothing(t *testing.T) {
	s := newSite(t, 1)
	pool := s.h.StartPool("--namespaces=4")
	stays := s.attach(web("stays"))
	stream := labtest.Get(stays.Stream(lab.UDP(s.peer, 5000), labtest.Pace))(t)
	labtest.Must(t, stream.Await(1, lab.Patience))

	// With the agent stalled, an attach has done all but answer.
	stuck := func(ctx context.Context, id string) <-chan error {
		result := make(chan error, 1)
		go func() { _, err := s.client.Namespace(ctx, web(id)); result <- err }()
		labtest.Eventually(t, func() error {
			for _, row := range s.rows() {
				if row.ExternalIDs["iface-id"] == id {
					return nil
				}
			}
			return errors.New("no device is claimed")
		})
		return result
	}
	labtest.Must(t, s.h.Agent.Signal(syscall.SIGSTOP))
	ctx, hangUp := context.WithCancel(t.Context())
	impatient := stuck(ctx, "impatient")
	hangUp()
	crashed := stuck(t.Context(), "crashed")
	pool.Kill()
	if <-impatient == nil || <-crashed == nil {
		t.Fatal("an attach succeeded without the agent")
	}
	labtest.Must(t, s.h.Agent.Signal(syscall.SIGCONT))
	pool = s.h.StartPool("--namespaces=4")
	s.waitOnly("stays")

	// Kill it at various points of attaches and releases. A caller without an answer releases what it asked for.
	for round := range 6 {
		id, done := fmt.Sprint("p", round), make(chan struct{})
		go func() {
			defer close(done)
			for range 1000 {
				if _, err := s.client.Namespace(t.Context(), web(id)); err != nil || s.client.Release(t.Context(), id) != nil {
					return
				}
			}
		}()
		time.Sleep(time.Duration(2+round*round*3) * time.Millisecond)
		pool.Kill()
		<-done
		pool = s.h.StartPool("--namespaces=4")
		s.release(id)
	}
	s.waitOnly("stays")
	if again := s.attach(web("stays")); again.Netns != stays.Netns {
		t.Errorf("after the restarts, a repeat got %s and not %s", again.Netns, stays.Netns)
	}
	if counts := stream.Stop(); counts.Lost() > 0 {
		t.Errorf("an attached port lost traffic: %v", counts)
	}
}

func TestPortsThatLostTheirDeviceOrTheirRecordAreReleased(t *testing.T) {
	s := newSite(t, 1)
	pool := s.h.StartPool("--namespaces=4")
	rebooted, unwritten, deleted, stays := s.attach(web("rebooted")), s.attach(web("unwritten")), s.attach(web("deleted")), s.attach(web("stays"))
	outage := s.attach(web("outage"))

	s.StopNATS()
	err := s.client.Release(t.Context(), "outage")
	if e, ok := errors.AsType[*attach.Error](err); !ok || e.Code != "unavailable" {
		t.Errorf("a release without NATS: %v", err)
	}
	labtest.WantBlocked(t, s.peer, lab.Ping(outage))
	pool.Kill()
	s.StartNATS()

	labtest.Get(s.h.Exec("ip", "link", "del", rebooted.Device))(t)
	labtest.Get(s.h.Vsctl("del-port", unwritten.Device))(t)
	s.Delete(natskv.KindPort, "deleted")
	s.waitRow(deleted.Device, "closed", func(i monitor.Interface) bool { return i.ExternalIDs["ovsagentd-installed"] == "" })
	s.h.StartPool("--namespaces=4")
	s.waitOnly("stays")

	// The switch has no tag to tell it the port's network, and needs none.
	s.h.StopAgent()
	labtest.Must(t, s.h.StartVswitchd())
	s.h.StartAgent()
	labtest.WantReach(t, stays, lab.Ping(s.peer))
	labtest.Must(t, s.h.StartOVSDB())
	labtest.Eventually(t, func() error { _, err := s.client.Namespace(t.Context(), web("later")); return err })
	s.waitOnly("later", "stays")
}

func TestOnlyAnAddressThatWasAnothersIsAnnounced(t *testing.T) {
	s := newSite(t, 1)
	s.Apply(`
networks:
  - {id: pair, type: local, subnets: [{cidr: 10.9.0.0/24, allocation: [{first: 10.9.0.5, last: 10.9.0.6}]}]}
ports:
  - {id: listener, network: pair, host: h1, mac: "fa:16:3e:00:00:09", ips: [10.9.0.9]}`)
	listener := s.UpVM("listener")
	s.h.StartPool("--namespaces=6")
	broadcasts := func() *lab.Capture {
		return labtest.Get(listener.Capture(func(f lab.Frame) bool { return f.EtherType() == 0x806 }))(t)
	}
	unneeded := broadcasts()
	s.attach(natskv.Port{ID: "first", Network: "pair"})
	s.attach(natskv.Port{Network: "pair"})
	labtest.WantSilence(t, "an address that was nobody's is announced", unneeded)

	s.release("first")
	needed := broadcasts()
	heir := s.attach(natskv.Port{Network: "pair"})
	if from := labtest.Get(needed.Await(1, lab.Patience))(t)[0].Src(); from != heir.MAC {
		t.Errorf("the announcement is from %s, not %s", from, heir.MAC)
	}
}

// cutOffAgent leaves the pool with NATS, and the agent without.
func (s *site) cutOffAgent(poolPID int) (reconnect func()) {
	rules := "pref 20 ipproto tcp dport 4222 blackhole\n"
	for line := range strings.Lines(labtest.Get(s.h.Exec("ss", "-Htnp", "dport", "4222"))(s.t)) {
		if strings.Contains(line, fmt.Sprintf("pid=%d,", poolPID)) {
			rules += fmt.Sprintf("pref 10 ipproto tcp sport %d lookup main\n", netip.MustParseAddrPort(strings.Fields(line)[3]).Port())
		}
	}
	changeRules := func(verb string) {
		labtest.Get(s.h.Exec("sh", "-ec", `printf %s "$1" | sort | xargs -L1 ip rule "$0"`, verb, rules))(s.t)
	}
	changeRules("add")
	s.h.WaitHealth("stale")
	return func() { changeRules("del") }
}

func TestAReusedIDIsNotHandedOutWithItsFormerRecord(t *testing.T) {
	s := newSite(t, 1)
	pool := s.h.StartPool("--namespaces=6")
	former := s.attach(web("job"))

	reconnect := s.cutOffAgent(pool.PID())
	for _, heir := range []natskv.Port{
		{ID: "job", Network: "other", MAC: former.MAC}, {ID: "job", Network: "front"},
		{ID: "job", Network: "front", MAC: former.MAC},
		{ID: "job", Network: "front", MAC: former.MAC, SecurityGroups: []string{"web"}, IPs: []netip.Addr{netip.MustParseAddr("10.1.0.99")}},
	} {
		s.release("job")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		if _, err := s.client.Namespace(ctx, heir); err == nil {
			t.Errorf("%+v was handed out with the flows of the port before", heir)
		}
		cancel()
	}
	reconnect()
	heir := web("job")
	heir.MAC, heir.IPs = former.MAC, []netip.Addr{netip.MustParseAddr("10.1.0.99"), netip.MustParseAddr("10.1.0.98")}
	heir.AllowedAddressPairs = []natskv.AddressPair{{IP: natskv.Prefix{Prefix: netip.MustParsePrefix("10.9.0.0/24")}, MAC: former.MAC}}
	job := s.attach(heir)
	labtest.WantReach(t, job, lab.Ping(s.peer))

	// Once it is open, the port follows its record.
	s.Apply(fmt.Sprintf("ports: [{id: job, network: front, host: h1, mac: %q, ips: [%s], port_security: false}]", job.MAC, job.IPv4()))
	labtest.WantReach(t, s.peer, lab.TCP(job, 81))
}

func TestATapHearsNothingOfAFormerPortWithItsID(t *testing.T) {
	s := newSite(t, 1)
	pool := s.h.StartPool("--namespaces=2", "--open-taps=2")
	witness := s.attach(web("witness"))
	s.attach(web("job"))
	reconnect := s.cutOffAgent(pool.PID())
	s.release("job")

	var heir attach.Attachment
	attached := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), 2*lab.Patience)
		defer cancel()
		var err error
		heir, err = s.client.OpenTap(ctx, natskv.Port{ID: "job", Network: "other"})
		attached <- err
	}()
	labtest.Eventually(t, func() error {
		for _, row := range s.rows() {
			if row.ExternalIDs["iface-id"] == "job" {
				return nil
			}
		}
		return errors.New("no device is claimed")
	})
	heard := labtest.Listen(t, witness, "of front")
	labtest.Repeat(t, s.peer, labtest.Shout(s.peer, "of front"))
	labtest.Get(heard.Await(50, lab.Patience))(t)
	reconnect()
	labtest.Must(t, <-attached)
	defer heir.File.Close()
	for frame := readTap(heir.File, vnetHeader, 0); frame != nil; frame = readTap(heir.File, vnetHeader, 0) {
		if frame.Src() == s.peer.MAC {
			t.Fatalf("the tap has a frame of the former port's network: %v", frame)
		}
	}
}
