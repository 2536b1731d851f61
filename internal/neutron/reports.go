package neutron

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// maxStatusCalls is the most update_device_list calls in flight. The server takes a call's ports one by one.
const maxStatusCalls = 4

// deviceState is a port's state as the server knows the term.
type deviceState uint8

const (
	deviceUnknown deviceState = iota
	deviceUp
	deviceDown
)

// portReport is what the server should hear, and has heard, about a port that has been plugged here.
type portReport struct {
	want, sent deviceState
	// owesDown says that the port went down, and that the server must hear so even if it is up again: Nova waits
	// for the change.
	owesDown bool
	// uncertain says that a call failed, and may or may not have had its effect.
	uncertain bool
	gone      bool
	// network is set once the port has been up on a network that uses l2population.
	network string

	// revision and bound describe the server's port when told was sent, and toldAt is when the answer came.
	revision   uint64
	bound      bool
	answeredAt logicalTime

	inFlight bool
	// countedIn is the network that counts the call in flight among its downs.
	countedIn *floodMembership
	retry     retryState
}

// floodMembership tracks this host's place in the other hosts' flood lists for one network.
//
// The server adds the host when it counts one or two active ports on it, which concurrent reports can skip, and
// removes it when it counts none. So one port of each network is reported with refresh_tunnels, and never while a
// report of a port going down, whose removal could land later, is in flight.
type floodMembership struct {
	up map[string]struct{}
	// refreshWantedAt is when a refresh last became necessary, and doneAt when the last successful one began.
	refreshWantedAt, refreshedAt logicalTime
	refreshing                   bool
	downsInFlight                int
}

type reports struct {
	ports  map[string]*portReport
	floods map[string]*floodMembership
	// dirty has the ports that may have something to send.
	dirty map[string]struct{}
	calls int
}

func newReports() reports {
	return reports{ports: map[string]*portReport{}, floods: map[string]*floodMembership{}, dirty: map[string]struct{}{}}
}

func (rs *reports) markDirty(id string) {
	if rs.ports[id] != nil {
		rs.dirty[id] = struct{}{}
	}
}

func (rs *reports) resync(now logicalTime) {
	for id, r := range rs.ports {
		r.retry = retryState{}
		rs.markDirty(id)
	}
	for _, f := range rs.floods {
		f.refreshWantedAt = now
	}
}

// requestRefresh has one of the network's ports reported with refresh_tunnels, now or when one is up.
func (rs *reports) requestRefresh(network string, now logicalTime) {
	if f := rs.floods[network]; f != nil {
		f.refreshWantedAt = now
		for id := range f.up {
			rs.markDirty(id)
		}
	}
}

// setStatus takes a port's state from the agent.
func (m *model) setStatus(s transport.PortStatus) {
	r := m.reports.ports[s.ID]
	want := deviceDown
	switch {
	case s.State == transport.Up && !s.Gone:
		want = deviceUp
	case r == nil && !s.Plugged, s.State == transport.Waiting && s.Plugged && !s.Gone:
		return // It was never plugged, or it keeps what it has until the agent knows more.
	}
	if r == nil {
		r = &portReport{}
		m.reports.ports[s.ID] = r
	}
	if want == deviceDown && r.want == deviceUp {
		r.owesDown = r.owesDown || r.sent != deviceDown || r.inFlight || r.uncertain
		if f := m.reports.floods[r.network]; f != nil {
			if delete(f.up, s.ID); len(f.up) == 0 {
				f.refreshWantedAt = m.cache.now()
			}
		}
	}
	r.want, r.gone = want, s.Gone
	m.reports.markDirty(s.ID)
}

// statusCall is one call of update_device_list.
type statusCall struct {
	up, down []string
	// refresh names the network whose table the call asks for, if any.
	refresh string
	began   logicalTime
}

// nextStatusCalls returns the calls to begin now. What is ready is spread over the idle slots.
func (m *model) nextStatusCalls(clock *timer) []*statusCall {
	rs := &m.reports
	if len(rs.dirty) == 0 || rs.calls == maxStatusCalls || !m.serverUp() {
		return nil
	}
	var calls []*statusCall
	var ready []string
	networks := map[string]*floodMembership{}
	for id := range rs.dirty {
		r := rs.ports[id]
		if r.inFlight || !clock.ready(r.retry) {
			continue
		}
		f := m.floodOf(id, r)
		if f != nil {
			networks[r.network] = f
		}
		switch next := m.stateToSend(id, r); {
		case m.shouldRefresh(id, r, f):
			if f.downsInFlight == 0 && rs.calls+len(calls) < maxStatusCalls {
				call := &statusCall{refresh: r.network}
				f.refreshing = true
				m.addToCall(call, id)
				calls = append(calls, call)
			}
		case next == deviceUnknown:
			m.markClean(id, r)
		default:
			ready = append(ready, id)
		}
	}
	ready = slices.DeleteFunc(ready, func(id string) bool {
		r := rs.ports[id]
		f := rs.floods[r.network]
		return f != nil && f.refreshing && r.next() == deviceDown
	})
	for free := maxStatusCalls - rs.calls - len(calls); free > 0 && len(ready) > 0; free-- {
		call, n := &statusCall{}, min((len(ready)+free-1)/free, m.portsPerCall)
		for _, id := range ready[:n] {
			m.addToCall(call, id)
		}
		calls, ready = append(calls, call), ready[n:]
	}
	rs.calls += len(calls)
	m.skipUnobtainableTables(networks)
	return calls
}

func (r *portReport) next() deviceState {
	if r.owesDown {
		return deviceDown
	}
	return r.want
}

// stateToSend returns what the server has to be told about a port, if anything.
func (m *model) stateToSend(id string, r *portReport) deviceState {
	if r.owesDown || r.uncertain || r.sent != deviceUnknown && r.sent != r.want {
		return r.next()
	}
	p, e := m.cache.port(id)
	if p == nil {
		// It is on an ancillary bridge, or it is not Neutron's.
		if a := m.cache.answers[query{portByID, id}]; r.sent == deviceUnknown && (r.want == deviceUp || a == nil) {
			return r.want
		}
		return deviceUnknown
	}
	bound := p.acceptsStatusFrom(m.host)
	agrees := bound && (p.statusOn(m.host) == statusActive) == (r.want == deviceUp)
	switch {
	case r.sent == deviceUnknown && (agrees || !bound && r.want == deviceDown):
		r.sent, r.revision, r.bound = r.want, p.revision, bound
	case r.sent == deviceUnknown, bound && !r.bound && r.want == deviceUp:
		return r.want
	case !bound:
		r.bound = false
	case agrees || p.revision <= r.revision:
	case e.pulledAt > r.answeredAt:
		return r.want
	default:
		// The push may be older than the last report, and asking costs the server less than another report does.
		m.cache.refetch(query{portByID, id})
	}
	return deviceUnknown
}

// floodOf returns the state of the port's network if that uses l2population, and counts the port in it if it is up.
func (m *model) floodOf(id string, r *portReport) *floodMembership {
	p, _ := m.cache.port(id)
	if m.l2pop && r.want == deviceUp && p != nil {
		if segment, _ := p.segmentOn(m.host); segment.Type.IsTunnel() {
			r.network = p.network
			if m.reports.floods[r.network] == nil {
				m.reports.floods[r.network] = &floodMembership{up: map[string]struct{}{}, refreshWantedAt: m.cache.now()}
			}
			m.reports.floods[r.network].up[id] = struct{}{}
		}
	}
	return m.reports.floods[r.network]
}

// shouldRefresh reports whether the network needs a refresh, and the server would act on one for this port.
func (m *model) shouldRefresh(id string, r *portReport, f *floodMembership) bool {
	if f == nil || f.refreshing || f.refreshedAt > f.refreshWantedAt || r.next() != deviceUp {
		return false
	}
	return m.canRefresh(id)
}

// canRefresh reports whether the server would act on refresh_tunnels in a report of this port.
func (m *model) canRefresh(id string) bool {
	p, _ := m.cache.port(id)
	return p != nil && (p.acceptsStatusFrom(m.host) || p.mayBeHARouterPort())
}

func (m *model) anyCanRefresh(f *floodMembership) bool {
	for id := range f.up {
		if m.canRefresh(id) {
			return true
		}
	}
	return false
}

func (m *model) addToCall(call *statusCall, id string) {
	r := m.reports.ports[id]
	r.inFlight, r.sent, r.owesDown = true, r.next(), false
	if p, _ := m.cache.port(id); p != nil {
		r.revision, r.bound = p.revision, p.acceptsStatusFrom(m.host)
	}
	call.began = m.cache.now()
	if r.sent == deviceUp {
		call.up = append(call.up, id)
		return
	}
	call.down = append(call.down, id)
	if f := m.reports.floods[r.network]; f != nil {
		f.downsInFlight++
		r.countedIn = f
	}
}

// markClean takes a port with nothing to send off the list, and forgets what is over.
func (m *model) markClean(id string, r *portReport) {
	delete(m.reports.dirty, id)
	if r.gone {
		delete(m.reports.ports, id)
	}
	m.pruneFlood(r.network)
}

func (m *model) pruneFlood(network string) {
	if f := m.reports.floods[network]; f != nil && len(f.up) == 0 && f.downsInFlight == 0 && !f.refreshing {
		delete(m.reports.floods, network)
	}
}

// statusCallEnded applies the outcome of a call. The ports in failed are sent again.
func (m *model) statusCallEnded(call *statusCall, failed []string, f failure) {
	rs := &m.reports
	rs.calls--
	for _, id := range slices.Concat(call.up, call.down) {
		r := rs.ports[id]
		r.inFlight, r.answeredAt = false, m.cache.now()
		if r.countedIn != nil {
			r.countedIn.downsInFlight--
			r.countedIn = nil
		}
		if r.uncertain = slices.Contains(failed, id); !r.uncertain {
			r.retry = retryState{}
			continue
		}
		r.owesDown = r.owesDown || r.sent == deviceDown
		if call.began > m.cache.resyncAt {
			r.retry.fail(f.at, f.jitter)
		}
	}
	if flood := rs.floods[call.refresh]; flood != nil {
		flood.refreshing = false
		if len(failed) == 0 {
			flood.refreshedAt = call.began
		}
		if flood.refreshedAt < flood.refreshWantedAt {
			rs.requestRefresh(call.refresh, flood.refreshWantedAt)
		}
	}
}
