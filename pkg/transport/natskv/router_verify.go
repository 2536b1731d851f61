package natskv

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// A router must fit its networks, their ports and its floating IPs. Whichever of these changes, the same checks run.

// routerCheck checks one router against the resources as they will be after the apply.
type routerCheck struct {
	schema.Planning
	router Router
	fail   func(field, format string, args ...any)
}

func networkRef(id string) schema.Ref { return schema.Ref{Kind: schema.KindNetwork, ID: id} }

func finalNetwork(env schema.Planning, id string) (Network, bool) {
	return schema.As[Network](env.Final(networkRef(id)))
}

// routerOf returns the router that a network will be on.
func routerOf(env schema.Planning, network string) (Router, bool) {
	return schema.As[Router](env.Holder(schema.KindRouter, routerClaim(network)))
}

// naming returns the resources of type R that will name used.
func naming[R any](env schema.Planning, used schema.Ref, kind schema.Kind) []R {
	return convert(env.Naming(used, kind), func(res schema.Resource) R {
		r, _ := schema.As[R](res)
		return r
	})
}

func verifyRouter(env schema.Planning, r Router, stored *Router) {
	routerCheck{env, r, env.Fail}.all()
	for i, network := range r.Networks {
		if stored != nil && slices.Contains(stored.Networks, network) {
			continue
		}
		for _, other := range naming[Router](env, networkRef(network), schema.KindRouter) {
			if other.external().Network == network {
				env.Fail(schema.Element("networks", i), causeChained, network, other.ID, r.ID)
			}
		}
	}
	for _, f := range naming[FloatingIP](env, schema.Ref{Kind: schema.KindRouter, ID: r.ID}, schema.KindFloatingIP) {
		port, _ := schema.As[Port](env.Final(schema.Ref{Kind: schema.KindPort, ID: f.Port}))
		if f.Network != r.external().Network {
			env.Fail("external", "floating IP %s needs the way to network %s; delete it first", f.ID, f.Network)
		} else if !slices.Contains(r.Networks, port.Network) {
			env.Fail("networks", "floating IP %s needs network %s, for port %s; delete it first", f.ID, port.Network, f.Port)
		}
	}
}

const causeChained = "network %s is the external network of router %s, and one of router %s's own. " +
	"Routers cannot be behind each other, since that could make a loop"

// verifyNetwork checks the routers that a changed network is on, or is the external network of.
func verifyNetwork(env schema.Planning, n Network, stored *Network) {
	if stored == nil || n.Type == stored.Type && reflect.DeepEqual(n.Subnets, stored.Subnets) {
		return
	}
	for _, r := range naming[Router](env, networkRef(n.ID), schema.KindRouter) {
		routerCheck{env, r, func(field, format string, args ...any) {
			env.Fail("subnets", "this does not fit router %s: %s: %s", r.ID, field, fmt.Sprintf(format, args...))
		}}.all()
	}
}

// verifyPort asks the store nothing unless the port has a gateway's address, or changes networks.
func verifyPort(env schema.Planning, p Port, stored *Port) {
	network, _ := finalNetwork(env, p.Network)
	for i, addr := range p.IPs {
		if s, _ := network.subnetOf(addr); s.Gateway == addr {
			if r, routed := routerOf(env, p.Network); routed {
				env.Fail(schema.Element("ips", i), "%s is the gateway of %s, which router %s has", addr, s.CIDR, r.ID)
			}
		}
	}
	if stored == nil || stored.Network == p.Network {
		return
	}
	for _, f := range naming[FloatingIP](env, schema.Ref{Kind: schema.KindPort, ID: p.ID}, schema.KindFloatingIP) {
		if r, _ := routerOf(env, p.Network); r.ID != f.Router {
			env.Fail("network", "floating IP %s needs the port on a network of router %s; apply or delete that too", f.ID, f.Router)
		}
	}
}

// link is a subnet that a router is on.
type link struct {
	Subnet
	network string
}

func (c routerCheck) all() {
	var links []link
	add := func(field string, n Network) {
		for _, s := range n.Subnets {
			if i := slices.IndexFunc(links, func(l link) bool { return l.CIDR.Overlaps(s.CIDR.Prefix) }); i >= 0 {
				c.fail(field, "subnet %s of network %s overlaps %s of network %s", s.CIDR, n.ID, links[i].CIDR, links[i].network)
			}
			links = append(links, link{s, n.ID})
		}
	}
	for i, id := range c.router.Networks {
		n, _ := finalNetwork(c, id)
		add(schema.Element("networks", i), n)
		c.gateways(schema.Element("networks", i), n)
	}
	if e := c.router.external(); e.Network != "" {
		n, _ := finalNetwork(c, e.Network)
		add("external.network", n)
		c.external(e, n)
	}
	for i, route := range c.router.Routes {
		c.route(schema.Element("routes", i), route, links)
	}
}

func (c routerCheck) gateways(field string, n Network) {
	if !slices.ContainsFunc(n.Subnets, func(s Subnet) bool { return s.Gateway.IsValid() }) {
		c.fail(field, "network %s has no subnet with a gateway for the router to take", n.ID)
	}
	for _, s := range n.Subnets {
		if !s.Gateway.IsValid() {
			continue
		}
		if holder := c.Holder(schema.KindPort, addressClaim(n.ID, s.Gateway, "").Key); holder != nil {
			c.fail(field, "the gateway %s of network %s is already used by %s", s.Gateway, n.ID, holder.Ref())
		} else if !s.CIDR.Contains(s.Gateway) && (s.Gateway.Is4() || !s.Gateway.IsLinkLocalUnicast()) {
			c.fail(field, "the gateway %s of network %s is outside its subnet %s", s.Gateway, n.ID, s.CIDR)
		}
	}
}

func (c routerCheck) external(e External, n Network) {
	other, chained := routerOf(c, e.Network)
	switch {
	case chained:
		c.fail("external.network", causeChained, e.Network, c.router.ID, other.ID)
	case n.PhysicalNetwork == "":
		c.fail("external.network", "network %s is of type %s; the way outside must be a vlan or flat network", e.Network, n.Type)
	case len(e.addrs()) == 0:
		c.fail("external.network", "network %s has no subnet for the router to have an address in", e.Network)
	}
	for _, addr := range e.addrs() {
		if why := n.whyNotFree(addr); why != "" {
			c.fail(externalField(addr), "%s", why)
		}
	}
}

// whyNotFree says why no router or floating IP can have an address of n, whatever the other resources have.
func (n Network) whyNotFree(addr netip.Addr) string {
	switch s, inSubnet := n.subnetOf(addr); {
	case !inSubnet:
		return fmt.Sprintf("%s is outside every subnet of network %s", addr, n.ID)
	case s.Gateway == addr:
		return fmt.Sprintf("%s is already used as the gateway of %s", addr, s.CIDR)
	case s.reservedAs(addr) != "":
		return fmt.Sprintf("%s is the %s of %s", addr, s.reservedAs(addr), s.CIDR)
	}
	return ""
}

func (c routerCheck) route(field string, route Route, links []link) {
	hop, e := route.NextHop, c.router.external()
	i := slices.IndexFunc(links, func(l link) bool { return l.CIDR.Contains(hop) })
	switch {
	case i < 0:
		c.fail(field+".nexthop", "%s is on none of the router's networks", hop)
	case links[i].network != e.Network && links[i].Gateway == hop || slices.Contains(e.addrs(), hop):
		c.fail(field+".nexthop", "%s is the router's own address, which makes a loop", hop)
	case links[i].network == e.Network:
		if via := c.comesBackBy(route); via != "" {
			c.fail(field+".nexthop", "router %s sends %s back to this router, which makes a loop", via, route.Destination)
		}
	}
}

// comesBackBy follows a route over the other routers of the external network, and names the one that leads back.
func (c routerCheck) comesBackBy(route Route) string {
	seen, last := map[string]bool{}, ""
	for hop := route.NextHop; hop.IsValid(); {
		next, isRouter := schema.As[Router](c.Holder(schema.KindRouter, addressClaim(c.router.External.Network, hop, "").Key))
		if next.ID == c.router.ID {
			return last
		} else if !isRouter || seen[next.ID] {
			break
		}
		seen[next.ID], last, hop = true, next.ID, c.nextHopOf(next, route.Destination.Prefix)
	}
	return ""
}

// nextHopOf returns where a router's static routes send a prefix, unless one of its subnets matches it better.
func (c routerCheck) nextHopOf(r Router, to netip.Prefix) (hop netip.Addr) {
	longest := -1
	consider := func(p Prefix, via netip.Addr) {
		if p.Bits() >= longest && p.Bits() <= to.Bits() && p.Contains(to.Addr()) {
			longest, hop = p.Bits(), via
		}
	}
	for _, route := range r.Routes {
		consider(route.Destination, route.NextHop)
	}
	for _, id := range r.Networks {
		n, _ := finalNetwork(c, id)
		for _, s := range n.Subnets {
			consider(s.CIDR, netip.Addr{})
		}
	}
	return hop
}
