package lab

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Node is a machine on the underlay (by eth0) and on the management wire (by mgmt0).
type Node struct {
	*Namespace
	// IPv4 and IPv6 are its tunnel addresses.
	IPv4, IPv6 netip.Addr
	// ManagementAddr can be reached from this process.
	ManagementAddr netip.Addr

	// mac is the address that answers for IPv4 and IPv6.
	mac                          transport.MAC
	managementPort, underlayPort string
}

// AddNode makes a plain Linux machine, with no Open vSwitch.
func (l *Lab) AddNode(name string) (*Node, error) {
	n, err := l.cableNode(name)
	if err != nil {
		return nil, err
	}
	if err := n.Do(func() error { return errors.Join(netif.DisableTxChecksum("eth0"), n.address("eth0")) }); err != nil {
		return nil, err
	}
	return n, l.introduce(n)
}

func (l *Lab) cableNode(name string) (*Node, error) {
	l.mu.Lock()
	l.nodes = min(l.nodes+1, maxNodes+1)
	index := l.nodes
	l.mu.Unlock()
	if index > maxNodes {
		return nil, fmt.Errorf("a lab holds at most %d machines", maxNodes)
	}
	ns, err := l.AddNamespace(name)
	if err != nil {
		return nil, err
	}
	n := &Node{
		Namespace:      ns,
		IPv4:           netip.AddrFrom4([4]byte{198, 18, l.number, index}),
		IPv6:           netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0, l.number, 15: index}),
		ManagementAddr: l.managementAddr(index),
		mac:            transport.MAC{2, 0, 198, 18, l.number, index},
		managementPort: randomDevice(),
		underlayPort:   randomDevice(),
	}
	return n, errors.Join(
		veth{near: n.managementPort, far: "mgmt0", farIn: ns, wire: l.management}.add(),
		veth{near: n.underlayPort, far: "eth0", farIn: ns, farMAC: n.mac, mtu: underlayMTU, wire: l.underlay}.add(),
		n.Do(func() error {
			// Devices that come later, such as the switch's own, must not send router solicitations to VMs.
			// A link-local address on mgmt0 would get its route seconds later, which costs a switch tunnelled packets.
			return errors.Join(netif.DisableIPv6("default"), netif.DisableIPv6("mgmt0"),
				addAddrs("mgmt0", netip.PrefixFrom(n.ManagementAddr, 24)))
		}))
}

func (n *Node) tunnelPrefixes() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(n.IPv4, 24), netip.PrefixFrom(n.IPv6, 64)}
}

// address puts the tunnel addresses on dev, from inside the namespace.
func (n *Node) address(dev string) error {
	return errors.Join(
		netif.Sysctl("ipv6/conf/"+dev+"/accept_dad", "0"),
		netif.Sysctl("ipv6/conf/"+dev+"/disable_ipv6", "0"),
		addAddrs(dev, n.tunnelPrefixes()...))
}

// SetManagement connects or silently cuts the path to the control plane. Tunnels are not affected.
func (n *Node) SetManagement(connected bool) error {
	return setMember(n.managementPort, n.lab.management, connected)
}

// SetUnderlay connects or silently cuts the path that tunnels take.
func (n *Node) SetUnderlay(connected bool) error {
	return setMember(n.underlayPort, n.lab.underlay, connected)
}

// SetUnderlayMTU makes the wire silently drop the larger packets that are for this node. Some kernels let four bytes more pass.
func (n *Node) SetUnderlayMTU(mtu int) error {
	link, err := netlink.LinkByName(n.underlayPort)
	if err != nil {
		return fmt.Errorf("find %s: %w", n.underlayPort, err)
	}
	return netlink.LinkSetMTU(link, mtu)
}

func setMember(dev string, wire netlink.Link, member bool) error {
	link, err := netlink.LinkByName(dev)
	if err != nil {
		return fmt.Errorf("find %s: %w", dev, err)
	}
	if member {
		return netlink.LinkSetMaster(link, wire)
	}
	return netlink.LinkSetNoMaster(link)
}

// AddVXLANVM makes a VM behind a Linux vxlan device of this node, which floods to the given IPv4 peers.
func (n *Node) AddVXLANVM(c VMConfig, vni uint32, peers ...netip.Addr) (*VM, error) {
	vm, err := n.lab.newVM(c)
	if err != nil {
		return nil, err
	}
	err = n.Do(func() error {
		bridge, err := addLinuxBridge(randomDevice())
		if err != nil {
			return err
		}
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MasterIndex = randomDevice(), bridge.Attrs().Index
		vxlan := &netlink.Vxlan{LinkAttrs: attrs, VxlanId: int(vni), SrcAddr: n.IPv4.AsSlice(), Port: 4789, Learning: true}
		if err := netlink.LinkAdd(vxlan); err != nil {
			return fmt.Errorf("add a vxlan device: %w", err)
		}
		for _, peer := range peers {
			err = errors.Join(err, netlink.NeighAppend(&netlink.Neigh{
				LinkIndex: vxlan.Index, Family: unix.AF_BRIDGE, State: netlink.NUD_PERMANENT, Flags: netlink.NTF_SELF,
				HardwareAddr: make([]byte, 6), IP: peer.AsSlice(),
			}))
		}
		return errors.Join(err, netlink.LinkSetUp(vxlan), vm.cable(bridge).add())
	})
	if err != nil {
		return nil, err
	}
	return vm, vm.boot()
}
