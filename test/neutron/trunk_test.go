//go:build neutron

package neutron_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// trunked is a VM with a trunk.
type trunked struct {
	*lab.VM
	trunk neutronrig.Trunk
}

// bootTrunk boots a VM whose trunk has one subport, and returns that too.
func (h *host) bootTrunk(t *testing.T, parent, child neutronrig.Port, vlan uint16) (trunked, *lab.VM) {
	t.Helper()
	c := h.cloud
	parent, child = neutronrig.Create(t, c.Rig, parent), neutronrig.Create(t, c.Rig, child)
	trunk := neutronrig.Trunk{Parent: parent.ID, Subports: []neutronrig.Subport{neutronrig.Tagged(child, vlan)}}
	trunk = neutronrig.Create(t, c.Rig, trunk)
	vm := h.BootTrunk(t, trunk)
	subport := labtest.Get(vm.AddVLAN(vlan, c.VMConfig(t, child)))(t)
	c.waitActive(t, vm, subport)
	return trunked{vm, trunk}, subport
}

func testTrunk(t *testing.T, p *pair) {
	blue, red := p.Network(t, transport.VXLAN, "10.0.0.0/24"), p.Network(t, transport.VLAN, "10.0.1.0/24")
	bluePeer, redPeer, flatPeer := p.theirs.plug(t, p.openPort(blue)), p.theirs.plug(t, p.openPort(red)), p.theirs.plug(t, p.openPort(p.flat))
	vm, first := p.ours.bootTrunk(t, p.openPort(blue), portIn(red, p.Group(t, allowTCP(80, 80))), 10)
	wantTalk(t, vm.VM, bluePeer)
	labtest.WantReach(t, redPeer, lab.TCP(first, 80))
	labtest.WantBlocked(t, redPeer, lab.TCP(first, 81)) // The subport has its own group.

	traffic := newTraffic(t)
	traffic.allow(t, bluePeer, vm.VM)
	traffic.connect(t, vm.VM, bluePeer)
	added := neutronrig.Create(t, p.Rig, p.openPort(p.flat))
	p.AddSubports(t, vm.trunk, neutronrig.Tagged(added, 20))
	second := labtest.Get(vm.AddVLAN(20, p.VMConfig(t, added)))(t)
	p.waitActive(t, second)
	p.WaitTrunk(t, "ACTIVE", vm.trunk)
	wantTalk(t, second, flatPeer)

	p.RemoveSubports(t, vm.trunk, vm.trunk.Subports...)
	labtest.WaitBlocked(t, first, lab.Ping(redPeer))
	p.WaitStatus(t, "DOWN", first.Port)
	p.WaitTrunk(t, "ACTIVE", vm.trunk)
	wantTalk(t, second, flatPeer)
	traffic.finish(t)

	// This is how os-vif unplugs a trunk.
	labtest.Must(t, vm.Unplug())
	p.ours.vsctl(t, "del-br", vm.trunk.Bridge())
	p.WaitStatus(t, "DOWN", vm.Port, second.Port)
	p.WaitTrunk(t, "DOWN", vm.trunk)
	labtest.Eventually(t, func() error {
		if ports := p.ours.vsctl(t, "list-ports", lab.IntegrationBridge); regexp.MustCompile(`(?m)^[ts]pi-`).MatchString(ports) {
			return fmt.Errorf("br-int still has the trunk's patch ports:\n%s", ports)
		}
		return nil
	})
}
