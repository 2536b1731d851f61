package faults_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// wantUnplugged returns an error while a stored port is reported up or plugged.
func (s *scene) wantUnplugged(port string) error {
	states, err := natskv.NewPublisher(s.connect(), natskv.PublisherOptions{}).PortStates(s.t.Context(), port)
	if err == nil && (len(states) != 1 || states[0].State == transport.Up || states[0].Plugged) {
		return fmt.Errorf("port %s is reported as %+v", port, states)
	}
	return err
}

func TestPortIsClosedUntilItIsKnown(t *testing.T) {
	t.Parallel()
	s := newScene(t, "")
	s.must(s.h1.SetManagement(false))
	// Two are plugged as Neutron's DHCP agent does it, one with no tag, and one with the tag of its network.
	rows := []string{"tag=4095 trunks=4095 vlan_mode=trunk", "tag=4095 trunks=4095 vlan_mode=trunk", "tag=[]", "tag=" + s.tag(s.a)}
	var vms []*lab.VM
	heard := map[string]*lab.Capture{"a": labtest.Listen(t, s.a, "too early"), "p": labtest.Listen(t, s.p, "too early"), "b": labtest.Listen(t, s.b, "too early")}
	for i, row := range rows {
		vm := s.addPort(fmt.Sprint("new", i), "h1", 10+i, "")
		vms = append(vms, vm)
		heard[vm.Name] = labtest.Listen(t, vm, "too early")
		s.must(vm.Plug(strings.Fields("-- set Port " + vm.Device + " " + row)...))
	}
	// What the firewall denies must not arrive at any moment of the binding either.
	var denied []*lab.Capture
	for _, vm := range vms {
		denied = append(denied, labtest.Listen(t, vm, "denied"))
		labtest.Repeat(t, s.stranger, lab.UDPFrame(s.stranger.MAC, vm.MAC,
			netip.AddrPortFrom(s.stranger.IPv4(), 9), netip.AddrPortFrom(vm.IPv4(), 9), []byte("denied")))
		advert := append([]byte{134, 15: 0}, "too early"...)
		s.must(vm.Send(labtest.Shout(vm, "too early"), labtest.Shout(vm, "too early").Tagged(4095), lab.IPFrame(vm.MAC, transport.MAC{0x33, 0x33, 5: 1},
			netip.MustParseAddr("fe80::1"), netip.MustParseAddr("ff02::1"), syscall.IPPROTO_ICMPV6, advert)))
	}
	labtest.WantBlocked(t, vms[3], lab.Ping(s.a))
	s.wantForwarding()
	for name, capture := range heard {
		labtest.WantSilence(t, name+" heard a port that is not bound", capture)
	}

	// One of them goes away before its record arrives.
	reports := s.reports("new2")
	s.must(errors.Join(vms[2].Unplug(), s.h1.SetManagement(true)))
	for _, vm := range []*lab.VM{vms[0], vms[1], vms[3]} {
		s.WaitUp(vm.Port)
		labtest.WantReach(t, vm, lab.Ping(s.a), lab.Ping(s.b))
		if got, want := s.tag(vm)+" "+s.vsctl("get Port "+vm.Device+" trunks"), s.tag(s.a)+" []"; got != want {
			t.Errorf("%s has tag and trunks %q, want %q", vm.Name, got, want)
		}
	}
	if err := s.wantUnplugged("new2"); err != nil || slices.Contains(reports(), transport.Up) {
		t.Errorf("the port that went away was reported %v: %v", reports(), err)
	}
	for _, capture := range denied {
		labtest.WantSilence(t, "a port was open before its filter", capture)
	}
}

func TestPortsThatComeAndGoOddlyLeaveNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, "")
	before := s.wiring()

	s.step("a device that appears late and vanishes early", func() {
		s.Apply(bluePort("ghost", "h1", 10, ""))
		s.WaitState("ghost", transport.Waiting, "plugged")
		staged := s.wiring()
		s.vsctl("add-port br-int tapghost -- set Interface tapghost external_ids:iface-id=ghost")
		s.WaitState("ghost", transport.Waiting, "tapghost")
		s.wantWiring(staged)
		vm := s.UnpluggedVM("ghost")
		s.WaitUp("ghost")
		labtest.WantReach(t, vm, lab.Ping(s.b))

		labtest.Get(s.h1.Exec("ip", "link", "delete", vm.Device))(t)
		labtest.Eventually(t, func() error { return s.wantUnplugged("ghost") })
		s.waitWiring(staged)
		s.h1.WaitInstalled(vm, false)
		s.must(vm.Unplug())
		s.Delete(natskv.KindPort, "ghost")
		s.waitWiring(before)
	})

	s.step("twenty ports, one of which vanishes while they wait", func() {
		s.must(s.h1.Agent.Signal(syscall.SIGSTOP))
		var ids, plugs, unplugs, ports []string
		for i := range 20 {
			id := fmt.Sprint("many", i)
			s.must(s.h1.AddDevice(id))
			ids, ports = append(ids, id), append(ports, strings.TrimSuffix(strings.TrimPrefix(bluePort(id, "h1", 20+i, ""), "ports: ["), "]"))
			plugs = append(plugs, fmt.Sprintf("-- add-port br-int %s -- set Interface %[1]s external_ids:iface-id=%[1]s", id))
			unplugs = append(unplugs, "-- --if-exists del-port "+id)
		}
		s.vsctl(strings.Join(plugs, " "))
		s.Apply("ports: [" + strings.Join(ports, ", ") + "]")
		s.must(s.h1.Agent.Signal(syscall.SIGCONT))
		s.vsctl("del-port " + ids[0])
		s.WaitUp(ids[1:]...)
		labtest.Eventually(t, func() error { return s.wantUnplugged(ids[0]) })
		s.vsctl(strings.Join(unplugs, " "))
		s.Delete(natskv.KindPort, ids...)
		s.waitWiring(before)
	})

	s.step("a port replaced in one transaction", func() {
		reports := s.reports("a")
		s.must(s.a.Plug("--", "set", "Interface", s.a.Device, "ofport_request="+s.vsctl("get Interface "+s.a.Device+" ofport")))
		labtest.Eventually(t, func() error {
			if got := reports(); !slices.Contains(got, transport.Down) || got[len(got)-1] != transport.Up {
				return fmt.Errorf("want down and then up, got %v", got)
			}
			return nil
		})
		s.h1.WaitInstalled(s.a, true)
		s.waitWiring(before)
		s.wantForwarding()
	})

	for _, agent := range []string{"running", "stopped"} {
		s.step("a network's connections end with it, the agent being "+agent, func() {
			s.Apply(`networks: [{id: brief, type: local}]
ports:
  - {id: one, network: brief, host: h1, mac: "fa:16:3e:00:03:01", ips: [10.3.0.1], security_groups: [web]}
  - {id: two, network: brief, host: h1, mac: "fa:16:3e:00:03:02", ips: [10.3.0.2], security_groups: [web]}`)
			one, two := s.VM("one"), s.VM("two")
			s.WaitUp("one", "two")
			s.lastPort++
			labtest.Get(one.Connect(lab.TCP(two, s.lastPort)))(t)
			zone := "zone=" + s.tag(one)
			tracked := func() string { return labtest.Get(s.h1.Appctl("dpctl/dump-conntrack", zone))(t) }
			if tracked() == "" {
				t.Fatal("no connection in", zone)
			}
			if agent == "stopped" {
				s.h1.KillAgent()
			}
			s.Delete(natskv.KindPort, "one", "two")
			if agent == "stopped" {
				s.h1.StartAgent()
			}
			labtest.Eventually(t, func() error {
				if left := tracked(); left != "" {
					return fmt.Errorf("the next network in %s would inherit %s", zone, left)
				}
				return nil
			})
		})
	}

	s.step("a VM's old host is late to see it leave", func() {
		h3 := s.AddHosts(cloudtest.Options{})[0]
		s.must(s.h2.Agent.Signal(syscall.SIGSTOP))
		s.Apply(bluePort("b", "h3", 2, ""))
		s.must(s.b.MoveTo(h3.Host.Host))
		s.WaitUp("b")
		s.wantForwarding()
		moved := s.wiring()
		s.must(s.h2.Agent.Signal(syscall.SIGCONT))
		// Once h2 has dealt with a later change, it has said all that it will about b.
		s.Apply(bluePort("stranger", "h2", 3, ", allowed_address_pairs: [{ip: 10.0.0.98}]"))
		s.WaitUp("stranger")
		s.Apply(strings.Replace(resources, "id: b, network: blue, host: h2", "id: b, network: blue, host: h3", 1))
		s.WaitUp("stranger", "b")
		s.waitWiring(moved)
		s.wantForwarding()
	})
}
