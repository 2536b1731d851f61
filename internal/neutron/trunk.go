package neutron

import (
	"cmp"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// subportWire is a SubPort, both as it is pushed and as update_subport_bindings takes it.
type subportWire struct {
	Port  string `json:"port_id"`
	Trunk string `json:"trunk_id"`
	Type  string `json:"segmentation_type"`
	VLAN  uint16 `json:"segmentation_id"`
}

type trunkWire struct {
	identity
	Parent   string                   `json:"port_id"`
	Status   string                   `json:"status"`
	Subports []versioned[subportWire] `json:"sub_ports"`
}

type trunk struct {
	meta
	parent, status string
	subports       []subportWire
	// subportVersion is the object version of its subports, if it has any.
	subportVersion string
}

func newTrunk(w *versioned[trunkWire]) (*trunk, error) {
	const maxVLAN = 4094
	m, err := newMeta(resTrunk, w.Name, w.Version, w.Data.identity)
	if err != nil {
		return nil, err
	}
	if w.Data.Parent == "" {
		return nil, incomplete(&m, "port_id")
	}
	t := &trunk{meta: m, parent: w.Data.Parent, status: w.Data.Status}
	for _, s := range w.Data.Subports {
		if s.Data.Port == "" || s.Data.Type != "vlan" || s.Data.VLAN < 1 || s.Data.VLAN > maxVLAN {
			t.setProblem("subport %.40q has no usable VLAN", s.Data.Port)
			continue
		}
		s.Data.Trunk = t.id
		t.subports, t.subportVersion = append(t.subports, s.Data), s.Version
	}
	slices.SortFunc(t.subports, func(a, b subportWire) int { return cmp.Compare(a.VLAN, b.VLAN) })
	return t, nil
}

func (t *trunk) queries(string) []query { return []query{{trunkOfPort, t.parent}} }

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
	// pending says that the last look found a subport still to be bound, and stale that it is time for another.
	pending, needsCheck bool
	inFlight            bool
	retry               retryState
}

type trunkReport struct {
	parent string
	state  transport.State
	// sent is the status that the server has, as far as is known. Adding, binding or removing a subport changes it.
	sent string
	// pulledAt is the last pull of the trunk that told has been checked against.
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

func (m *model) trunkRecords(v *view) []transport.Record {
	t, ok := first[*trunk](m.require(v, query{trunkOfPort, v.scope.ID}))
	m.setSubports(v.scope.ID, t)
	if !ok {
		return nil
	}
	m.require(v, query{portByID, t.parent})
	record := transport.Trunk{ID: t.id, Revision: t.revision, Parent: t.parent}
	for _, s := range t.subports {
		if p, ok := first[*port](m.require(v, query{portByID, s.Port})); ok {
			record.Subports = append(record.Subports, transport.Subport{Port: s.Port, VLAN: s.VLAN, MAC: p.mac})
		}
	}
	return []transport.Record{record}
}

// setSubports notes the trunk of a parent port, or with nil that it has none.
func (m *model) setSubports(parent string, t *trunk) {
	b := m.subports[parent]
	if b != nil {
		for _, s := range b.trunk.subports {
			if m.parents[s.Port] == parent && (t == nil || !t.has(s.Port)) {
				delete(m.parents, s.Port)
				delete(b.tried, s.Port)
				m.invalidate(transport.Scope{Kind: transport.PortScope, ID: s.Port})
			}
		}
	}
	if t == nil {
		delete(m.subports, parent)
		return
	}
	if b == nil {
		b = &subportBinder{tried: map[string]uint64{}}
		m.subports[parent] = b
	}
	b.trunk, b.needsCheck = t, true
	for _, s := range t.subports {
		if m.parents[s.Port] != parent {
			m.parents[s.Port] = parent
			m.invalidate(transport.Scope{Kind: transport.PortScope, ID: s.Port})
		}
	}
}

func (t *trunk) has(port string) bool {
	return slices.ContainsFunc(t.subports, func(s subportWire) bool { return s.Port == port })
}

// subportsChanged applies a SubPort push. Those have no revision to order them by, so the trunk is pulled again.
func (m *model) subportsChanged(trunkID string) {
	if r := (ref{resTrunk, trunkID}); m.cache.entries[r] != nil {
		m.cache.refetchHolders(r)
		return
	}
	for s := range m.views {
		if q := (query{trunkOfPort, s.ID}); s.Kind == transport.TrunkScope && m.trunks && m.cache.answers[q].inFlight {
			m.cache.refetch(q) // It may turn out to be that trunk.
		}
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
		if !b.needsCheck || b.inFlight || r != nil && r.inFlight || m.trunkCalls == maxStatusCalls || !clock.ready(b.retry) {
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
			if r.pulledAt = e.pulledAt; b.trunk.status != r.sent {
				r.sent = ""
			}
		}
		switch status := m.trunkStatus(r, b); {
		case status == "" || status == r.sent:
			if r.state == transport.Down || r.state == transport.Waiting && b == nil {
				delete(m.trunkReports, id)
			}
		case m.trunkCalls < maxStatusCalls && clock.ready(r.retry):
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
		if r.inFlight = false; f != nil {
			r.sent = ""
			r.retry.fail(f.at, f.jitter)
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
		b.retry.fail(f.at, f.jitter)
		return
	}
	b.retry = retryState{}
	for i, s := range call.subports {
		b.tried[s.Port] = call.revisions[i]
	}
}
