package transport

import "net/netip"

// Router joins networks. Every host that has a port on one of them routes for it.
type Router struct {
	ID       string
	Revision uint64
	Networks []string
	Routes   []Route
	// External is the provider network that leads outside, if any.
	External string
	// ExternalIPs has at most one address of each family. IPv4 leaves from its address, and IPv6 is not translated.
	ExternalIPs []netip.Addr
	// Hosts are the gateway hosts. The first that is live has the ExternalIPs.
	Hosts []string
}

// Gateway says that this host is among the Hosts of a Router.
type Gateway struct {
	Router string
}

// FloatingIP is an address of a router's external network that stands for one of a port's.
type FloatingIP struct {
	ID   string
	Addr netip.Addr
	Port string
	// Fixed is the port's address. If the port no longer has it, its first IPv4 address counts.
	Fixed netip.Addr
}

// Station is a port as routers and resolvers know it, wherever it is.
type Station struct {
	Port string
	// Host is empty for a port that only reserves its addresses.
	Host     string
	Hostname string
	MAC      MAC
	IPs      []netip.Addr
	// Unsecured says that the port has no port security, and Pairs has the prefixes of its address pairs.
	Unsecured bool
	Pairs     []netip.Prefix
}

// Outlet is a host that has a bridge on a physical network.
type Outlet struct {
	Host string
}

// Key implements Record.
func (r Router) Key() string { return r.ID }

// Key implements Record.
func (g Gateway) Key() string { return "gateway/" + g.Router }

// Key implements Record.
func (f FloatingIP) Key() string { return f.ID }

// Key implements Record.
func (s Station) Key() string { return s.Port }

// Key implements Record.
func (o Outlet) Key() string { return o.Host }

func (Router) record()     {}
func (Gateway) record()    {}
func (FloatingIP) record() {}
func (Station) record()    {}
func (Outlet) record()     {}
