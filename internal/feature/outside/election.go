package outside

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// A host that stands by probes the owner each tick, on the external network and on one of the router's own. It takes over
// when the owner has been silent on both, or on one where some third party can be heard. Without that witness the cut
// may be its own. A host that comes earlier in the list takes the router back once it has reached the owner for a while.
//
// Routers that share an external network and an owner share these probes, by turns.

// tick counts the rounds of probes.
type tick uint32

const (
	// patience is how many probes in a row may go unanswered.
	patience = 5
	// turn is how much longer a host waits for each one before it in the list, to let that one take a vacant router.
	turn = 2
	// settling is how long a host must have reached the owner to take the router back.
	settling = 10
	// contest is how soon after a takeover any other host has found that it cannot reach the new owner on one path.
	contest = 30
	// upstreamPeriod is how often the external network's gateway is asked when nothing is in doubt.
	upstreamPeriod = 100
)

// Seat is a router that this host may be the gateway of.
type Seat struct {
	Router string
	// Hosts has the MACs of its gateway hosts, in order.
	Hosts   []transport.MAC
	Outside pipeline.VLAN
	// Inside has the router's own networks. Probes use the first, which is a tunnel network if there is one, as another
	// gateway host may lack any of the rest.
	Inside []pipeline.VLAN
	// Upstream is the external network's IPv4 gateway, if it has one.
	Upstream netip.Addr
}

func seatOf(r wish.Router) Seat {
	s := Seat{Router: r.ID, Outside: r.Outside.VLAN}
	for _, host := range r.Hosts {
		s.Hosts = append(s.Hosts, routing.HostMAC(host))
	}
	var wires []pipeline.VLAN
	for _, l := range r.Links {
		switch {
		case l.VLAN == 0 || l.Segment.Type == transport.Local || l.Withheld != "":
		case l.Segment.Type.IsTunnel():
			s.Inside = append(s.Inside, l.VLAN)
		default:
			wires = append(wires, l.VLAN)
		}
	}
	s.Inside = append(s.Inside, wires...)
	if i := slices.IndexFunc(r.Outside.Subnets, func(s transport.Subnet) bool { return s.Gateway.Is4() }); i >= 0 {
		s.Upstream = r.Outside.Subnets[i].Gateway
	}
	return s
}

type seat struct {
	Seat
	key pipeline.Key
	// local is who this host's switch takes for the owner, as of the probe of tick localAt. It is unknown while that is zero.
	local   routing.HostID
	localAt tick
	// owner is the MAC of the host that is taken to serve the router. While it is zero, this host may from takeAt on.
	owner  transport.MAC
	takeAt tick
	// changedAt is when this host last told its switch who the owner is. Answers to earlier probes are void.
	changedAt tick
	// rivalAt, unless it is zero, is when another host said that it owns the router too.
	rivalAt tick
	claims  repeats
	// ousted says that a later host took the router soon after this one had, though not at once as when claims cross. The
	// two then fail to reach each other on a path where both have a witness, and would take it from each other for ever.
	ousted bool
	// reported is what OnChange was last told.
	reported bool
}

func (s *seat) rank(host transport.MAC) int { return slices.Index(s.Hosts, host) }

func (s *seat) isAlone() bool { return len(s.Hosts) <= 1 }

func (s *seat) hostOf(id routing.HostID) transport.MAC {
	for _, host := range s.Hosts {
		if routing.IDOf(host) == id {
			return host
		}
	}
	return transport.MAC{}
}

// peer is an owner as seen from the routers of one external network.
type peer struct {
	outside pipeline.VLAN
	host    transport.MAC
}

// contact is when a peer last answered on each path, and since when it has missed no probe.
type contact struct {
	outside, inside, steadySince tick
	// deafAt, unless it is zero, is when nobody at all could last be heard on one of the paths.
	deafAt tick
}

// surroundings is when anybody at all was last heard on each path of the routers of one external network.
type surroundings struct {
	outside, inside tick
	upstream        netip.Addr
	// upstreamAnswers says that upstream has answered before, so that silence means a cut.
	upstreamAnswers bool
}

// Election decides when this host takes a router over, and announces its addresses. It does no I/O and reads no clock.
// One goroutine uses it.
type Election struct {
	// OnChange, if set, is told when this host becomes a router's gateway, and when it stops being that.
	OnChange func(router string, owns bool)

	host      transport.MAC
	id        routing.HostID
	seats     map[pipeline.Key]*seat
	addresses map[Address]*announced
	contacts  map[peer]*contact
	around    map[pipeline.VLAN]*surroundings

	// now stands still while this host's own switch does not answer, so that its stall is not taken for another's silence.
	now     tick
	awaited bool
	round   int
}

// NewElection returns the Election of the host with that HostMAC.
func NewElection(host transport.MAC) *Election {
	return &Election{
		host: host, id: routing.IDOf(host), now: 1, seats: map[pipeline.Key]*seat{}, addresses: map[Address]*announced{},
		contacts: map[peer]*contact{}, around: map[pipeline.VLAN]*surroundings{},
	}
}

// SetSeat takes in a router's seat, or with false its end.
func (e *Election) SetSeat(key pipeline.Key, to Seat, wanted bool) []routing.Injection {
	s := e.seats[key]
	if !wanted {
		if s != nil {
			s.owner = transport.MAC{}
			e.report(s)
		}
		delete(e.seats, key)
		e.awaited = false
		return nil
	}
	// Silence means nothing where no probes were sent, and the VLAN may have been another network's.
	if around := e.around[to.Outside]; around == nil || around.upstream != to.Upstream || len(to.Hosts) > 1 && !e.probesOn(to.Outside) {
		e.around[to.Outside] = &surroundings{outside: e.now, upstream: to.Upstream}
	}
	if s == nil {
		s = &seat{key: key}
		e.seats[key] = s
	}
	if s.Seat, s.localAt = to, 0; s.rank(s.owner) < 0 {
		// Unless it is the first, a host lets the others answer before it takes a router of which it knows no owner.
		s.owner, s.takeAt = transport.MAC{}, e.now+tick(min(s.rank(e.host), 1)*patience+s.rank(e.host)*turn)
	}
	s.claims.begin(e.now)
	return []routing.Injection{e.probeSelf(s)}
}

// probesOn reports whether a router on that external network has another gateway host to probe.
func (e *Election) probesOn(outside pipeline.VLAN) bool {
	for _, s := range e.seats {
		if s.Outside == outside && !s.isAlone() {
			return true
		}
	}
	return false
}

// Forget has the switch asked about every router again, and every address announced, as the switch may have restarted.
func (e *Election) Forget() {
	for _, s := range e.seats {
		s.localAt = 0
	}
	for _, a := range e.addresses {
		a.begin(e.now)
	}
}

// Owners replaces the contents of into by the HostMAC of each router's gateway, which is zero while none is known.
func (e *Election) Owners(into map[string]transport.MAC) {
	clear(into)
	for _, s := range e.seats {
		into[s.Router] = s.owner
	}
}

// Busy reports whether Tick has anything to do.
func (e *Election) Busy() bool {
	for _, a := range e.addresses {
		if a.pause != slowRepeat {
			return true
		}
	}
	return len(e.seats) > 0
}

// Tick returns the next round of probes.
func (e *Election) Tick() []routing.Injection {
	if !e.awaited {
		e.now++
	}
	e.round++
	all, groups := e.dueAnnouncements(), map[peer][]*seat{}
	for _, key := range slices.Sorted(maps.Keys(e.seats)) {
		s := e.seats[key]
		groups[peer{s.Outside, s.owner}] = append(groups[peer{s.Outside, s.owner}], s)
	}
	maps.DeleteFunc(e.contacts, func(p peer, _ *contact) bool { return groups[p] == nil })
	e.awaited = false
	for p, seats := range groups {
		elsewhere := !p.host.IsZero() && p.host != e.host
		if elsewhere {
			e.watch(p, seats)
		}
		probing := slices.DeleteFunc(slices.Clone(seats), (*seat).isAlone)
		for _, s := range seats {
			onTurn := !s.isAlone() && s == probing[e.round%len(probing)]
			if onTurn || s.localAt == 0 || s.owner.IsZero() || s.rivalAt != 0 || s.owner == e.host && s.claims.isDue(e.now) {
				all, e.awaited = append(all, e.ask(s, onTurn)...), true
			}
		}
	}
	return all
}

// watch gives up on an owner that has failed.
func (e *Election) watch(p peer, seats []*seat) {
	c, around := e.contacts[p], e.around[p.outside]
	if c == nil {
		c = &contact{outside: e.now, inside: e.now, steadySince: e.now}
		e.contacts[p] = c
	}
	if min(c.outside, c.inside)+2 < e.now {
		c.steadySince = e.now
	}
	silent := func(last tick) bool { return last+patience < e.now }
	witnessed := func(last, other tick) bool { return silent(last) && other > last+1 }
	dead, cut := silent(c.outside) && silent(c.inside), witnessed(c.outside, around.outside) || witnessed(c.inside, around.inside)
	deaf := !cut && silent(min(c.outside, c.inside))
	if deaf {
		c.deafAt = e.now
	}
	// When this host's own cut ends, a witness may be heard a little before the owner.
	cut = cut && (c.deafAt == 0 || silent(c.deafAt))
	for _, s := range seats {
		if deaf || c.steadySince+patience < e.now {
			s.ousted = false
		}
		if dead || cut && !s.ousted {
			e.vacate(s)
		}
	}
}

func (e *Election) vacate(s *seat) {
	before := s.rank(e.host)
	if former := s.rank(s.owner); former >= 0 && former < before {
		before--
	}
	s.owner, s.takeAt = transport.MAC{}, e.now+tick(before*turn)
}

// ask returns one router's probes. This host's own switch comes first, so that no other answer uses up the meter.
func (e *Election) ask(s *seat, onTurn bool) []routing.Injection {
	all := []routing.Injection{e.probeSelf(s)}
	for _, host := range s.Hosts {
		if host != e.host {
			all = append(all, e.probe(s, s.Outside, host))
		}
	}
	if !onTurn {
		return all
	}
	if c := e.contacts[peer{s.Outside, s.owner}]; c != nil && len(s.Inside) > 0 {
		to := s.owner
		if c.inside+2 < e.now {
			to = inet.Broadcast() // Any host can be the witness.
		}
		all = append(all, e.probe(s, s.Inside[0], to))
	}
	around := e.around[s.Outside]
	if s.Upstream.IsValid() && (around.outside+1 < e.now || e.round%upstreamPeriod == 0 || !around.upstreamAnswers && e.round%settling == 1) {
		all = append(all, onWire(s.Outside, inet.Question(e.host, netip.IPv4Unspecified(), s.Upstream)))
	}
	return all
}

// HearNeighbour takes in an answer to ARP, which shows that a segment's wire works.
func (e *Election) HearNeighbour(state routing.State, frame []byte) {
	if around := e.around[state.VLAN]; around != nil && state.Has(pipeline.FromUplink) {
		around.outside = e.now
		if arp, ok := inet.ParseARP(frame); ok && arp.Sender == around.upstream && arp.Target.IsUnspecified() {
			around.upstreamAnswers = true
		}
	}
}

// Hear takes in an answer to a probe, and returns what follows from it.
func (e *Election) Hear(a Answer) []routing.Injection {
	s := e.seats[a.Router]
	if s == nil {
		return nil
	} else if a.From == e.host {
		e.awaited = false
		defer e.report(s)
		return e.hearSelf(s, a)
	}
	around, c := e.around[s.Outside], cmp.Or(e.contacts[peer{s.Outside, a.From}], &contact{})
	if a.VLAN == s.Outside {
		around.outside, c.outside = e.now, e.now
	}
	if a.VLAN != s.Outside || len(s.Inside) == 0 {
		around.inside, c.inside = e.now, e.now
	}
	switch saysOwn := a.Owner == routing.IDOf(a.From); {
	case a.at <= s.changedAt || s.rank(a.From) < 0:
	case saysOwn && s.owner == e.host:
		if s.rivalAt == 0 {
			e.doubtAll(s)
		}
	case saysOwn:
		s.owner = a.From
	case s.owner == a.From:
		e.vacate(s)
	}
	return nil
}

func (e *Election) report(s *seat) {
	if owns := s.owner == e.host; owns != s.reported && e.OnChange != nil {
		s.reported = owns
		e.OnChange(s.Router, owns)
	}
}

// doubtAll is for a second owner, as when a partition heals. The routers that share its external network may have one too.
func (e *Election) doubtAll(s *seat) {
	s.rivalAt = e.now
	for _, other := range e.seats {
		if other.Outside == s.Outside && other.rivalAt == 0 && other.changedAt+settling < e.now {
			other.localAt = 0
		}
	}
}

// hearSelf decides on the word of this host's own switch, which has by then obeyed any claim that came before.
func (e *Election) hearSelf(s *seat, a Answer) []routing.Injection {
	if a.at <= s.changedAt {
		return nil
	}
	if says := s.hostOf(a.Owner); says == e.host || !says.IsZero() && (a.Owner != s.local || s.owner == e.host) {
		held := e.now - s.changedAt
		s.ousted = s.owner == e.host && s.rank(e.host) < s.rank(says) && s.changedAt != 0 && patience < held && held <= contest
		s.owner = says
	} else if s.owner == e.host {
		e.vacate(s)
	}
	s.local, s.localAt = a.Owner, a.at
	around, rivalled := e.around[s.Outside], s.rivalAt != 0 && a.at > s.rivalAt
	if rivalled || s.owner != e.host {
		s.rivalAt = 0
	}
	cutOff := !s.isAlone() && around.upstreamAnswers && around.outside+patience < e.now
	c := e.contacts[peer{s.Outside, s.owner}]
	switch {
	case cutOff && s.owner == e.host: // So that it does not answer beside its successor when the cut ends.
		e.vacate(s)
		s.local, s.changedAt = 0, e.now
		return []routing.Injection{teach(s, 0)}
	case cutOff:
		s.takeAt = max(s.takeAt, e.now+turn)
	case s.owner == e.host && s.isAlone() && s.changedAt == 0: // What the switch has learned holds when a second host joins.
		return e.take(s)
	case s.owner == e.host && rivalled, s.owner.IsZero() && e.now >= s.takeAt,
		c != nil && s.rank(e.host) < s.rank(s.owner) && c.steadySince+settling <= e.now:
		return e.take(s)
	case s.owner == e.host && s.claims.isDue(e.now):
		s.claims.done(e.now)
		return e.claim(s)
	}
	return nil
}

// take tells the others first, so that the former owner has stopped answering when this host begins.
func (e *Election) take(s *seat) []routing.Injection {
	s.owner, s.local, s.changedAt = e.host, e.id, e.now
	s.claims.begin(e.now)
	s.claims.done(e.now)
	return slices.Concat(e.claim(s), []routing.Injection{teach(s, e.id)}, e.announceAll(s.key))
}
