package model_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// This file says what the records mean, as docs/reference/firewall.md does. It shares no code with the agent.

// datagram is an IPv4 UDP packet.
type datagram struct {
	srcMAC, dstMAC transport.MAC
	src, dst       netip.AddrPort
}

func (d datagram) String() string {
	return fmt.Sprintf("%s (%s) > %s (%s)", d.src, d.srcMAC, d.dst, d.dstMAC)
}

// holds reports whether an address is among a port's own or its pairs'.
func holds(p transport.Port, addr netip.Addr) bool {
	return slices.Contains(p.IPs, addr) ||
		slices.ContainsFunc(p.AddressPairs, func(pair transport.AddressPair) bool { return pair.Prefix.Contains(addr) })
}

// spoofs reports whether anti-spoofing drops the datagram.
func spoofs(p transport.Port, d datagram) bool {
	own := d.srcMAC == p.MAC && slices.Contains(p.IPs, d.src.Addr())
	paired := slices.ContainsFunc(p.AddressPairs, func(pair transport.AddressPair) bool {
		return d.srcMAC == pair.MAC && pair.Prefix.Contains(d.src.Addr())
	})
	return p.PortSecurity && !own && !paired
}

func (w *world) groupsOf(p transport.Port) (groups []transport.Group) {
	for _, id := range p.Groups {
		groups = append(groups, recordsOf[transport.Group](w.plane, scope(transport.GroupScope, id))...)
	}
	return groups
}

// tracksConnections reports whether a port takes replies that no rule allows.
func (w *world) tracksConnections(p transport.Port) bool {
	return !p.PortSecurity || !slices.ContainsFunc(w.groupsOf(p), func(g transport.Group) bool { return g.Stateless })
}

// rulesAllow judges a datagram as the first of a connection, in one direction of one port.
func (w *world) rulesAllow(p transport.Port, direction transport.Direction, d datagram) bool {
	remote := d.src.Addr()
	if direction == transport.Egress {
		remote = d.dst.Addr()
	}
	return !p.PortSecurity || slices.ContainsFunc(w.groupsOf(p), func(g transport.Group) bool {
		return slices.ContainsFunc(g.Rules, func(r transport.Rule) bool {
			return r.Direction == direction && servesUDP(r, d.dst.Port()) && w.ruleNames(r, remote)
		})
	})
}

func servesUDP(r transport.Rule, port uint16) bool {
	return !r.IPv6 && (r.Protocol == 0 || r.Protocol == unix.IPPROTO_UDP && (r.PortMax == 0 || r.PortMin <= port && port <= r.PortMax))
}

func (w *world) ruleNames(r transport.Rule, remote netip.Addr) bool {
	var set transport.Scope
	switch {
	case r.RemoteGroup != "":
		set = scope(transport.MembersScope, r.RemoteGroup)
	case r.RemoteAddressGroup != "":
		set = scope(transport.AddressGroupScope, r.RemoteAddressGroup)
	default:
		return !r.RemotePrefix.IsValid() || r.RemotePrefix.Contains(remote)
	}
	return slices.ContainsFunc(recordsOf[transport.Member](w.plane, set), func(m transport.Member) bool { return m.Prefix.Contains(remote) })
}

// mayPass reports whether the filters of two ports let a datagram from one to the other. If it answers a connection,
// c says whose that is.
func (w *world) mayPass(from, to transport.Port, d datagram, c connection) bool {
	passes := func(p transport.Port, direction transport.Direction, owners []string) bool {
		return w.rulesAllow(p, direction, d) || w.tracksConnections(p) && slices.Contains(owners, p.ID)
	}
	return from.Network == to.Network && !spoofs(from, d) &&
		passes(from, transport.Egress, c.responder.owners) && passes(to, transport.Ingress, c.initiator.owners)
}

// isPlain reports whether forwarding to and from a port has one right answer: it is no router's, and nothing else on
// its network claims its MAC.
func (w *world) isPlain(p transport.Port) bool {
	claims := func(other transport.Port) bool {
		paired := slices.ContainsFunc(other.AddressPairs, func(pair transport.AddressPair) bool { return pair.MAC == p.MAC })
		return other.ID != p.ID && other.Network == p.Network && (other.MAC == p.MAC || paired)
	}
	routes := func(s transport.Subnet) bool { return s.RouterMAC == p.MAC }
	return !p.DistributedRouter && !slices.ContainsFunc(slices.Collect(maps.Values(w.ports)), claims) &&
		!slices.ContainsFunc(w.networks[p.Network].Subnets, routes)
}
