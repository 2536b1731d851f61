package main

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

// arpRequests measures the switch's CPU time while a VM asks for the addresses of the host's other ports, by turns.
// Nobody listens on their devices, so that no guest's work is counted.
func arpRequests(t *step, s subject) {
	const batch, pause = 20, 2 * time.Millisecond
	ports := numbered(0, t.arpPorts+1)
	b := newBed(t, s, ports)
	vm := b.addVM(t, ports[0])
	b.addDevices(t, ports[1:])
	b.fill(t, ports...)
	frames := make([]lab.Frame, t.arpRequests)
	for i := range frames {
		frames[i] = lab.ARPRequest(vm.MAC, ports[0].ip, ports[1+i%t.arpPorts].ip)
	}
	socket := packetSocket(t, vm, 0)
	t.Cleanup(func() { _ = unix.Close(socket) })
	var samples []float64
	for range t.slowSamples {
		b.settle(t)
		used := processes{b.host.Vswitchd().PID()}.cpuDuring(func() { b.sendPaced(t, socket, slices.Chunk(frames, batch), pause) })
		samples = append(samples, 1000*millis(used)/float64(len(frames)))
	}
	t.record(arpCPU, t.arpPorts, s, samples...)
}
