package outside

import (
	"math"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Address is an address on an external network.
type Address struct {
	VLAN pipeline.VLAN
	Addr netip.Addr
}

// Announcement says whose an address is.
type Announcement struct {
	// Wire is the key of its external network.
	Router, Wire pipeline.Key
	MAC          transport.MAC
}

// repeats spaces the repetitions of one piece of news: at once, after 1, 2, 4, 8 and 16 ticks, and then slowly. Switches
// can learn from a former owner's last frames up to a second late, and forget an address after 300 s.
type repeats struct{ at, pause tick }

const slowRepeat = 600

func (r *repeats) begin(now tick) { *r = repeats{at: now} }

func (r *repeats) isDue(now tick) bool { return now >= r.at }

func (r *repeats) done(now tick) {
	if r.pause = max(1, 2*r.pause); r.pause > 16 {
		r.pause = slowRepeat
	}
	r.at = now + r.pause
}

type announced struct {
	Announcement
	repeats
}

// SetAddress starts announcing an address, or with false stops it.
func (e *Election) SetAddress(at Address, a Announcement, wanted bool) []routing.Injection {
	old := e.addresses[at]
	if !wanted {
		delete(e.addresses, at)
	}
	if !wanted || old != nil && old.Announcement == a {
		return nil
	}
	e.addresses[at] = &announced{Announcement: a}
	return []routing.Injection{e.announce(at)}
}

// announce leaves it to the flows whether this host answers for the address, so that it never announces one that it does not.
func (e *Election) announce(at Address) routing.Injection {
	a := e.addresses[at]
	if a.done(e.now); a.pause == slowRepeat {
		a.at = math.MaxUint32 // Neighbours ask again by themselves.
	}
	return routing.Injection{
		Frame:  inet.Announcement(a.MAC, at.Addr),
		Action: flows.Sequence(at.VLAN.Load(), a.Wire.Load(pipeline.RegRouter), routing.LoadAddress(at.Addr), routing.AskOwn(), announce.Run()),
	}
}

// announceAll starts the announcements of a router's addresses afresh.
func (e *Election) announceAll(router pipeline.Key) (all []routing.Injection) {
	for at, a := range e.addresses {
		if a.Router == router {
			a.begin(e.now)
			all = append(all, e.announce(at))
		}
	}
	return all
}

func (e *Election) dueAnnouncements() (all []routing.Injection) {
	for at, a := range e.addresses {
		if a.isDue(e.now) {
			all = append(all, e.announce(at))
		}
	}
	return all
}
