package neutron

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// tunnel is one host's endpoint for one type of tunnel. Its host is empty if it is known only from tunnel_update.
type tunnel struct {
	meta
	kind transport.NetworkType
	addr netip.Addr
	host string
}

func newTunnel(kind transport.NetworkType, addr netip.Addr, host string) *tunnel {
	return &tunnel{meta: meta{ref: ref{resTunnel, string(kind) + " " + addr.String()}}, kind: kind, addr: addr, host: host}
}

func (*tunnel) queries(string) []query { return []query{{kind: tunnelsOfCloud}} }

// routerMACs is this host's DVR MAC, or the list of every host's, which the server always sends whole.
type routerMACs struct {
	meta
	byHost map[string]transport.MAC
}

const (
	ownRouterMAC  = "own"
	allRouterMACs = "all"
)

func (*routerMACs) queries(string) []query { return []query{{kind: routerMACsOfCloud}} }

// peerIndex finds a host's tunnel address.
type peerIndex struct {
	// addrs is nil when it has to be built again.
	addrs map[string]netip.Addr
	// asked has the hosts for whose address the server has been asked since a new address last appeared.
	asked map[string]bool
}

// peerOf returns the tunnel address of a host. Only tunnel_sync pairs hosts with addresses, and each call of it is
// announced to the whole cloud, so it is repeated only when a host that matters here is missing.
func (m *model) peerOf(host string) (netip.Addr, bool) {
	a := m.cache.answers[query{kind: tunnelsOfCloud}]
	if m.peers.addrs == nil {
		m.peers.addrs = map[string]netip.Addr{}
		for _, t := range all[*tunnel](a) {
			m.peers.addrs[t.host] = t.addr
		}
	}
	addr, ok := m.peers.addrs[host]
	if !ok && a.known && !m.peers.asked[host] {
		m.peers.asked[host] = true
		m.cache.refetch(a.query)
	}
	return addr, ok
}

// tunnelUp applies tunnel_update. Every tunnel_sync in the cloud causes one, so most bring nothing new.
func (m *model) tunnelUp(kind transport.NetworkType, addr netip.Addr) {
	t := newTunnel(kind, addr, "")
	if !slices.Contains(m.tunnelTypes, kind) || addr == m.localIP || m.cache.entries[t.ref] != nil {
		return
	}
	clear(m.peers.asked)
	m.cache.applyPush(t)
}

func (m *model) tunnelDown(kind transport.NetworkType, addr netip.Addr) {
	m.cache.applyDeletion(newTunnel(kind, addr, "").ref, false)
}

// mesh returns the other hosts that have a tunnel of one of the given types.
func (m *model) mesh(v *view, kinds []transport.NetworkType) []transport.Record {
	var peers []transport.Record
	for _, t := range all[*tunnel](m.require(v, query{kind: tunnelsOfCloud})) {
		if t.addr != m.localIP && slices.Contains(kinds, t.kind) {
			peers = append(peers, transport.Peer{Addr: t.addr})
		}
	}
	return peers
}

func (m *model) hostPeers(v *view) []transport.Record {
	if len(m.tunnelTypes) == 0 {
		return nil
	}
	return m.mesh(v, m.tunnelTypes)
}

func (m *model) routerMACs(v *view) []transport.Record {
	if !m.dvr {
		return nil
	}
	var records []transport.Record
	for _, list := range all[*routerMACs](m.require(v, query{kind: routerMACsOfCloud})) {
		for host, mac := range list.byHost {
			if local := host == m.host; local == (list.id == ownRouterMAC) {
				records = append(records, transport.RouterMAC{MAC: mac, Local: local})
			}
		}
	}
	return records
}
