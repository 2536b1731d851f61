package natskv

import (
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// reviewPort warns of addresses with which a guest is unlikely to work. A network without subnets says nothing of them.
func reviewPort(env schema.Planning, p Port, _ *Port) {
	network, _ := finalNetwork(env, p.Network)
	onlyOwnIPs := isOn(p.PortSecurity) && len(p.AllowedAddressPairs) == 0
	for i, addr := range p.IPs {
		switch s, inSubnet := network.subnetOf(addr); {
		case len(network.Subnets) == 0 || addr.Is6() && addr.IsLinkLocalUnicast():
		case !inSubnet:
			env.Warn(schema.Element("ips", i), "%s is outside every subnet of network %s, so DHCP will not offer it", addr, network.ID)
		case s.reservedAs(addr) != "":
			env.Warn(schema.Element("ips", i), "%s is the %s of %s", addr, s.reservedAs(addr), s.CIDR)
		case onlyOwnIPs && addr == s.Gateway:
			env.Warn(schema.Element("ips", i), "%s is the gateway of %s, but port security keeps this port from routing", addr, s.CIDR)
		case onlyOwnIPs && s.IPv6Mode.fromMAC() && !slices.Contains(p.IPs, slaacAddress(s, p.MAC)):
			env.Warn(schema.Element("ips", i), "in %s the guest makes itself %s, which port security drops; add that, or use ips: auto",
				s.CIDR, slaacAddress(s, p.MAC))
		}
	}
}

func reviewNetwork(env schema.Planning, n Network, stored *Network) {
	for i, s := range n.Subnets {
		switch field := schema.Element("subnets", i) + ".gateway"; {
		case !s.Gateway.IsValid() || s.Gateway.Is6() && s.Gateway.IsLinkLocalUnicast():
		case !s.CIDR.Contains(s.Gateway):
			env.Warn(field, "%s is outside its subnet %s", s.Gateway, s.CIDR)
		case s.Gateway.Is4() && s.reservedAs(s.Gateway) != "": // An IPv6 router answers at the first address too.
			env.Warn(field, "%s is the %s of %s", s.Gateway, s.reservedAs(s.Gateway), s.CIDR)
		}
	}
	if stored != nil && (len(stored.Subnets) == 0 && len(n.Subnets) > 0 || !coversAll(n.Subnets, stored.Subnets)) {
		warnOfStranded(env, n, *stored)
	}
}

func coversAll(subnets, former []Subnet) bool {
	return !slices.ContainsFunc(former, func(old Subnet) bool {
		return !slices.ContainsFunc(subnets, func(s Subnet) bool { return s.CIDR.Overlaps(old.CIDR.Prefix) && s.CIDR.Bits() <= old.CIDR.Bits() })
	})
}

// warnOfStranded names the stored ports that a change of subnets leaves with an address outside them.
func warnOfStranded(env schema.Planning, n, stored Network) {
	var stranded []schema.Ref
	for port, shared := range env.Users(schema.KindPort) {
		for _, record := range shared.Records {
			endpoint, _ := record.(transport.Endpoint)
			for _, addr := range endpoint.IPs {
				_, was := stored.subnetOf(addr)
				if _, is := n.subnetOf(addr); !is && (was || len(stored.Subnets) == 0) {
					stranded = append(stranded, port)
					break
				}
			}
		}
	}
	slices.SortFunc(stranded, func(a, b schema.Ref) int { return strings.Compare(a.ID, b.ID) })
	if len(stranded) > 0 {
		env.Warn("subnets", "this leaves addresses outside every subnet, where DHCP will not renew them: %s", schema.FirstFew(stranded, ", "))
	}
}
