package natskv

import (
	"math"
	"net/netip"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/shape"
)

// Network is one broadcast domain.
type Network struct {
	ID   string                `json:"id"`
	Type transport.NetworkType `json:"type"`
	// PhysicalNetwork is required for vlan and flat networks.
	PhysicalNetwork string `json:"physical_network,omitempty"`
	// SegmentationID is the tunnel key or the VLAN id. Flat and local networks have none.
	SegmentationID int64 `json:"segmentation_id,omitempty"`
	MTU            int64 `json:"mtu,omitempty"`
	// QoSPolicy applies to the ports that name none.
	QoSPolicy string   `json:"qos_policy,omitempty"`
	Subnets   []Subnet `json:"subnets,omitempty"`
}

// Subnet is an address range of a Network.
type Subnet struct {
	CIDR    Prefix     `json:"cidr"`
	Gateway netip.Addr `json:"gateway,omitzero"`
	// DHCP is true if nil.
	DHCP   *bool        `json:"dhcp,omitempty"`
	DNS    []netip.Addr `json:"dns,omitempty"`
	Routes []Route      `json:"routes,omitempty"`
}

// Route is a static route that DHCP hands out.
type Route struct {
	Destination Prefix     `json:"destination"`
	NextHop     netip.Addr `json:"nexthop"`
}

const (
	maxSubnets = 64
	maxDNS     = 16
	maxRoutes  = 32
	maxVLAN    = 4094
	maxVNI     = 1<<24 - 1
	minMTU     = 68
)

func networkKind() kind {
	return &descriptor[Network]{
		Descriptor: schema.Descriptor[Network]{
			Kind:       schema.Kind(KindNetwork),
			ID:         func(n Network) string { return n.ID },
			Check:      checkNetwork,
			References: func(n Network) []schema.Reference { return schema.Names("qos_policy", KindQoSPolicy, n.QoSPolicy) },
			Claims:     segmentClaims,
			Scope:      transport.NetworkScope,
			Records:    single(toNetwork),
		},
		list:    func(r *Resources) *[]Network { return &r.Networks },
		columns: []string{"NETWORK", "TYPE", "SEGMENT", "PHYSICAL NETWORK", "MTU", "SUBNETS", "QOS POLICY"},
		row:     networkRow,
		shapes:  networkShapes,
	}
}

func checkNetwork(c *schema.Checker, n Network) Network {
	n.Type = lower(n.Type)
	var maxSegment int64
	switch n.Type {
	case transport.VXLAN, transport.Geneve:
		maxSegment = maxVNI
	case transport.GRE:
		maxSegment = math.MaxUint32
	case transport.VLAN:
		maxSegment = maxVLAN
	case transport.Flat, transport.Local:
	default:
		c.Fail("type", "%.40q is not a network type; use vxlan, gre, geneve, vlan, flat or local", n.Type)
		return n
	}
	switch {
	case maxSegment == 0 && n.SegmentationID != 0:
		c.Fail("segmentation_id", "a %s network has none; remove it", n.Type)
	case maxSegment != 0 && n.SegmentationID == 0:
		c.Fail("segmentation_id", "a %s network needs one from 1 to %d", n.Type, maxSegment)
	case maxSegment != 0:
		c.Between("segmentation_id", n.SegmentationID, 1, maxSegment)
	}
	if n.Type == transport.VLAN || n.Type == transport.Flat {
		c.Name("physical_network", n.PhysicalNetwork)
	} else if n.PhysicalNetwork != "" {
		c.Fail("physical_network", "a %s network has none; remove it", n.Type)
	}
	if n.MTU != 0 {
		c.Between("mtu", n.MTU, minMTU, math.MaxUint16)
	}
	c.OptionalID("qos_policy", n.QoSPolicy)
	n.Subnets = schema.Each(c, "subnets", n.Subnets, maxSubnets, func(field string, s Subnet) Subnet { return checkSubnet(c, field, s) })
	for i, s := range n.Subnets {
		if j := slices.IndexFunc(n.Subnets[:i], func(o Subnet) bool { return o.CIDR.Overlaps(s.CIDR.Prefix) }); j >= 0 {
			c.Fail(schema.Element("subnets", i)+".cidr", "%s overlaps %s", s.CIDR, n.Subnets[j].CIDR)
		}
	}
	return n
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
	return s
}

func toNetwork(n Network, at schema.Delivery) transport.Network {
	out := transport.Network{
		ID: n.ID, Revision: at.Revision, MTU: narrow[uint16](n.MTU), QoSPolicy: n.QoSPolicy,
		Segment: transport.Segment{Type: n.Type, PhysicalNetwork: n.PhysicalNetwork, ID: narrow[uint32](n.SegmentationID)},
	}
	for _, s := range n.Subnets {
		subnet := transport.Subnet{CIDR: s.CIDR.Prefix, Gateway: s.Gateway, DHCP: isOn(s.DHCP), DNS: s.DNS}
		for _, r := range s.Routes {
			subnet.Routes = append(subnet.Routes, transport.Route{Destination: r.Destination.Prefix, NextHop: r.NextHop})
		}
		out.Subnets = append(out.Subnets, subnet)
	}
	return out
}

func segmentClaims(n Network) []schema.Claim {
	id := strconv.FormatInt(n.SegmentationID, 10)
	claim := schema.Claim{Field: "segmentation_id"}
	switch {
	case n.Type.IsTunnel():
		claim.Key, claim.What = schema.ClaimKey(string(n.Type), id), string(n.Type)+" id "+id
	case n.Type == transport.VLAN:
		claim.Key, claim.What = schema.ClaimKey("vlan", n.PhysicalNetwork, id), "VLAN "+id+" on "+n.PhysicalNetwork
	case n.Type == transport.Flat:
		claim.Key, claim.What = schema.ClaimKey("flat", n.PhysicalNetwork), "the untagged segment of "+n.PhysicalNetwork
		claim.Field = "physical_network"
	default:
		return nil
	}
	return []schema.Claim{claim}
}

func networkRow(n Network) []string {
	var cidrs []Prefix
	for _, s := range n.Subnets {
		cidrs = append(cidrs, s.CIDR)
	}
	return []string{
		n.ID, string(n.Type), cell.Amount(n.SegmentationID, ""), n.PhysicalNetwork, cell.Amount(n.MTU, ""), cell.List(cidrs), n.QoSPolicy,
	}
}

func networkShapes() []shape.Def {
	ofType := func(types ...any) *shape.Schema { return shape.Where("type", shape.Enum(types...)) }
	idUpTo := func(limit int64) *shape.Schema { return shape.Where("segmentation_id", shape.Range(1, limit)) }
	return []shape.Def{
		shape.Of[Network]("network", "One broadcast domain.", shape.Fields{
			"type":             shape.Enum(transport.VXLAN, transport.GRE, transport.Geneve, transport.VLAN, transport.Flat, transport.Local),
			"physical_network": shape.Use("name"),
			"segmentation_id":  shape.Range(1, math.MaxUint32),
			"mtu":              shape.Range(minMTU, math.MaxUint16),
			"qos_policy":       {Description: "Applies to the ports that name none."},
			"subnets":          {MaxItems: maxSubnets},
		},
			shape.Schema{If: ofType(transport.VLAN, transport.Flat), Then: shape.Has("physical_network"), Else: shape.Lacks("physical_network")},
			shape.Schema{If: ofType(transport.Flat, transport.Local), Then: shape.Lacks("segmentation_id"), Else: shape.Has("segmentation_id")},
			shape.Schema{If: ofType(transport.VLAN), Then: idUpTo(maxVLAN)},
			shape.Schema{If: ofType(transport.VXLAN, transport.Geneve), Then: idUpTo(maxVNI)},
		),
		shape.Of[Subnet]("subnet", "An address range of a network.", shape.Fields{"dns": {MaxItems: maxDNS}, "routes": {MaxItems: maxRoutes}}),
		shape.Of[Route]("route", "A route that DHCP hands out.", nil),
	}
}
