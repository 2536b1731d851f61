package natskv

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The limits keep every record under maxRecordBytes, and every resource's keys within one atomic batch.
const (
	maxFaults        = 100
	maxSubnets       = 64
	maxDNS           = 16
	maxRoutes        = 32
	maxRules         = 2000
	maxRemotes       = 256
	maxAddresses     = 10000
	maxPortIPs       = 64
	maxPortGroups    = 64
	maxAddressPairs  = 256
	maxHostNetworks  = 256
	maxSubports      = 400
	maxRecordBytes   = 512 << 10
	maxVLAN          = 4094
	maxVNI           = 1<<24 - 1
	ethertypeIPv4    = "IPv4"
	ethertypeIPv6    = "IPv6"
	causeNotGiven    = "is required"
	causeListedTwice = "%s is listed twice"
)

// checker collects the faults of resources, while it copies them into their canonical form: enumerations in one
// letter case, prefixes without host bits, and defaults left out.
type checker struct {
	at     item
	faults []FieldError
}

func (c *checker) fail(field, format string, args ...any) {
	if len(c.faults) < maxFaults {
		ref := c.at.ref()
		c.faults = append(c.faults, FieldError{ref.Kind, c.at.index, ref.ID, field, fmt.Sprintf(format, args...)})
	}
}

func (c *checker) err() error {
	if len(c.faults) == 0 {
		return nil
	}
	return &ValidationError{c.faults}
}

// canonical checks all that can be told from the resource alone. It leaves the caller's slices as they are.
func (c *checker) canonical(it item) resource {
	c.at = it
	if ref := it.ref(); ref.Kind == KindHost {
		c.hostName("id", ref.ID)
	} else {
		c.id("id", ref.ID)
	}
	switch r := it.resource.(type) {
	case Network:
		return c.network(r)
	case AddressGroup:
		r.Addresses = each(c, "addresses", r.Addresses, maxAddresses, c.prefix)
		return r
	case SecurityGroup:
		return c.securityGroup(r)
	case QoSPolicy:
		return c.qosPolicy(r)
	case Host:
		r.TunnelIP = c.addr("tunnel_ip", r.TunnelIP)
		r.Networks = distinct(c, "networks", each(c, "networks", r.Networks, maxHostNetworks, c.id))
		return r
	case Port:
		return c.port(r)
	case Trunk:
		return c.trunk(r)
	}
	return it.resource
}

func element(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

// each checks a list's length and its elements, and returns their canonical forms.
func each[T any](c *checker, field string, list []T, limit int, check func(string, T) T) []T {
	if len(list) > limit {
		c.fail(field, "has %d entries; the limit is %d", len(list), limit)
		return nil
	}
	var out []T
	for i, v := range list {
		out = append(out, check(element(field, i), v))
	}
	return out
}

func distinct[T comparable](c *checker, field string, list []T) []T {
	for i, v := range list {
		if slices.Contains(list[:i], v) {
			c.fail(element(field, i), causeListedTwice, fmt.Sprintf("%.64q", fmt.Sprint(v)))
		}
	}
	return list
}

func lower[S ~string](s S) S { return S(strings.ToLower(strings.TrimSpace(string(s)))) }

// offOrNil drops a flag that says what the default does.
func offOrNil(flag *bool) *bool {
	if isOn(flag) {
		return nil
	}
	return new(false)
}

func (c *checker) id(field, id string) string {
	if id == "" {
		c.fail(field, causeNotGiven)
	} else if !isID(id) {
		c.fail(field, "%.64q is not safe in a NATS subject; use up to %d letters, digits, '-' and '_'", id, maxIDLength)
	}
	return id
}

func (c *checker) optionalID(field, id string) {
	if id != "" {
		c.id(field, id)
	}
}

func (c *checker) hostName(field, name string) {
	if name == "" {
		c.fail(field, causeNotGiven)
	} else if !isHostName(name) {
		c.fail(field, "%.64q is not safe in a NATS subject; use up to %d letters, digits, '-', '_' and '.'",
			name, maxHostNameLength)
	}
}

func (c *checker) between(field string, v, low, high int64) {
	if v < low || v > high {
		c.fail(field, "%d is out of range; use %d to %d", v, low, high)
	}
}

func (c *checker) addr(field string, a netip.Addr) netip.Addr {
	a = a.Unmap()
	switch {
	case !a.IsValid():
		c.fail(field, causeNotGiven)
	case a.Zone() != "":
		c.fail(field, "%.64q has a zone; leave out the part from %%", a)
	case a.IsMulticast() || a.IsUnspecified() || a == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		c.fail(field, "%s is not a unicast address", a)
	}
	return a
}

func (c *checker) prefix(field string, p Prefix) Prefix {
	if !p.IsValid() {
		c.fail(field, causeNotGiven)
	} else if p.Addr().Is4In6() {
		c.fail(field, "%s is an IPv4 range in IPv6 form; write it as IPv4", p)
	}
	return Prefix{p.Masked()}
}

func (c *checker) unicast(field string, mac transport.MAC) {
	if mac.IsMulticast() {
		c.fail(field, "%s is a multicast address; the first octet must be even", mac)
	}
}

func (c *checker) network(n Network) Network {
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
		c.fail("type", "%.40q is not a network type; use vxlan, gre, geneve, vlan, flat or local", n.Type)
		return n
	}
	switch {
	case maxSegment == 0 && n.SegmentationID != 0:
		c.fail("segmentation_id", "a %s network has none; remove it", n.Type)
	case maxSegment != 0 && n.SegmentationID == 0:
		c.fail("segmentation_id", "a %s network needs one from 1 to %d", n.Type, maxSegment)
	case maxSegment != 0:
		c.between("segmentation_id", n.SegmentationID, 1, maxSegment)
	}
	if n.Type == transport.VLAN || n.Type == transport.Flat {
		c.hostName("physical_network", n.PhysicalNetwork)
	} else if n.PhysicalNetwork != "" {
		c.fail("physical_network", "a %s network has none; remove it", n.Type)
	}
	if n.MTU != 0 {
		c.between("mtu", n.MTU, 68, math.MaxUint16)
	}
	c.optionalID("qos_policy", n.QoSPolicy)
	n.Subnets = each(c, "subnets", n.Subnets, maxSubnets, c.subnet)
	for i, s := range n.Subnets {
		if j := slices.IndexFunc(n.Subnets[:i], func(o Subnet) bool { return o.CIDR.Overlaps(s.CIDR.Prefix) }); j >= 0 {
			c.fail(element("subnets", i)+".cidr", "%s overlaps %s", s.CIDR, n.Subnets[j].CIDR)
		}
	}
	return n
}

func (c *checker) subnet(field string, s Subnet) Subnet {
	s.CIDR = c.prefix(field+".cidr", s.CIDR)
	sameFamily := func(field string, a netip.Addr) netip.Addr {
		if a.IsValid() && s.CIDR.IsValid() && a.Is4() != s.CIDR.Addr().Is4() {
			c.fail(field, "%s is not of the IP version of %s", a.WithZone(""), s.CIDR)
		}
		return a
	}
	if s.Gateway.IsValid() {
		s.Gateway = sameFamily(field+".gateway", c.addr(field+".gateway", s.Gateway))
	}
	s.DHCP = offOrNil(s.DHCP)
	s.DNS = each(c, field+".dns", s.DNS, maxDNS, c.addr)
	s.Routes = each(c, field+".routes", s.Routes, maxRoutes, func(field string, r Route) Route {
		r.Destination = c.prefix(field+".destination", r.Destination)
		sameFamily(field+".destination", r.Destination.Addr())
		if !r.NextHop.IsUnspecified() { // 0.0.0.0 makes the destination on-link.
			r.NextHop = c.addr(field+".nexthop", r.NextHop)
		}
		sameFamily(field+".nexthop", r.NextHop)
		return r
	})
	return s
}

func (c *checker) securityGroup(g SecurityGroup) SecurityGroup {
	g.Stateful = offOrNil(g.Stateful)
	g.Rules = each(c, "rules", g.Rules, maxRules, c.rule)
	remotes := map[Ref]bool{}
	for _, u := range references(g) {
		remotes[u.to] = true
	}
	if len(remotes) > maxRemotes {
		c.fail("rules", "name %d other groups; the limit is %d", len(remotes), maxRemotes)
	}
	return g
}

func (c *checker) rule(field string, r Rule) Rule {
	c.optionalID(field+".id", r.ID)
	if r.Direction = lower(r.Direction); r.Direction != transport.Ingress && r.Direction != transport.Egress {
		c.fail(field+".direction", "%.40q is not a direction; use ingress or egress", r.Direction)
	}
	r.Protocol = lower(r.Protocol)
	protocol, known := r.Protocol.number()
	if known {
		c.portRange(field, r, protocol)
	} else {
		c.fail(field+".protocol", "%.40q is not a protocol; use a name such as tcp, udp or icmp, or 0 to 255", r.Protocol)
	}
	c.optionalID(field+".remote_group", r.RemoteGroup)
	c.optionalID(field+".remote_address_group", r.RemoteAddressGroup)
	const oneRemote = "a rule takes only one of remote_ip_prefix, remote_group and remote_address_group"
	if r.RemoteAddressGroup != "" && (r.RemoteGroup != "" || r.RemoteIPPrefix.IsValid()) {
		c.fail(field+".remote_address_group", oneRemote)
	} else if r.RemoteGroup != "" && r.RemoteIPPrefix.IsValid() {
		c.fail(field+".remote_group", oneRemote)
	}
	if r.RemoteIPPrefix != (Prefix{}) {
		r.RemoteIPPrefix = c.prefix(field+".remote_ip_prefix", r.RemoteIPPrefix)
	}
	r.Ethertype = c.ethertype(field, r, protocol)
	return r
}

func (c *checker) ethertype(field string, r Rule, protocol uint8) string {
	onlyIPv6 := slices.Contains([]uint8{43, 44, protoICMPv6, 59, 60}, protocol)
	remote := r.RemoteIPPrefix.Addr()
	ethertype := ethertypeIPv4
	switch given := lower(r.Ethertype); {
	case given == "ipv6", given == "" && (remote.Is6() || onlyIPv6 && !remote.IsValid()):
		ethertype = ethertypeIPv6
	case given != "" && given != "ipv4":
		c.fail(field+".ethertype", "%.40q is not an ethertype; use IPv4 or IPv6", r.Ethertype)
		return r.Ethertype
	}
	if remote.IsValid() && remote.Is6() != (ethertype == ethertypeIPv6) {
		c.fail(field+".remote_ip_prefix", "%s does not fit ethertype %s", r.RemoteIPPrefix, ethertype)
	}
	if onlyIPv6 && ethertype == ethertypeIPv4 {
		c.fail(field+".protocol", "%s exists only on IPv6", r.Protocol)
	}
	return ethertype
}

func (c *checker) portRange(field string, r Rule, protocol uint8) {
	minField, maxField := field+".port_range_min", field+".port_range_max"
	if r.PortRangeMin == nil {
		if r.PortRangeMax != nil {
			c.fail(maxField, "needs port_range_min")
		}
		return
	}
	switch protocol {
	case protoICMP, protoICMPv6:
		c.between(minField, *r.PortRangeMin, 0, math.MaxUint8)
		if r.PortRangeMax != nil {
			c.between(maxField, *r.PortRangeMax, 0, math.MaxUint8)
		}
	case protoTCP, protoUDP, protoSCTP:
		c.between(minField, *r.PortRangeMin, 1, math.MaxUint16)
		if r.PortRangeMax != nil {
			c.between(maxField, *r.PortRangeMax, min(max(*r.PortRangeMin, 1), math.MaxUint16), math.MaxUint16)
		}
	default:
		c.fail(minField, "needs protocol tcp, udp, sctp or icmp")
	}
}

func (c *checker) qosPolicy(q QoSPolicy) QoSPolicy {
	limit := func(rateField string, rate int64, burstField string, burst int64) {
		c.between(rateField, rate, 0, math.MaxInt32)
		c.between(burstField, burst, 0, math.MaxInt32)
		if burst > 0 && rate == 0 {
			c.fail(burstField, "needs %s", rateField)
		}
	}
	limit("egress_kbps", q.EgressKbps, "egress_burst_kbits", q.EgressBurstKbits)
	limit("egress_pps", q.EgressPPS, "egress_burst_packets", q.EgressBurstPackets)
	limit("ingress_kbps", q.IngressKbps, "ingress_burst_kbits", q.IngressBurstKbits)
	limit("ingress_pps", q.IngressPPS, "ingress_burst_packets", q.IngressBurstPackets)
	c.between("min_egress_kbps", q.MinEgressKbps, 0, math.MaxInt32)
	if q.EgressKbps > 0 && q.MinEgressKbps > q.EgressKbps {
		c.fail("min_egress_kbps", "%d is above egress_kbps, %d", q.MinEgressKbps, q.EgressKbps)
	}
	if q.DSCP != nil {
		c.between("dscp", *q.DSCP, 0, 63)
	}
	return q
}

func (c *checker) port(p Port) Port {
	c.id("network", p.Network)
	if p.Host != "" {
		c.hostName("host", p.Host)
	}
	if p.MAC.IsZero() {
		c.fail("mac", "is required and cannot be all zeros")
	}
	c.unicast("mac", p.MAC)
	p.IPs = distinct(c, "ips", each(c, "ips", p.IPs, maxPortIPs, c.addr))
	p.SecurityGroups = distinct(c, "security_groups", each(c, "security_groups", p.SecurityGroups, maxPortGroups, c.id))
	p.AllowedAddressPairs = each(c, "allowed_address_pairs", p.AllowedAddressPairs, maxAddressPairs,
		func(field string, pair AddressPair) AddressPair {
			c.unicast(field+".mac", pair.MAC)
			return AddressPair{IP: c.prefix(field+".ip", pair.IP), MAC: pair.MAC}
		})
	p.PortSecurity, p.AdminUp = offOrNil(p.PortSecurity), offOrNil(p.AdminUp)
	c.optionalID("qos_policy", p.QoSPolicy)
	return p
}

func (c *checker) trunk(t Trunk) Trunk {
	c.id("port", t.Port)
	ports, vlans := map[string]bool{t.Port: true}, map[int64]bool{}
	t.Subports = each(c, "subports", t.Subports, maxSubports, func(field string, s Subport) Subport {
		c.id(field+".port", s.Port)
		c.between(field+".vlan", s.VLAN, 1, maxVLAN)
		if ports[s.Port] {
			c.fail(field+".port", "port %s is already in this trunk", printable(s.Port))
		}
		if vlans[s.VLAN] {
			c.fail(field+".vlan", "VLAN %d is already used in this trunk", s.VLAN)
		}
		ports[s.Port], vlans[s.VLAN] = true, true
		return s
	})
	return t
}
