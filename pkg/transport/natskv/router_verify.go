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
	return schema.As[Router](env.Holder(schema.KindRouter, schema.RouterClaimKey(network)))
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
		if n, _ := finalNetwork(env, network); n.PhysicalNetwork == "" || stored != nil && slices.Contains(stored.Networks, network) {
			continue
		}
		for _, other := range naming[Router](env, networkRef(network), schema.KindRouter) {
			if other.external().Network == network {
				env.Fail(schema.Element("networks", i), causeChained, network, other.ID, r.ID)
			}
		}
	}
	if stored == nil || r.keepsNetworksOf(*stored) {
		return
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

func (r Router) keepsNetworksOf(former Router) bool {
	return r.external().Network == former.external().Network &&
		!slices.ContainsFunc(former.Networks, func(id string) bool { return !slices.Contains(r.Networks, id) })
}

const causeChained = "network %s is the external network of router %s, and one of router %s's own. " +
	"Routers cannot be behind each other, since that could make a loop"

// verifyNetwork checks the routers and floating IPs that name a changed network.
func verifyNetwork(env schema.Planning, n Network, stored *Network) {
	if stored == nil || n.Type == stored.Type && reflect.DeepEqual(n.Subnets, stored.Subnets) {
		return
	}
	for _, r := range naming[Router](env, networkRef(n.ID), schema.KindRouter) {
		routerCheck{env, r, func(field, format string, args ...any) {
			env.Fail("subnets", "this does not fit router %s: %s: %s", r.ID, field, fmt.Sprintf(format, args...))
		}}.all()
	}
	for _, f := range naming[FloatingIP](env, networkRef(n.ID), schema.KindFloatingIP) {
		if n.PhysicalNetwork == "" {
			env.Fail("type", "floating IP %s needs a vlan or flat network; delete it first", f.ID)
		} else if why := n.whyNotFree(f.IP); why != "" && f.IP.IsValid() {
			env.Fail("subnets", "this does not fit floating IP %s: %s", f.ID, why)
		}
	}
}

// verifyPort asks the store nothing unless the port has a gateway's address, gives up an IPv4 address, or changes networks.
func verifyPort(env schema.Planning, p Port, stored *Port) {
	network, _ := finalNetwork(env, p.Network)
	for i, addr := range p.IPs {
		if s, _ := network.subnetOf(addr); s.Gateway == addr {
			if r, routed := routerOf(env, p.Network); routed {
				env.Fail(schema.Element("ips", i), "%s is the gateway of %s, which router %s has", addr, s.CIDR, r.ID)
			}
		}
	}
	if stored == nil {
		return
	}
	for _, addr := range stored.IPs {
		if !addr.Is4() || slices.Contains(p.IPs, addr) {
			continue
		}
		if _, routed := routerOf(env, stored.Network); !routed { // Telling that takes no further read.
			break
		}
		if f := env.Holder(schema.KindFloatingIP, fixedClaim(p.ID, addr)); f != nil {
			env.Fail("ips", "floating IP %s needs the address %s; apply or delete that too", f.Ref().ID, addr)
		}
	}
	if stored.Network == p.Network {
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
	c.loops()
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
		} else if s.Gateway.Is4() && s.reservedAs(s.Gateway) != "" {
			c.fail(field, "the gateway %s of network %s is the %s of %s", s.Gateway, n.ID, s.reservedAs(s.Gateway), s.CIDR)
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
	case hop.Is4() && links[i].reservedAs(hop) != "":
		c.fail(field+".nexthop", "%s is the %s of %s", hop, links[i].reservedAs(hop), links[i].CIDR)
	}
}
