package neutron

import "github.com/ovsagentd/ovsagentd/pkg/transport"

// On the target of a live migration, os-vif adds the port to the bridge before its device exists. Nova starts the VM
// that makes the device only once it has heard that the port is plugged. So such a port is reported up while it
// still waits for its device. The port is bound to the source, so the server tells Nova and changes no status.

// noteWaiting keeps track of the ports that are on the bridge but not open. It reports whether s can be ignored,
// because the port is waiting.
func (rs *reports) noteWaiting(s transport.PortStatus) bool {
	if s.State != transport.Waiting || !s.Plugged || s.Gone {
		delete(rs.waiting, s.ID)
		return false
	}
	if r := rs.ports[s.ID]; r == nil || r.want != deviceUp {
		rs.waiting[s.ID] = false
	}
	return true
}

// reportArrivals reports up each waiting port that is migrating here, and takes that back if it no longer is.
func (m *model) reportArrivals() {
	for id, reported := range m.reports.waiting {
		p, _ := m.cache.port(id)
		arriving := p != nil && p.adminUp && p.migratingTo == m.host && p.host != m.host
		switch {
		case arriving && !reported && !m.awaitsFilters():
			m.reports.waiting[id] = true
			m.setWanted(id, deviceUp, false)
		case !arriving && reported:
			m.reports.waiting[id] = false
			m.setWanted(id, deviceDown, false)
		}
	}
}

// awaitsFilters reports whether something that a port's filter may need is being pulled for the first time.
func (m *model) awaitsFilters() bool {
	for q, a := range m.cache.answers {
		filter := q.kind == groupByID || q.kind == portsOfGroup || q.kind == addressGroupByID
		if filter && !a.known && a.retry.failures == 0 {
			return true
		}
	}
	return false
}

// hasMigratingParent reports whether p is a subport whose VM is on its way to another host.
func (m *model) hasMigratingParent(v *view, p *port) bool {
	id := m.parents[p.id]
	if id == "" {
		return false
	}
	parent, ok := first[*port](m.read(v, query{portByID, id}))
	return ok && parent.isMigrating()
}
