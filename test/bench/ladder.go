package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

// ladder measures one switch at each size as it fills, because filling and emptying it takes longer than the samples.
type ladder struct {
	*bed
	// fresh has the ports that no sample has used, and spare the devices likewise for the floor.
	fresh, spare []port
	// receiver is the first port present, and floorReceiver its like on floorBridge.
	receiver, floorReceiver *lab.VM
}

func climb(t *step, s subject) {
	plugs, frames, memory := t.sizesOf(plugSection, t.plugSizes), t.sizesOf(frameSection, t.frameSizes), t.sizesOf(memorySection, t.memorySizes)
	rungs := slices.Compact(slices.Sorted(slices.Values(slices.Concat(plugs, frames, memory))))
	if len(rungs) == 0 {
		return
	}
	top, samples := max(1, slices.Max(rungs)), t.samples*(len(plugs)+len(frames))
	declared := numbered(0, max(t.declared, top+samples))
	l := &ladder{bed: newBed(t, s, declared), fresh: declared[top:], spare: unmanaged(numbered(len(declared), samples+1))}
	l.receiver = l.addVM(t, declared[0])
	present := 0
	for _, size := range rungs {
		l.addDevices(t, declared[max(1, present):max(1, size)])
		l.fill(t, declared[present:size]...)
		present = size
		if slices.Contains(memory, size) {
			t.run(fmt.Sprint("memory at ", size), func(t *step) {
				agent := family(l.agent)
				time.Sleep(2 * t.rest)
				t.record(residentMemory, size, s, agent.megabytes("smaps_rollup", "Rss"))
				t.record(ownMemory, size, s, agent.megabytes("smaps_rollup", "Anonymous"))
				if size == memory[0] {
					t.record(peakMemory, size, s, agent.megabytes("status", "VmHWM"))
					t.record(idleCPU, size, s, agent.load(t.idleWindow))
				}
			})
		}
		if slices.Contains(plugs, size) {
			t.run(fmt.Sprint("plug at ", size), func(t *step) { l.plugs(t, size) })
		}
		if slices.Contains(frames, size) {
			t.run(fmt.Sprint("first frame at ", size), func(t *step) { l.firstFrames(t, size) })
		}
	}
}

func take(from *[]port, n int) []port {
	taken := (*from)[:n]
	*from = (*from)[n:]
	return taken
}

// plugs times a new port to its marker, by turns with an unmanaged one to its ofport.
func (l *ladder) plugs(t *step, size int) {
	ports, bare := take(&l.fresh, t.samples), take(&l.spare, t.samples)
	l.addDevices(t, slices.Concat(ports, bare))
	l.settle(t)
	var ours, floors []float64
	for i, p := range ports {
		ours = append(ours, millis(l.install(t, p)))
		l.retire(t, p)
		if l.subject == ovsagentd {
			floors = append(floors, millis(l.begin(t, lab.IntegrationBridge, bare[i]).await(t, "")))
			l.remove(t, lab.IntegrationBridge, bare[i])
		}
	}
	t.record(plugTime, size, l.subject, ours...)
	t.record(plugTime, size, floor, floors...)
}

// firstFrames times a new port to its first frame at another, by turns with a port whose one flow is there already.
func (l *ladder) firstFrames(t *step, size int) {
	if l.subject == ovsagentd && l.floorReceiver == nil {
		l.floorReceiver = l.addVM(t, take(&l.spare, 1)[0])
		l.addFloorBridge(t, "actions=output:"+l.floorReceiver.Device, l.floorReceiver)
	}
	ports, bare := take(&l.fresh, t.samples), take(&l.spare, t.samples)
	vms := map[port]*lab.VM{}
	for _, p := range slices.Concat(ports, bare) {
		vms[p] = l.addVM(t, p)
	}
	sample := func(p port, bridge, marker string, to *lab.VM) float64 {
		frames := datagrams(t, vms[p], p.ip, to, 9)
		defer frames.close()
		l.settle(t)
		plug := l.begin(t, bridge, p)
		arrived := frames.mustArrive(t)
		plug.await(t, marker)
		return millis(arrived.Sub(plug.start))
	}
	var ours, floors []float64
	for i, p := range ports {
		ours = append(ours, sample(p, lab.IntegrationBridge, l.marker, l.receiver))
		l.retire(t, p)
		if l.subject == ovsagentd {
			floors = append(floors, sample(bare[i], floorBridge, "", l.floorReceiver))
			l.unplug(t, floorBridge, bare[i])
		}
	}
	l.settle(t)
	t.record(frameTime, size, l.subject, ours...)
	t.record(frameTime, size, floor, floors...)
}

// bursts plugs many ports into an empty bridge in one transaction, by turns with the same devices unmanaged.
func bursts(t *step, s subject) {
	if len(t.burstSizes) == 0 {
		return
	}
	largest := slices.Max(t.burstSizes)
	declared := numbered(0, max(t.declared, largest))
	b := newBed(t, s, declared)
	b.addDevices(t, declared[:largest])
	for _, size := range t.burstSizes {
		ports := declared[:size]
		var ours, floors []float64
		for range t.slowSamples {
			b.settle(t)
			ours = append(ours, millis(b.install(t, ports...)))
			b.retire(t, ports...)
			if s == ovsagentd {
				floors = append(floors, millis(b.begin(t, lab.IntegrationBridge, unmanaged(ports)...).await(t, "")))
				b.remove(t, lab.IntegrationBridge, ports...)
			}
		}
		t.record(burstTime, size, s, ours...)
		t.record(burstTime, size, floor, floors...)
	}
}
