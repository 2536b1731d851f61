package e2e_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestTheWireOverARecord(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3, Provider: true})
	for name, scenario := range map[string]func(*testing.T){
		"a bond fails over across tunnels":         func(t *testing.T) { testBond(t, c, "bond", vxlan("bond", 1), true) },
		"a bond fails over across a VLAN":          func(t *testing.T) { testBond(t, c, "wire", vlan("wire", 1), false) },
		"a new binding outranks what was learned":  func(t *testing.T) { testRebinding(t, c) },
		"a secured port's MAC is not taken":        func(t *testing.T) { testImpostor(t, c) },
		"a standby with a pair answers for itself": func(t *testing.T) { testStandby(t, c, 4, "allowed_address_pairs: [{ip: 10.0.0.8/29}]") },
		"an unsecured standby answers for itself":  func(t *testing.T) { testStandby(t, c, 5, unsecured) },
	} {
		t.Run(name, scenario)
	}
}

// clients returns a secured port on each of three hosts.
func clients(network string) []port {
	return []port{{network + "1", network, "h1", 1, ""}, {network + "2", network, "h2", 2, ""}, {network + "3", network, "h3", 3, ""}}
}

// silence keeps a VM's own network stack from sending anything.
func silence(t *testing.T, vm *lab.VM) {
	t.Helper()
	labtest.Get(vm.Exec("sh", "-ec", "ip address flush dev eth0; echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6"))(t)
}

// testBond moves the first port's MAC to a port beside it, to one on another host, and back. Each holder announces it
// just after the last holder has talked: once, or on a VLAN, whose learning bridges can miss that, until it is heard.
func testBond(t *testing.T, c *cloudtest.Cloud, network, resource string, once bool) {
	askers := boot(c, resource, clients(network)...)
	holders := boot(c, "", port{network + "-first", network, "h1", 10, unsecured},
		port{network + "-beside", network, "h1", 11, unsecured}, port{network + "-far", network, "h2", 12, unsecured})
	w, first := listen(t, holders...), holders[0]
	for _, asker := range askers {
		// A host leaves this question to the port once it knows that the port is unsecured.
		listen(t, first).await(t, asker, func() lab.Frame { return arp(asker.MAC, asker.IPv4(), first.IPv4()) }, first.Name)
		labtest.WantReach(t, asker, lab.Ping(first))
	}
	silence(t, first)
	for _, holder := range append(holders[1:], first, holders[1]) {
		announce := func() { labtest.Must(t, holder.Send(arp(first.MAC, first.IPv4(), first.IPv4()))) }
		announce()
		for _, asker := range askers {
			w.await(t, asker, func() lab.Frame {
				if !once {
					announce()
					time.Sleep(linger)
				}
				return unicast(asker, first.MAC)
			}, holder.Name)
		}
		for _, asker := range slices.Concat(askers, askers) { // The switch learns late only from a flow's later frames.
			listen(t, asker).want(t, holder, datagram(first.MAC, asker.MAC, first.IPv4()), asker.Name)
		}
	}
	labtest.Must(t, holders[1].Unplug())
	w.awaitUnicast(t, askers[0], first.MAC, first.Name)
}

// testRebinding moves a VM that says nothing in its new place.
func testRebinding(t *testing.T, c *cloudtest.Cloud) {
	askers := boot(c, vxlan("move", 2), append(clients("move"), port{"learner", "move", "h2", 11, unsecured})...)[:3]
	mover := port{"mover", "move", "h1", 10, unsecured}
	vm := boot(c, "", mover)[0]
	for _, asker := range askers {
		labtest.WantReach(t, asker, lab.Ping(vm))
	}
	silence(t, vm)
	labtest.Must(t, vm.MoveTo(c.Host("h2").Host.Host))
	boot(c, "", mover.on("h2"))
	w := listen(t, vm)
	for _, asker := range askers {
		w.awaitUnicast(t, asker, vm.MAC, vm.Name)
	}
}

func testImpostor(t *testing.T, c *cloudtest.Cloud) {
	askers := boot(c, vxlan("safe", 3), clients("safe")...)
	vms := boot(c, "", port{"victim", "safe", "h1", 10, ""}, port{"impostor1", "safe", "h1", 11, unsecured},
		port{"impostor2", "safe", "h2", 12, unsecured})
	victim, w := vms[0], listen(t, vms[0])
	for _, impostor := range vms[1:] {
		listen(t, askers...).await(t, impostor, func() lab.Frame { return arp(victim.MAC, victim.IPv4(), victim.IPv4()) },
			"safe1", "safe2", "safe3")
		for _, asker := range askers {
			w.want(t, asker, unicast(asker, victim.MAC), victim.Name)
		}
	}
	// A MAC that is no port's stays on the host where it was learned.
	nested := listen(t, vms[2]).underlay(t, c.Host("h1").Node, c.Host("h3").Node)
	nested.await(t, vms[2], func() lab.Frame { return arp(mac(100), ipv4(100), ipv4(100)) }, "h1", "h3")
	nested.want(t, askers[1], unicast(askers[1], mac(100)), vms[2].Name)
}

// testStandby stops a VM, whose address a port on another host takes without announcing it.
func testStandby(t *testing.T, c *cloudtest.Cloud, vni int, fields string) {
	network := fmt.Sprint("standby", vni, "-")
	askers := boot(c, vxlan(network, vni), clients(network)...)
	vms := boot(c, "", port{network + "a", network, "h1", 10, ""}, port{network + "b", network, "h2", 20, fields})
	primary, standby := vms[0], vms[1]
	for _, asker := range askers {
		listen(t, primary, standby).await(t, asker, func() lab.Frame { return arp(asker.MAC, asker.IPv4(), primary.IPv4()) },
			primary.Name, standby.Name)
		labtest.WantReach(t, asker, lab.Ping(primary), lab.Ping(standby))
	}
	labtest.Must(t, primary.Unplug())
	labtest.Must(t, standby.AddAddrs(netip.PrefixFrom(primary.IPv4(), 24)))
	for _, asker := range askers {
		stale := arpReplies(t, asker, primary.IPv4(), primary.MAC)
		labtest.Must(t, asker.FlushNeighbours())
		labtest.WantReach(t, asker, lab.TCP(standby, 80).At(primary.IPv4()))
		labtest.WantSilence(t, "answers for the stopped VM", stale)
	}
}
