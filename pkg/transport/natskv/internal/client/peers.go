package client

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/holders"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// peerBook remembers, by network, the tunnel addresses of the hosts that were admitted to it. When the status bucket is
// lost, a host whose agent is stopped cannot write its address again, but its switch goes on forwarding. Nor can it say
// any more which segments it has, so a remembered address serves only the network and segment that it was used for.
type peerBook struct {
	networks map[string]knownPeers
	// changed is signalled when there is something to save.
	changed chan<- struct{}
}

type knownPeers struct {
	// Claim names the network's segment.
	Claim string                `json:"claim"`
	Hosts map[string]netip.Addr `json:"hosts"`
}

func (b *peerBook) lookup(n holders.Network, host string) netip.Addr {
	if known := b.networks[n.ID]; known.Claim == n.ClaimKey {
		return known.Hosts[host]
	}
	return netip.Addr{}
}

// note remembers an address, or forgets the host if it is invalid.
func (b *peerBook) note(n holders.Network, host string, addr netip.Addr) {
	if b.lookup(n, host) == addr {
		return
	}
	if known := b.networks[n.ID]; known.Claim != n.ClaimKey || known.Hosts == nil {
		b.networks[n.ID] = knownPeers{n.ClaimKey, map[string]netip.Addr{}}
	}
	hosts := b.networks[n.ID].Hosts
	if hosts[host] = addr; !addr.IsValid() {
		delete(hosts, host)
	}
	kv.Signal(b.changed)
}

func (b *peerBook) forgetNetwork(id string) {
	if _, known := b.networks[id]; known {
		delete(b.networks, id)
		kv.Signal(b.changed)
	}
}

// prunePeers forgets the networks that are not watched, and the hosts that have no port on one that is.
func (v *view) prunePeers() {
	for id, known := range v.peers.networks {
		sc := v.scopes[transport.Scope{Kind: transport.EndpointsScope, ID: id}]
		if sc == nil {
			v.peers.forgetNetwork(id)
			continue
		}
		for host := range known.Hosts {
			if f := v.feeds[schema.TunnelKey(host)]; sc.known && (f == nil || f.users[sc] == 0) {
				v.peers.note(sc.gate.network, host, netip.Addr{})
			}
		}
	}
}
