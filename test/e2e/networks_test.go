package e2e_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// twins is a network's two VMs. The first has no port security, so only its network holds it in.
type twins struct{ open, secured *lab.VM }

// bootTwins gives each network the same two machines, on h1 and h2, and listens to them all.
func bootTwins(t *testing.T, c *cloudtest.Cloud, networks map[string]string) (map[string]twins, wires) {
	t.Helper()
	var (
		resources string
		ports     []port
	)
	for id, fields := range networks {
		far := "h2"
		if fields == "type: local" {
			far = "h1"
		}
		resources += network(id, fields)
		ports = append(ports, port{id + "-1", id, "h1", 1, unsecured}, port{id + "-2", id, far, 2, ""})
	}
	vms, all := boot(c, resources, ports...), map[string]twins{}
	for id := range networks {
		all[id] = twins{c.VM(id + "-1"), c.VM(id + "-2")}
	}
	return all, listen(t, vms...)
}

func wantEachAlone(t *testing.T, all map[string]twins, w wires) {
	for id, n := range all {
		t.Run(id+" carries its own traffic only", func(t *testing.T) {
			wantTalk(t, n.open, n.secured)
			w.want(t, n.open, broadcast(n.open), n.secured.Name)
			w.want(t, n.secured, broadcast(n.secured), n.open.Name)
			w.want(t, n.open, unicast(n.open, n.secured.MAC), n.secured.Name)
			w.want(t, n.secured, unicast(n.secured, mac(nobody)), n.open.Name)
		})
	}
}

// tunnelNetworks have equal keys, but for one that has the largest.
func tunnelNetworks() map[string]string {
	return map[string]string{
		"vxlan":  "type: vxlan, segmentation_id: 100",
		"gre":    "type: gre, segmentation_id: 100",
		"geneve": "type: geneve, segmentation_id: 100",
		"wide":   "type: gre, segmentation_id: 4294967295",
	}
}

func TestTunnelsOverIPv6(t *testing.T) {
	t.Parallel()
	all, w := bootTwins(t, cloudtest.New(t, cloudtest.Options{Hosts: 2, IPv6: true}), tunnelNetworks())
	wantEachAlone(t, all, w)
}

func TestNetworksWithTheSameAddresses(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true})
	networks := tunnelNetworks()
	maps.Copy(networks, map[string]string{
		"vlan":  "type: vlan, physical_network: physnet1, segmentation_id: 100",
		"vlan2": "type: vlan, physical_network: physnet1, segmentation_id: 200",
		"flat":  "type: flat, physical_network: physnet1",
		"local": "type: local",
	})
	all, w := bootTwins(t, c, networks)
	wantEachAlone(t, all, w)

	// Every number that names a network somewhere.
	tags := []uint16{100, 200, deadVLAN}
	for _, n := range all {
		tags = append(tags, localVLAN(t, n.open), localVLAN(t, n.secured))
	}
	slices.Sort(tags)
	tags = slices.Compact(tags)

	t.Run("a VM's tags lead nowhere", func(t *testing.T) {
		for _, n := range all {
			frames := map[string]lab.Frame{}
			for _, tag := range tags {
				frames[fmt.Sprint("tag ", tag)] = broadcast(n.open).Tagged(tag)
				frames[fmt.Sprint("tag ", tag, " under a priority tag")] = broadcast(n.open).Tagged(tag).Tagged(0)
				frames[fmt.Sprint("tag ", tag, " under tag 100")] = broadcast(n.open).Tagged(tag).Tagged(100)
			}
			w.wantDropped(t, n.open, frames, broadcast(n.open), n.secured.Name)
		}
	})

	t.Run("a local network stays on its host", func(t *testing.T) {
		far := boot(c, "", port{"local-3", "local", "h2", 3, unsecured})[0]
		w := listen(t, far, all["local"].secured).underlay(t, c.Host("h2").Node)
		w.want(t, all["local"].open, broadcast(all["local"].open), "local-2")
	})

	bare := labtest.Get(c.Lab.AddProviderVM(machine("bare", 8)))(t)
	tagged := labtest.Get(bare.AddVLAN(100, machine("tagged", 9)))(t)

	t.Run("provider networks reach machines on the wire", func(t *testing.T) {
		wantTalk(t, bare, all["flat"].secured)
		wantTalk(t, all["flat"].open, bare)
		wantTalk(t, tagged, all["vlan"].secured)
		wantTalk(t, all["vlan"].open, tagged)
	})

	t.Run("the wire sees only the provider's tags", func(t *testing.T) {
		wire := listen(t, bare)
		for id, want := range map[string]uint16{"vlan": 100, "vlan2": 200, "flat": 0} {
			f := broadcast(all[id].open)
			wire.want(t, all[id].open, f, "bare")
			if want != 0 {
				f = f.Tagged(want)
			}
			if got := wire.copies("bare", f)[0]; !slices.Equal(got, f) {
				t.Errorf("network %s put %s on the wire, want %s", id, got, f)
			}
		}
		for _, id := range []string{"vxlan", "gre", "geneve", "local"} {
			wire.want(t, all[id].open, broadcast(all[id].open))
		}
	})

	t.Run("the wire cannot name a local VLAN", func(t *testing.T) {
		frames := map[string]lab.Frame{}
		for _, tag := range tags {
			frames[fmt.Sprint("tag ", tag, " under tag 100")] = broadcast(bare).Tagged(tag).Tagged(100)
			if tag != 100 && tag != 200 {
				frames[fmt.Sprint("tag ", tag)] = broadcast(bare).Tagged(tag)
				frames[fmt.Sprint("tag ", tag, " under a priority tag")] = broadcast(bare).Tagged(tag).Tagged(0)
			}
		}
		w.wantDropped(t, bare, frames, broadcast(bare).Tagged(200), "vlan2-1", "vlan2-2")
	})
}

func TestUnwirablePortsFailAlone(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Config: "agent: {tunnel_types: [vxlan]}\novs: {bridge_mappings: ['late:br-late']}"})
	h := c.Hosts[0]
	reasons := map[string]string{
		"unmapped": `physical network "physnet1" is not in ovs.bridge_mappings`,
		"off":      "tunnel type gre is not in agent.tunnel_types",
		"late":     "bridge br-late does not exist",
	}
	declare(c, vlan("unmapped", 5)+network("off", "type: gre, segmentation_id: 5")+network("late", "type: flat, physical_network: late"),
		port{"unmapped", "unmapped", "h1", 1, ""}, port{"off", "off", "h1", 1, ""}, port{"late", "late", "h1", 1, ""})
	for id := range reasons {
		c.VM(id)
	}
	good := boot(c, vxlan("blue", 5), port{"a", "blue", "h1", 1, ""}, port{"b", "blue", "h1", 2, ""})
	wantTalk(t, good[0], good[1])
	for id, reason := range reasons {
		c.WaitState(id, transport.Failed, reason)
		h.WaitInstalled(c.VM(id), false)
	}

	labtest.Must(t, h.AddBridge("br-late"))
	c.WaitUp("late")
	h.StopAgent()
	h.Configure("agent: {tunnel_types: [vxlan, gre]}")
	h.StartAgent()
	c.WaitUp("off", "a", "b")
}
