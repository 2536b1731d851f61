package neutron

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

type segmentWire struct {
	identity
	Type            transport.NetworkType `json:"network_type"`
	PhysicalNetwork string                `json:"physical_network"`
	Number          uint32                `json:"segmentation_id"`
	Index           int                   `json:"segment_index"`
}

// segment is one of a network's segments. It keeps its identity when its segmentation id changes.
type segment struct {
	transport.Segment
	uuid     string
	revision uint64
}

func (w segmentWire) segment() (segment, error) {
	const maxVLAN, maxVNI = 4094, 1<<24 - 1
	s := transport.Segment{Type: w.Type, PhysicalNetwork: w.PhysicalNetwork, ID: w.Number}
	var fits bool
	switch w.Type {
	case transport.VXLAN, transport.Geneve:
		fits = w.Number <= maxVNI
	case transport.VLAN:
		fits = w.Number >= 1 && w.Number <= maxVLAN
	case transport.GRE, transport.Flat, transport.Local:
		fits = true
	default:
		return segment{}, fmt.Errorf("network type %.40q is not supported", w.Type)
	}
	if !fits {
		return segment{}, fmt.Errorf("%d is not a %s segmentation id", w.Number, w.Type)
	}
	return segment{Segment: s, uuid: w.ID, revision: w.Revision}, nil
}

type networkWire struct {
	identity
	MTU      int                      `json:"mtu"`
	Policy   string                   `json:"qos_policy_id"`
	Segments []versioned[segmentWire] `json:"segments"`
}

type network struct {
	meta
	mtu    uint16
	policy string
	// segments are those of a supported type, in the server's order.
	segments []segment
}

func newNetwork(w *versioned[networkWire]) (*network, error) {
	d := &w.Data
	m, err := newMeta(resNetwork, w.Name, w.Version, d.identity)
	if err != nil {
		return nil, err
	}
	if d.Segments == nil {
		return nil, incomplete(&m, "segments")
	}
	n := &network{meta: m, policy: d.Policy, mtu: uint16(min(max(d.MTU, 0), math.MaxUint16))}
	slices.SortStableFunc(d.Segments, func(a, b versioned[segmentWire]) int {
		return cmp.Compare(a.Data.Index, b.Data.Index)
	})
	for _, wire := range d.Segments {
		if s, err := wire.Data.segment(); err == nil {
			n.segments = append(n.segments, s)
		}
	}
	return n, nil
}

func (n *network) queries(string) []query { return []query{{networkByID, n.id}} }

type dnsWire struct {
	Address string `json:"address"`
	Order   int    `json:"order"`
}

type subnetWire struct {
	identity
	Network string               `json:"network_id"`
	CIDR    string               `json:"cidr"`
	Gateway string               `json:"gateway_ip"`
	DHCP    bool                 `json:"enable_dhcp"`
	DNS     []versioned[dnsWire] `json:"dns_nameservers"`
	Routes  []versioned[struct {
		Destination string `json:"destination"`
		NextHop     string `json:"nexthop"`
	}] `json:"host_routes"`
}

type subnet struct {
	meta
	network string
	record  transport.Subnet
}

// newSubnet leaves out a gateway, name server or route that it cannot read: none of them bears on isolation.
func newSubnet(w *versioned[subnetWire]) (*subnet, error) {
	d := &w.Data
	m, err := newMeta(resSubnet, w.Name, w.Version, d.identity)
	if err != nil {
		return nil, err
	}
	if d.Network == "" || d.CIDR == "" {
		return nil, incomplete(&m, "network_id", "cidr")
	}
	s := &subnet{meta: m, network: d.Network, record: transport.Subnet{DHCP: d.DHCP}}
	if s.record.CIDR, err = parsePrefix(d.CIDR); err != nil {
		s.setProblem("cidr: %v", err)
	}
	if gateway, err := parseAddr(d.Gateway); err == nil {
		s.record.Gateway = gateway
	}
	slices.SortStableFunc(d.DNS, func(a, b versioned[dnsWire]) int { return cmp.Compare(a.Data.Order, b.Data.Order) })
	for _, dns := range d.DNS {
		if addr, err := parseAddr(dns.Data.Address); err == nil {
			s.record.DNS = append(s.record.DNS, addr)
		}
	}
	for _, route := range d.Routes {
		destination, badDestination := parsePrefix(route.Data.Destination)
		nextHop, badNextHop := parseAddr(route.Data.NextHop)
		if badDestination == nil && badNextHop == nil {
			s.record.Routes = append(s.record.Routes, transport.Route{Destination: destination, NextHop: nextHop})
		}
	}
	return s, nil
}

func (s *subnet) queries(string) []query { return []query{{subnetsOfNetwork, s.network}} }
