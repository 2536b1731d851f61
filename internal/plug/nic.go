package plug

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// NIC is a port as its guest sees it.
type NIC struct {
	Port  string
	MAC   transport.MAC
	MTU   int
	Addrs []netip.Prefix
	// Gateways has at most one address of each family.
	Gateways []netip.Addr
	Routes   []transport.Route
	DNS      []netip.Addr
}

// Lookup reads a port and its network from the store.
func Lookup(ctx context.Context, store api.Cloud, id string) (natskv.Port, NIC, error) {
	ports, err := get(ctx, store, natskv.Ref{Kind: natskv.KindPort, ID: id})
	if err != nil {
		return natskv.Port{}, NIC{}, err
	}
	port := ports.Ports[0]
	networks, err := get(ctx, store, natskv.Ref{Kind: natskv.KindNetwork, ID: port.Network})
	if err != nil {
		return port, NIC{}, err
	}
	return port, NICOf(port, networks.Networks[0]), nil
}

// get returns exactly one resource, or an error.
func get(ctx context.Context, store api.Cloud, ref natskv.Ref) (natskv.Resources, error) {
	found, err := store.Get(ctx, api.GetRequest{Kind: string(ref.Kind), IDs: []string{ref.ID}, NoStatus: true})
	switch {
	case err != nil:
	case len(found.Unreadable) > 0:
		err = fmt.Errorf("%s: %s", ref, found.Unreadable[0].Cause)
	case !slices.Contains(found.Refs(), ref):
		err = fmt.Errorf("%s: %w", ref, natskv.ErrNotFound)
	}
	return found.Resources, err
}

// NICOf works out a guest's settings from its port and network. An address outside every subnet gets /24 or /64, and
// a network without an MTU gets the largest that a 1500-byte underlay of either family carries.
func NICOf(port natskv.Port, network natskv.Network) NIC {
	nic := NIC{Port: port.ID, MAC: port.MAC, MTU: int(network.MTU)}
	if nic.MTU == 0 {
		overhead := map[transport.NetworkType]int{transport.VXLAN: 70, transport.GRE: 62, transport.Geneve: 70}
		nic.MTU = 1500 - overhead[network.Type]
	}
	for _, ip := range port.IPs {
		i := slices.IndexFunc(network.Subnets, func(s natskv.Subnet) bool { return s.CIDR.Contains(ip) })
		if i < 0 {
			bits := 64
			if ip.Is4() {
				bits = 24
			}
			nic.Addrs = append(nic.Addrs, netip.PrefixFrom(ip, bits))
			continue
		}
		subnet := network.Subnets[i]
		nic.Addrs = append(nic.Addrs, netip.PrefixFrom(ip, subnet.CIDR.Bits()))
		routed := slices.ContainsFunc(nic.Gateways, func(g netip.Addr) bool { return g.Is4() == ip.Is4() })
		if subnet.Gateway.IsValid() && !routed && !slices.Contains(port.IPs, subnet.Gateway) {
			nic.Gateways = append(nic.Gateways, subnet.Gateway)
		}
		if len(subnet.DNS) == 0 && network.Domain != "" && ip.Is4() {
			subnet.DNS = []netip.Addr{guest.Resolver()}
			onLink := natskv.Route{Destination: natskv.Prefix{Prefix: netip.PrefixFrom(guest.Resolver(), 32)}, NextHop: netip.IPv4Unspecified()}
			subnet.Routes = append(slices.Clip(subnet.Routes), onLink)
		}
		for _, server := range subnet.DNS {
			if !slices.Contains(nic.DNS, server) {
				nic.DNS = append(nic.DNS, server)
			}
		}
		for _, r := range subnet.Routes {
			route := transport.Route{Destination: r.Destination.Prefix, NextHop: r.NextHop}
			if !slices.Contains(port.IPs, r.NextHop) && !slices.Contains(nic.Routes, route) {
				nic.Routes = append(nic.Routes, route)
			}
		}
	}
	return nic
}

// AllRoutes returns Routes, and a default route for each gateway.
func (n NIC) AllRoutes() []transport.Route {
	routes := slices.Clone(n.Routes)
	for _, gateway := range n.Gateways {
		routes = append(routes, transport.Route{Destination: netip.PrefixFrom(gateway, 0).Masked(), NextHop: gateway})
	}
	return routes
}

// configure brings a device of the calling thread's namespace to the NIC's settings.
func (n NIC) configure(link netlink.Link) error {
	if err := n.Prepare(link); err != nil {
		return err
	}
	return n.Start(link)
}

// Prepare gives a device of the calling thread's namespace the settings that it can have while it is down.
func (n NIC) Prepare(link netlink.Link) error {
	if !slices.Equal(link.Attrs().HardwareAddr, n.MAC[:]) {
		if err := netlink.LinkSetHardwareAddr(link, n.MAC[:]); err != nil {
			return fmt.Errorf("set the MAC %s: %w", n.MAC, err)
		}
	}
	if err := netlink.LinkSetMTU(link, n.MTU); err != nil {
		return fmt.Errorf("set the MTU %d: %w", n.MTU, err)
	}
	// The link-local address follows from the port's MAC, so it needs no probe, any more than the port's other addresses.
	// Without IPv6, or with a read-only /proc, there is nothing to set.
	_ = netif.Sysctl("ipv6/conf/"+link.Attrs().Name+"/accept_dad", "0")
	return n.setAddrs(link)
}

// Start sets a prepared device up, and adds its routes.
func (n NIC) Start(link netlink.Link) error {
	if err := netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("set it up: %w", err)
	}
	for _, r := range n.AllRoutes() {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: netif.IPNet(r.Destination), Scope: netlink.SCOPE_LINK}
		if r.NextHop.IsValid() && !r.NextHop.IsUnspecified() {
			route.Gw, route.Scope, route.Flags = r.NextHop.AsSlice(), netlink.SCOPE_UNIVERSE, int(netlink.FLAG_ONLINK)
		}
		// A route that the namespace has already, by this device or another, stays.
		if err := netlink.RouteAdd(route); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add the route to %s via %s: %w", r.Destination, r.NextHop, err)
		}
	}
	return nil
}

func (n NIC) setAddrs(link netlink.Link) error {
	present, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("list its addresses: %w", err)
	}
	for _, a := range present {
		wanted := slices.ContainsFunc(n.Addrs, func(p netip.Prefix) bool { return p.String() == a.IPNet.String() })
		if wanted || a.IP.IsLinkLocalUnicast() {
			continue
		}
		// A secondary address goes with its primary.
		if err := netlink.AddrDel(link, &a); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return fmt.Errorf("remove the address %s: %w", a.IPNet, err)
		}
	}
	for _, p := range n.Addrs {
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: netif.IPNet(p), Flags: unix.IFA_F_NODAD}); err != nil {
			return fmt.Errorf("add the address %s: %w", p, err)
		}
	}
	return nil
}
