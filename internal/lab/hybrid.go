package lab

import (
	"errors"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
)

// PlugHybrid plugs the VM as os-vif does for the iptables_hybrid firewall: its tap device joins a Linux bridge, from
// which a veth leads to br-int. The VM's Device becomes that veth's qvo end.
func (vm *VM) PlugHybrid() error {
	id := strings.TrimPrefix(vm.Device, "tap")
	err := vm.Host.Do(func() error {
		bridge, err := addLinuxBridge("qbr" + id)
		if err != nil {
			return err
		}
		tap, err := netlink.LinkByName(vm.Device)
		if err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetMaster(tap, bridge),
			veth{near: "qvb" + id, far: "qvo" + id, farIn: vm.Host.Namespace, mtu: vm.config.MTU, wire: bridge}.add(),
			netif.Silence("qvo"+id))
	})
	if err != nil {
		return err
	}
	vm.Device = "qvo" + id
	return vm.Plug()
}
