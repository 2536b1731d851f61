package lab

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// nic is the device inside every VM.
const nic = "eth0"

// VMConfig describes a VM. Only Name is required.
type VMConfig struct {
	// Name is unique within the lab.
	Name string
	// Port is the iface-id that it is plugged with. It defaults to Name.
	Port string
	// Device is the host's end of its veth. It defaults to "tap" and Name, or a random name if that is too long.
	Device string
	// MAC defaults to a random one.
	MAC   transport.MAC
	Addrs []netip.Prefix
	// Gateways become default routes.
	Gateways []netip.Addr
	// MTU defaults to 1450.
	MTU int
	// Offloads leaves checksum and segmentation offload on, which only the kernel datapath can carry.
	Offloads bool
}

// Prefixes parses addresses such as "10.0.0.1/24", and panics if it cannot.
func Prefixes(texts ...string) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		prefixes[i] = netip.MustParsePrefix(text)
	}
	return prefixes
}

// VM is a namespace that stands in for a virtual machine, with one NIC named eth0.
type VM struct {
	*Namespace
	// Host is nil for a VM that is not on a Host.
	Host   *Host
	Port   string
	Device string
	MAC    transport.MAC

	config  VMConfig
	ifindex int

	mu      sync.Mutex
	addrs   []netip.Prefix
	servers map[endpoint]bool
}

func (l *Lab) newVM(c VMConfig) (*VM, error) {
	ns, err := l.AddNamespace(c.Name)
	if err != nil {
		return nil, err
	}
	c.MTU = cmp.Or(c.MTU, 1450)
	vm := &VM{
		Namespace: ns, Port: cmp.Or(c.Port, c.Name), Device: cmp.Or(c.Device, "tap"+c.Name), MAC: c.MAC,
		config: c, servers: map[endpoint]bool{},
	}
	if len(vm.Device) >= unix.IFNAMSIZ {
		vm.Device = "tap" + strings.ToLower(rand.Text()[:11])
	}
	if vm.MAC.IsZero() {
		_, _ = rand.Read(vm.MAC[1:])
		vm.MAC[0] = 2
	}
	return vm, nil
}

// AdoptVM makes a VM of a namespace under /run/netns that another program has made, and has given eth0 and the settings of c.
func (h *Host) AdoptVM(path string, c VMConfig) (*VM, error) {
	handle, err := netns.GetFromPath(path)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	h.lab.onClose(handle.Close)
	vm := &VM{
		Namespace: &Namespace{Name: c.Name, Netns: filepath.Base(path), lab: h.lab, handle: handle},
		Host:      h, Port: cmp.Or(c.Port, c.Name), Device: c.Device, MAC: c.MAC, config: c, addrs: c.Addrs, servers: map[endpoint]bool{},
	}
	return vm, vm.Do(func() error {
		link, err := netlink.LinkByName(nic)
		if err == nil {
			vm.ifindex = link.Attrs().Index
		}
		return err
	})
}

func (vm *VM) cable(wire netlink.Link) veth {
	return veth{near: vm.Device, far: nic, farIn: vm.Namespace, farMAC: vm.MAC, mtu: vm.config.MTU, wire: wire}
}

// AddVM makes a VM whose device is on this host but not yet plugged.
func (h *Host) AddVM(c VMConfig) (*VM, error) {
	vm, err := h.lab.newVM(c)
	if err != nil {
		return nil, err
	}
	vm.Host = h
	if err := h.Do(vm.cable(nil).add); err != nil {
		return nil, err
	}
	return vm, vm.boot()
}

// AddProviderVM makes a machine on the provider wire. It sends untagged frames; see AddVLAN for tagged ones.
func (l *Lab) AddProviderVM(c VMConfig) (*VM, error) {
	c.Device, c.MTU = randomDevice(), cmp.Or(c.MTU, 1500)
	vm, err := l.newVM(c)
	if err != nil {
		return nil, err
	}
	if err := vm.cable(l.provider).add(); err != nil {
		return nil, err
	}
	return vm, vm.boot()
}

func (vm *VM) boot() error {
	settings := map[string]string{
		"ipv4/conf/all/rp_filter": "0", "ipv4/conf/eth0/rp_filter": "0",
		"ipv6/conf/eth0/accept_dad": "0", "ipv6/conf/eth0/router_solicitations": "0",
	}
	// A lost solicitation is repeated soon, and a known neighbour is not given up because the machine is slow.
	for _, family := range []string{"ipv4", "ipv6"} {
		settings[family+"/neigh/eth0/retrans_time_ms"] = "100"
		settings[family+"/neigh/eth0/mcast_solicit"] = "30"
		settings[family+"/neigh/eth0/ucast_solicit"] = "600"
	}
	err := vm.Do(func() error {
		link, err := netlink.LinkByName(nic)
		if err != nil {
			return err
		}
		vm.ifindex = link.Attrs().Index
		for key, value := range settings {
			err = errors.Join(err, netif.Sysctl(key, value))
		}
		if !vm.config.Offloads {
			err = errors.Join(err, netif.DisableTxChecksum(nic))
		}
		return err
	})
	if err != nil {
		return err
	}
	err = vm.AddAddrs(vm.config.Addrs...)
	for _, gateway := range vm.config.Gateways {
		err = errors.Join(err, vm.AddGateway(gateway))
	}
	return err
}

// AddAddrs gives the VM more addresses.
func (vm *VM) AddAddrs(addrs ...netip.Prefix) error {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	vm.addrs = append(vm.addrs, addrs...)
	return vm.Do(func() error { return addAddrs(nic, addrs...) })
}

// AddGateway sets the default route of the gateway's family.
func (vm *VM) AddGateway(gateway netip.Addr) error {
	return vm.Do(func() error {
		return netlink.RouteReplace(&netlink.Route{LinkIndex: vm.ifindex, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK)})
	})
}

// IPv4 returns the VM's first IPv4 address, which is invalid if it has none.
func (vm *VM) IPv4() netip.Addr { return vm.firstAddr(netip.Addr.Is4) }

// IPv6 returns the first IPv6 address that the VM was given, which is invalid if it has none.
func (vm *VM) IPv6() netip.Addr { return vm.firstAddr(netip.Addr.Is6) }

func (vm *VM) firstAddr(wanted func(netip.Addr) bool) netip.Addr {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if i := slices.IndexFunc(vm.addrs, func(p netip.Prefix) bool { return wanted(p.Addr()) }); i >= 0 {
		return vm.addrs[i].Addr()
	}
	return netip.Addr{}
}

// SetNeighbour pins the MAC of an address, so that packets go out whether or not ARP or ND would be answered.
func (vm *VM) SetNeighbour(addr netip.Addr, mac transport.MAC) error {
	return vm.Do(func() error {
		return netlink.NeighSet(&netlink.Neigh{
			LinkIndex: vm.ifindex, State: netlink.NUD_PERMANENT, IP: addr.AsSlice(), HardwareAddr: mac[:],
		})
	})
}

// FlushNeighbours makes the VM ask for every MAC again.
func (vm *VM) FlushNeighbours() error {
	return vm.Do(func() error {
		neighbours, err := netlink.NeighList(vm.ifindex, netlink.FAMILY_ALL)
		for _, n := range neighbours {
			if failure := netlink.NeighDel(&n); !errors.Is(failure, unix.ENOENT) {
				err = errors.Join(err, failure)
			}
		}
		return err
	})
}

// Plug adds the VM's device to br-int as os-vif does, replacing any port of that name in the same transaction, and
// returns once the switch has seen it. More ovs-vsctl commands, each starting with "--", can join the transaction.
func (vm *VM) Plug(more ...string) error { return vm.PlugInto(IntegrationBridge, more...) }

// PlugInto is Plug for another bridge.
func (vm *VM) PlugInto(bridge string, more ...string) error {
	if vm.Host == nil {
		return fmt.Errorf("%s is not on a host", vm.Name)
	}
	args := []string{"--if-exists", "del-port", vm.Device, "--", "add-port", bridge, vm.Device,
		"--", "set", "Interface", vm.Device, "external_ids:iface-status=active",
		fmt.Sprintf("external_ids:iface-id=%q", vm.Port), fmt.Sprintf("external_ids:attached-mac=%q", vm.MAC)}
	_, err := vm.Host.Vsctl(append(args, more...)...)
	return err
}

// Unplug takes the VM's device off its bridge, if it is on one.
func (vm *VM) Unplug() error {
	if vm.Host == nil {
		return fmt.Errorf("%s is not on a host", vm.Name)
	}
	_, err := vm.Host.Vsctl("--if-exists", "del-port", vm.Device)
	return err
}

// Replug unplugs the VM and then plugs it, which as a rule gives it another ofport.
func (vm *VM) Replug() error {
	if err := vm.Unplug(); err != nil {
		return err
	}
	return vm.Plug()
}

// MoveTo unplugs the VM, moves its device to another host and plugs it there. Its sockets stay open.
func (vm *VM) MoveTo(h *Host) error {
	if err := vm.Unplug(); err != nil {
		return err
	}
	err := vm.Host.Do(func() error {
		link, err := netlink.LinkByName(vm.Device)
		if err != nil {
			return err
		}
		return netlink.LinkSetNsFd(link, int(h.handle))
	})
	if err != nil {
		return err
	}
	vm.Host = h
	setUp := func() error { return h.Do(func() error { return netif.Silence(vm.Device) }) }
	if err := setUp(); err != nil {
		return err
	}
	if err := vm.Plug(); err != nil {
		return err
	}
	// A switch that has the port already opens the device as it arrives, while it is still down. To make it promiscuous,
	// the switch writes back the flags that it read then, which can set it down again.
	return setUp()
}
