package e2e_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestPortLifecycle(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	h1, h2 := c.Host("h1"), c.Host("h2")
	// Without port security, only the port's state stands between the VM and its network.
	subject := port{"a", "blue", "h1", 1, unsecured}
	vms := boot(c, vxlan("blue", 1), subject, port{"near", "blue", "h1", 2, unsecured}, port{"far", "blue", "h2", 3, unsecured})
	a, near, far, w := vms[0], vms[1], vms[2], listen(t, vms...)

	wantOpen := func(t *testing.T, vm *lab.VM) {
		t.Helper()
		c.WaitUp(vm.Port)
		c.Host(vm.Host.Name).WaitInstalled(vm, true)
		w.awaitBroadcast(t, vm, "near", "far")
		w.awaitUnicast(t, near, vm.MAC, vm.Name)
		w.awaitUnicast(t, far, vm.MAC, vm.Name)
	}
	wantClosed := func(t *testing.T, vm *lab.VM) {
		t.Helper()
		h1.WaitInstalled(vm, false)
		waitOutput(t, h1.Host.Host, strconv.Itoa(deadVLAN), "get", "Port", vm.Device, "tag")
		w.awaitBroadcast(t, vm)
		own := listen(t, vm)
		own.awaitBroadcast(t, near)
		own.awaitUnicast(t, far, vm.MAC)
	}

	t.Run("an open port has its marker, tag and segment", func(t *testing.T) {
		wantOpen(t, a)
		want := fmt.Sprintf(`{net_uuid=blue, network_type=vxlan, physical_network=None, segmentation_id="1", tag="%d"}`, localVLAN(t, near))
		waitOutput(t, a.Host, want, "get", "Port", a.Device, "other_config")
		if got, want := localVLAN(t, a), localVLAN(t, near); got != want {
			t.Errorf("two ports of a network have the tags %d and %d", got, want)
		}
	})
	for name, closeIt := range map[string]func(){
		"disabled": func() {
			declare(c, "", subject.with(unsecured+", admin_up: false"))
			c.WaitState("a", transport.Down, "administratively down")
		},
		"deleted":         func() { c.Delete(natskv.KindPort, "a") },
		"unbound":         func() { declare(c, "", subject.on("")) },
		"bound elsewhere": func() { declare(c, "", subject.on("h2")) },
	} {
		t.Run("a port is closed while it is "+name, func(t *testing.T) {
			closeIt()
			wantClosed(t, a)
			declare(c, "", subject)
			wantOpen(t, a)
		})
	}
	t.Run("an unknown port is closed, whatever its tag", func(t *testing.T) {
		vm := labtest.Get(h1.AddVM(machine("unknown", 9)))(t)
		labtest.Must(t, vm.Plug("--", "set", "Port", vm.Device, fmt.Sprint("tag=", localVLAN(t, near))))
		wantClosed(t, vm)
	})
	t.Run("a re-plug works", func(t *testing.T) {
		labtest.Must(t, a.Unplug())
		c.WaitState("a", transport.Waiting, "plugged")
		labtest.Must(t, a.Plug())
		wantOpen(t, a)
		labtest.Must(t, a.Plug()) // In one transaction, as os-vif replaces a port.
		wantOpen(t, a)
	})
	t.Run("a changed ofport is followed, and the old one gives nothing", func(t *testing.T) {
		old := vsctl(t, a.Host, "get", "Interface", a.Device, "ofport")
		vsctl(t, a.Host, "set", "Interface", a.Device, "ofport_request=500")
		waitOutput(t, a.Host, "500", "get", "Interface", a.Device, "ofport")
		wantOpen(t, a)
		heir := labtest.Get(h1.AddVM(machine("heir", 1)))(t)
		labtest.Must(t, heir.Plug("--", "set", "Interface", heir.Device, "ofport_request="+old))
		wantClosed(t, heir)
	})
	t.Run("a port with ofport -1 waits for its device", func(t *testing.T) {
		declare(c, "", port{"late", "blue", "h1", 4, ""})
		vsctl(t, a.Host, "add-port", lab.IntegrationBridge, "taplate", "--", "set", "Interface", "taplate", "external_ids:iface-id=late")
		waitOutput(t, a.Host, "-1", "get", "Interface", "taplate", "ofport")
		c.WaitState("late", transport.Waiting, "taplate")
		late := c.UnpluggedVM("late")
		c.WaitUp("late")
		wantTalk(t, late, far)
	})
	t.Run("of two devices with one iface-id, one is open", func(t *testing.T) {
		config := machine("twin", 1)
		config.Port = "a"
		twin := labtest.Get(h1.AddVM(config))(t)
		w["twin"] = listen(t, twin)["twin"]
		labtest.Must(t, twin.Plug("--", "set", "Interface", twin.Device, "ofport_request=600"))
		wantOpen(t, twin)
		wantClosed(t, a)
		labtest.Must(t, twin.Unplug())
		wantOpen(t, a)
	})
	t.Run("connections follow a port to another host", func(t *testing.T) {
		conns := []*lab.Conn{labtest.Get(near.Connect(lab.TCP(a, 80)))(t), labtest.Get(far.Connect(lab.TCP(a, 80)))(t)}
		labtest.Must(t, a.MoveTo(h2.Host.Host))
		declare(c, "", subject.on("h2"))
		c.WaitUp("a")
		// The VM has sent nothing from its new host, so what the old one learned must not count.
		w.awaitUnicast(t, near, a.MAC, "a")
		w.awaitUnicast(t, far, a.MAC, "a")
		for _, conn := range conns {
			labtest.Must(t, conn.Echo(lab.Patience))
		}
	})
	t.Run("a port moves to another network", func(t *testing.T) {
		red := boot(c, vxlan("red", 2), port{"red", "red", "h1", 2, ""}, port{"a", "red", "h2", 1, unsecured})[0]
		w["red"] = listen(t, red)["red"]
		w.awaitBroadcast(t, a, "red")
		w.awaitBroadcast(t, near, "far")
	})
}

func TestLocalVLANsAreKeptAndReclaimed(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Provider: true})
	h := c.Hosts[0]
	wantFlows := func(want []string) {
		t.Helper()
		labtest.Eventually(t, func() error {
			if diff := cmp.Diff(want, h.DumpFlows()); diff != "" {
				return fmt.Errorf("the flows differ (-want +got):\n%s", diff)
			}
			return nil
		})
	}
	// Once a port is up on each, the side bridges have all their fixed flows.
	boot(c, vxlan("stay", 9)+vlan("stay2", 9), port{"stay", "stay", "h1", 1, ""}, port{"stay2", "stay2", "h1", 1, ""})
	before := h.DumpFlows()

	vms := boot(c, vxlan("blue", 1)+vlan("red", 1),
		port{"a", "blue", "h1", 1, unsecured}, port{"b", "blue", "h1", 2, ""}, port{"c", "red", "h1", 1, unsecured})
	wantTalk(t, vms[0], vms[1])
	tag := localVLAN(t, vms[0])
	connections := func() string { return labtest.Get(h.Appctl("dpctl/dump-conntrack", fmt.Sprint("zone=", tag)))(t) }
	if !strings.Contains(connections(), "10.0.0.2") {
		t.Fatalf("zone %d has no connection of its network", tag)
	}

	h.KillAgent()
	h.StartAgent()
	if got := localVLAN(t, boot(c, "", port{"d", "blue", "h1", 3, ""})[0]); got != tag {
		t.Errorf("the network's local VLAN was %d, and is %d after a restart", tag, got)
	}

	c.Delete(natskv.KindPort, "a", "b", "c", "d")
	wantFlows(before)
	labtest.Eventually(t, func() error {
		if left := connections(); left != "" {
			return fmt.Errorf("the next network on VLAN %d would inherit:\n%s", tag, left)
		}
		return nil
	})
}
