package guard

import (
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/rs/zerolog"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func forEachKind(t *testing.T, test func(t *testing.T, newDevice func(testing.TB, string) *device)) {
	t.Run("veth", func(t *testing.T) { test(t, newVeth) })
	t.Run("tap", func(t *testing.T) { test(t, newTap) })
}

func TestSourcesAreInForceWhenSetReturns(t *testing.T) {
	forEachKind(t, func(t *testing.T, newDevice func(testing.TB, string) *device) {
		g, _ := start(t, Config{})
		d, other := newDevice(t, "vm0"), newDevice(t, "vm1")
		protect(t, g, d.name, Source{MAC: own})
		protect(t, g, other.name, Source{MAC: own})
		d.want(false, frame(paired), "an address pair not yet added")

		g.Set(d.name, "plug", []Source{{MAC: own}, {VLAN: 100, MAC: paired}})
		d.want(true, frame(paired, 100), "a subport")
		d.want(false, frame(foreign, 100), "a foreign MAC")
		other.want(false, frame(paired, 100), "another device's subport")

		g.Set(d.name, "plug", []Source{{MAC: own}, {VLAN: 100, AnyMAC: true}})
		d.want(true, frame(foreign, 100), "a subport without port security")

		g.Set(d.name, "plug", []Source{{MAC: own}})
		d.want(false, frame(paired, 100), "a removed subport")
		if got, _ := g.Stats(d.name); got != (Stats{Active: true, Counts: Counts{Passed: 7, DroppedForeign: 3}}) {
			t.Errorf("Stats = %+v, want 7 passed and 3 foreign", got)
		}

		g.Remove(d.name)
		d.want(true, frame(foreign), "any MAC after Remove")
		eventually(t, "the program is detached", func() bool { return !d.hasProgram() })
		if _, known := g.Stats(d.name); known {
			t.Error("Stats knows a removed device")
		}
		if got := g.Totals(); got != (Totals{Devices: 1, Counts: Counts{Passed: 8, DroppedForeign: 4}}) {
			t.Errorf("Totals = %+v, want 1 device, 8 passed and 4 foreign", got)
		}
	})
}

// A Linux bridge takes the tag out of a frame and passes it on as offload metadata, which a veth keeps.
func TestTagInOffloadMetadata(t *testing.T) {
	g, _ := start(t, Config{})
	d, inner := newVeth(t, "trunk"), newVeth(t, "inner")
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "untagger"}, MulticastSnooping: new(false)}
	must(t, netlink.LinkAdd(bridge))
	t.Cleanup(func() { must(t, netlink.LinkDel(bridge)) })
	for _, name := range []string{"trunk-vm", "inner"} {
		l, err := netlink.LinkByName(name)
		must(t, err)
		must(t, netlink.LinkSetMaster(l, bridge))
	}
	bringUp(t, bridge.Name)
	d.vm = inner.vm

	protect(t, g, d.name, Source{MAC: own}, Source{VLAN: 100, MAC: paired})
	d.want(true, frame(paired, 100), "a subport")
	d.want(false, frame(foreign, 100), "a foreign MAC")
	g.Set(d.name, "plug", []Source{{MAC: own}, {VLAN: 100, AnyMAC: true}})
	d.want(true, frame(foreign, 100), "a subport without port security")
	d.want(true, frame(foreign, 100, 200), "its inner tag")
}

func TestReplugAndFirstPacket(t *testing.T) {
	forEachKind(t, func(t *testing.T, newDevice func(testing.TB, string) *device) {
		var (
			mu     sync.Mutex
			stamps []time.Time
		)
		g, _ := start(t, Config{PinPath: newPinPath(t), OnFirstPacket: func(device string, at time.Time) {
			mu.Lock()
			defer mu.Unlock()
			if device == "vm0" {
				stamps = append(stamps, at)
			}
		}})
		d := newDevice(t, "vm0")
		for i, recreate := range []bool{false, false, true} {
			if recreate {
				d.delete()
				d = newDevice(t, "vm0")
			}
			began := time.Now()
			g.Set(d.name, numbered("plug", i), []Source{{MAC: own}})
			eventually(t, "the device is guarded", func() bool { return !d.passes(frame(foreign)) })
			d.want(true, frame(own), "the port's own MAC")
			eventually(t, "the first packet is reported", func() bool {
				mu.Lock()
				defer mu.Unlock()
				return len(stamps) > i
			})
			mu.Lock()
			if len(stamps) != i+1 || stamps[i].Before(began.Add(-time.Second)) || time.Until(stamps[i]) > time.Second {
				t.Errorf("plug %d at %v: stamps = %v, want one for each plug", i, began, stamps)
			}
			mu.Unlock()
		}
	})
}

func TestRenamedDevice(t *testing.T) {
	g, _ := start(t, Config{})
	d := newVeth(t, "old")
	protect(t, g, "old", Source{MAC: own})
	l, err := netlink.LinkByIndex(d.index)
	must(t, err)
	must(t, netlink.LinkSetDown(l))
	must(t, netlink.LinkSetName(l, "new"))
	bringUp(t, "new")
	eventually(t, "the peer is up again", func() bool {
		peer, err := netlink.LinkByName("old-vm")
		return err == nil && peer.Attrs().OperState == netlink.OperUp
	})
	d.host = packetSocket(t, d.index)

	protect(t, g, "new", Source{MAC: own}, Source{MAC: paired})
	g.Remove("old")
	d.want(true, frame(paired), "a source given under the new name")
	d.want(false, frame(foreign), "a foreign MAC")
}

func TestDevicesLeftAlone(t *testing.T) {
	g, _ := start(t, Config{})
	theirs, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()},
	})
	must(t, err)
	defer theirs.Close()
	linked, legacy := newVeth(t, "linked"), newTap(t, "legacy")
	l, err := link.AttachXDP(link.XDPOptions{Program: theirs, Interface: linked.index, Flags: link.XDPDriverMode})
	must(t, err)
	defer l.Close()
	dev, err := netlink.LinkByIndex(legacy.index)
	must(t, err)
	must(t, netlink.LinkSetXdpFdWithFlags(dev, theirs.FD(), unix.XDP_FLAGS_SKB_MODE))

	for name, want := range map[string]string{
		"linked": "another XDP program", "legacy": "another XDP program", "lo": "neither a tap nor a veth", "absent": "no such device",
	} {
		g.Set(name, "plug", []Source{{MAC: own}})
		if got := settle(t, g, name); got.Active || !strings.Contains(got.Problem, want) {
			t.Errorf("%s: Stats = %+v, want the problem %q", name, got, want)
		}
		g.Remove(name)
	}
	for _, d := range []*device{linked, legacy} {
		if !d.hasProgram() {
			t.Errorf("%s lost its program", d.name)
		}
	}
}

func TestTooManySourcesPassEverything(t *testing.T) {
	g, _ := start(t, Config{})
	d := newVeth(t, "vm0")
	protect(t, g, d.name, Source{MAC: own})
	sources := []Source{{MAC: own}}
	for i := range g.objects.Sources.MaxEntries() {
		sources = append(sources, Source{MAC: transport.MAC{6, 0, 0, 0, byte(i >> 8), byte(i)}})
	}
	g.Set(d.name, "plug", sources)
	if got, _ := g.Stats(d.name); got.Active || !strings.Contains(got.Problem, "at most 32768") {
		t.Errorf("Stats = %+v, want the limit named", got)
	}
	d.want(true, frame(foreign), "any MAC once the map is full")

	protect(t, g, d.name, Source{MAC: own})
	d.want(false, frame(foreign), "a foreign MAC once there is room")
}

// Every link event makes ovs-vswitchd reconfigure all ports, which would delay the next plug.
func TestAttachingSendsNoLinkEvent(t *testing.T) {
	forEachKind(t, func(t *testing.T, newDevice func(testing.TB, string) *device) {
		g, _ := start(t, Config{})
		d := newDevice(t, "vm0")
		// The device's own carrier events may still trickle in, so one quiet round is the proof.
		eventually(t, "a round of attaching and detaching sends no event", func() bool {
			events, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK)
			must(t, err)
			defer events.Close()
			protect(t, g, d.name, Source{MAC: own})
			g.Remove(d.name)
			eventually(t, "the program is detached", func() bool { return !d.hasProgram() })
			_, _, err = unix.Recvfrom(events.GetFd(), make([]byte, 1), unix.MSG_DONTWAIT)
			return err != nil
		})
	})
}

func TestConcurrentChangesConverge(t *testing.T) {
	g, _ := start(t, Config{PinPath: newPinPath(t)})
	var (
		devices []*device
		wg      sync.WaitGroup
	)
	for i := range 4 {
		devices = append(devices, newVeth(t, numbered("vm", i)))
	}
	for _, d := range devices {
		wg.Go(func() {
			for round := range 200 {
				g.Set(d.name, numbered("plug", round/3), []Source{{MAC: own}, {MAC: foreign}})
				g.Totals()
				if round%5 == 0 {
					g.Remove(d.name)
				}
			}
			g.Set(d.name, "last", []Source{{MAC: own}})
		})
	}
	wg.Wait()
	for _, d := range devices {
		eventually(t, d.name+" is guarded", func() bool { return !d.passes(frame(foreign)) })
		g.Remove(d.name)
	}
	eventually(t, "nothing is left in the maps", func() bool { return entries(t, g) == 0 })
}

func entries(t *testing.T, g *Guard) int {
	t.Helper()
	sources, err := mapKeys[xdpSource](g.objects.Sources)
	must(t, err)
	leases, err := mapKeys[uint32](g.objects.Leases)
	must(t, err)
	tallies, err := mapKeys[uint32](g.objects.Tallies)
	must(t, err)
	return len(sources) + len(leases) + len(tallies)
}

// withCapabilities calls f on a thread that has only these, and that ends afterwards.
func withCapabilities(t *testing.T, f func(), caps ...int) {
	t.Helper()
	var sets [2]unix.CapUserData
	for _, c := range caps {
		sets[c/32].Effective |= 1 << (c % 32)
		sets[c/32].Permitted |= 1 << (c % 32)
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
		if err == nil {
			f()
		}
		done <- err
	}()
	must(t, <-done)
}

func TestCapabilities(t *testing.T) {
	cfg := Config{PinPath: newPinPath(t)}
	d := newTap(t, "vm0")
	start(t, Config{}) // The library remembers what its first probes of the kernel find.

	withCapabilities(t, func() {
		if _, err := New(cfg, zerolog.Nop()); err == nil || !strings.Contains(err.Error(), "CAP_BPF") {
			t.Errorf("New without capabilities: %v, want an error that names them", err)
		}
	})
	withCapabilities(t, func() {
		g, err := New(cfg, zerolog.Nop())
		if err != nil {
			t.Error(err)
			return
		}
		defer g.close()
		g.Set(d.name, "plug", []Source{{MAC: own}})
		g.reconcile(d.name)
	}, unix.CAP_BPF, unix.CAP_PERFMON, unix.CAP_NET_ADMIN)
	d.want(false, frame(foreign), "a foreign MAC")

	withCapabilities(t, func() {
		if err := Purge(cfg.PinPath); err != nil {
			t.Error(err)
		}
	}, unix.CAP_BPF, unix.CAP_PERFMON, unix.CAP_NET_ADMIN)
	if _, err := os.Stat(cfg.PinPath); d.hasProgram() || err == nil {
		t.Error("Purge left the guard behind")
	}
}

func BenchmarkSet(b *testing.B) {
	g, _ := start(b, Config{})
	d := newVeth(b, "vm0")
	protect(b, g, d.name, Source{MAC: own})
	for i := 0; b.Loop(); i++ {
		g.Set(d.name, "plug", []Source{{MAC: own}, {MAC: transport.MAC{6, byte(i)}}})
	}
}
