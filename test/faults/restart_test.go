package faults_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const (
	holding = "keeping the flows as they are"
	inSync  = "the host is in sync"
	// afterthought is longer than the agent puts off any write.
	afterthought = time.Second
)

// startHeld starts h1's agent, and waits until it has read its three bridges and is waiting for data.
func (s *scene) startHeld() {
	s.t.Helper()
	held := expectLog(s.t, s.h1, holding, 3)
	s.h1.LaunchAgent()
	held()
}

func TestRestartLosesNoPacketAndWritesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, "ovs: {ovsdb_timeout: 2}")
	s.AddHosts(cloudtest.Options{})
	third := s.addPort("c", "h3", 4, "")
	s.must(third.Plug())
	labtest.WantReach(t, s.a, lab.Ping(third))
	// A shut-off VM, alone on its network here, has flows too.
	s.Apply(`
networks: [{id: green, type: gre, segmentation_id: 1}]
ports:
  - {id: off, network: green, host: h1, mac: "fa:16:3e:00:02:01", port_security: false}
  - {id: far, network: green, host: h2, mac: "fa:16:3e:00:02:02", port_security: false}`)
	labtest.Eventually(t, func() error {
		if !strings.Contains(strings.Join(s.h1.DumpFlows("br-tun"), "\n"), "fa:16:3e:00:02:02") {
			return errors.New("h1 does not know the port on h2 yet")
		}
		return nil
	})
	before, writes, traffic := s.wiring(), s.watchWrites(), s.startTraffic(third)
	restart := func(name string, run func()) {
		s.step(name, func() {
			synced := expectLog(t, s.h1, inSync, 1)
			run()
			synced()
			traffic.flowFor(10 * pace)
			wantNoWrites(t, writes())
		})
	}

	for name, stop := range map[string]func(){"SIGTERM": s.h1.StopAgent, "SIGKILL": s.h1.KillAgent} {
		restart(name, func() {
			stop()
			start := time.Now()
			s.h1.StartAgent()
			t.Log("in sync after", since(start))
		})
		restart(name+" with NATS down", func() {
			s.StopNATS()
			stop()
			s.startHeld()
			traffic.flowFor(30 * pace)
			s.StartNATS()
		})
	}
	restart("with NATS silent", func() {
		s.must(s.h1.SetManagement(false))
		s.h1.KillAgent()
		s.startHeld()
		traffic.flowFor(30 * pace)
		s.must(s.h1.SetManagement(true))
	})
	restart("with one record unreadable", func() {
		s.h1.StopAgent()
		good := s.overwrite("v1.network.blue", []byte("{"))
		s.startHeld()
		traffic.flowFor(afterthought)
		s.overwrite("v1.network.blue", good)
	})
	s.step("killed at each stage of starting", func() {
		for _, stage := range []string{"starting", "connected to ovsdb-server", "connected to the bridge", holding, "the bridge is in sync"} {
			s.h1.KillAgent()
			reached := expectLog(t, s.h1, stage, 1)
			s.h1.LaunchAgent()
			reached()
		}
		s.h1.KillAgent()
		s.h1.StartAgent()
	})
	s.step("frozen for longer than its timeouts", func() {
		s.must(s.h1.Agent.Signal(syscall.SIGSTOP))
		traffic.flowFor(4500 * time.Millisecond)
		s.must(s.h1.Agent.Signal(syscall.SIGCONT))
		s.WaitUp("a", "p")
		traffic.flowFor(afterthought)
	})
	traffic.wantNoLoss()
	wantNoWrites(t, writes())
	s.wantWiring(before)

	s.step("a real change shows as writes", func() {
		s.Apply(bluePort("a", "h1", 1, ", admin_up: false"))
		s.h1.WaitInstalled(s.a, false)
		for _, kind := range []string{"BUNDLE", `"op":`} {
			if !slices.ContainsFunc(writes(), func(w string) bool { return strings.Contains(w, kind) }) {
				t.Errorf("no %s among %q", kind, writes())
			}
		}
	})
}

func TestRestartCatchesUpWithWhatItMissed(t *testing.T) {
	t.Parallel()
	s := newScene(t, "")
	before, traffic := s.wiring(), s.startTraffic()

	s.step("killed right after a plug", func() {
		var vms []*lab.VM
		// Each port brings a local VLAN and meters of its own, which the kill catches at some stage of being recorded.
		for i, delay := range []time.Duration{0, 2 * time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond} {
			id := fmt.Sprint("n", i)
			s.Applyf(`networks: [{id: %s, type: vxlan, segmentation_id: %d}]
ports:
  - {id: %[1]s, network: %[1]s, host: h1, mac: "fa:16:3e:00:02:01", ips: [10.2.0.1], port_security: false, qos_policy: roomy}`, id, 10+i)
			vm := s.UnpluggedVM(id)
			s.vsctl(fmt.Sprintf("--no-wait add-port br-int %s -- set Interface %[1]s external_ids:iface-id=%s", vm.Device, id))
			time.Sleep(delay)
			s.h1.KillAgent()
			s.h1.StartAgent()
			s.WaitUp(id)
			vms = append(vms, vm)
		}
		tags := map[string]bool{}
		for _, vm := range append(vms, s.a, s.spy, s.p) {
			tags[s.tag(vm)] = true
		}
		if len(tags) != len(vms)+3 {
			t.Errorf("%d networks have the local VLANs %v", len(vms)+3, tags)
		}
		s.h1.KillAgent()
		for _, vm := range vms {
			s.must(vm.Unplug())
			s.Delete(natskv.KindPort, vm.Port)
		}
		s.h1.StartAgent()
		s.waitWiring(before)
	})

	s.step("a policy removed while it was stopped", func() {
		foreign := s.vsctl("create QoS type=linux-noop external_ids:owner=operator")
		s.h1.StopAgent()
		s.Apply(bluePort("a", "h1", 1, ""))
		s.h1.StartAgent()
		s.WaitUp("a")
		limits := func(line string) bool { return strings.Contains(line, " kbps ") || strings.Contains(line, "ip_dscp") }
		if !slices.ContainsFunc(before, limits) || slices.ContainsFunc(s.wiring(), limits) {
			t.Errorf("want limits before and none after:\n%s", cmp.Diff(before, s.wiring()))
		}
		s.vsctl("get QoS " + foreign + " type")
	})
	traffic.wantNoLossToPlugs()
}

func TestSecondStartWorksWithEachKindOfConfiguration(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Provider: true, NoAgents: true, Config: "agent: {tunnel_types: []}"})
	h := c.Hosts[0]
	h.StartAgent()
	c.Apply(`networks: [{id: wire, type: flat, physical_network: physnet1}]
ports: [{id: p, network: wire, host: h1, mac: "fa:16:3e:00:01:01", ips: [10.1.0.1], port_security: false}]`)
	p := c.UpVM("p")
	outside := labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: "outside", Addrs: lab.Prefixes("10.1.0.9/24")}))(t)
	for _, config := range []string{
		"agent: {tunnel_types: []}", "ovs: {igmp_snooping_enable: true}", "securitygroup: {enable_security_group: false}",
		"agent: {tunnel_types: [geneve]}", "agent: {tunnel_types: []}",
	} {
		h.Configure(config)
		for range 2 {
			h.KillAgent()
			h.StartAgent()
			c.WaitUp("p")
			labtest.WantReach(t, p, lab.Ping(outside))
		}
	}
}

func TestColdStartDoesNotJoinPhysicalBridges(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{
		Provider: true, NoAgents: true, Config: `ovs: {bridge_mappings: ["physnet1:br-ex", "physnet2:br-two"]}`,
	})
	h := c.Hosts[0]
	labtest.Must(t, h.AddBridge("br-two"))
	var onTwo []*lab.VM
	for _, name := range []string{"talker", "neighbour"} {
		vm := labtest.Get(h.AddVM(lab.VMConfig{Name: name, Addrs: lab.Prefixes("10.1.0.1/24")}))(t)
		labtest.Must(t, vm.PlugInto("br-two"))
		onTwo = append(onTwo, vm)
	}
	crossed := labtest.Listen(t, labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: "outside"}))(t), "on two")
	stop := labtest.Repeat(t, onTwo[0], labtest.Shout(onTwo[0], "on two"))
	h.StartAgent()
	labtest.Get(h.Vsctl("--timeout=60", "wait-until", "Interface", "int-br-two", "ofport>0",
		"--", "wait-until", "Interface", "int-br-ex", "ofport>0"))(t)

	h.StopAgent()
	c.StopNATS()
	labtest.Must(t, h.StartVswitchd())
	heard := labtest.Listen(t, onTwo[1], "on two")
	h.LaunchAgent()
	// The bridge switches again without the control plane.
	labtest.Get(heard.Await(30, lab.Patience))(t)
	stop()
	labtest.WantSilence(t, "a broadcast crossed from one uplink to the other", crossed)
}
