package limits

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

// A userspace datapath keeps the fragments of incomplete datagrams in one pool, for 15 s, and nothing can take them out
// sooner. When the pool is full, every fragmented datagram of the host is dropped. No rate limit tells a flood from a
// correct guest's bulk traffic, but what is left in the pool does. So the pool is opened only in part. A flood can fill
// that part, however fast it is; then its sender is barred, and more of the pool is opened for the others.
const (
	// MinFragmentBytes is the least that the switch can be made to accept in a fragment that is not the last.
	MinFragmentBytes = 400
	// maxPool is the most fragments that the switch can be made to hold.
	maxPool = 5000
	// addressShare is what one address may have waiting in an otherwise empty pool, which is the switch's default for the
	// whole host. zoneShare is the same for a segment.
	addressShare, zoneShare = 1000, 1500
	// growth is how much the pool, or a holder that has just been barred, may gain before that is looked into.
	growth = 100
	// barTime outlasts the fragments that a holder was barred for.
	barTime = 16 * time.Second
	// firstWait is how long a bar is given to take effect before more of the pool is opened. It grows if that proves
	// too short, as on a switch that is busy.
	firstWait = 30 * time.Millisecond
)

// Datagram is an incomplete datagram in the pool.
type Datagram struct {
	Zone      pipeline.VLAN
	From, To  netip.Addr
	Fragments int
}

// Pool decides whose fragments are barred, and how much of the pool is open. The zero value bars nobody.
type Pool struct {
	bars map[Holder]bar
	// counted is the least that the pool has held since its datagrams were last counted.
	counted int
	// size is how much is open. It may grow from openAt on, which is wait after the last bar.
	size   int
	openAt time.Time
	wait   time.Duration
}

type bar struct {
	until time.Time
	// held is what the holder had when it was last counted. The switch removes expired fragments only as other packets
	// pass, so a holder may have them for longer than its bar.
	held int
}

// NeedsCount takes in how many fragments the pool holds, and reports whether Count must be told whose they are.
func (p *Pool) NeedsCount(held int, now time.Time) bool {
	p.counted = min(p.counted, held)
	if held <= addressShare {
		maps.DeleteFunc(p.bars, func(_ Holder, b bar) bool { return !now.Before(b.until) })
		return false
	}
	return held >= p.counted+growth || held >= p.size && held > p.counted
}

// Count bars the holders that have more than their share, and returns those that were not barred before.
func (p *Pool) Count(datagrams []Datagram, now time.Time) (barred []Holder) {
	if len(p.bars) == 0 {
		p.wait = firstWait
	}
	before := p.bars
	p.bars, p.counted = map[Holder]bar{}, 0
	for _, d := range datagrams {
		p.counted += d.Fragments
	}
	for holder, held := range overShare(datagrams, p.counted) {
		if p.judge(holder, held, before[holder], now) {
			barred = append(barred, holder)
		}
	}
	return barred
}

// overShare returns the holders that have too much of a pool which holds total, with what they have.
func overShare(all []Datagram, total int) map[Holder]int {
	sender := func(d Datagram) Holder { return Holder{Zone: d.Zone, From: d.From} }
	receiver := func(d Datagram) Holder { return Holder{Zone: d.Zone, To: d.To} }
	zone := func(d Datagram) Holder { return Holder{Zone: d.Zone} }
	over, rest := map[Holder]int{}, slices.Clone(all)
	// Each level is judged by what the narrower ones leave, so that one sender does not cost its receiver or its
	// segment their fragments. A sender that can forge its address is caught by the wider ones.
	for _, level := range []struct {
		share  int
		holder func(Datagram) Holder
	}{{addressShare, sender}, {addressShare, receiver}, {zoneShare, zone}} {
		for holder, held := range holdings(rest, level.holder) {
			// A share shrinks with what the others hold, so that many holders together do not fill the pool either.
			if held > level.share*(maxPool-total+held)/maxPool {
				over[holder] = held
			}
		}
		rest = slices.DeleteFunc(rest, func(d Datagram) bool { return over[level.holder(d)] > 0 })
	}
	for holder, held := range holdings(all, zone) {
		if held > maxPool/2 { // Its senders are taking turns.
			over[holder] = held
		}
	}
	return over
}

func holdings(datagrams []Datagram, holder func(Datagram) Holder) map[Holder]int {
	held := map[Holder]int{}
	for _, d := range datagrams {
		held[holder(d)] += d.Fragments
	}
	return held
}

// judge deals with a holder that has more than its share, and reports whether it is newly barred.
func (p *Pool) judge(holder Holder, held int, last bar, now time.Time) (newly bool) {
	if last.held > 0 && held < last.held+growth {
		p.bars[holder] = bar{last.until, min(held, last.held)}
		return false
	}
	if newly = !now.Before(last.until); !newly && now.After(p.openAt) {
		p.wait = min(4*p.wait, barTime)
	}
	p.bars[holder], p.openAt = bar{now.Add(barTime), held}, now.Add(p.wait)
	return newly
}

// Barred returns the holders whose fragments must be dropped, in order.
func (p *Pool) Barred(now time.Time) (barred []Holder) {
	for holder, b := range p.bars {
		if now.Before(b.until) {
			barred = append(barred, holder)
		}
	}
	slices.SortFunc(barred, func(a, b Holder) int { return cmp.Compare(a.String(), b.String()) })
	return barred
}

// Size returns how many fragments the pool may hold, given how many it does. It leaves free two fifths of the rest, so
// that there is always some to open for the next flood's bystanders.
func (p *Pool) Size(held int, now time.Time) int {
	if held <= addressShare {
		held = 0 // Nobody can be over a share, and ordinary traffic must not change the size all the time.
	}
	if size := held + (maxPool-held)*2/5; size < p.size || !now.Before(p.openAt) {
		p.size = size
	}
	return p.size
}
