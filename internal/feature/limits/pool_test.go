package limits_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/feature/limits"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

func address(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}) }

// flooded is a pool from which nothing expires.
type flooded struct {
	limits.Pool
	held []limits.Datagram
	size int
	now  time.Time
}

func (f *flooded) barred(d limits.Datagram) bool {
	return slices.ContainsFunc(f.Barred(f.now), func(h limits.Holder) bool {
		return h.Zone == d.Zone && (!h.From.IsValid() || h.From == d.From) && (!h.To.IsValid() || h.To == d.To)
	})
}

// look lets the pool be judged, and a bar take effect.
func (f *flooded) look() {
	for range 2 {
		if f.now = f.now.Add(100 * time.Millisecond); f.NeedsCount(len(f.held), f.now) {
			f.Count(f.held, f.now)
		}
		f.size = f.Size(len(f.held), f.now)
	}
}

// flood sends more first fragments than the pool holds, between two looks.
func (f *flooded) flood(datagram func(i int) limits.Datagram) {
	for i := range 6000 {
		if d := datagram(i); len(f.held) < f.size && !f.barred(d) {
			f.held = append(f.held, d)
		}
	}
	f.look()
}

func from(zone, sender, receiver int) limits.Datagram {
	return limits.Datagram{Zone: pipeline.VLAN(zone), From: address(sender), To: address(receiver), Fragments: 1}
}

func TestFloodsLeaveRoomForOthers(t *testing.T) {
	for name, c := range map[string]struct {
		datagram  func(round, i int) limits.Datagram
		bystander limits.Datagram
	}{
		"one sender":           {func(_, i int) limits.Datagram { return from(1, 1, 2+i%2) }, from(1, 4, 2)},
		"forged senders":       {func(_, i int) limits.Datagram { return from(1, 10+i, 2) }, from(1, 2, 3)},
		"forged at both ends":  {func(_, i int) limits.Datagram { return from(1, i, i) }, from(2, 1, 2)},
		"senders taking turns": {func(round, _ int) limits.Datagram { return from(1, round, 100+round) }, from(2, 1, 2)},
		"four networks":        {func(round, _ int) limits.Datagram { return from(1+round%4, 1, 2) }, from(9, 1, 2)},
	} {
		var f flooded
		f.look()
		for round := range 20 {
			f.flood(func(i int) limits.Datagram { return c.datagram(round, i) })
		}
		const longestDatagram = 165
		if room := f.size - len(f.held); room < longestDatagram || f.barred(c.bystander) {
			t.Errorf("%s: room for %d, and barred are %v", name, room, f.Barred(f.now))
		}
	}
}

func TestABarEndsAlthoughTheSwitchKeepsExpiredFragments(t *testing.T) {
	var f flooded
	f.look()
	red := func(int) limits.Datagram { return from(1, 1, 2) }
	f.flood(red)
	f.now = f.now.Add(20 * time.Second)
	f.look()
	if f.barred(red(0)) {
		t.Error("the sender is still barred")
	}
	f.flood(red)
	if !f.barred(red(0)) {
		t.Error("the sender is not barred for its second flood")
	}
}
