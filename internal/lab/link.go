package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The functions of this file act on the calling thread's namespace.

// randomDevice returns a name that cannot clash with a device which the kernel has yet to finish removing.
func randomDevice() string { return "v" + rand.Text()[:12] }

func addLinuxBridge(name string) (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	// Without an address of its own, a bridge takes another whenever its ports change.
	attrs.HardwareAddr = net.HardwareAddr{2, 0, 0, 0, 0, 0xfe}
	bridge := &netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}
	if err := netlink.LinkAdd(bridge); err != nil {
		return nil, fmt.Errorf("add bridge %s: %w", name, err)
	}
	return bridge, errors.Join(netif.DisableIPv6(name), netlink.LinkSetUp(bridge))
}

// veth describes a pair whose near end stays in this namespace and is silent, and whose far end is left down.
type veth struct {
	near, far string
	farIn     *Namespace
	farMAC    transport.MAC
	mtu       int
	// wire is the Linux bridge that the near end joins, if any.
	wire netlink.Link
}

func (v veth) add() error {
	attrs := netlink.NewLinkAttrs()
	// It is up from the start: a switch that is waiting for this name writes back the flags that it first saw.
	attrs.Name, attrs.MTU, attrs.Flags = v.near, v.mtu, net.FlagUp
	if v.wire != nil {
		attrs.MasterIndex = v.wire.Attrs().Index
	}
	link := netlink.NewVeth(attrs)
	link.PeerName, link.PeerNamespace = v.far, netlink.NsFd(v.farIn.handle)
	if !v.farMAC.IsZero() {
		link.PeerHardwareAddr = v.farMAC[:]
	}
	if err := netlink.LinkAdd(link); err != nil {
		return fmt.Errorf("add veth %s: %w", v.near, err)
	}
	return netif.Silence(v.near)
}

// addAddrs sets dev up with addresses that can be used at once.
func addAddrs(dev string, addrs ...netip.Prefix) error {
	link, err := netlink.LinkByName(dev)
	if err != nil {
		return fmt.Errorf("find %s: %w", dev, err)
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("set %s up: %w", dev, err)
	}
	for _, a := range addrs {
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: netif.IPNet(a), Flags: unix.IFA_F_NODAD}); err != nil {
			return fmt.Errorf("add %s to %s: %w", a, dev, err)
		}
	}
	return nil
}
