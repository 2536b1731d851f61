//go:build neutron

package neutron_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

func testStatus(t *testing.T, p *pair) {
	n := p.Network(t, transport.VXLAN, "10.0.0.0/24")
	peer, vm := p.theirs.plug(t, p.openPort(n)), p.ours.Prepare(t, p.openPort(n))
	// Each step checks the whole history, so a repeated report shows at the next step at the latest.
	var history []string
	want := func(status string, reports ...string) {
		t.Helper()
		history = append(history, reports...)
		neutronrig.Eventually(t, func() error {
			if got := p.reports(t, vm); len(strings.Fields(got)) < len(history) {
				return fmt.Errorf("the server was told %q, want %q", got, history)
			}
			return nil
		})
		p.WaitStatus(t, status, vm.Port)
		if got := p.reports(t, vm); got != strings.Join(history, " ") {
			t.Fatalf("the server was told %q, want %q", got, history)
		}
	}
	want("DOWN")
	p.Nova.ExpectPlugged(t, vm.Port, func() { labtest.Must(t, vm.Plug()) })
	want("ACTIVE", "up")
	wantTalk(t, vm, peer)

	p.Nova.ExpectPlugged(t, vm.Port, func() { labtest.Must(t, vm.Replug()) }) // As in a hard reboot.
	want("ACTIVE", "down", "up")
	labtest.Must(t, vm.Plug()) // One transaction removes the port and adds it again.
	want("ACTIVE", "down", "up")
	p.updatePort(t, vm, neutronrig.Fields{"name": "renamed"})
	wantTalk(t, vm, peer)

	p.updatePort(t, vm, neutronrig.Fields{"admin_state_up": false})
	want("DOWN", "down")
	labtest.WantBlocked(t, vm, lab.Ping(peer))
	p.updatePort(t, vm, neutronrig.Fields{"admin_state_up": true})
	want("ACTIVE", "up")
	wantTalk(t, vm, peer)

	labtest.Must(t, vm.Unplug())
	want("DOWN", "down")
	labtest.Must(t, vm.Plug())
	want("ACTIVE", "up")
	wantTalk(t, vm, peer)
	p.Delete(t, neutronrig.Port{ID: vm.Port})
	labtest.WaitBlocked(t, vm, lab.Ping(peer))
}

func testNetworkTypes(t *testing.T, p *pair) {
	// The networks have the same addresses, and a probe fails if the wrong VM answers it.
	type ends struct {
		kind         transport.NetworkType
		ours, theirs *lab.VM
	}
	all := []ends{{transport.Flat, p.ours.plug(t, p.openPort(p.flat)), p.theirs.plug(t, p.openPort(p.flat))}}
	for _, kind := range []transport.NetworkType{transport.VXLAN, transport.GRE, transport.Geneve, transport.VLAN, transport.Local} {
		port, far := p.openPort(p.Network(t, kind, "10.0.0.0/24", "fd00::/64")), p.theirs
		if kind == transport.Local {
			far = p.ours
		}
		all = append(all, ends{kind, p.ours.plug(t, port), far.plug(t, port)})
	}
	for _, e := range all {
		t.Run(string(e.kind), func(t *testing.T) {
			p.waitActive(t, e.ours, e.theirs)
			wantTalk(t, e.ours, e.theirs)
		})
	}
	t.Run("broadcasts stay on their network", func(t *testing.T) {
		broadcast := func(from *lab.VM, text string) {
			labtest.Must(t, from.Send(lab.UDPFrame(from.MAC, lab.Broadcast(), netip.AddrPortFrom(from.IPv4(), 9),
				netip.MustParseAddrPort("255.255.255.255:9"), []byte(text))))
		}
		const prefix = "broadcast on "
		captures := map[*lab.VM]*lab.Capture{}
		for _, e := range all {
			for _, vm := range []*lab.VM{e.ours, e.theirs} {
				captures[vm] = labtest.Get(vm.Capture(lab.Containing(prefix)))(t)
			}
		}
		for _, e := range all {
			broadcast(e.ours, prefix+string(e.kind))
			broadcast(e.theirs, prefix+string(e.kind))
		}
		for _, c := range captures {
			labtest.Get(c.Await(1, lab.Patience))(t)
		}
		for _, e := range all {
			for _, f := range append(captures[e.ours].Stop(), captures[e.theirs].Stop()...) {
				if !lab.Containing(prefix + string(e.kind))(f) {
					t.Errorf("the %s network got another's frame: %s", e.kind, f)
				}
			}
		}
	})
}

func testAncillaryBridge(t *testing.T, p *pair) {
	const bridge = "br-ancillary"
	h := p.ours
	labtest.Must(t, h.AddBridge(bridge, "external_ids:bridge-id="+bridge))
	flows := labtest.Get(h.Flows(bridge))(t)
	vm := h.Prepare(t, p.openPort(p.flat))
	labtest.Must(t, vm.PlugInto(bridge))
	p.waitActive(t, vm)
	if tag := h.vsctl(t, "get", "Port", vm.Device, "tag"); tag != "[]" {
		t.Errorf("the port was given tag %s", tag)
	}
	if now := labtest.Get(h.Flows(bridge))(t); !slices.Equal(now, flows) {
		t.Errorf("the bridge's flows changed from %q to %q", flows, now)
	}
	labtest.Must(t, vm.Unplug())
	p.WaitStatus(t, "DOWN", vm.Port)
}

// extensionLease tells the dhcp extension's leases from those of a DHCP agent.
const extensionLease = 4321 * time.Second

func testDHCPExtension(t *testing.T, p *pair) {
	n := p.Network(t, transport.VXLAN)
	dns := netip.MustParseAddr("10.0.0.53")
	subnet := neutronrig.Create(t, p.Rig, neutronrig.Subnet{
		Network: n.ID, IPVersion: 4, CIDR: netip.MustParsePrefix("10.0.0.0/24"), DHCP: true, DNS: []netip.Addr{dns},
	})
	peer := p.theirs.plug(t, p.openPort(n))
	vm, lease := bootByDHCP(t, p.ours, n)
	if got := lease.Ack.IPAddressLeaseTime(0); got != extensionLease {
		t.Errorf("the lease lasts %s, want %s", got, extensionLease)
	}
	if got := lease.Ack.DNS(); len(got) != 1 || got[0].String() != dns.String() || lease.Gateway != subnet.Gateway {
		t.Errorf("the lease has DNS %s and gateway %s, want %s and %s", got, lease.Gateway, dns, subnet.Gateway)
	}
	wantTalk(t, vm, peer)
}

// bootByDHCP boots a VM that has no address, and ends the test unless it is leased its port's.
func bootByDHCP(t *testing.T, h *host, n neutronrig.Network) (*lab.VM, lab.Lease) {
	t.Helper()
	config := h.cloud.VMConfig(t, h.Bind(t, h.cloud.openPort(n)))
	want := config.Addrs[0]
	config.Addrs, config.Gateways = nil, nil
	vm := labtest.Get(h.AddVM(config))(t)
	labtest.Must(t, vm.Plug())
	h.cloud.waitActive(t, vm)
	lease := labtest.Get(vm.DHCP(2 * lab.Patience))(t)
	if lease.Addr != want {
		t.Fatalf("%s was leased %s, want %s", vm.Name, lease.Addr, want)
	}
	return vm, lease
}
