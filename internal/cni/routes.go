package cni

import (
	"fmt"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
)

// checkRoutes fails if a namespace has no route to one of the destinations. The next hop and the table are free: a later
// plugin may have moved a route, and one that the namespace had before ADD has stayed.
func checkRoutes(path string, wanted []*types.Route) error {
	ns, err := plug.OpenNetns(path)
	if err != nil {
		return fmt.Errorf("namespace %s: %w", path, err)
	}
	defer func() { _ = ns.Close() }()
	return netif.In(ns, func() error {
		inAnyTable := &netlink.Route{}
		present, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, inAnyTable, netlink.RT_FILTER_TABLE)
		if err != nil {
			return fmt.Errorf("list the routes of namespace %s: %w", path, err)
		}
		present = slices.DeleteFunc(present, func(r netlink.Route) bool { return r.Type != unix.RTN_UNICAST })
		for _, w := range wanted {
			if !slices.ContainsFunc(present, func(r netlink.Route) bool { return r.Dst.String() == w.Dst.String() }) {
				return fmt.Errorf("namespace %s lacks the route to %s", path, &w.Dst)
			}
		}
		return nil
	})
}
