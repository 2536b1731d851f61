package natskv

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/alloc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Network is one broadcast domain.
type Network struct {
	ID   string                `json:"id"`
	Type transport.NetworkType `json:"type"`
	// PhysicalNetwork is required for vlan and flat networks.
	PhysicalNetwork string `json:"physical_network,omitempty"`
	// SegmentationID is the tunnel key or the VLAN id. Flat and local networks have none. For any other, Apply
	// replaces zero by the stored id, or by a free one.
	SegmentationID int64 `json:"segmentation_id,omitempty"`
	// MTU, if zero on a tunnel network, becomes the largest that fits an underlay of 1,500 bytes.
	MTU int64 `json:"mtu,omitempty"`
	// QoSPolicy applies to the ports that name none.
	QoSPolicy string   `json:"qos_policy,omitempty"`
	Subnets   []Subnet `json:"subnets,omitempty"`
	// Domain turns the built-in DNS on. Each port is then HOSTNAME.DOMAIN.
	Domain string `json:"domain,omitempty"`
	Metadata
}

const (
	maxSubnets = 64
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
			Extensions: []schema.Extension[Network]{metadataExtension[Network](), addressingExtension(), domainExtension()},
			Notes:      networkNotes,
			Needs:      domainNeeds,
			Verify:     verifyNetwork,
			References: func(n Network) []schema.Reference { return schema.Names("qos_policy", KindQoSPolicy, n.QoSPolicy) },
			Claims:     segmentClaims,
			Complete:   completeNetwork,
			Draws:      networkDraws,
			OwnPool:    addressPool,
			Review:     reviewNetwork,
			Scope:      transport.NetworkScope,
			Records:    single(toNetwork),
		},
		list:    func(r *Resources) *[]Network { return &r.Networks },
		columns: []string{"NETWORK", "TYPE", "SEGMENT", "PHYSICAL NETWORK", "MTU", "SUBNETS", "QOS POLICY"},
		row:     networkRow,
		shapes:  networkShapes,
	}
}

// maxSegmentationID returns zero for a type that has no ids.
func maxSegmentationID(t transport.NetworkType) int64 {
	switch t {
	case transport.VXLAN, transport.Geneve:
		return maxVNI
	case transport.GRE:
		return math.MaxUint32
	case transport.VLAN:
		return maxVLAN
	default:
		return 0
	}
}

func checkNetwork(c *schema.Checker, n Network) Network {
	n.Type = lower(n.Type)
	maxSegment := maxSegmentationID(n.Type)
	switch {
	case maxSegment == 0 && n.Type != transport.Flat && n.Type != transport.Local:
		c.Fail("type", "%.40q is not a network type; use vxlan, gre, geneve, vlan, flat or local", n.Type)
		return n
	case maxSegment == 0 && n.SegmentationID != 0:
		c.Fail("segmentation_id", "a %s network has none; remove it", n.Type)
	case maxSegment != 0 && n.SegmentationID == 0 && !c.Declared:
		c.Fail("segmentation_id", "a %s network needs one from 1 to %d", n.Type, maxSegment)
	case n.SegmentationID != 0:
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

func toNetwork(n Network, at schema.Delivery) transport.Network {
	out := transport.Network{
		ID: n.ID, Revision: at.Revision, MTU: narrow[uint16](cmp.Or(n.MTU, tunnelMTU(n.Type))), QoSPolicy: n.QoSPolicy,
		Segment: transport.Segment{Type: n.Type, PhysicalNetwork: n.PhysicalNetwork, ID: narrow[uint32](n.SegmentationID)},
		Router:  at.Router, Domain: at.Note.Domain,
	}
	for _, s := range n.Subnets {
		subnet := transport.Subnet{CIDR: s.CIDR.Prefix, Gateway: s.Gateway, DHCP: isOn(s.DHCP), DNS: s.DNS}
		subnet.Routes, subnet.IPv6Mode = convert(s.Routes, toRoute), at.Note.IPv6Modes[s.CIDR.Prefix]
		out.Subnets = append(out.Subnets, subnet)
	}
	return out
}

func segmentClaims(n Network) []schema.Claim {
	id := strconv.FormatInt(n.SegmentationID, 10)
	value := alloc.Number(narrow[uint32](n.SegmentationID))
	switch {
	case n.Type == transport.Flat:
		return []schema.Claim{{Key: schema.ClaimKey("flat", n.PhysicalNetwork), Field: "physical_network", What: "the untagged segment of " + n.PhysicalNetwork}}
	case n.SegmentationID == 0:
		return nil
	case n.Type == transport.VLAN:
		return []schema.Claim{n.segmentPool().Claim(value, "segmentation_id", "VLAN "+id+" on "+n.PhysicalNetwork)}
	}
	return []schema.Claim{n.segmentPool().Claim(value, "segmentation_id", string(n.Type)+" id "+id)}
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
	return append([]shape.Def{
		shape.Of[Network]("network", "One broadcast domain.", shape.Fields{
			"type":             shape.Enum(transport.VXLAN, transport.GRE, transport.Geneve, transport.VLAN, transport.Flat, transport.Local),
			"physical_network": shape.Use("name"),
			"segmentation_id":  shape.Range(1, math.MaxUint32).Described("Allocated if absent."),
			"mtu":              shape.Range(minMTU, math.MaxUint16).Described("If absent on a tunnel network, one that fits the tunnel."),
			"qos_policy":       {Description: "Applies to the ports that name none."},
			"subnets":          {MaxItems: maxSubnets},
			"domain":           {Type: "string", MaxLength: maxDomain, Description: "Turns the built-in DNS on."},
		},
			shape.Schema{If: ofType(transport.VLAN, transport.Flat), Then: shape.Has("physical_network"), Else: shape.Lacks("physical_network")},
			shape.Schema{If: ofType(transport.Flat, transport.Local), Then: shape.Lacks("segmentation_id")},
			shape.Schema{If: ofType(transport.VLAN), Then: idUpTo(maxVLAN)},
			shape.Schema{If: ofType(transport.VXLAN, transport.Geneve), Then: idUpTo(maxVNI)},
		),
	}, subnetShapes()...)
}
