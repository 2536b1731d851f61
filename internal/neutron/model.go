package neutron

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// settings is the part of the configuration that the model depends on.
type settings struct {
	host         string
	localIP      netip.Addr
	tunnelTypes  []transport.NetworkType
	l2pop, dvr   bool
	qos, dhcp    bool
	trunks, logs bool
	// likeIPTables says that no rule may allow more than it does under Neutron's iptables driver.
	likeIPTables bool
	// portsPerCall is the most ports in one status call.
	portsPerCall int
}

func settingsOf(cfg *config.Config) settings {
	return settings{
		host: cfg.Host, localIP: cfg.OVS.LocalIP, tunnelTypes: cfg.Agent.TunnelTypes,
		l2pop:        cfg.Agent.L2Population && len(cfg.Agent.TunnelTypes) > 0,
		dvr:          cfg.Agent.DistributedRouting,
		qos:          cfg.Agent.HasExtension(config.ExtensionQoS),
		dhcp:         cfg.Agent.HasExtension(config.ExtensionDHCP),
		logs:         cfg.Agent.HasExtension(config.ExtensionLog),
		trunks:       cfg.OVS.TrunkEnabled,
		likeIPTables: cfg.SecurityGroup.Hybrid,
		portsPerCall: max(cfg.RPC.ResourcesStep, 1),
	}
}

// model is everything that the transport knows and intends. It does no I/O and reads no clock: events are method
// calls, each batch of which ends with flush, and the calls to be made are taken from it by the next* methods.
type model struct {
	settings
	cache *cache

	views      map[transport.Scope]*view
	dirtyViews map[*view]struct{}

	// parents maps each subport of a watched trunk to the trunk's parent port.
	parents map[string]string
	peers   peerIndex
	// fdbs has what l2population said about each network whose endpoints are watched.
	fdbs map[string]*fdb

	pulls pullSlots
	// deferred has the results of a resync that wait for the rest.
	deferred []pullResult
	audits   auditSchedule
	reports  reports
	trunkWork
}

func newModel(s settings) *model {
	m := &model{
		settings: s,
		views:    map[transport.Scope]*view{}, dirtyViews: map[*view]struct{}{},
		parents: map[string]string{}, fdbs: map[string]*fdb{},
		peers:   peerIndex{asked: map[string]bool{}},
		reports: newReports(), trunkWork: trunkWork{trunkReports: map[string]*trunkReport{}, subports: map[string]*subportBinder{}},
	}
	m.cache = newCache(s.host, m.answerChanged)
	m.cache.open(query{kind: serverAlive}).pinned = true
	m.cache.open(query{kind: portsOfHost}).pinned = true
	if s.logs {
		m.cache.open(query{kind: logsOfCloud}).pinned = true
	}
	return m
}

// watch adds a watcher, and returns the function that removes it.
func (m *model) watch(s transport.Scope, deliver func(transport.Update)) (stop func()) {
	v := m.views[s]
	if v == nil {
		v = newView(s)
		m.views[s] = v
	}
	w := &watcher{deliver: deliver}
	v.watchers[w] = struct{}{}
	m.dirtyViews[v] = struct{}{}
	return func() {
		delete(v.watchers, w)
		if len(v.watchers) == 0 {
			m.closeView(v)
		}
	}
}

func (m *model) closeView(v *view) {
	for a := range v.reads {
		delete(a.readers, v)
		m.cache.close(a)
	}
	delete(m.views, v.scope)
	delete(m.dirtyViews, v)
	switch v.scope.Kind {
	case transport.TrunkScope:
		m.setSubports(v.scope.ID, nil)
	case transport.EndpointsScope:
		delete(m.fdbs, v.scope.ID)
	default:
	}
}

// answerChanged is called by the cache when the object r enters, changes in or leaves the answer a.
func (m *model) answerChanged(a *answer, r ref) {
	for v := range a.readers {
		if a == v.ports {
			v.dirtyPorts[r] = struct{}{}
		} else {
			v.dirty = true
		}
		m.dirtyViews[v] = struct{}{}
	}
	switch r.resource {
	case resPort:
		m.reports.markDirty(r.id)
	case resTunnel:
		m.peers.addrs = nil
	default:
	}
}

// invalidate computes the scope again, if it is watched.
func (m *model) invalidate(s transport.Scope) {
	if v := m.views[s]; v != nil {
		v.dirty = true
		m.dirtyViews[v] = struct{}{}
	}
}

// flush brings the views up to date, and tells their watchers as one change.
func (m *model) flush() {
	m.applyDeferred()
	var deliveries []delivery
	for len(m.dirtyViews) > 0 { // Computing a trunk's view can make those of its subports dirty.
		dirty := m.dirtyViews
		m.dirtyViews = map[*view]struct{}{}
		for v := range dirty {
			m.recompute(v)
			deliveries = v.appendDeliveries(deliveries)
		}
	}
	for i, d := range deliveries {
		d.update.More = i < len(deliveries)-1
		d.to.deliver(d.update)
	}
}

func (m *model) recompute(v *view) {
	if v.dirty {
		old := v.reads
		v.dirty, v.reads = false, map[*answer]bool{}
		v.records.Replace(scopeSource, m.scopeRecords(v))
		if v.ports != nil {
			for r := range v.ports.objects {
				v.dirtyPorts[r] = struct{}{}
			}
		}
		defer m.closeUnread(v, old)
	}
	if len(v.dirtyPorts) == 0 {
		return
	}
	for r := range v.dirtyPorts {
		m.forgetLocation(v, r)
		var records []transport.Record
		if p, ok := v.ports.objects[r].(*port); ok {
			records = m.recordsOfPort(v, p)
		}
		v.records.Replace(r.id, records)
	}
	v.dirtyPorts = map[ref]struct{}{}
}

// closeUnread lets go of the answers in old that v no longer reads.
func (m *model) closeUnread(v *view, old map[*answer]bool) {
	for a := range old {
		if _, still := v.reads[a]; !still {
			delete(a.readers, v)
			m.cache.close(a)
		}
	}
}

// require returns the answer to q. v delivers nothing until that is known.
func (m *model) require(v *view, q query) *answer {
	a := m.read(v, q)
	v.reads[a] = true
	return a
}

// read returns the answer to q, known or not, and has v computed again whenever it changes.
func (m *model) read(v *view, q query) *answer {
	a := m.cache.open(q)
	a.readers[v] = struct{}{}
	if _, read := v.reads[a]; !read {
		v.reads[a] = false
	}
	return a
}
