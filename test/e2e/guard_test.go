package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// waitGuarded waits until the VM's device has an XDP program, or has none.
func waitGuarded(t *testing.T, h *cloudtest.Host, vm *lab.VM, want bool) {
	t.Helper()
	if strings.Contains(h.Agent.Log(), "without the eBPF guard") {
		labtest.Unavailable(t, "the eBPF guard cannot load; run the tests as root")
	}
	labtest.Eventually(t, func() error {
		link, err := h.Exec("ip", "link", "show", vm.Device)
		if err == nil && strings.Contains(link, "xdpgeneric") != want {
			return fmt.Errorf("want guarded=%t, but the device is: %s", want, link)
		}
		return err
	})
}

func TestGuardFollowsItsPort(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	h, subject := c.Hosts[0], port{"a", "blue", "h1", 1, ""}
	vms := boot(c, vxlan("blue", 1)+vxlan("red", 2), subject, port{"b", "blue", "h1", 2, ""})
	a, b := vms[0], vms[1]
	waitGuarded(t, h, a, true)

	// A packet socket on the device, like the switch, sees only what XDP has passed.
	w := wires{"switch": labtest.Get(h.CaptureOn(a.Device, nil))(t)}
	from := func(src transport.MAC) func() lab.Frame {
		return func() lab.Frame { return datagram(src, b.MAC, a.IPv4()) }
	}
	wantStopped := func(t *testing.T, src transport.MAC) {
		t.Helper()
		w.wantDropped(t, a, map[string]lab.Frame{"a foreign MAC": from(src)()}, from(a.MAC)(), "switch")
	}

	t.Run("a foreign MAC does not reach the switch", func(t *testing.T) { wantStopped(t, mac(100)) })
	t.Run("an address pair is allowed once the port is up", func(t *testing.T) {
		boot(c, "", subject.with(fmt.Sprintf("allowed_address_pairs: [{ip: %s, mac: '%s'}]", ipv4(100), mac(100))))
		w.want(t, a, from(mac(100))(), "switch")
		boot(c, "", subject)
		wantStopped(t, mac(100))
	})
	t.Run("a subport is allowed while it is in the trunk", func(t *testing.T) {
		declare(c, trunk("a", "{port: sub, vlan: 5}"), port{"sub", "red", "", 5, ""})
		c.WaitUp("sub")
		w.want(t, a, from(mac(5))().Tagged(5), "switch")
		c.Apply(trunk("a", ""))
		w.await(t, a, func() lab.Frame { return from(mac(5))().Tagged(5) })
	})
	t.Run("it outlives the agent and is adopted", func(t *testing.T) {
		for _, stop := range []func(){h.KillAgent, h.StopAgent} {
			stop()
			wantStopped(t, mac(100))
			h.StartAgent()
			wantStopped(t, mac(100))
		}
		boot(c, "", subject.with(fmt.Sprintf("allowed_address_pairs: [{ip: %s, mac: '%s'}]", ipv4(101), mac(101))))
		w.await(t, a, from(mac(101)), "switch")
	})
	t.Run("it goes with port security, the plug and the port", func(t *testing.T) {
		boot(c, "", subject.with(unsecured))
		waitGuarded(t, h, a, false)
		boot(c, "", subject)
		waitGuarded(t, h, a, true)
		labtest.Must(t, a.Unplug())
		waitGuarded(t, h, a, false)
		labtest.Must(t, a.Plug())
		waitGuarded(t, h, a, true)
		c.Delete(natskv.KindTrunk, "t")
		c.Delete(natskv.KindPort, "a")
		waitGuarded(t, h, a, false)
	})
	t.Run("it goes with a port that left while the agent was stopped", func(t *testing.T) {
		waitGuarded(t, h, b, true)
		h.StopAgent()
		labtest.Must(t, b.Unplug())
		h.StartAgent()
		waitGuarded(t, h, b, false)
	})
	t.Run("it goes when it is turned off", func(t *testing.T) {
		labtest.Must(t, b.Plug())
		waitGuarded(t, h, b, true)
		h.StopAgent()
		h.Configure("guard: {enabled: false}")
		h.StartAgent()
		waitGuarded(t, h, b, false)
	})
}
