package main

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/guard"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// throughTaps measures what the guard adds to the CPU time of offloaded frames that go from one tap to another. A Linux
// bridge stands in for the kernel datapath, which takes its frames at the same point and need not be loaded.
func throughTaps(t *step, _ subject) {
	sender := numbered(0, 1)[0]
	paths := map[subject]tapPath{}
	for s, name := range map[subject]string{ovsagentd: "default", unguarded: "off", copyingGuard: "xdp"} {
		paths[s] = newTapPath(t, name)
		if s != unguarded {
			guardTap(t, paths[s].in.Name, sender.mac, guard.Config{KernelDatapath: s == ovsagentd, NeverCopy: true})
		}
	}
	frame, samples := offloadedFrame(sender), map[subject][]float64{}
	for range t.samples {
		for s, path := range paths {
			samples[s] = append(samples[s], millis(path.send(t, frame, t.tapMegabytes<<20/len(frame))))
		}
	}
	for s, values := range samples {
		t.record(tapCPU, t.tapMegabytes, s, values...)
	}
}

func guardTap(t *step, device string, mac transport.MAC, cfg guard.Config) {
	g, err := guard.New(cfg, zerolog.Nop())
	if errors.Is(err, guard.ErrWouldCopy) {
		return
	} else if err != nil {
		labtest.Unavailable(t, err.Error())
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = g.Run(ctx) })
	t.Cleanup(func() { stop(); running.Wait() })
	g.Set(device, "plug", []guard.Source{{MAC: mac}})
	labtest.Eventually(t, func() error {
		if stats, _ := g.Stats(device); !stats.Active {
			return errors.New("the tap is not guarded: " + stats.Problem)
		}
		return nil
	})
}

// tapPath is two taps on a bridge.
type tapPath struct{ in, out *netlink.Tuntap }

func newTapPath(t *step, name string) tapPath {
	add := func(l netlink.Link) {
		labtest.Must(t, errors.Join(netlink.LinkAdd(l), netlink.LinkSetUp(l)))
		t.Cleanup(func() { _ = netlink.LinkDel(l) })
	}
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br-" + name}}
	add(bridge)
	tap := func(prefix string) *netlink.Tuntap {
		tap := &netlink.Tuntap{
			LinkAttrs: netlink.LinkAttrs{Name: prefix + name}, Mode: netlink.TUNTAP_MODE_TAP, Queues: 1,
			Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
		}
		add(tap)
		t.Cleanup(func() { _ = tap.Fds[0].Close() })
		labtest.Must(t, unix.IoctlSetInt(int(tap.Fds[0].Fd()), unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4))
		labtest.Must(t, netlink.LinkSetMaster(tap, bridge))
		return tap
	}
	return tapPath{tap("in-"), tap("out-")}
}

// send passes a frame through so many times, and returns the CPU time that took. The kernel does it all in this thread.
func (p tapPath) send(t *step, frame []byte, times int) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cpu := func() time.Duration {
		var now unix.Timespec
		labtest.Must(t, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now))
		return time.Duration(now.Nano())
	}
	buffer, before := make([]byte, 2*len(frame)), cpu()
	labtest.Must(t, p.out.Fds[0].SetReadDeadline(time.Now().Add(lab.Patience)))
	for range times {
		labtest.Get(p.in.Fds[0].Write(frame))(t)
		for n := 0; n != len(frame); { // The kernel sends some small frames of its own.
			n = labtest.Get(p.out.Fds[0].Read(buffer))(t)
		}
	}
	return cpu() - before
}

// offloadedFrame returns 64,000 bytes of TCP behind a virtio-net header, as a guest with segmentation offload sends them.
func offloadedFrame(from port) []byte {
	const tcpStart, tcpSize, checksumAt, segment = 34, 20, 16, 1448
	tcp := make([]byte, 64_000)
	tcp[12] = tcpSize / 4 << 4
	header := []byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV4}
	for _, field := range []uint16{tcpStart + tcpSize, segment, tcpStart, checksumAt} {
		header = binary.NativeEndian.AppendUint16(header, field)
	}
	return slices.Concat(header, lab.IPFrame(from.mac, transport.MAC{2}, from.ip, netip.AddrFrom4([4]byte{10, 0, 0, 1}), unix.IPPROTO_TCP, tcp))
}
