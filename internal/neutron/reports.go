package neutron

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// statusCalls is the most update_device_list calls in flight. The server takes a call's ports one by one.
const statusCalls = 4

// link is a port's state as the server knows the term.
type link uint8

const (
	linkUnknown link = iota
	linkUp
	linkDown
)

// portReport is what the server should hear, and has heard, about a port that has been plugged here.
type portReport struct {
	want, told link
	// bounce says that the port went down, and that the server must hear so even if it is up again: Nova waits
	// for the change.
	bounce bool
	// uncertain says that a call failed, and may or may not have had its effect.
	uncertain bool
	gone      bool
	// network is set once the port has been up on a network that uses l2population.
	network string

	// revision and bound describe the server's port when told was sent, and toldAt is when the answer came.
	revision uint64
	bound    bool
	toldAt   tick

	sending bool
	// counted is the network that counts the call in flight among its downs.
	counted *floodReport
	retry   backoff
}

// floodReport tracks this host's place in the other hosts' flood lists for one network.
//
// The server adds the host when it counts one or two active ports on it, which concurrent reports can skip, and
// removes it when it counts none. So one port of each network is reported with refresh_tunnels, and never while a
// report of a port going down, whose removal could land later, is in flight.
type floodReport struct {
	up map[string]struct{}
	// askedAt is when a refresh last became necessary, and doneAt when the last successful one began.
	askedAt, doneAt tick
	refreshing      bool
	downs           int
}

type reports struct {
	ports  map[string]*portReport
	floods map[string]*floodReport
	// dirty has the ports that may have something to send.
	dirty map[string]struct{}
	calls int
}

func newReports() reports {
	return reports{ports: map[string]*portReport{}, floods: map[string]*floodReport{}, dirty: map[string]struct{}{}}
}

func (rs *reports) touch(id string) {
	if rs.ports[id] != nil {
		rs.dirty[id] = struct{}{}
	}
}

func (rs *reports) gap(now tick) {
	for id, r := range rs.ports {
		r.retry = backoff{}
		rs.touch(id)
	}
	for _, f := range rs.floods {
		f.askedAt = now
	}
}

// askForTable has one of the network's ports reported with refresh_tunnels, now or when one is up.
func (rs *reports) askForTable(network string, now tick) {
	if f := rs.floods[network]; f != nil {
		f.askedAt = now
		for id := range f.up {
			rs.touch(id)
		}
	}
}

// setStatus takes a port's state from the agent.
func (m *model) setStatus(s transport.PortStatus) {
	r := m.reports.ports[s.ID]
	want := linkDown
	switch {
	case s.State == transport.Up && !s.Gone:
		want = linkUp
	case r == nil && !s.Plugged, s.State == transport.Waiting && s.Plugged && !s.Gone:
		return // It was never plugged, or it keeps what it has until the agent knows more.
	}
	if r == nil {
		r = &portReport{}
		m.reports.ports[s.ID] = r
	}
	if want == linkDown && r.want == linkUp {
		r.bounce = r.bounce || r.told != linkDown || r.sending || r.uncertain
		if f := m.reports.floods[r.network]; f != nil {
			if delete(f.up, s.ID); len(f.up) == 0 {
				f.askedAt = m.cache.now()
			}
		}
	}
	r.want, r.gone = want, s.Gone
	m.reports.touch(s.ID)
}

// statusCall is one call of update_device_list.
type statusCall struct {
	up, down []string
	// refresh names the network whose table the call asks for, if any.
	refresh string
	began   tick
}

// nextStatusCalls returns the calls to begin now. What is ready is spread over the idle slots.
func (m *model) nextStatusCalls(clock *alarm) []*statusCall {
	rs := &m.reports
	if len(rs.dirty) == 0 || rs.calls == statusCalls || !m.serverUp() {
		return nil
	}
	var calls []*statusCall
	var ready []string
	networks := map[string]*floodReport{}
	for id := range rs.dirty {
		r := rs.ports[id]
		if r.sending || !clock.ready(r.retry) {
			continue
		}
		f := m.floodOf(id, r)
		if f != nil {
			networks[r.network] = f
		}
		switch next := m.nextLink(id, r); {
		case m.carriesRefresh(id, r, f):
			if f.downs == 0 && rs.calls+len(calls) < statusCalls {
				call := &statusCall{refresh: r.network}
				f.refreshing = true
				m.send(call, id)
				calls = append(calls, call)
			}
		case next == linkUnknown:
			m.rest(id, r)
		default:
			ready = append(ready, id)
		}
	}
	ready = slices.DeleteFunc(ready, func(id string) bool {
		r := rs.ports[id]
		f := rs.floods[r.network]
		return f != nil && f.refreshing && r.next() == linkDown
	})
	for free := statusCalls - rs.calls - len(calls); free > 0 && len(ready) > 0; free-- {
		call, n := &statusCall{}, min((len(ready)+free-1)/free, m.step)
		for _, id := range ready[:n] {
			m.send(call, id)
		}
		calls, ready = append(calls, call), ready[n:]
	}
	rs.calls += len(calls)
	m.forgoTables(networks)
	return calls
}

func (r *portReport) next() link {
	if r.bounce {
		return linkDown
	}
	return r.want
}

// nextLink returns what the server has to be told about a port, if anything.
func (m *model) nextLink(id string, r *portReport) link {
	if r.bounce || r.uncertain || r.told != linkUnknown && r.told != r.want {
		return r.next()
	}
	p, e := m.cache.port(id)
	if p == nil {
		// It is on an ancillary bridge, or it is not Neutron's.
		if a := m.cache.answers[query{portByID, id}]; r.told == linkUnknown && (r.want == linkUp || a == nil) {
			return r.want
		}
		return linkUnknown
	}
	bound := p.heeds(m.host)
	agrees := bound && (p.statusOn(m.host) == statusActive) == (r.want == linkUp)
	switch {
	case r.told == linkUnknown && (agrees || !bound && r.want == linkDown):
		r.told, r.revision, r.bound = r.want, p.revision, bound
	case r.told == linkUnknown, bound && !r.bound && r.want == linkUp:
		return r.want
	case !bound:
		r.bound = false
	case agrees || p.revision <= r.revision:
	case e.pulledAt > r.toldAt:
		return r.want
	default:
		// The push may be older than the last report, and asking costs the server less than another report does.
		m.cache.refetch(query{portByID, id})
	}
	return linkUnknown
}

// floodOf returns the state of the port's network if that uses l2population, and counts the port in it if it is up.
func (m *model) floodOf(id string, r *portReport) *floodReport {
	p, _ := m.cache.port(id)
	if m.l2pop && r.want == linkUp && p != nil {
		if segment, _ := p.segmentOn(m.host); segment.Type.IsTunnel() {
			r.network = p.network
			if m.reports.floods[r.network] == nil {
				m.reports.floods[r.network] = &floodReport{up: map[string]struct{}{}, askedAt: m.cache.now()}
			}
			m.reports.floods[r.network].up[id] = struct{}{}
		}
	}
	return m.reports.floods[r.network]
}

// carriesRefresh reports whether the network needs a refresh, and the server would act on one for this port.
func (m *model) carriesRefresh(id string, r *portReport, f *floodReport) bool {
	if f == nil || f.refreshing || f.doneAt > f.askedAt || r.next() != linkUp {
		return false
	}
	return m.earnsTable(id)
}

// earnsTable reports whether the server would act on refresh_tunnels in a report of this port.
func (m *model) earnsTable(id string) bool {
	p, _ := m.cache.port(id)
	return p != nil && (p.heeds(m.host) || p.mayBeReplicated())
}

func (m *model) anyEarnsTable(f *floodReport) bool {
	for id := range f.up {
		if m.earnsTable(id) {
			return true
		}
	}
	return false
}

func (m *model) send(call *statusCall, id string) {
	r := m.reports.ports[id]
	r.sending, r.told, r.bounce = true, r.next(), false
	if p, _ := m.cache.port(id); p != nil {
		r.revision, r.bound = p.revision, p.heeds(m.host)
	}
	call.began = m.cache.now()
	if r.told == linkUp {
		call.up = append(call.up, id)
		return
	}
	call.down = append(call.down, id)
	if f := m.reports.floods[r.network]; f != nil {
		f.downs++
		r.counted = f
	}
}

// rest takes a port with nothing to send off the list, and forgets what is over.
func (m *model) rest(id string, r *portReport) {
	delete(m.reports.dirty, id)
	if r.gone {
		delete(m.reports.ports, id)
	}
	m.pruneFlood(r.network)
}

func (m *model) pruneFlood(network string) {
	if f := m.reports.floods[network]; f != nil && len(f.up) == 0 && f.downs == 0 && !f.refreshing {
		delete(m.reports.floods, network)
	}
}

// statusCallEnded applies the outcome of a call. The ports in failed are sent again.
func (m *model) statusCallEnded(call *statusCall, failed []string, f failure) {
	rs := &m.reports
	rs.calls--
	for _, id := range slices.Concat(call.up, call.down) {
		r := rs.ports[id]
		r.sending, r.toldAt = false, m.cache.now()
		if r.counted != nil {
			r.counted.downs--
			r.counted = nil
		}
		if r.uncertain = slices.Contains(failed, id); !r.uncertain {
			r.retry = backoff{}
			continue
		}
		r.bounce = r.bounce || r.told == linkDown
		if call.began > m.cache.gapAt {
			r.retry.fail(f.at, f.jitter)
		}
	}
	if flood := rs.floods[call.refresh]; flood != nil {
		flood.refreshing = false
		if len(failed) == 0 {
			flood.doneAt = call.began
		}
		if flood.doneAt < flood.askedAt {
			rs.askForTable(call.refresh, flood.askedAt)
		}
	}
}
