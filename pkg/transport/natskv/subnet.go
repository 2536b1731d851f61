package natskv

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/alloc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Subnet is an address range of a Network.
type Subnet struct {
	CIDR    Prefix     `json:"cidr"`
	Gateway netip.Addr `json:"gateway,omitzero"`
	// DHCP is true if nil.
	DHCP   *bool        `json:"dhcp,omitempty"`
	DNS    []netip.Addr `json:"dns,omitempty"`
	Routes []Route      `json:"routes,omitempty"`
	// Allocation is where the addresses of ports with AutoIPs come from. If empty, it is the whole subnet.
	Allocation []AddressRange `json:"allocation,omitempty"`
	IPv6Mode   IPv6Mode       `json:"ipv6_mode,omitempty"`
}

// Route is a static route, of a router or for DHCP to hand out.
type Route struct {
	Destination Prefix     `json:"destination"`
	NextHop     netip.Addr `json:"nexthop"`
}

func toRoute(r Route) transport.Route {
	return transport.Route{Destination: r.Destination.Prefix, NextHop: r.NextHop}
}

// AddressRange is the addresses from First to Last.
type AddressRange struct {
	First netip.Addr `json:"first"`
	Last  netip.Addr `json:"last"`
}

// IPv6Mode says how the guests of an IPv6 subnet get their addresses.
type IPv6Mode string

// The modes. With the first two, a guest makes its address from its MAC.
const (
	SLAAC           IPv6Mode = "slaac"
	DHCPv6Stateless IPv6Mode = "dhcpv6-stateless"
	DHCPv6Stateful  IPv6Mode = "dhcpv6-stateful"
)

func (m IPv6Mode) fromMAC() bool { return m == SLAAC || m == DHCPv6Stateless }

const (
	maxDNS         = 16
	maxRoutes      = 32
	maxAllocations = 16
)

// subnetAddressing is the part of a Subnet that is stored in its network's extension "addressing".
type subnetAddressing struct {
	CIDR       Prefix         `json:"cidr"`
	Allocation []AddressRange `json:"allocation,omitempty"`
	IPv6Mode   IPv6Mode       `json:"ipv6_mode,omitempty"`
}

func addressingExtension() schema.Extension[Network] {
	return schema.NewExtension("addressing",
		func(n *Network) (all []subnetAddressing) {
			n.Subnets = slices.Clone(n.Subnets)
			for i, s := range n.Subnets {
				if len(s.Allocation) > 0 || s.IPv6Mode != "" {
					all = append(all, subnetAddressing{s.CIDR, s.Allocation, s.IPv6Mode})
					n.Subnets[i].Allocation, n.Subnets[i].IPv6Mode = nil, ""
				}
			}
			return all
		},
		func(n *Network, all []subnetAddressing) {
			n.Subnets = slices.Clone(n.Subnets)
			for _, a := range all { // A writer that knows only the record may have removed the subnet.
				if i := slices.IndexFunc(n.Subnets, func(s Subnet) bool { return s.CIDR == a.CIDR }); i >= 0 {
					n.Subnets[i].Allocation, n.Subnets[i].IPv6Mode = a.Allocation, a.IPv6Mode
				}
			}
		})
}

func checkSubnet(c *schema.Checker, field string, s Subnet) Subnet {
	s.CIDR = prefixCheck(c)(field+".cidr", s.CIDR)
	sameFamily := func(field string, a netip.Addr) netip.Addr {
		if a.IsValid() && s.CIDR.IsValid() && a.Is4() != s.CIDR.Addr().Is4() {
			c.Fail(field, "%s is not of the IP version of %s", a.WithZone(""), s.CIDR)
		}
		return a
	}
	if s.Gateway.IsValid() {
		s.Gateway = sameFamily(field+".gateway", c.Addr(field+".gateway", s.Gateway))
	}
	s.DHCP = offOrNil(s.DHCP)
	s.DNS = schema.Each(c, field+".dns", s.DNS, maxDNS, c.Addr)
	s.Routes = schema.Each(c, field+".routes", s.Routes, maxRoutes, func(field string, r Route) Route {
		r.Destination = prefixCheck(c)(field+".destination", r.Destination)
		sameFamily(field+".destination", r.Destination.Addr())
		if !r.NextHop.IsUnspecified() { // 0.0.0.0 makes the destination on-link.
			r.NextHop = c.Addr(field+".nexthop", r.NextHop)
		}
		sameFamily(field+".nexthop", r.NextHop)
		return r
	})
	return checkAddressing(c, field, s)
}

func checkAddressing(c *schema.Checker, field string, s Subnet) Subnet {
	s.Allocation = schema.Each(c, field+".allocation", s.Allocation, maxAllocations, func(field string, r AddressRange) AddressRange {
		inside := func(field string, a netip.Addr) netip.Addr {
			if a = c.Addr(field, a); a.IsValid() && s.CIDR.IsValid() && !s.CIDR.Contains(a) {
				c.Fail(field, "%s is outside %s", a.WithZone(""), s.CIDR)
			}
			return a
		}
		if r = (AddressRange{inside(field+".first", r.First), inside(field+".last", r.Last)}); r.Last.IsValid() && r.Last.Less(r.First) {
			c.Fail(field+".last", "%s comes before first, %s", r.Last.WithZone(""), r.First.WithZone(""))
		}
		return r
	})
	switch s.IPv6Mode = lower(s.IPv6Mode); {
	case s.IPv6Mode == "" || !s.CIDR.IsValid():
	case !s.IPv6Mode.fromMAC() && s.IPv6Mode != DHCPv6Stateful:
		c.Fail(field+".ipv6_mode", "%.40q is not a mode; use slaac, dhcpv6-stateless or dhcpv6-stateful", s.IPv6Mode)
	case s.CIDR.Addr().Is4():
		c.Fail(field+".ipv6_mode", "an IPv4 subnet has none; remove it")
	case s.CIDR.Addr().IsMulticast():
		c.Fail(field+".ipv6_mode", "%s is a multicast prefix, in which no guest has an address", s.CIDR)
	case s.IPv6Mode.fromMAC() && s.CIDR.Bits() != 64:
		c.Fail(field+".ipv6_mode", "%s needs a /64, and the subnet is %s", s.IPv6Mode, s.CIDR)
	case s.IPv6Mode.fromMAC() && len(s.Allocation) > 0:
		c.Fail(field+".allocation", "with %s, an address follows from the MAC; remove it", s.IPv6Mode)
	}
	return s
}

// reservedAs says what addr stands for if no guest can have it, such as "broadcast address".
func (s Subnet) reservedAs(addr netip.Addr) string {
	switch whole := alloc.Subnet(s.CIDR.Prefix); {
	case s.CIDR.Addr().BitLen()-s.CIDR.Bits() <= 1: // Both ends of a link between two are hosts.
	case addr == whole.First.Address():
		return "network address"
	case addr == whole.Last.Address() && addr.Is4():
		return "broadcast address"
	}
	return ""
}

// allocatable returns the addresses that ports may be given: unicast ones, but not the ends of the subnet, nor any
// that it names.
func (s Subnet) allocatable() []alloc.Range {
	whole := alloc.Subnet(s.CIDR.Prefix)
	ranges := convert(s.Allocation, func(r AddressRange) alloc.Range {
		return alloc.Range{First: alloc.Address(r.First), Last: alloc.Address(r.Last)}
	})
	if len(ranges) == 0 {
		ranges = []alloc.Range{whole}
	}
	named := slices.Concat([]netip.Addr{s.Gateway}, s.DNS, convert(s.Routes, func(r Route) netip.Addr { return r.NextHop }))
	for _, end := range []netip.Addr{whole.First.Address(), whole.Last.Address()} {
		if s.reservedAs(end) != "" {
			named = append(named, end)
		}
	}
	for _, addr := range named {
		ranges = alloc.Without(ranges, alloc.Address(addr))
	}
	for _, notUnicast := range []string{"0.0.0.0/32", "224.0.0.0/4", "255.255.255.255/32", "::/128", "ff00::/8"} {
		ranges = alloc.WithoutRange(ranges, alloc.Subnet(netip.MustParsePrefix(notUnicast)))
	}
	return ranges
}

func (n Network) subnetOf(addr netip.Addr) (Subnet, bool) {
	for _, s := range n.Subnets {
		if s.CIDR.Contains(addr) {
			return s, true
		}
	}
	return Subnet{}, false
}

func subnetShapes() []shape.Def {
	return []shape.Def{
		shape.Of[Subnet]("subnet", "An address range of a network.", shape.Fields{
			"dns": {MaxItems: maxDNS}, "routes": {MaxItems: maxRoutes},
			"allocation": {MaxItems: maxAllocations, Description: "Where allocated addresses come from. The default is the whole subnet."},
			"ipv6_mode":  shape.Enum(SLAAC, DHCPv6Stateless, DHCPv6Stateful),
		}),
		shape.Of[Route]("route", "A static route.", nil),
		shape.Of[AddressRange]("address_range", "The addresses from first to last.", nil),
	}
}
