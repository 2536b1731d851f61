package neutron

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// maxStatusCalls is the most update_device_list calls in flight. The server takes a call's ports one by one.
const maxStatusCalls = 4

// deviceState is what update_device_list says of a port.
type deviceState uint8

const (
	deviceUnknown deviceState = iota
	deviceUp
	deviceDown
)

// portReport is what the server should hear, and has heard, about a port that has been plugged here.
type portReport struct {
	// want is the port's state here, and sent the last state that the server was told or found to have.
	want, sent deviceState
	// owesDown says that the port went down, and that the server must hear so even if it is up again: Nova waits
	// for the change.
	owesDown bool
	// uncertain says that a call failed, and may or may not have had its effect.
	uncertain bool
	// gone says that the agent has forgotten the port, so that this report can go once it is sent.
	gone bool
	// network is set once the port has been up on a network that uses l2population.
	network string

	// revision and bound describe the server's port at the last call, and answeredAt is when that call ended.
	revision   uint64
	bound      bool
	answeredAt logicalTime

	inFlight bool
	// countedIn is the membership whose downsInFlight includes this port.
	countedIn *floodMembership
	retry     retryState
}

// reports is what the server still has to hear about ports.
type reports struct {
	ports  map[string]*portReport
	floods map[string]*floodMembership
	// dirty has the ports that may have something to send.
	dirty map[string]struct{}
	// waiting has the ports that are on the bridge but not open, with true for those reported up all the same.
	waiting map[string]bool
	calls   int
}

func newReports() reports {
	return reports{
		ports: map[string]*portReport{}, floods: map[string]*floodMembership{},
		dirty: map[string]struct{}{}, waiting: map[string]bool{},
	}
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

// setStatus takes a port's state from the agent.
func (m *model) setStatus(s transport.PortStatus) {
	switch {
	case m.reports.noteWaiting(s): // It keeps its status until the agent knows more.
	case s.State == transport.Up && !s.Gone:
		m.setWanted(s.ID, deviceUp, false)
	case s.Plugged || m.reports.ports[s.ID] != nil: // The server need not hear of a port that was never plugged.
		m.setWanted(s.ID, deviceDown, s.Gone)
	}
}

// setWanted sets what the server should hear of a port.
func (m *model) setWanted(id string, want deviceState, gone bool) {
	r := m.reports.ports[id]
	if r == nil {
		r = &portReport{}
		m.reports.ports[id] = r
	}
	if want == deviceDown && r.want == deviceUp {
		r.owesDown = r.owesDown || r.sent != deviceDown || r.inFlight || r.uncertain
		if f := m.reports.floods[r.network]; f != nil {
			delete(f.up, id)
			if len(f.up) == 0 {
				f.refreshWantedAt = m.cache.now()
			}
		}
	}
	r.want, r.gone = want, gone
	m.reports.markDirty(id)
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
	m.reportArrivals()
	rs := &m.reports
	if len(rs.dirty) == 0 || rs.calls == maxStatusCalls || !m.serverUp() {
		return nil
	}
	var calls []*statusCall
	var ready []string
	networks := map[string]*floodMembership{}
	for id := range rs.dirty {
		r := rs.ports[id]
		if r.inFlight || !clock.reached(r.retry.notBefore) {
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

// markClean notes that a port has nothing to send, and forgets it if it is gone.
func (m *model) markClean(id string, r *portReport) {
	delete(m.reports.dirty, id)
	if r.gone {
		delete(m.reports.ports, id)
	}
	m.pruneFlood(r.network)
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
		r.uncertain = slices.Contains(failed, id)
		if !r.uncertain {
			r.retry = retryState{}
			continue
		}
		r.owesDown = r.owesDown || r.sent == deviceDown
		if call.began > m.cache.resyncAt {
			r.retry.fail(f.at)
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
