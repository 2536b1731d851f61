package guard

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/rs/zerolog"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

var (
	own     = transport.MAC{0xfa, 0x16, 0x3e, 0, 0, 1}
	paired  = transport.MAC{0xfa, 0x16, 0x3e, 0, 0, 2}
	foreign = transport.MAC{0x02, 0, 0, 0, 0, 0x66}
)

func TestMain(m *testing.M) { labtest.Main(m) }

// needRoot requires the sandbox, whose namespaces take every device and pin with them, and the right to use eBPF.
func needRoot(t testing.TB) {
	t.Helper()
	labtest.Require(t)
	probe, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.DevMap, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	if err != nil {
		labtest.Unavailable(t, "eBPF needs real root: "+err.Error())
	}
	must(t, probe.Close())
}

func must(t testing.TB, err error) {
	t.Helper()
	labtest.Must(t, err)
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(lab.Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// newPinPath returns a directory, not yet created, on a fresh bpffs.
func newPinPath(t testing.TB) string {
	t.Helper()
	needRoot(t)
	dir := t.TempDir()
	must(t, unix.Mount("bpf", dir, "bpf", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return filepath.Join(dir, "ovsagentd")
}

// start runs a Guard until stop is called or the test ends.
func start(t testing.TB, cfg Config) (g *Guard, stop func()) {
	t.Helper()
	needRoot(t)
	g, err := New(cfg, testLog(t))
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- g.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, <-done)
	})
	t.Cleanup(stop)
	return g, stop
}

// settle waits until Run has dealt with the device, and returns its state.
func settle(t testing.TB, g *Guard, name string) (stats Stats) {
	t.Helper()
	eventually(t, name+" is guarded or refused", func() bool {
		stats, _ = g.Stats(name)
		return stats.Active || stats.Problem != ""
	})
	return stats
}

func protect(t testing.TB, g *Guard, name string, sources ...Source) {
	t.Helper()
	g.Set(name, "plug", sources)
	if stats := settle(t, g, name); !stats.Active {
		t.Fatalf("%s is not guarded: %s", name, stats.Problem)
	}
}

// device is a VM's port. Frames go in as a VM sends them and come out where the userspace datapath reads them.
type device struct {
	t      testing.TB
	name   string
	index  int
	vm     int
	host   int
	serial byte
}

func newVeth(t testing.TB, name string) *device {
	t.Helper()
	needRoot(t)
	must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name}, PeerName: name + "-vm"}))
	peer := bringUp(t, name+"-vm")
	return newDevice(t, name, packetSocket(t, peer))
}

func newTap(t testing.TB, name string) *device {
	t.Helper()
	needRoot(t)
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1,
	}
	must(t, netlink.LinkAdd(tap))
	t.Cleanup(func() { must(t, tap.Fds[0].Close()) })
	return newDevice(t, name, int(tap.Fds[0].Fd()))
}

func newDevice(t testing.TB, name string, vm int) *device {
	t.Helper()
	d := &device{t: t, name: name, index: bringUp(t, name), vm: vm}
	d.host = packetSocket(t, d.index)
	t.Cleanup(d.delete)
	eventually(t, name+" carries frames", func() bool {
		d.send(frame(own))
		time.Sleep(time.Millisecond)
		_, _, err := unix.Recvfrom(d.host, make([]byte, 1), unix.MSG_DONTWAIT)
		return err == nil
	})
	return d
}

// bringUp turns IPv6 off first, so that the kernel sends no frames of its own.
func bringUp(t testing.TB, name string) int {
	t.Helper()
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/disable_ipv6", []byte("1"), 0); !errors.Is(err, os.ErrNotExist) {
		must(t, err)
	}
	l, err := netlink.LinkByName(name)
	must(t, err)
	must(t, netlink.LinkSetUp(l))
	return l.Attrs().Index
}

// Protocols, in the byte order of a socket's address.
const everyProtocol, testProtocol = unix.ETH_P_ALL << 8, 0xb588

func packetSocket(t testing.TB, index int) int { return socketFor(t, index, everyProtocol) }

func socketFor(t testing.TB, index int, protocol uint16) int {
	t.Helper()
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Close(fd)) })
	must(t, unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: index, Protocol: protocol}))
	return fd
}

func (d *device) delete() {
	if l, err := netlink.LinkByIndex(d.index); err == nil {
		must(d.t, netlink.LinkDel(l))
	}
}

func (d *device) hasProgram() bool {
	l, err := netlink.LinkByIndex(d.index)
	must(d.t, err)
	return l.Attrs().Xdp != nil && l.Attrs().Xdp.Attached
}

func (d *device) send(f []byte) {
	_, err := unix.Write(d.vm, f)
	if !errors.Is(err, unix.ENOBUFS) { // A veth whose carrier is not on yet.
		must(d.t, err)
	}
}

// passes reports whether a frame reaches the switch. A frame from own follows it as a marker, so own must be allowed.
func (d *device) passes(f []byte) bool {
	d.t.Helper()
	defer stayOnOneCPU(d.t)()
	d.serial += 2
	probe, marker := slices.Clone(f), frame(own)
	probe[len(probe)-1], marker[len(marker)-1] = d.serial, d.serial+1
	d.send(probe)
	d.send(marker)

	passed := false
	buf := make([]byte, 2048)
	eventually(d.t, "the marker frame arrives", func() bool {
		for {
			n, _, err := unix.Recvfrom(d.host, buf, unix.MSG_DONTWAIT)
			if err != nil {
				return false
			}
			passed = passed || buf[n-1] == d.serial
			if buf[n-1] == d.serial+1 {
				return true
			}
		}
	})
	return passed
}

func (d *device) want(pass bool, f []byte, what string) {
	d.t.Helper()
	if got := d.passes(f); got != pass {
		d.t.Errorf("%s on %s: passed = %t, want %t", what, d.name, got, pass)
	}
}

// stayOnOneCPU keeps the caller's frames in order: each CPU has a receive queue of its own.
func stayOnOneCPU(t testing.TB) (undo func()) {
	runtime.LockOSThread()
	var all, one unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &all))
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	must(t, unix.SchedSetaffinity(0, &one))
	return func() {
		must(t, unix.SchedSetaffinity(0, &all))
		runtime.UnlockOSThread()
	}
}

// frame returns a broadcast of the experimental ethertype under the given 802.1Q tags.
func frame(src transport.MAC, tags ...uint16) []byte {
	f := append([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, src[:]...)
	for _, tag := range tags {
		f = append(f, 0x81, 0x00, byte(tag>>8), byte(tag))
	}
	return append(append(f, 0x88, 0xb5), make([]byte, 46)...)
}

func numbered(prefix string, i int) string { return prefix + strconv.Itoa(i) }

func testLog(t testing.TB) zerolog.Logger { return zerolog.New(zerolog.NewTestWriter(t)) }
