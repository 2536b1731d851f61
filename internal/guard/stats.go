package guard

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf/ringbuf"
)

// Counts are numbers of frames that the guard has judged.
type Counts struct {
	Passed uint64 `json:"passed"`
	// DroppedForeign had a source MAC that the device may not use.
	DroppedForeign uint64 `json:"dropped_foreign_mac"`
	// DroppedRate came above Config.MaxPacketsPerSecond.
	DroppedRate uint64 `json:"dropped_over_rate"`
}

func (c *Counts) add(more Counts) {
	c.Passed += more.Passed
	c.DroppedForeign += more.DroppedForeign
	c.DroppedRate += more.DroppedRate
}

// Stats is the state of one device. Its counts start when the program is attached, and survive a restart if pinned.
type Stats struct {
	Counts
	// Active says that the program is attached and enforces what was last Set.
	Active bool `json:"active"`
	// Problem says why the device cannot be guarded.
	Problem string `json:"problem,omitempty"`
}

// Totals sums up a host. Its counts include devices that have since been removed, so they never fall.
type Totals struct {
	Counts
	// Devices is the number that are Active.
	Devices int `json:"devices"`
}

// Stats returns the state of a device, and whether it has been Set.
func (g *Guard) Stats(device string) (Stats, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, ok := g.wanted[device]; !ok {
		return Stats{}, false
	}
	stats := Stats{Problem: g.problems[device]}
	if a := g.devices[device]; a != nil {
		if stats.Active = a.plug != 0; !a.released {
			stats.Counts = g.counts(a.ifindex)
		}
	}
	return stats, true
}

// Totals returns the sums over all devices. It makes a system call for each, without holding up Set.
func (g *Guard) Totals() Totals {
	g.tallyMu.Lock()
	defer g.tallyMu.Unlock()
	totals := Totals{Counts: g.retired}

	g.mu.Lock()
	indexes := make([]uint32, 0, len(g.devices))
	for _, a := range g.devices {
		indexes = append(indexes, a.ifindex)
		if a.plug != 0 {
			totals.Devices++
		}
	}
	g.mu.Unlock()

	for _, ifindex := range indexes {
		totals.add(g.counts(ifindex))
	}
	return totals
}

func (g *Guard) counts(ifindex uint32) Counts {
	var tally xdpTally
	if err := g.objects.Tallies.Lookup(ifindex, &tally); err != nil {
		g.log.Debug().Err(err).Uint32("ifindex", ifindex).Msg("cannot read the guard's counters")
	}
	return Counts{Passed: tally.Passed, DroppedForeign: tally.Foreign, DroppedRate: tally.Excess}
}

// readStamps hands first packets to OnFirstPacket.
func (g *Guard) readStamps(ctx context.Context) error {
	if g.cfg.OnFirstPacket == nil {
		return nil
	}
	reader, err := ringbuf.NewReader(g.objects.Stamps)
	if err != nil {
		return fmt.Errorf("opening the guard's ring buffer: %w", err)
	}
	defer reader.Close()
	defer context.AfterFunc(ctx, func() { _ = reader.Close() })()

	for {
		var stamp xdpStamp
		record, err := reader.Read()
		if err == nil {
			_, err = binary.Decode(record.RawSample, binary.NativeEndian, &stamp)
		}
		if errors.Is(err, ringbuf.ErrClosed) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("reading the guard's ring buffer: %w", err)
		}
		g.mu.Lock()
		device, a := g.byIndex(uint32(stamp.Ifindex))
		current := a != nil && a.plug == stamp.Plug
		g.mu.Unlock()
		if current {
			g.cfg.OnFirstPacket(device, time.Now().Add(time.Duration(stamp.AtNs)-monotonic()))
		}
	}
}
