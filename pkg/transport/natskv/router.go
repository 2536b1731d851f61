package natskv

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/alloc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Router joins networks, and takes the gateway address of each of their subnets. A network can be on one router.
type Router struct {
	ID       string    `json:"id"`
	Networks []string  `json:"networks,omitempty"`
	External *External `json:"external,omitempty"`
	Routes   []Route   `json:"routes,omitempty"`
	Metadata
}

// External is a router's way outside.
type External struct {
	// Network is a vlan or flat network. Its subnets' gateways are the router's default routes.
	Network string `json:"network"`
	// IP is the IPv4 address that connections leave from, and IPv6 the one to which the outside routes the router's IPv6
	// subnets. Apply allocates each if it is not given and Network has a subnet of its family.
	IP   netip.Addr `json:"ip,omitzero"`
	IPv6 netip.Addr `json:"ipv6,omitzero"`
	// Hosts are the gateway hosts. The first that is live has those addresses.
	Hosts []string `json:"hosts"`
}

// The limits keep a router's keys within one atomic batch.
const (
	maxRouterNetworks = 128
	maxRouterRoutes   = 1000
	maxGatewayHosts   = 8
)

func routerKind() kind {
	return &descriptor[Router]{
		Descriptor: schema.Descriptor[Router]{
			Kind:       schema.KindRouter,
			ID:         func(r Router) string { return r.ID },
			Check:      checkRouter,
			Extensions: []schema.Extension[Router]{metadataExtension[Router]()},
			References: func(r Router) []schema.Reference {
				return append(schema.NamesEach("networks", KindNetwork, r.Networks), schema.Names("external.network", KindNetwork, r.external().Network)...)
			},
			Claims:   routerClaims,
			Complete: completeRouter,
			Verify:   verifyRouter,
			Needs: func(r Router) []schema.Need {
				return []schema.Need{{Feature: schema.FeatureRouters, Field: "networks", Hosts: r.external().Hosts, Networks: r.Networks}}
			},
			Notes:   routerNotes,
			Scope:   transport.RouterScope,
			Records: single(toRouter),
		},
		list:    func(r *Resources) *[]Router { return &r.Routers },
		columns: []string{"ROUTER", "NETWORKS", "EXTERNAL NETWORK", "EXTERNAL IPS", "GATEWAY HOSTS", "ROUTES"},
		row:     routerRow,
		details: routesTable,
		shapes:  routerShapes,
	}
}

// external returns the zero value for a router that has no way outside.
func (r Router) external() External {
	if r.External == nil {
		return External{}
	}
	return *r.External
}

func (e External) addrs() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{e.IP, e.IPv6}, func(a netip.Addr) bool { return !a.IsValid() })
}

func checkRouter(c *schema.Checker, r Router) Router {
	r.Networks = schema.Distinct(c, "networks", schema.Each(c, "networks", r.Networks, maxRouterNetworks, c.ID))
	destinations := map[Prefix]bool{}
	r.Routes = schema.Each(c, "routes", r.Routes, maxRouterRoutes, func(field string, route Route) Route {
		route = Route{prefixCheck(c)(field+".destination", route.Destination), c.Addr(field+".nexthop", route.NextHop)}
		if to := route.Destination; to.IsValid() && route.NextHop.IsValid() && to.Addr().Is4() != route.NextHop.Is4() {
			c.Fail(field+".nexthop", "%s is not of the IP version of %s", route.NextHop.WithZone(""), to)
		} else if to.IsValid() && destinations[to] {
			c.Fail(field+".destination", "%s has a route already", to)
		}
		destinations[route.Destination] = true
		return route
	})
	if r.External != nil {
		r.External = new(checkExternal(c, *r.External))
		if slices.Contains(r.Networks, r.External.Network) {
			c.Fail("external.network", "%s is among the router's networks too, which makes a loop", schema.Printable(r.External.Network))
		}
	}
	return r
}

func checkExternal(c *schema.Checker, e External) External {
	c.ID("external.network", e.Network)
	e.IP = optionalIPv4(c, "external.ip", e.IP)
	if e.IPv6.IsValid() {
		if e.IPv6 = c.Addr("external.ipv6", e.IPv6); e.IPv6.Is4() {
			c.Fail("external.ipv6", "%s is an IPv4 address; give it as ip", e.IPv6)
		}
	}
	if len(e.Hosts) == 0 {
		c.Fail("external.hosts", "is required; name the hosts that may be the gateway")
	}
	e.Hosts = schema.Distinct(c, "external.hosts", schema.Each(c, "external.hosts", e.Hosts, maxGatewayHosts, func(field, host string) string {
		c.Name(field, host)
		return host
	}))
	return e
}

func optionalIPv4(c *schema.Checker, field string, a netip.Addr) netip.Addr {
	if !a.IsValid() {
		return a
	}
	if a = c.Addr(field, a); !a.Is4() {
		c.Fail(field, "%s is not an IPv4 address; IPv6 is routed without translation", a.WithZone(""))
	}
	return a
}

func addressClaim(network string, addr netip.Addr, field string) schema.Claim {
	return addressPool(network).Claim(alloc.Address(addr), field, addr.String()+" on network "+network)
}

func routerClaims(r Router) (all []schema.Claim) {
	for i, network := range r.Networks {
		all = append(all, schema.Claim{Key: schema.RouterClaimKey(network), Field: schema.Element("networks", i), What: "network " + network})
	}
	for _, addr := range r.external().addrs() {
		all = append(all, addressClaim(r.External.Network, addr, externalField(addr)))
	}
	return all
}

func externalField(addr netip.Addr) string {
	if addr.Is4() {
		return "external.ip"
	}
	return "external.ipv6"
}

func completeRouter(env schema.Planning, r Router, stored *Router) Router {
	e := r.external()
	if e.Network == "" {
		return r
	}
	var had External
	if stored != nil && stored.external().Network == e.Network {
		had = stored.external()
	}
	network, _ := finalNetwork(env, e.Network)
	network.Subnets = slices.Clone(network.Subnets)
	for i, s := range network.Subnets { // No next hop of a subnet is allocated, and the router's own must not be either.
		network.Subnets[i].Routes = slices.Concat(s.Routes, r.Routes)
	}
	e.IP = oneAddress(env, network, "external.ip", ipv4, e.IP, had.IP)
	e.IPv6 = oneAddress(env, network, "external.ipv6", ipv6, e.IPv6, had.IPv6)
	r.External = &e
	return r
}

// oneAddress returns the given address, or else the stored one while it fits the network, or else a free one. That is
// invalid if the network has no subnet of the family.
func oneAddress(env schema.Planning, n Network, field string, of family, given, stored netip.Addr) netip.Addr {
	if given.IsValid() {
		return given
	}
	if _, fits := n.subnetOf(stored); fits {
		return stored
	}
	return freeAddress(env, n, field, of)
}

func routerNotes(r Router, _ []string) (all []kv.Write) {
	ref := schema.Ref{Kind: schema.KindRouter, ID: r.ID}
	for _, network := range r.Networks {
		all = append(all, schema.Note{}.To(schema.ForNetwork, network, ref))
	}
	for _, host := range r.external().Hosts {
		all = append(all, schema.Note{}.To(schema.ForHost, host, ref))
	}
	return all
}

func toRouter(r Router, at schema.Delivery) transport.Router {
	e := r.external()
	return transport.Router{
		ID: r.ID, Revision: at.Revision, Networks: r.Networks, Routes: convert(r.Routes, toRoute),
		External: e.Network, ExternalIPs: e.addrs(), Hosts: e.Hosts,
	}
}

func routerRow(r Router) []string {
	e := r.external()
	return []string{r.ID, cell.List(r.Networks), e.Network, cell.List(e.addrs()), cell.List(e.Hosts), cell.Amount(int64(len(r.Routes)), "")}
}

func routesTable(r Router) Table {
	return Table{Kind: KindRouter, Columns: []string{"ROUTER", "DESTINATION", "NEXT HOP"}, Rows: convert(r.Routes, func(route Route) []string {
		return []string{r.ID, route.Destination.String(), route.NextHop.String()}
	})}
}

func routerShapes() []shape.Def {
	return []shape.Def{
		shape.Of[Router]("router", "Joins networks, and takes the gateway address of each of their subnets.", shape.Fields{
			"networks": shape.Set(maxRouterNetworks), "routes": {MaxItems: maxRouterRoutes},
		}),
		shape.Of[External]("external", "A router's way outside.", shape.Fields{
			"ip":    {Description: "The IPv4 address that connections leave from. Allocated if absent."},
			"ipv6":  {Description: "The next hop for the router's IPv6 subnets. Allocated if absent."},
			"hosts": shape.ListOf("name", maxGatewayHosts).Described("The first that is live has those addresses."),
		}),
	}
}
