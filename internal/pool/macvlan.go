package pool

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// addMacvlan gives a namespace a device that is down, and has all the frames of a veth. In passthru mode the kernel
// allows one macvlan only, so success also shows that the last user's is gone.
func (l *links) addMacvlan(d *device, ns netns.NsHandle, name string) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.ParentIndex, attrs.Namespace = name, d.lower, netlink.NsFd(ns)
	if err := l.inOwn.LinkAdd(&netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_PASSTHRU}); err != nil {
		return fmt.Errorf("add %s, a macvlan on %s: %w", name, d.name, err)
	}
	return nil
}

// findMacvlan returns the macvlan of d in the calling thread's namespace, whatever its user has named it, or nil.
func (l *links) findMacvlan(d *device) (netlink.Link, error) {
	all, err := byName(netlink.LinkList)
	if err != nil {
		return nil, err
	}
	own, err := netlink.GetNetNsIdByFd(int(l.own))
	for _, link := range all {
		if a := link.Attrs(); link.Type() == "macvlan" && a.ParentIndex == d.lower && a.NetNsID == own && own >= 0 {
			return link, nil
		}
	}
	return nil, err
}

// withMacvlan runs fn in the namespace of a held device, on its macvlan.
func (l *links) withMacvlan(d *device, fn func(netlink.Link) error) error {
	ns, err := plug.OpenNetns(d.attachment.Netns)
	if err != nil {
		return fmt.Errorf("namespace %s: %w", d.attachment.Netns, err)
	}
	defer func() { _ = ns.Close() }()
	return netif.In(ns, func() error {
		link, err := l.findMacvlan(d)
		if err != nil {
			return err
		} else if link == nil {
			return fmt.Errorf("its device is no longer in namespace %s", d.attachment.Netns)
		}
		return fn(link)
	})
}

// isVacant reports whether a veth has no macvlan. Its last user may have moved that out of the pool's reach.
func (l *links) isVacant(d *device) bool {
	ns, err := newNetns()
	if err != nil {
		return false
	}
	defer func() { _ = ns.Close() }()
	const name = "probe"
	return l.addMacvlan(d, ns, name) == nil && netif.In(ns, func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return netlink.LinkDel(link)
	}) == nil
}

// prepareMacvlan configures a device of the calling thread's namespace, and leaves it down. With announce, it tells its
// neighbours of its addresses as it comes up.
func prepareMacvlan(link netlink.Link, port natskv.Port, nic plug.NIC, announce bool) (err error) {
	name := link.Attrs().Name
	if announce {
		err = netif.Sysctl("ipv4/conf/"+name+"/arp_notify", "1")
		_ = netif.Sysctl("ipv6/conf/"+name+"/ndisc_notify", "1") // Without IPv6 there is no such setting.
	}
	hasIPv6 := slices.ContainsFunc(port.IPs, netip.Addr.Is6) ||
		slices.ContainsFunc(port.AllowedAddressPairs, func(p natskv.AddressPair) bool { return p.IP.Addr().Is6() })
	if secured := port.PortSecurity == nil || *port.PortSecurity; secured && !hasIPv6 {
		// A link-local address would begin its life with several frames to every port of the network.
		const none = "1"
		_ = netif.Sysctl("ipv6/conf/"+name+"/addr_gen_mode", none)
	}
	return errors.Join(err, nic.Prepare(link))
}

// checkMacvlan returns how a device of the calling thread's namespace differs from what its port needs.
func checkMacvlan(link netlink.Link, name string, nic plug.NIC) error {
	switch a := link.Attrs(); {
	case a.Name != name:
		return fmt.Errorf("its device %s has been renamed to %s", name, a.Name)
	case a.Flags&net.FlagUp == 0:
		return fmt.Errorf("its device %s is down", name)
	case !slices.Equal(a.HardwareAddr, nic.MAC[:]):
		return fmt.Errorf("its device %s has the MAC %s, not %s", name, a.HardwareAddr, nic.MAC)
	}
	present, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	for _, wanted := range nic.Addrs {
		if !slices.ContainsFunc(present, func(a netlink.Addr) bool { return a.IPNet.String() == wanted.String() }) {
			return fmt.Errorf("its device %s lacks the address %s", name, wanted)
		}
	}
	return nil
}
