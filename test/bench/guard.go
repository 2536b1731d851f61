package main

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func guardedFlood(t *step, _ subject) {
	t.run("on", func(t *step) { flood(t, ovsagentd) })
	t.run("off", func(t *step) { flood(t, unguarded) })
}

// flood measures the switch's CPU time while a VM sends 50,000 frames a second, each from another foreign MAC.
func flood(t *step, s subject) {
	const batch, pause = 100, 2 * time.Millisecond
	ports := numbered(0, 2)
	b := startAgent(t, resourcesOf(ports), fmt.Sprintf("guard: {enabled: %t}", s == ovsagentd))
	vm := b.addVM(t, ports[0])
	b.addDevices(t, ports[1:])
	b.fill(t, ports...)
	if s == ovsagentd {
		labtest.Eventually(t, func() error {
			status, err := admin.Client{StateDir: b.stateDir}.Status(t.Context())
			switch {
			case err != nil:
				return err
			case status.Guard != "on":
				labtest.Unavailable(t, "the guard is "+status.Guard)
			case status.GuardedDevices < len(ports):
				return fmt.Errorf("%d of %d devices are guarded", status.GuardedDevices, len(ports))
			}
			return nil
		})
	}
	frames := make([]lab.Frame, t.floodFrames)
	for i := range frames {
		foreign := transport.MAC{2, 0, 0, byte(i >> 16), byte(i >> 8), byte(i)}
		frames[i] = lab.IPFrame(foreign, ports[1].mac, ports[0].ip, ports[1].ip, unix.IPPROTO_UDP, make([]byte, 32))
	}
	socket := packetSocket(t, vm, 0)
	t.Cleanup(func() { _ = unix.Close(socket) })
	var samples []float64
	for range t.slowSamples {
		labtest.Get(b.host.Appctl("revalidator/purge"))(t)
		b.settle(t)
		used := processes{b.host.Vswitchd().PID()}.cpuDuring(func() { b.sendPaced(t, socket, slices.Chunk(frames, batch), pause) })
		samples = append(samples, millis(used))
	}
	t.record(floodCPU, t.floodFrames, s, samples...)
}

// sendPaced writes batches of frames, and returns when the switch is done with them.
func (b *bed) sendPaced(t *step, socket int, batches iter.Seq[[]lab.Frame], pause time.Duration) {
	next := time.Now()
	for some := range batches {
		for _, frame := range some {
			// ENOBUFS is how a veth says that its far end dropped the frame.
			if _, err := unix.Write(socket, frame); !errors.Is(err, unix.ENOBUFS) {
				labtest.Must(t, err)
			}
		}
		next = next.Add(pause)
		time.Sleep(time.Until(next))
	}
	labtest.Get(b.host.Appctl("version"))(t) // It answers once it has had a turn at the frames.
	awaitIdle(t, 100*time.Millisecond, 10*time.Second)
}
