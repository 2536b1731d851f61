package igmp

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// IGMP's default timers (RFC 3376).
const (
	queryInterval  = 125 * time.Second
	responseTime   = 10 * time.Second
	membershipTime = 2*queryInterval + responseTime
)

const (
	// A new listener is asked soon, in case it is a guest that has migrated. The waits then grow to queryInterval.
	firstWait, waitFactor = 200 * time.Millisecond, 5
	quickResponse         = 500 * time.Millisecond
	// LearningTime is how long a listener needs to answer its first two queries.
	LearningTime = 3 * time.Second
	// A membership that no general query has renewed is asked about, from staleAfter until it ends.
	staleAfter, staleRetry = 190 * time.Second, 30 * time.Second
	// After a leave, any other member behind the same port has leaveTime to speak up.
	leaveTime, leaveRetry, leaveResponse = time.Second, 400 * time.Millisecond, 200 * time.Millisecond
)

// MaxGroups is the most groups that are kept for one listener. One that joins more gets every group.
const MaxGroups = 256

// Listener is a port of a segment. With pipeline.UplinkKey it is the way to the segment's other hosts.
type Listener struct {
	VLAN pipeline.VLAN
	Port pipeline.Key
}

func (l Listener) isUplink() bool { return l.Port == pipeline.UplinkKey }

// List names the listeners of a segment that get one group. Two addresses that are never snooped name other lists.
type List struct {
	VLAN  pipeline.VLAN
	Group netip.Addr
}

// everyGroup names the list of those who get all groups. They are on no group's own list.
func everyGroup() netip.Addr { return netip.IPv4Unspecified() }

// allRouters names the list of those who get the reports.
func allRouters() netip.Addr { return netip.AddrFrom4([4]byte{224, 0, 0, 2}) }

// Members is the listeners on a list, sorted.
type Members struct {
	List  List
	Ports []pipeline.Key
}

// Snooper works out who gets each group, and whom to ask. One goroutine uses it.
type Snooper struct {
	options   Options
	listeners map[Listener]*listenerState
	lists     map[List]map[pipeline.Key]bool
	changed   map[List]bool
}

type listenerState struct {
	groups map[netip.Addr]membership
	// It gets every group until allUntil, and is a router until routerUntil.
	allUntil, routerUntil time.Time
	// The next general query is at askAt, which is zero if there is none. wait is how long it was put off.
	askAt time.Time
	wait  time.Duration
	// due is when Tick next has something to do, or zero for never.
	due time.Time
	// on has the lists that it is on.
	on map[netip.Addr]bool
}

type membership struct {
	askAt, ends time.Time
	leaving     bool
}

// NewSnooper returns a Snooper without listeners.
func NewSnooper(o Options) *Snooper {
	return &Snooper{
		options: o, listeners: map[Listener]*listenerState{}, lists: map[List]map[pipeline.Key]bool{}, changed: map[List]bool{},
	}
}

// Open starts afresh with a listener. One that may have been receiving groups gets all of them until it has answered.
func (s *Snooper) Open(l Listener, wasWorking bool, now time.Time) {
	s.Close(l)
	state := &listenerState{groups: map[netip.Addr]membership{}, askAt: now.Add(firstWait), wait: firstWait}
	if wasWorking {
		state.allUntil = now.Add(LearningTime)
	}
	s.listeners[l] = state
	s.settle(l, state, now)
}

// Close forgets a listener.
func (s *Snooper) Close(l Listener) {
	if state := s.listeners[l]; state != nil {
		s.place(l, state, nil)
		delete(s.listeners, l)
	}
}

// AskAgain makes up for a time in which reports were not heard. It returns whether there is anybody to ask.
func (s *Snooper) AskAgain(now time.Time) bool {
	for l, state := range s.listeners {
		state.askAt, state.wait = now.Add(firstWait), firstWait
		s.settle(l, state, now)
	}
	return len(s.listeners) > 0
}

// Hear takes in a listener's message, and returns the other listeners that must get a copy.
//
// The switch cannot tell a router's query for one group from a report of that group. It keeps both from the members,
// since a member that hears another's report does not send its own.
func (s *Snooper) Hear(from Listener, m Message, now time.Time) (copies []Listener) {
	state := s.listeners[from]
	if state == nil {
		return nil
	}
	if m.FromRouter {
		state.routerUntil = now.Add(membershipTime)
	}
	for _, group := range m.Leaves {
		// Many members are behind an uplink. To ask them at each leave, from each host, would cost more than it saves.
		if g, ok := state.groups[group]; ok && !g.leaving && !from.isUplink() {
			state.groups[group] = membership{askAt: now, ends: now.Add(leaveTime), leaving: true}
		}
	}
	for _, group := range m.Joins {
		switch _, known := state.groups[group]; {
		case !group.IsMulticast() || group.IsLinkLocalMulticast():
		case known || len(state.groups) < MaxGroups:
			state.groups[group] = membership{askAt: now.Add(staleAfter), ends: now.Add(membershipTime)}
		default:
			state.allUntil = now.Add(membershipTime)
		}
	}
	s.settle(from, state, now)
	if !m.Asks.IsMulticast() {
		return nil
	}
	routers := s.lists[List{from.VLAN, allRouters()}]
	for _, group := range []netip.Addr{m.Asks, everyGroup()} {
		for port := range s.lists[List{from.VLAN, group}] {
			if port != from.Port && !routers[port] {
				copies = append(copies, Listener{from.VLAN, port})
			}
		}
	}
	return copies
}

// Tick ends what has expired, and returns the queries to send.
func (s *Snooper) Tick(now time.Time) (queries []Query) {
	for l, state := range s.listeners {
		if state.due.IsZero() || now.Before(state.due) {
			continue
		}
		if !state.askAt.IsZero() && !now.Before(state.askAt) {
			queries = append(queries, state.askAll(l, now))
		}
		for group, g := range state.groups {
			within, retry := responseTime, staleRetry
			if g.leaving {
				within, retry = leaveResponse, leaveRetry
			}
			switch {
			case !now.Before(g.ends):
				delete(state.groups, group)
			case !now.Before(g.askAt):
				g.askAt = now.Add(retry)
				state.groups[group], queries = g, append(queries, Query{To: l, Group: group, Within: within})
			}
		}
		s.settle(l, state, now)
	}
	return queries
}

// askAll returns a general query, and plans the next. Other hosts ask their own guests, so an uplink gets only the first few.
func (state *listenerState) askAll(l Listener, now time.Time) Query {
	q := Query{To: l, Within: quickResponse}
	if state.wait > responseTime {
		q.Within = responseTime
	}
	state.wait = min(state.wait*waitFactor, queryInterval)
	state.askAt = now.Add(state.wait)
	if l.isUplink() && state.wait > responseTime {
		state.askAt = time.Time{}
	}
	return q
}

// settle puts a listener on the lists that it now belongs on, and works out when that may next change.
func (s *Snooper) settle(l Listener, state *listenerState, now time.Time) {
	state.due = state.askAt
	dueAt := func(t time.Time) {
		if state.due.IsZero() || t.Before(state.due) {
			state.due = t
		}
	}
	lasts := func(until time.Time) bool {
		if now.Before(until) {
			dueAt(until)
		}
		return now.Before(until)
	}
	isRouter, getsAll, on := lasts(state.routerUntil), lasts(state.allUntil), map[netip.Addr]bool{}
	if l.isUplink() {
		for _, group := range s.options.uplinkLists() {
			on[group] = true
		}
	}
	if isRouter {
		on[allRouters()] = true
	}
	if isRouter || getsAll {
		on[everyGroup()] = true
	}
	for group, g := range state.groups {
		dueAt(g.askAt)
		dueAt(g.ends)
		if !on[everyGroup()] {
			on[group] = true
		}
	}
	s.place(l, state, on)
}

func (s *Snooper) place(l Listener, state *listenerState, on map[netip.Addr]bool) {
	for group := range state.on {
		if list := (List{l.VLAN, group}); !on[group] {
			s.changed[list] = true
			delete(s.lists[list], l.Port)
			if len(s.lists[list]) == 0 {
				delete(s.lists, list)
			}
		}
	}
	for group := range on {
		if list := (List{l.VLAN, group}); !state.on[group] {
			if s.lists[list] == nil {
				s.lists[list] = map[pipeline.Key]bool{}
			}
			s.lists[list][l.Port], s.changed[list] = true, true
		}
	}
	state.on = on
}

// Changes returns the lists that have changed since it was last called.
func (s *Snooper) Changes() events.Delta[List, Members] {
	d := events.Delta[List, Members]{Put: map[List]Members{}}
	for list := range s.changed {
		if ports := s.lists[list]; len(ports) > 0 {
			d.Put[list] = Members{list, slices.Sorted(maps.Keys(ports))}
		} else {
			d.Delete = append(d.Delete, list)
		}
	}
	clear(s.changed)
	return d
}
