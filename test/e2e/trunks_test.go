package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const webGroup = "---\nsecurity_groups: [{id: web, rules: [{direction: ingress, protocol: tcp, port_range_min: 80}]}]\n"

// trunk returns the resource of trunk t, as a YAML document.
func trunk(parent, subports string) string {
	return fmt.Sprintf("---\ntrunks: [{id: t, port: %s, subports: [%s]}]\n", parent, subports)
}

func TestTrunk(t *testing.T) {
	for _, bridge := range []string{lab.IntegrationBridge, "tbr-1"} {
		t.Run("on "+bridge, func(t *testing.T) {
			t.Parallel()
			testTrunk(t, bridge)
		})
	}
}

func testTrunk(t *testing.T, bridge string) {
	const red, green = "{port: sub-red, vlan: 100}", "{port: sub-green, vlan: 200}"
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	h := c.Host("h1")
	peers := boot(c, vxlan("blue", 1)+vxlan("red", 2)+vxlan("green", 3),
		port{"blue", "blue", "h2", 9, ""}, port{"red", "red", "h2", 9, ""}, port{"green", "green", "h1", 9, ""})
	// One subport has its parent's MAC, as a guest's VLAN device does by default.
	declare(c, webGroup+trunk("parent", red), port{"parent", "blue", "h1", 1, ""},
		port{"sub-red", "red", "", 1, ""}, port{"sub-green", "green", "", 2, "security_groups: [web]"})
	parent := c.UnpluggedVM("parent")
	if bridge != lab.IntegrationBridge {
		labtest.Must(t, h.AddBridge(bridge))
	}
	labtest.Must(t, parent.PlugInto(bridge))
	c.WaitUp("parent", "sub-red")
	subRed, subGreen := c.SubportVM(parent, 100, "sub-red"), c.SubportVM(parent, 200, "sub-green")
	w := listen(t, append(peers, parent)...)

	// wantTag requires one copy of a network's broadcast and unicast on the trunk, under a tag or with zero none.
	wantTag := func(t *testing.T, peer string, want uint16) {
		t.Helper()
		from := c.VM(peer)
		labtest.Eventually(t, func() error {
			for _, f := range []lab.Frame{w.awaitBroadcast(t, from, "parent"), w.awaitUnicast(t, from, parent.MAC, "parent")} {
				if got, tagged := w.copies("parent", f)[0].VLAN(); got != want || tagged != (want != 0) {
					return fmt.Errorf("network %s arrived under tag %d, want %d", peer, got, want)
				}
			}
			return nil
		})
	}

	t.Run("parent and subport are on their own networks", func(t *testing.T) {
		wantTalk(t, parent, c.VM("blue"))
		wantTalk(t, subRed, c.VM("red"))
		wantTag(t, "blue", 0)
		wantTag(t, "red", 100)
		w.want(t, parent, broadcast(parent).Tagged(100), "red")
		w.wantDropped(t, parent, map[string]lab.Frame{
			"a tag of no subport":          broadcast(subGreen).Tagged(200),
			"a local VLAN as the tag":      broadcast(parent).Tagged(localVLAN(t, c.VM("green"))),
			"a second tag":                 broadcast(parent).Tagged(200).Tagged(100),
			"a foreign address in subport": datagram(parent.MAC, lab.Broadcast(), ipv4(7)).Tagged(100),
		}, broadcast(parent), "blue")
	})
	t.Run("a second tag is dropped by a switch that parses two", func(t *testing.T) {
		labtest.Get(h.Vsctl("set", "Open_vSwitch", ".", "other_config:vlan-limit=2"))(t)
		w.wantDropped(t, parent, map[string]lab.Frame{"a second tag": broadcast(subRed).Tagged(200).Tagged(100)}, broadcast(parent), "blue")
		labtest.Get(h.Vsctl("remove", "Open_vSwitch", ".", "other_config", "vlan-limit"))(t)
	})
	t.Run("a subport is added live, with its own groups", func(t *testing.T) {
		stream := labtest.Get(subRed.Stream(lab.UDP(c.VM("red"), 5000), 0))(t)
		c.Apply(trunk("parent", red+","+green))
		c.WaitUp("sub-green")
		labtest.WantReach(t, c.VM("green"), lab.TCP(subGreen, 80))
		labtest.WantBlocked(t, c.VM("green"), lab.TCP(subGreen, 22), lab.Ping(subGreen))
		labtest.WantReach(t, c.VM("blue"), lab.TCP(parent, 22))
		w.wantDropped(t, parent, map[string]lab.Frame{
			"a subport's addresses untagged":     broadcast(subGreen),
			"the parent's addresses under a tag": arp(parent.MAC, parent.IPv4(), ipv4(nobody)).Tagged(200),
		}, arp(subGreen.MAC, subGreen.IPv4(), ipv4(nobody)).Tagged(200), "green")
		h.KillAgent()
		h.StartAgent()
		if counts := stream.Stop(); counts.Lost() > 0 || counts.Duplicates > 0 || counts.Received == 0 {
			t.Errorf("the other subport's stream, over the change and a restart: %s", counts)
		}
	})
	t.Run("a subport is answered by DHCP", func(t *testing.T) {
		if lease := labtest.Get(subGreen.DHCP(lab.Patience))(t); lease.Addr.Addr() != ipv4(2) {
			t.Errorf("the subport was leased %s", lease.Addr)
		}
	})
	t.Run("a subport changes its tag", func(t *testing.T) {
		c.Apply(trunk("parent", "{port: sub-red, vlan: 300},"+green))
		wantTag(t, "red", 300)
		w.await(t, parent, func() lab.Frame { return broadcast(parent).Tagged(300) }, "red")
		w.await(t, parent, func() lab.Frame { return broadcast(parent).Tagged(100) })
	})
	t.Run("a subport is removed live", func(t *testing.T) {
		c.Apply(trunk("parent", green))
		w.awaitBroadcast(t, c.VM("red"))
		w.await(t, parent, func() lab.Frame { return broadcast(parent).Tagged(300) })
		labtest.WantReach(t, c.VM("green"), lab.TCP(subGreen, 80))
	})
	t.Run("the parent outlives its trunk", func(t *testing.T) {
		c.Delete(natskv.KindTrunk, "t")
		labtest.WaitBlocked(t, c.VM("green"), lab.TCP(subGreen, 80))
		wantTalk(t, parent, c.VM("blue"))
	})
	t.Run("no patch port outlives the plug", func(t *testing.T) {
		labtest.Must(t, parent.Unplug())
		waitOutput(t, parent.Host, "patch-tun\ntapgreen", "list-ports", lab.IntegrationBridge)
	})
}

func TestPortsOfOneTrunkReachEachOther(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	declare(c, vxlan("blue", 1)+webGroup+
		trunk("parent", "{port: secured, vlan: 10}, {port: unsecured, vlan: 20}, {port: web, vlan: 30}"),
		port{"parent", "blue", "h1", 1, ""}, port{"secured", "blue", "", 2, ""},
		port{"unsecured", "blue", "", 3, unsecured}, port{"web", "blue", "", 4, "security_groups: [web]"})
	parent := c.VM("parent")
	c.WaitUp("parent", "secured", "unsecured", "web")
	vms := map[uint16]*lab.VM{0: parent, 10: c.SubportVM(parent, 10, "secured"), 20: c.SubportVM(parent, 20, "unsecured")}
	web, w := c.SubportVM(parent, 30, "web"), listen(t, parent)

	// tags sends a frame under a tag, and requires one copy under each of the wanted tags.
	tags := func(f lab.Frame, tag uint16, want ...uint16) {
		t.Helper()
		sent := f
		if tag != 0 {
			sent = f.Tagged(tag)
		}
		w.want(t, parent, sent, slices.Repeat([]string{"parent"}, len(want))...)
		var got []uint16
		for _, arrived := range w.copies("parent", f) {
			id, _ := arrived.VLAN()
			got = append(got, id)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("%s, sent under tag %d, came back under %v, want %v", f, tag, got, want)
		}
	}
	for tag, from := range vms {
		others := slices.DeleteFunc([]uint16{0, 10, 20, 30}, func(other uint16) bool { return other == tag })
		tags(arp(from.MAC, from.IPv4(), ipv4(nobody)), tag, others...)
		tags(unicast(from, from.MAC), tag)
		for _, to := range vms {
			if to != from {
				wantTalk(t, from, to)
			}
		}
		labtest.WantReach(t, from, lab.TCP(web, 80))
	}
	labtest.WantBlocked(t, parent, lab.TCP(web, 22))
	if got := c.Host("h1").CLI("trace", "--from", "secured", "--to", ipv4(1).String(), "--icmp"); !strings.Contains(got, "reaches port parent") {
		t.Errorf("the trace from a subport to its parent:\n%s", got)
	}
}
