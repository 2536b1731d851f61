package natskv

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Routers reach each other only by static routes over a common external network, so only those can make a loop.

// routingTable is what decides where a router sends a packet.
type routingTable struct {
	Router
	connected []netip.Prefix
}

// routeFor returns the index of the static route that takes all of a prefix, or -1 if none does or a subnet matches better.
func (t *routingTable) routeFor(to netip.Prefix) int {
	best, longest := -1, -1
	consider := func(p netip.Prefix, index int) {
		if p.Bits() >= longest && p.Bits() <= to.Bits() && p.Contains(to.Addr()) {
			best, longest = index, p.Bits()
		}
	}
	for i, route := range t.Routes {
		consider(route.Destination.Prefix, i)
	}
	for _, p := range t.connected {
		consider(p, -1)
	}
	return best
}

// tableOf is for a router that has an external network.
func (c routerCheck) tableOf(r Router) *routingTable {
	t := &routingTable{Router: r}
	for _, id := range append(slices.Clip(r.Networks), r.External.Network) {
		n, _ := finalNetwork(c, id)
		for _, s := range n.Subnets {
			t.connected = append(t.connected, s.CIDR.Prefix)
		}
	}
	return t
}

// reachable returns the router and all that its routes lead to, itself first. It also returns them by their addresses.
func (c routerCheck) reachable() ([]*routingTable, map[netip.Addr]*routingTable) {
	outside, _ := finalNetwork(c, c.router.External.Network)
	all, at := []*routingTable{c.tableOf(c.router)}, map[netip.Addr]*routingTable{}
	for i := 0; i < len(all); i++ {
		for _, addr := range all[i].External.addrs() {
			at[addr] = all[i]
		}
		for _, route := range all[i].Routes {
			if _, isOutside := outside.subnetOf(route.NextHop); !isOutside || at[route.NextHop] != nil {
				continue
			}
			next, isRouter := schema.As[Router](c.Holder(schema.KindRouter, addressClaim(outside.ID, route.NextHop, "").Key))
			if isRouter && !slices.ContainsFunc(all, func(t *routingTable) bool { return t.ID == next.ID }) {
				all = append(all, c.tableOf(next))
			}
		}
	}
	return all, at
}

// loops refuses the first route whose packets come back. The routes of a loop nest, so following the destination of
// every route on the way finds it, whichever router has the narrowest.
func (c routerCheck) loops() {
	if c.router.External == nil {
		return
	}
	all, at := c.reachable()
	if len(all) == 1 {
		return
	}
	for _, t := range all {
		for _, route := range t.Routes {
			if by := comesBackBy(all[0], route.Destination.Prefix, at); by != "" {
				c.fail(schema.Element("routes", all[0].routeFor(route.Destination.Prefix))+".nexthop",
					"router %s sends %s back to this router, which makes a loop", by, route.Destination)
				return
			}
		}
	}
}

// comesBackBy follows a prefix from a router, and names the other router that sends it back.
func comesBackBy(start *routingTable, to netip.Prefix, at map[netip.Addr]*routingTable) string {
	seen := map[*routingTable]bool{}
	for t := start; t != nil && !seen[t]; {
		i := t.routeFor(to)
		if i < 0 {
			break
		}
		next := at[t.Routes[i].NextHop]
		if next == start && t != start {
			return t.ID
		}
		seen[t], t = true, next
	}
	return ""
}
