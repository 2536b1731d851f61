package neutron

import (
	"encoding/json"
	"fmt"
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

// hostPeers returns the hosts that are admitted on every network. With l2population there are none: a host is
// admitted only on the networks that it has a part in, so one that still uses a deleted network's segmentation id
// cannot reach the network that has the id now.
func (m *model) hostPeers(v *view) []transport.Record {
	switch {
	case len(m.tunnelTypes) == 0:
		return nil
	case m.l2pop:
		m.read(v, query{kind: tunnelsOfCloud}) // The pull registers this host's endpoint.
		return nil
	}
	return m.mesh(v, m.tunnelTypes)
}

func tunnelDecoder(apply func(*model, transport.NetworkType, netip.Addr)) decoder {
	return func(raw json.RawMessage) (event, error) {
		var args struct {
			IP   string                `json:"tunnel_ip"`
			Type transport.NetworkType `json:"tunnel_type"`
		}
		if err := json.Unmarshal(raw, &args); err != nil {
			return nil, err
		}
		addr, err := parsePeer(args.IP)
		if err != nil {
			return nil, err
		}
		return func(m *model) { apply(m, args.Type, addr) }, nil
	}
}

func parsePeer(s string) (netip.Addr, error) {
	addr, err := parseAddr(s)
	if err == nil && (addr.IsUnspecified() || addr.IsMulticast()) {
		err = fmt.Errorf("%s cannot be the address of a host", addr)
	}
	return addr, err
}
