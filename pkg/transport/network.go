package transport

import "net/netip"

// NetworkType says how a network's frames travel between hosts.
type NetworkType string

// The types of network.
const (
	VXLAN  NetworkType = "vxlan"
	GRE    NetworkType = "gre"
	Geneve NetworkType = "geneve"
	VLAN   NetworkType = "vlan"
	Flat   NetworkType = "flat"
	Local  NetworkType = "local"
)

// IsTunnel reports whether frames of this type are encapsulated.
func (t NetworkType) IsTunnel() bool { return t == VXLAN || t == GRE || t == Geneve }

// Segment is a network's identity on the wire.
type Segment struct {
	Type NetworkType
	// PhysicalNetwork is set for VLAN and Flat.
	PhysicalNetwork string
	// ID is the tunnel key or the VLAN id, and zero for Flat and Local.
	ID uint32
}

// Network is one broadcast domain.
type Network struct {
	ID       string
	Revision uint64
	Segment  Segment
	// MTU is zero if it is not known.
	MTU uint16
	// QoSPolicy applies to the ports that name none.
	QoSPolicy string
	// Subnets are needed only for DHCP and routing.
	Subnets []Subnet
	// Router is the ID of the Router that has the subnets' gateway addresses, if any.
	Router string `json:",omitempty"`
	// Domain, if set, is where the agent's resolver has the names of the network's ports.
	Domain string `json:",omitempty"`
	// Withheld says why the segment may not carry the network's frames yet, such as a host that still uses it for
	// another network. Meanwhile the network's ports reach only each other on one host, and are reported waiting.
	Withheld string
}

// Subnet is an address range of a Network.
type Subnet struct {
	CIDR netip.Prefix
	// Gateway is invalid if there is none.
	Gateway netip.Addr
	DHCP    bool
	DNS     []netip.Addr
	Routes  []Route
	// RouterMAC is the address of the subnet's distributed router, or zero.
	RouterMAC MAC
	// IPv6Mode is what the network's Router advertises for the subnet. With none, it advertises nothing.
	IPv6Mode IPv6Mode `json:",omitempty"`
}

// IPv6Mode says how the guests of an IPv6 subnet get their addresses.
type IPv6Mode string

// The modes. With the first two, a guest makes its address from its MAC.
const (
	SLAAC           IPv6Mode = "slaac"
	DHCPv6Stateless IPv6Mode = "dhcpv6-stateless"
	DHCPv6Stateful  IPv6Mode = "dhcpv6-stateful"
)

// Route is a static route, of a Router or for DHCP to hand out.
type Route struct {
	Destination netip.Prefix
	NextHop     netip.Addr
}

// Endpoint is a MAC on another host.
type Endpoint struct {
	MAC MAC
	// IPs are the addresses that the ARP responder may answer for.
	IPs []netip.Addr
	// Peer is the tunnel address of its host.
	Peer netip.Addr
	// Target is the tunnel address of the host that its port is migrating to, if it is. Both hosts then get its frames.
	Target netip.Addr
	// Movable says that the MAC may really be anywhere, because its port has no port security. Peer is then only where
	// to send until the MAC is seen, and the ARP responder does not answer for it.
	Movable bool
	// Borrowable has the further IPv4 addresses that its port may hold: see BorrowableBy. The ARP responder does not
	// answer for them, whichever port has them in its record.
	Borrowable []netip.Prefix
}

// BorrowableBy returns the IPv4 addresses that a port may hold besides its own: those of its address pairs, or
// without port security all.
func BorrowableBy(p Port) []netip.Prefix {
	if !p.PortSecurity && !p.Pinned {
		return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)}
	}
	var prefixes []netip.Prefix
	for _, pair := range p.AddressPairs {
		if pair.Prefix.Addr().Is4() {
			prefixes = append(prefixes, pair.Prefix)
		}
	}
	return prefixes
}

// Move says that a MAC is migrating to another host. Its frames go there from the moment that it is seen there, and
// until then where its Endpoint says.
type Move struct {
	MAC MAC
	// To is the tunnel address of that host, which is also a Peer of the network.
	To netip.Addr
	// Revision differs with each move.
	Revision uint64
}

// Peer is the tunnel address of another host. A network's tunnelled frames are accepted only from the Peers of its
// EndpointsScope, and from those of the HostScope.
type Peer struct {
	Addr netip.Addr
}

// RouterMAC is the source address under which one host's distributed routers send frames to other hosts.
type RouterMAC struct {
	MAC MAC
	// Local marks this host's own.
	Local bool
}

// Key implements Record.
func (n Network) Key() string { return n.ID }

// Key implements Record.
func (e Endpoint) Key() string { return "endpoint/" + e.MAC.String() }

// Key implements Record.
func (m Move) Key() string { return "move/" + m.MAC.String() }

// Key implements Record.
func (p Peer) Key() string { return "peer/" + p.Addr.String() }

// Key implements Record.
func (r RouterMAC) Key() string {
	if r.Local {
		return "router/local"
	}
	return "router/" + r.MAC.String()
}

func (Network) record()   {}
func (Endpoint) record()  {}
func (Move) record()      {}
func (Peer) record()      {}
func (RouterMAC) record() {}
