package neutron

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// With l2population, endpoints are derived from the network's ports and the hosts that tunnel_sync names. Those can
// be pulled, and their pushes carry revisions; l2population's own messages have neither property. Its entries are
// used only for what the ports cannot explain: hosts that never call tunnel_sync, and MACs that are no port's.
//
// The server casts its whole table to this host's queue before it answers a report with refresh_tunnels, and casts
// nothing if the table is empty. So after that answer the transport casts a marker to the same queue. Once the marker
// is back, the table has arrived, and entries older than the report are out of date.

// fdb is what l2population has said about one network.
type fdb struct {
	floods map[netip.Addr]logicalTime
	macs   map[transport.MAC]fdbMAC
	// located has the MACs of the ports whose place is known without it, by port and as a set.
	located     map[string]transport.MAC
	locatedMACs map[transport.MAC]struct{}
	// watchedAt is when the watch began, and complete says that the marker of a later report has come back, or that none
	// can be expected.
	watchedAt logicalTime
	complete  bool
}

type fdbMAC struct {
	peer netip.Addr
	ips  []netip.Addr
	at   logicalTime
}

// fdbEntry is one entry of an l2population message. A zero MAC stands for the peer's place in the flood list.
type fdbEntry struct {
	network string
	peer    netip.Addr
	mac     transport.MAC
	ip      netip.Addr
}

const (
	resAnnouncedFlood resource = "announced flood"
	resAnnouncedMAC   resource = "announced MAC"
)

func (m *model) endpointRecords(v *view) []transport.Record {
	id := v.scope.ID
	if len(m.tunnelTypes) == 0 {
		return nil
	}
	if !m.l2pop {
		var kinds []transport.NetworkType
		if n, ok := first[*network](m.require(v, query{networkByID, id})); ok {
			for _, s := range n.segments {
				kinds = append(kinds, s.Type)
			}
		}
		return m.mesh(v, kinds)
	}
	if m.fdbs[id] == nil {
		m.fdbs[id] = &fdb{
			watchedAt: m.cache.now(),
			floods:    map[netip.Addr]logicalTime{}, macs: map[transport.MAC]fdbMAC{},
			located: map[string]transport.MAC{}, locatedMACs: map[transport.MAC]struct{}{},
		}
		m.reports.requestRefresh(id, m.cache.now())
	}
	m.require(v, query{kind: tunnelsOfCloud})
	v.ports = m.require(v, query{portsOfNetwork, id})
	return nil
}

// endpointsOf says where frames for one port go. A bound port is placed at once, so that it is reachable as soon as
// it is plugged, but ARP is answered for it only while it is active: its addresses may have moved to another port.
func (m *model) endpointsOf(v *view, p *port) []transport.Record {
	hosts, single := m.hostsOf(v, p)
	var records []transport.Record
	placed := len(hosts) > 0
	for i, host := range hosts {
		if segment, bound := p.segmentOn(host); host == m.host || host == "" || !bound || !segment.Type.IsTunnel() {
			continue
		}
		addr, ok := m.peerOf(host)
		if !ok {
			placed = placed && i > 0
			if p.status == statusActive && !m.fdbs[p.network].complete {
				v.unlocated[p.ref] = struct{}{}
			}
			continue
		}
		if addr == m.localIP {
			continue
		}
		records = append(records, transport.Peer{Addr: addr})
		if single && i == 0 && !p.mac.IsZero() {
			endpoint := transport.Endpoint{MAC: p.mac, Peer: addr}
			if p.status == statusActive {
				endpoint.IPs = p.ips
			}
			records = append(records, endpoint)
		}
	}
	if placed {
		m.markLocated(v, p)
	}
	return records
}

// hostsOf returns the hosts that need the network's floods for p's sake. With single, p's MAC is on the first.
func (m *model) hostsOf(v *view, p *port) (hosts []string, single bool) {
	if !p.adminUp || len(p.levels) == 0 {
		return nil, false
	}
	if p.owner == ownerDVR {
		for host := range p.distributedStatus {
			hosts = append(hosts, host)
		}
		slices.Sort(hosts)
		return hosts, false
	}
	hosts = []string{p.host}
	if p.mayBeHARouterPort() && p.device != "" {
		// A failover moves the MAC before the server hears of it, so the switch has to learn where it is.
		if replicas := all[*port](m.require(v, query{haPortsOfRouter, p.device})); len(replicas) > 0 {
			for _, replica := range replicas {
				hosts = append(hosts, replica.host)
			}
			return hosts, false
		}
	}
	if p.migratingTo != "" {
		hosts = append(hosts, p.migratingTo)
	}
	return hosts, true
}

// markLocated lets the port, and no longer l2population, say where its MAC is.
func (m *model) markLocated(v *view, p *port) {
	a := m.fdbs[p.network]
	a.located[p.id], a.locatedMACs[p.mac] = p.mac, struct{}{}
	a.forgetMAC(v, p.mac)
}

// forgetLocation undoes what endpointsOf noted about a port.
func (m *model) forgetLocation(v *view, r ref) {
	delete(v.unlocated, r)
	if a := m.fdbs[v.scope.ID]; a != nil && v.scope.Kind == transport.EndpointsScope {
		delete(a.locatedMACs, a.located[r.id])
		delete(a.located, r.id)
	}
}

func (a *fdb) forgetMAC(v *view, mac transport.MAC) {
	if _, ok := a.macs[mac]; ok {
		delete(a.macs, mac)
		v.set(ref{resAnnouncedMAC, mac.String()}, nil)
	}
}

func (a *fdb) forgetFlood(v *view, peer netip.Addr) {
	delete(a.floods, peer)
	v.set(ref{resAnnouncedFlood, peer.String()}, nil)
}

func (a *fdb) putMAC(v *view, mac transport.MAC, known fdbMAC) {
	a.macs[mac] = known
	v.set(ref{resAnnouncedMAC, mac.String()}, []transport.Record{transport.Endpoint{MAC: mac, IPs: known.ips, Peer: known.peer}})
}

// fdbOf returns nils unless the network's endpoints are watched. The view will be published.
func (m *model) fdbOf(network string) (*fdb, *view) {
	a := m.fdbs[network]
	if a == nil {
		return nil, nil
	}
	v := m.views[transport.Scope{Kind: transport.EndpointsScope, ID: network}]
	m.dirtyViews[v] = struct{}{}
	return a, v
}

func (m *model) addFDBEntry(e fdbEntry) {
	a, v := m.fdbOf(e.network)
	if a == nil || e.peer == m.localIP {
		return
	}
	if e.mac.IsZero() {
		a.floods[e.peer] = m.cache.now()
		v.set(ref{resAnnouncedFlood, e.peer.String()}, []transport.Record{transport.Peer{Addr: e.peer}})
		return
	}
	if _, placed := a.locatedMACs[e.mac]; placed {
		return
	}
	known := a.macs[e.mac]
	if known.peer != e.peer {
		known = fdbMAC{peer: e.peer}
	}
	if !slices.Contains(known.ips, e.ip) {
		known.ips = append(slices.Clone(known.ips), e.ip)
	}
	known.at = m.cache.now()
	a.putMAC(v, e.mac, known)
}

// removeFDBEntry removes an entry, unless its MAC has moved to another peer since.
func (m *model) removeFDBEntry(e fdbEntry) {
	a, v := m.fdbOf(e.network)
	if a == nil {
		return
	}
	if e.mac.IsZero() {
		a.forgetFlood(v, e.peer)
		return
	}
	known, ok := a.macs[e.mac]
	if !ok || known.peer != e.peer {
		return
	}
	known.ips = slices.DeleteFunc(slices.Clone(known.ips), func(ip netip.Addr) bool { return ip == e.ip })
	if len(known.ips) == 0 {
		a.forgetMAC(v, e.mac)
	} else {
		a.putMAC(v, e.mac, known)
	}
}

// skipUnobtainableTables ends the wait for the table of each of these networks that has ports up here, but none whose report
// the server would answer with one. That is so on the target of a migration, and for a standby router's gateway.
func (m *model) skipUnobtainableTables(networks map[string]*floodMembership) {
	for network, f := range networks {
		if a := m.fdbs[network]; a == nil || a.complete || len(f.up) == 0 || m.anyCanRefresh(f) {
			continue
		}
		a, v := m.fdbOf(network)
		a.complete = true
		clear(v.unlocated)
	}
	m.flush()
}

// tableArrived applies the marker of a report that began at the given time.
func (m *model) tableArrived(network string, began logicalTime) {
	a, v := m.fdbOf(network)
	if a == nil || began < m.cache.resyncAt || began < a.watchedAt {
		return
	}
	a.complete = true
	clear(v.unlocated)
	for peer, at := range a.floods {
		if at < began {
			a.forgetFlood(v, peer)
		}
	}
	for mac, known := range a.macs {
		if known.at < began {
			a.forgetMAC(v, mac)
		}
	}
}
