package neutron

// floodMembership tracks this host's place in the other hosts' flood lists for one network.
//
// The server adds the host when it counts one or two active ports on it, which concurrent reports can skip, and
// removes it when it counts none. So one port of each network is reported with refresh_tunnels, and never while a
// report of a port going down, whose removal could land later, is in flight.
type floodMembership struct {
	// up has the network's ports that are up here.
	up map[string]struct{}
	// refreshWantedAt is when a refresh last became necessary, and refreshedAt when the last successful one began.
	refreshWantedAt, refreshedAt logicalTime
	refreshing                   bool
	downsInFlight                int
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

func (m *model) pruneFlood(network string) {
	if f := m.reports.floods[network]; f != nil && len(f.up) == 0 && f.downsInFlight == 0 && !f.refreshing {
		delete(m.reports.floods, network)
	}
}
