package connections

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Peer is the other end of a connection. It is empty if nothing is known of the address.
type Peer struct {
	// Port, with its Host and Network, has the address, or is behind it by FloatingIP.
	Port    string `json:"port,omitempty"`
	Host    string `json:"host,omitempty"`
	Network string `json:"network,omitempty"`
	// Confirmed says that Port's own firewall has this connection. Otherwise all that is known is who has the address now.
	Confirmed  bool   `json:"confirmed,omitempty"`
	FloatingIP string `json:"floating_ip,omitempty"`
	// Router is set if the address is the router's own.
	Router string `json:"router,omitempty"`
	// MAC and TunnelAddress stand in for Port where the control plane does not tell other hosts' ports.
	MAC           string     `json:"mac,omitempty"`
	TunnelAddress netip.Addr `json:"tunnel_address,omitzero"`
	// Outside says that the address is in no subnet of the port's network or router.
	Outside bool `json:"outside,omitempty"`
	// Disowned says that the port which has the address now does not have this connection. It was made with a former
	// owner, or that port's rules have refused it.
	Disowned bool `json:"disowned,omitempty"`
}

// Directory is all that an address can mean to one port. It must hold nothing of other tenants, whose addresses may be
// the same.
type Directory struct {
	// Networks has the port's own first, and then the others of its Router.
	Networks    []Network
	Router      transport.Router
	FloatingIPs []transport.FloatingIP
}

// Network is a network with its ports.
type Network struct {
	transport.Network
	Stations  []transport.Station
	Endpoints []transport.Endpoint
}

// maxCandidates bounds how many ports that share an address are asked about a connection.
const maxCandidates = 4

// Name fills in the Peer of each connection, as far as records and its own label tell, and the Candidates of the rest.
func (d Directory) Name(l *List) {
	type meaning struct {
		peer   Peer
		owners []owner
	}
	meanings := map[netip.Addr]meaning{}
	for i := range l.Connections {
		c := &l.Connections[i]
		m, known := meanings[c.RemoteAddress]
		if !known {
			m.peer, m.owners = d.lookUp(c.RemoteAddress, l.Port)
			meanings[c.RemoteAddress] = m
		}
		c.Peer = m.peer
		if labelled := slices.IndexFunc(m.owners, func(o owner) bool { return o.end == c.otherHalf }); labelled >= 0 {
			c.Peer = m.owners[labelled].Peer
			c.Peer.Confirmed = true
			continue
		}
		if c.otherHalf != 0 && (m.peer.Port != "" || m.peer.MAC != "") {
			c.Peer = Peer{Disowned: true}
		}
		for _, o := range m.owners {
			// Through NAT the other end has the connection under other addresses.
			if o.Host != "" && o.FloatingIP == "" && len(c.Candidates) < maxCandidates {
				c.Candidates = append(c.Candidates, o.Peer)
			}
		}
	}
}

// owner is a port that may use an address, with what stands for it in a label.
type owner struct {
	Peer
	end pipeline.Key
}

func ownerOf(n Network, s transport.Station) owner {
	return owner{Peer{Port: s.Port, Host: s.Host, Network: n.ID}, firewall.EndOf(pipeline.PortKey(s.Port), s.MAC)}
}

// lookUp returns who has an address by the records, and every port that may use it.
func (d Directory) lookUp(addr netip.Addr, self string) (peer Peer, owners []owner) {
	if i := slices.IndexFunc(d.FloatingIPs, func(f transport.FloatingIP) bool { return f.Addr == addr }); i >= 0 {
		return d.behind(d.FloatingIPs[i])
	}
	n, inside := d.networkOf(addr)
	isGateway := func(s transport.Subnet) bool { return s.Gateway == addr }
	if d.Router.ID != "" && (slices.Contains(d.Router.ExternalIPs, addr) || slices.ContainsFunc(n.Subnets, isGateway)) {
		return Peer{Router: d.Router.ID}, nil
	}
	var borrowers []owner
	for _, s := range n.Stations {
		switch {
		case slices.Contains(s.IPs, addr) || addr.IsLinkLocalUnicast() && addr == pipeline.LinkLocal(s.MAC):
			owners = append(owners, ownerOf(n, s))
		case s.Port != self && slices.ContainsFunc(s.Pairs, func(p netip.Prefix) bool { return p.Contains(addr) }):
			borrowers = append(borrowers, ownerOf(n, s))
		}
	}
	slices.SortFunc(borrowers, func(a, b owner) int { return cmp.Compare(a.Port, b.Port) })
	if len(owners) == 1 {
		return owners[0].Peer, append(owners, borrowers...)
	}
	peer.Outside = !inside && len(owners) == 0 && addr.IsGlobalUnicast() && len(n.Subnets) > 0
	if i := slices.IndexFunc(n.Endpoints, func(e transport.Endpoint) bool { return slices.Contains(e.IPs, addr) }); i >= 0 && len(owners) == 0 {
		peer = Peer{Network: n.ID, MAC: n.Endpoints[i].MAC.String(), TunnelAddress: n.Endpoints[i].Peer}
	}
	return peer, append(owners, borrowers...)
}

// networkOf returns the network with a subnet that has addr, or else the port's own.
func (d Directory) networkOf(addr netip.Addr) (_ Network, inSubnet bool) {
	for _, n := range d.Networks {
		if slices.ContainsFunc(n.Subnets, func(s transport.Subnet) bool { return s.CIDR.Contains(addr) }) {
			return n, true
		}
	}
	return d.Networks[0], false
}

func (d Directory) behind(f transport.FloatingIP) (Peer, []owner) {
	for _, n := range d.Networks {
		if i := slices.IndexFunc(n.Stations, func(s transport.Station) bool { return s.Port == f.Port }); i >= 0 {
			o := ownerOf(n, n.Stations[i])
			o.FloatingIP = f.ID
			return o.Peer, []owner{o}
		}
	}
	return Peer{FloatingIP: f.ID}, nil
}
