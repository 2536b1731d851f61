package firewall_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// packet is the first of a connection, from port src to port dst.
type packet struct {
	src, dst int
	from, to end
	protocol uint8
	// kind and code are those of ICMP.
	kind, code uint8
}

func (p packet) String() string {
	return fmt.Sprintf("p%d (%s %s) > p%d (%s %s) protocol %d port %d type %d code %d",
		p.src, p.from.mac, p.from.addr, p.dst, p.to.mac, p.to.addr, p.protocol, p.to.port, p.kind, p.code)
}

// oracle says what resources mean, as docs/reference/firewall.md does. It shares no code with the agent. Port n is
// Ports[n-1].
type oracle natskv.Resources

func (o oracle) delivers(p packet) bool {
	src, dst := o.Ports[p.src-1], o.Ports[p.dst-1]
	sent := isOpen(src) || owns(src, p.from) && o.allows(src, transport.Egress, p, p.to)
	return sent && (isOpen(dst) || o.allows(dst, transport.Ingress, p, p.from))
}

func isOpen(p natskv.Port) bool { return p.PortSecurity != nil && !*p.PortSecurity }

func owns(p natskv.Port, e end) bool {
	return e.mac == p.MAC && slices.Contains(p.IPs, e.addr) ||
		slices.ContainsFunc(p.AllowedAddressPairs, func(pair natskv.AddressPair) bool {
			return e.mac == cmp.Or(pair.MAC, p.MAC) && pair.IP.Contains(e.addr)
		})
}

func (o oracle) allows(at natskv.Port, d transport.Direction, p packet, remote end) bool {
	for _, g := range o.SecurityGroups {
		for _, r := range g.Rules {
			if slices.Contains(at.SecurityGroups, g.ID) && r.Direction == d && (r.Ethertype == "IPv6") == remote.addr.Is6() &&
				serves(r, p) && o.names(r, remote) {
				return true
			}
		}
	}
	return false
}

func protocolOf(r natskv.Rule) uint8 {
	if r.Protocol == "icmp" && r.Ethertype == "IPv6" {
		return 58
	}
	number, _ := strconv.Atoi(string(r.Protocol))
	return cmp.Or(map[natskv.Protocol]uint8{"icmp": 1, "tcp": 6, "udp": 17, "vrrp": 112, "sctp": 132}[r.Protocol], uint8(number))
}

func serves(r natskv.Rule, p packet) bool {
	switch low, high := r.PortRangeMin, r.PortRangeMax; {
	case r.Protocol == "":
		return true
	case protocolOf(r) != p.protocol:
		return false
	case low == nil:
		return true
	case r.Protocol == "icmp":
		return *low == int64(p.kind) && (high == nil || *high == int64(p.code))
	default:
		return *low <= int64(p.to.port) && int64(p.to.port) <= *cmp.Or(high, low)
	}
}

func (o oracle) names(r natskv.Rule, remote end) bool {
	switch {
	case r.RemoteGroup != "":
		return slices.ContainsFunc(o.Ports, func(p natskv.Port) bool {
			return slices.Contains(p.SecurityGroups, r.RemoteGroup) && standsFor(p, remote)
		})
	case r.RemoteAddressGroup != "":
		return slices.ContainsFunc(o.AddressGroups, func(g natskv.AddressGroup) bool {
			return g.ID == r.RemoteAddressGroup && anyContains(g.Addresses, remote.addr)
		})
	}
	return !r.RemoteIPPrefix.IsValid() || r.RemoteIPPrefix.Contains(remote.addr)
}

func standsFor(member natskv.Port, e end) bool {
	return slices.Contains(member.IPs, e.addr) || slices.ContainsFunc(member.AllowedAddressPairs, func(pair natskv.AddressPair) bool {
		return pair.IP.Contains(e.addr) && (pair.IP.Bits() > 0 || e.mac == cmp.Or(pair.MAC, member.MAC))
	})
}

func anyContains(prefixes []natskv.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p natskv.Prefix) bool { return p.Contains(addr) })
}
