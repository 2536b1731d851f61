package neutron

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// l2population sends each host a forwarding database (FDB) for a network: which hosts want its floods, and which MAC
// is on which host. Its messages have no revisions and cannot be pulled, so they are used only for what the network's
// ports cannot explain: hosts that never call tunnel_sync, and MACs that are no port's.
//
// A port reported with refresh_tunnels makes the server cast the network's whole table to this host's queue before it
// replies, or cast nothing if the table is empty. So after that reply the transport casts a marker to the same queue.
// Once the marker is back, the table has arrived, and entries older than the report are out of date.

// fdb is what l2population has said about one network.
type fdb struct {
	floods map[netip.Addr]logicalTime
	macs   map[transport.MAC]fdbMAC
	// located has the MAC of each port whose host is known without l2population. locatedMACs counts those ports by
	// MAC: a deleted port may still be cached when its MAC is used again.
	located     map[string]transport.MAC
	locatedMACs map[transport.MAC]int
	// watchedAt is when the watch began.
	watchedAt logicalTime
	// complete says that the whole table has arrived since, or that none can be asked for.
	complete bool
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

// markLocated lets the port, and no longer l2population, say where its MAC is.
func (m *model) markLocated(v *view, p *port) {
	db := m.fdbs[p.network]
	db.located[p.id] = p.mac
	db.locatedMACs[p.mac]++
	db.forgetMAC(v, p.mac)
}

// forgetLocation undoes what endpointsOf noted about a port.
func (m *model) forgetLocation(v *view, r ref) {
	delete(v.unlocated, r)
	db := m.fdbs[v.scope.ID]
	if db == nil || v.scope.Kind != transport.EndpointsScope {
		return
	}
	if mac, ok := db.located[r.id]; ok {
		delete(db.located, r.id)
		db.locatedMACs[mac]--
		if db.locatedMACs[mac] == 0 {
			delete(db.locatedMACs, mac)
		}
	}
}

// macSource and floodSource name an entry in view.records. They sort after any port's id, so that a port wins.
func macSource(mac transport.MAC) string { return "~mac " + mac.String() }
func floodSource(peer netip.Addr) string { return "~flood " + peer.String() }

func (db *fdb) forgetMAC(v *view, mac transport.MAC) {
	if _, ok := db.macs[mac]; ok {
		delete(db.macs, mac)
		v.records.Replace(macSource(mac), nil)
	}
}

func (db *fdb) forgetFlood(v *view, peer netip.Addr) {
	delete(db.floods, peer)
	v.records.Replace(floodSource(peer), nil)
}

func (db *fdb) putMAC(v *view, mac transport.MAC, known fdbMAC) {
	db.macs[mac] = known
	v.records.Replace(macSource(mac), []transport.Record{transport.Endpoint{MAC: mac, IPs: known.ips, Peer: known.peer, Movable: true}})
}

// fdbOf returns a network's FDB and its view, which it marks dirty, or nils if its endpoints are not watched.
func (m *model) fdbOf(network string) (*fdb, *view) {
	db := m.fdbs[network]
	if db == nil {
		return nil, nil
	}
	v := m.views[transport.Scope{Kind: transport.EndpointsScope, ID: network}]
	m.dirtyViews[v] = struct{}{}
	return db, v
}

func (m *model) addFDBEntry(e fdbEntry) {
	db, v := m.fdbOf(e.network)
	if db == nil || e.peer == m.localIP {
		return
	}
	if e.mac.IsZero() {
		db.floods[e.peer] = m.cache.now()
		v.records.Replace(floodSource(e.peer), []transport.Record{transport.Peer{Addr: e.peer}})
		return
	}
	if db.locatedMACs[e.mac] > 0 {
		return
	}
	known := db.macs[e.mac]
	if known.peer != e.peer {
		known = fdbMAC{peer: e.peer}
	}
	if !slices.Contains(known.ips, e.ip) {
		known.ips = append(slices.Clone(known.ips), e.ip)
	}
	known.at = m.cache.now()
	db.putMAC(v, e.mac, known)
}

// removeFDBEntry removes an entry, unless its MAC has moved to another peer since.
func (m *model) removeFDBEntry(e fdbEntry) {
	db, v := m.fdbOf(e.network)
	if db == nil {
		return
	}
	if e.mac.IsZero() {
		db.forgetFlood(v, e.peer)
		return
	}
	known, ok := db.macs[e.mac]
	if !ok || known.peer != e.peer {
		return
	}
	known.ips = slices.DeleteFunc(slices.Clone(known.ips), func(ip netip.Addr) bool { return ip == e.ip })
	if len(known.ips) == 0 {
		db.forgetMAC(v, e.mac)
	} else {
		db.putMAC(v, e.mac, known)
	}
}

// skipUnobtainableTables stops waiting for the table of each of these networks whose ports here are all of a kind
// that the server sends no table for, such as the target of a migration or a standby router's gateway.
func (m *model) skipUnobtainableTables(networks map[string]*floodMembership) {
	for network, f := range networks {
		if db := m.fdbs[network]; db == nil || db.complete || len(f.up) == 0 || m.anyCanRefresh(f) {
			continue
		}
		db, v := m.fdbOf(network)
		db.complete = true
		clear(v.unlocated)
	}
	m.flush()
}

// tableArrived applies the marker of a report that began at the given time.
func (m *model) tableArrived(network string, began logicalTime) {
	db, v := m.fdbOf(network)
	if db == nil || began < m.cache.resyncAt || began < db.watchedAt {
		return
	}
	db.complete = true
	clear(v.unlocated)
	for peer, at := range db.floods {
		if at < began {
			db.forgetFlood(v, peer)
		}
	}
	for mac, known := range db.macs {
		if known.at < began {
			db.forgetMAC(v, mac)
		}
	}
}
