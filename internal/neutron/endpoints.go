package neutron

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// endpointRecords returns, without l2population, every host that has the network's type of tunnel. With it, the
// records come from the network's ports and from the FDB, and name only hosts that have a part in the network.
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
			located: map[string]transport.MAC{}, locatedMACs: map[transport.MAC]int{},
		}
		m.reports.requestRefresh(id, m.cache.now())
	}
	m.require(v, query{kind: tunnelsOfCloud})
	v.ports = m.require(v, query{portsOfNetwork, id})
	return nil
}

// endpointsOf says where frames for one port go.
func (m *model) endpointsOf(v *view, p *port) []transport.Record {
	hosts, single := m.hostsOf(v, p)
	var records []transport.Record
	peers := make([]netip.Addr, len(hosts))
	located := len(hosts) > 0
	for i, host := range hosts {
		if segment, bound := p.segmentOn(host); host == m.host || host == "" || !bound || !segment.Type.IsTunnel() {
			continue
		}
		addr, ok := m.peerOf(host)
		if !ok {
			located = located && i > 0
			if p.status == statusActive && !m.fdbs[p.network].complete {
				v.unlocated[p.ref] = struct{}{}
			}
			continue
		}
		if addr == m.localIP {
			continue
		}
		records = append(records, transport.Peer{Addr: addr})
		peers[i] = addr
	}
	if single && !p.mac.IsZero() {
		records = append(records, m.endpointAt(p, peers)...)
	}
	if located {
		m.markLocated(v, p)
	}
	return records
}

// endpointAt returns the endpoint of a port, if it has one, given the tunnel address of each host in hostsOf that is
// a peer. A bound port has an endpoint at once, so that it is reachable as soon as it is plugged, but ARP is answered for
// it only while it is active: its addresses may have moved to another port.
func (m *model) endpointAt(p *port, peers []netip.Addr) []transport.Record {
	record := transport.Port{PortSecurity: p.secured(), Pinned: p.isInfrastructure(), AddressPairs: p.pairs}
	e := transport.Endpoint{
		MAC: p.mac, Peer: peers[0], Movable: !record.PortSecurity && !record.Pinned, Borrowable: transport.BorrowableBy(record),
	}
	if p.isMigrating() {
		e.Target = peers[1]
	}
	if p.host == m.host {
		e.Peer, e.Target = e.Target, netip.Addr{}
	} else if p.status == statusActive {
		e.IPs = p.ips
	}
	if !e.Peer.IsValid() {
		return nil
	}
	return []transport.Record{e}
}

// hostsOf returns the hosts that may send or receive p's frames. If single, its MAC is known to be on the first.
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
	if p.mayBeOnStandbyRouter() && p.device != "" {
		// A failover moves the MAC before the server hears of it, so the switch has to learn where it is.
		if replicas := all[*port](m.require(v, query{haPortsOfRouter, p.device})); len(replicas) > 0 {
			for _, replica := range replicas {
				hosts = append(hosts, replica.host)
			}
			return hosts, false
		}
	}
	if other := cmp.Or(p.migratingTo, p.formerHost); other != "" {
		hosts = append(hosts, other)
	}
	return hosts, true
}
