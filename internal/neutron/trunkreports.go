package neutron

import (
	"cmp"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// trunkWork is what the server still has to hear about trunks.
type trunkWork struct {
	// subports is keyed by parent port and has an entry for each watched trunk. trunkReports is keyed by trunk.
	subports     map[string]*subportBinder
	trunkReports map[string]*trunkReport
	trunkCalls   int
}

// subportBinder binds the subports of one trunk to this host.
type subportBinder struct {
	trunk *trunk
	// tried has the revision that each subport had when the server last took it for binding.
	tried map[string]uint64
	// pending says that the last check found a subport still to be bound, and needsCheck that it is time for another.
	pending, needsCheck bool
	inFlight            bool
	retry               retryState
}

type trunkReport struct {
	parent string
	state  transport.State
	// sent is the status that the server has, as far as is known. Adding, binding or removing a subport changes it.
	sent string
	// pulledAt is the last pull of the trunk that sent has been checked against.
	pulledAt logicalTime
	inFlight bool
	retry    retryState
}

func (w *trunkWork) resync() {
	for _, b := range w.subports {
		b.retry = retryState{}
	}
	for _, r := range w.trunkReports {
		r.retry = retryState{}
	}
}

func (m *model) setTrunkStatus(s transport.TrunkStatus) {
	r := m.trunkReports[s.ID]
	if r == nil {
		r = &trunkReport{}
		m.trunkReports[s.ID] = r
	}
	if e := m.cache.entries[ref{resTrunk, s.ID}]; e != nil && r.parent == "" {
		if t, ok := e.object.(*trunk); ok {
			r.parent, r.sent = t.parent, t.status
		}
	}
	r.state = s.State
}

// trunkCall is one call of update_subport_bindings, if it has subports, or else of update_trunk_status.
type trunkCall struct {
	trunk    string
	status   string
	subports []subportWire

	binder    *subportBinder
	revisions []uint64
	report    *trunkReport
}

// nextTrunkCalls returns the calls to begin now. A trunk has one at a time, and its status follows its bindings,
// since the server puts a trunk in BUILD whenever it binds a subport.
func (m *model) nextTrunkCalls(clock *timer) []*trunkCall {
	if !m.serverUp() {
		return nil
	}
	var calls []*trunkCall
	for _, b := range m.subports {
		r := m.trunkReports[b.trunk.id]
		if !b.needsCheck || b.inFlight || r != nil && r.inFlight || m.trunkCalls == maxStatusCalls || !clock.reached(b.retry.notBefore) {
			continue
		}
		if call := m.bindCall(b); call != nil {
			b.inFlight = true
			m.trunkCalls++
			calls = append(calls, call)
		}
	}
	for id, r := range m.trunkReports {
		b := m.subports[r.parent]
		if r.inFlight || b != nil && (b.inFlight || b.pending && b.retry.failures == 0) {
			continue
		}
		if e := m.cache.entries[ref{resTrunk, id}]; b != nil && e != nil && e.pulledAt > r.pulledAt {
			r.pulledAt = e.pulledAt
			if b.trunk.status != r.sent {
				r.sent = ""
			}
		}
		switch status := m.trunkStatus(r, b); {
		case status == "" || status == r.sent:
			if r.state == transport.Down || r.state == transport.Waiting && b == nil {
				delete(m.trunkReports, id)
			}
		case m.trunkCalls < maxStatusCalls && clock.reached(r.retry.notBefore):
			r.inFlight = true
			m.trunkCalls++
			calls = append(calls, &trunkCall{trunk: id, status: status, report: r})
		}
	}
	return calls
}

// bindCall returns a call for the subports that are not bound here although their parent is, or is about to be.
func (m *model) bindCall(b *subportBinder) *trunkCall {
	b.needsCheck, b.pending = false, false
	if parent, _ := m.cache.port(b.trunk.parent); parent == nil || cmp.Or(parent.migratingTo, parent.host) != m.host {
		return nil
	}
	listed := m.cache.answers[query{trunkOfPort, b.trunk.parent}]
	call := &trunkCall{trunk: b.trunk.id, binder: b}
	for _, s := range b.trunk.subports {
		p, e := m.cache.port(s.Port)
		revision, tried := b.tried[s.Port]
		if p == nil || tried && p.revision <= revision ||
			p.host == m.host && p.owner == ownerSubport && (tried || p.hasLevelOn(m.host)) {
			continue
		}
		b.pending = true
		if e.changedAt > listed.pulledAt {
			// It may be unbound because it has just left the trunk, and the server would bind it all the same.
			m.cache.refetch(listed.query)
			return nil
		}
		if len(call.subports) < m.portsPerCall {
			call.subports, call.revisions = append(call.subports, s), append(call.revisions, p.revision)
		}
	}
	if !b.pending {
		return nil
	}
	return call
}

func (m *model) trunkStatus(r *trunkReport, b *subportBinder) string {
	switch r.state {
	case transport.Up:
		if b != nil && (b.pending || b.trunk.problem != "" || slices.ContainsFunc(b.trunk.subports, m.bindingFailed)) {
			return statusDegraded
		}
		return statusActive
	case transport.Failed:
		return statusDegraded
	case transport.Down:
		// After a migration the trunk is the new host's to report.
		if p, _ := m.cache.port(r.parent); p != nil && p.host == m.host && p.migratingTo == "" {
			return statusDown
		}
	case transport.Waiting:
	}
	return ""
}

func (m *model) bindingFailed(s subportWire) bool {
	p, _ := m.cache.port(s.Port)
	return p != nil && p.vifType == "binding_failed"
}

// trunkCallEnded applies the outcome of a call. f is nil if it succeeded.
func (m *model) trunkCallEnded(call *trunkCall, f *failure) {
	m.trunkCalls--
	if r := call.report; r != nil {
		r.inFlight = false
		if f != nil {
			r.sent = ""
			r.retry.fail(f.at)
		} else {
			r.sent, r.retry = call.status, retryState{}
		}
		return
	}
	b := call.binder
	b.inFlight, b.needsCheck = false, true
	if r := m.trunkReports[call.trunk]; r != nil {
		r.sent = ""
	} else if m.subports[b.trunk.parent] == b {
		m.trunkReports[call.trunk] = &trunkReport{parent: b.trunk.parent, state: transport.Waiting}
	}
	if f != nil {
		b.retry.fail(f.at)
		return
	}
	b.retry = retryState{}
	for i, s := range call.subports {
		b.tried[s.Port] = call.revisions[i]
	}
}
