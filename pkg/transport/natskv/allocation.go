package natskv

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/alloc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// firstAllocatedVLAN leaves out VLAN 1, which most switches carry untagged and use for their own management.
const firstAllocatedVLAN = 2

func addressPool(network string) schema.Pool { return schema.AddressPool("ip", network) }

func (n Network) segmentPool() schema.Pool {
	if n.Type == transport.VLAN {
		return schema.NumberPool("vlan", n.PhysicalNetwork)
	}
	return schema.NumberPool(string(n.Type))
}

func networkDraws(n Network) []schema.Pool {
	if n.SegmentationID != 0 || maxSegmentationID(n.Type) == 0 {
		return nil
	}
	return []schema.Pool{n.segmentPool()}
}

// completeNetwork gives a network its segmentation id and its MTU.
func completeNetwork(env schema.Planning, n Network, stored *Network) Network {
	// A network that was stored without an MTU stays so: hosts use the same default, and applying it again changes nothing.
	if n.MTU == 0 && (stored == nil || stored.MTU != 0) {
		n.MTU = tunnelMTU(n.Type)
	}
	switch {
	case len(networkDraws(n)) == 0:
	case stored != nil && stored.segmentPool() == n.segmentPool():
		n.SegmentationID = stored.SegmentationID
	default:
		ids := alloc.Range{First: alloc.Number(1), Last: alloc.Number(narrow[uint32](maxSegmentationID(n.Type)))}
		cause := fmt.Sprintf("every %s id is in use", n.Type)
		if n.Type == transport.VLAN {
			ids.First, cause = alloc.Number(firstAllocatedVLAN), "every VLAN of "+n.PhysicalNetwork+" is in use"
		}
		id, _ := env.Allocate(n.segmentPool(), []alloc.Range{ids}, "segmentation_id", cause+"; delete a network")
		n.SegmentationID = int64(id.Number())
	}
	return n
}

// tunnelMTU returns the largest MTU that a tunnel carries over Ethernet of 1,500 bytes and either IP version, or zero for
// a network that has no tunnels.
func tunnelMTU(t transport.NetworkType) int64 {
	const underlay, ipv6Header, ethernet, udpTunnel, greWithKey = 1500, 40, 14, 8 + 8, 8
	switch {
	case t == transport.GRE:
		return underlay - ipv6Header - greWithKey - ethernet
	case t.IsTunnel():
		return underlay - ipv6Header - udpTunnel - ethernet
	}
	return 0
}

func portDraws(p Port) []schema.Pool {
	if !p.AutoIPs {
		return nil
	}
	return []schema.Pool{addressPool(p.Network)}
}

// completePort gives a port its MAC and its addresses. It keeps those that are stored, while they fit its network.
func completePort(env schema.Planning, p Port, stored *Port) Port {
	switch {
	case !p.MAC.IsZero():
	case stored != nil:
		p.MAC = stored.MAC
	default:
		p.MAC = inet.RandomMAC()
	}
	network, known := finalNetwork(env, p.Network)
	if !p.AutoIPs || !known {
		return p
	}
	p.AutoIPs = false
	if stored != nil && stored.Network == p.Network {
		for _, addr := range stored.IPs {
			s, inSubnet := network.subnetOf(addr)
			ofFormerMAC := s.IPv6Mode.fromMAC() && p.MAC != stored.MAC && addr == slaacAddress(s, stored.MAC)
			if inSubnet && !ofFormerMAC {
				p.IPs = append(p.IPs, addr)
			}
		}
	}
	p.IPs = withAddress(env, p.IPs, network, ipv4)
	for _, s := range network.Subnets { // The guest will take one in each, and would be stopped as a spoofer.
		if s.IPv6Mode.fromMAC() && !slices.Contains(p.IPs, slaacAddress(s, p.MAC)) && len(p.IPs) < maxPortIPs {
			p.IPs = append(p.IPs, slaacAddress(s, p.MAC))
		}
	}
	p.IPs = withAddress(env, p.IPs, network, ipv6)
	return p
}

// family is a version of IP.
type family string

const ipv4, ipv6 family = "IPv4", "IPv6"

func (f family) has(a netip.Addr) bool { return a.Is4() == (f == ipv4) }

// withAddress adds an address of a family, unless there is one already or the network has no such subnet.
func withAddress(env schema.Planning, have []netip.Addr, n Network, of family) []netip.Addr {
	if len(have) == maxPortIPs || slices.ContainsFunc(have, of.has) {
		return have
	}
	if addr := freeAddress(env, n, "ips", of); addr.IsValid() {
		return append(have, addr)
	}
	return have
}

// freeAddress allocates an address for a field. It is invalid if the network has no subnet of the family.
func freeAddress(env schema.Planning, n Network, field string, of family) netip.Addr {
	subnets := slices.DeleteFunc(slices.Clone(n.Subnets), func(s Subnet) bool { return !of.has(s.CIDR.Addr()) })
	if len(subnets) == 0 {
		return netip.Addr{}
	}
	cause := fmt.Sprintf("network %s has no free %s address; widen its allocation, add a subnet or delete a port", n.ID, of)
	if v, ok := env.Allocate(addressPool(n.ID), slices.Concat(convert(subnets, Subnet.allocatable)...), field, cause); ok {
		return v.Address()
	}
	return netip.Addr{}
}

// slaacAddress returns the address that a guest makes from its MAC, by modified EUI-64.
func slaacAddress(s Subnet, mac transport.MAC) netip.Addr {
	addr := s.CIDR.Addr().As16()
	copy(addr[8:], []byte{mac[0] ^ 0x02, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
	return netip.AddrFrom16(addr)
}
