//go:build neutron

package neutron_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// testMigration moves a VM from Neutron's agent to ovsagentd and back, in the order of Nova's steps.
func testMigration(t *testing.T, p *pair) {
	n := p.Network(t, transport.VXLAN, "10.0.0.0/24", "fd00::/64")
	onOurs, onTheirs := p.bootBoth(t, p.openPort(n))
	for name, port := range map[string]neutronrig.Port{
		"with port security":    p.openPort(n),
		"without port security": {Network: n.ID, PortSecurity: new(false)},
	} {
		t.Run(name, func(t *testing.T) {
			vm := p.theirs.Prepare(t, port)
			p.Nova.ExpectPlugged(t, vm.Port, func() { labtest.Must(t, vm.Plug()) })
			conn := labtest.Get(onOurs.Connect(lab.TCP(vm, 80)))(t)
			for _, to := range p.hosts() {
				// The device is made by the VM's process on the target, which Nova starts only after the event.
				p.Nova.ExpectPlugged(t, vm.Port, func() {
					to.vsctl(t, "add-port", lab.IntegrationBridge, vm.Device, "--", "set", "Interface", vm.Device,
						"external_ids:iface-id="+vm.Port, fmt.Sprintf("external_ids:attached-mac=%q", vm.MAC))
					p.BeginMigration(t, vm.Port, to.Name)
				})
				wantTalk(t, vm, onOurs)

				labtest.Must(t, vm.MoveTo(to.Host.Host))
				if !to.python { // ovsagentd forwards before the binding is activated.
					announce(t, vm)
					wantTalk(t, vm, onOurs)
					labtest.WantReach(t, vm, lab.Ping(onTheirs))
				}
				p.FinishMigration(t, vm.Port, to.Name)
				p.waitActive(t, vm)
				announce(t, vm)
				wantTalk(t, vm, onOurs)
				wantTalk(t, vm, onTheirs)
				labtest.Must(t, conn.Echo(lab.Patience))
			}
		})
	}
}

// announce sends the reverse ARP request by which QEMU tells switches where a migrated VM is.
func announce(t *testing.T, vm *lab.VM) {
	t.Helper()
	const rarp = 0x8035
	header, noAddress := []byte{0, 1, 8, 0, 6, 4, 0, 3}, make([]byte, 4)
	request := slices.Concat(header, vm.MAC[:], noAddress, vm.MAC[:], noAddress)
	labtest.Must(t, vm.Send(lab.EthernetFrame(vm.MAC, lab.Broadcast(), rarp, request)))
}
