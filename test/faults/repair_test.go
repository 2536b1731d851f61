package faults_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

type damage struct {
	name string
	do   func()
}

func (s *scene) damages() []damage {
	table := func(t pipeline.Table) string { return fmt.Sprintf("table=%d", t) }
	meter := func() string {
		all := s.wiring()
		return strings.Fields(all[slices.IndexFunc(all, func(l string) bool { return strings.HasPrefix(l, "meter=") })])[0]
	}
	all := []damage{
		{"ovs-vswitchd killed", func() { s.must(s.h1.StartVswitchd()) }},
		{"both daemons killed", func() {
			s.h1.Vswitchd().Kill()
			s.must(errors.Join(s.h1.StartOVSDB(), s.h1.StartVswitchd()))
		}},
		{"one flow deleted", func() { s.ofctl("del-flows", "br-int", table(pipeline.Classify)+",in_port="+s.a.Device) }},
		{"a flow added", func() { s.ofctl("add-flow", "br-int", "priority=2000,actions=drop") }},
		{"a flow edited, its cookie kept", func() { s.ofctl("mod-flows", "br-int", table(pipeline.Forward)+",actions=drop") }},
		{"a meter deleted", func() { s.ofctl("del-meter", "br-int", meter()) }},
		{"flows erased by a change of fail mode", func() { s.vsctl("set-fail-mode br-tun standalone") }},
		{"flows erased by a first controller", func() { s.vsctl("set-controller br-int unix:" + s.h1.Dir + "/br-int.absent") }},
		{"flows erased by the last controller's removal", func() { s.vsctl("del-controller br-int") }},
		{"a tag edited", func() {
			tag := s.tag(s.a)
			s.vsctl("set Port " + s.spy.Device + " tag=" + tag + " -- clear Port " + s.a.Device + " tag")
			if got := s.tag(s.a); got != tag || s.tag(s.spy) == tag {
				s.t.Errorf("a had tag %s and has %s, and spy has %s", tag, got, s.tag(s.spy))
			}
		}},
		{"a patch port's peer edited", func() { s.vsctl("set Interface patch-tun options:peer=nowhere") }},
		{"br-tun removed", func() {
			s.vsctl("del-br br-tun")
			s.vsctl("--timeout=60 wait-until Interface patch-int ofport>0")
		}},
		{"br-ex removed and made again", func() {
			s.vsctl("del-br br-ex")
			s.vsctl("add-br br-ex -- set Bridge br-ex datapath_type=" + string(s.Lab.Datapath) + " -- add-port br-ex eth1")
			s.vsctl("--timeout=60 wait-until Bridge br-ex fail_mode=secure")
		}},
		{"br-int removed and its VMs plugged again", func() {
			ofports := map[*lab.VM]string{}
			for _, vm := range []*lab.VM{s.a, s.near, s.spy, s.p} {
				ofports[vm] = s.vsctl("get Interface " + vm.Device + " ofport")
			}
			s.vsctl("del-br br-int")
			s.vsctl("--timeout=60 wait-until Bridge br-int fail_mode=secure")
			for vm, ofport := range ofports {
				s.must(vm.Plug("--", "set", "Interface", vm.Device, "ofport_request="+ofport))
			}
		}},
	}
	for _, bridge := range []string{"br-int", "br-tun", "br-ex"} {
		all = append(all, damage{"flows of " + bridge + " erased", func() { s.ofctl("del-flows", bridge) }})
	}
	for _, port := range []string{"patch-tun", "patch-int", "int-br-ex", "phy-br-ex", "vxlan-flow"} {
		all = append(all, damage{port + " removed", func() { s.vsctl("del-port " + port) }})
	}
	return all
}

func TestDamageToTheSwitchIsRepairedFromMemory(t *testing.T) {
	t.Parallel()
	s := newScene(t, "")
	before := s.wiring()
	for _, plane := range []string{"up", "down"} {
		if plane == "down" {
			s.StopNATS()
		}
		traffic := s.startTraffic()
		for _, d := range s.damages() {
			s.step(d.name+", with NATS "+plane, func() {
				d.do()
				start := time.Now()
				traffic.flowFor(2 * pace)
				t.Log("traffic flows after", since(start))
				s.waitWiring(before)
				s.wantForwarding()
			})
		}
		traffic.wantNoLeak()
	}
	s.StartNATS()
	s.WaitUp("a", "spy", "p")
	for _, vm := range []*lab.VM{s.a, s.spy, s.p} {
		s.h1.WaitInstalled(vm, true)
	}
}

func TestLostAndStalledSwitchConnectionsHeal(t *testing.T) {
	t.Parallel()
	s := newScene(t, "ovs: {ovsdb_timeout: 1}")
	const lostDB, lostBridge = "no connection to ovsdb-server", "no connection to the bridge"
	early, late := s.addPort("early", "h1", 10, ""), s.addPort("late", "h1", 11, "")
	s.must(early.Plug())
	s.WaitUp("early")
	// swap unplugs one VM and plugs the other, and returns a function that waits until the agent has followed.
	swap := func() (followed func()) {
		s.must(errors.Join(early.Unplug(), late.Plug()))
		gone, come := early, late
		early, late = late, early
		return func() {
			start := time.Now()
			s.h1.WaitInstalled(come, true)
			t.Log("followed after", since(start))
			labtest.WantReach(t, come, lab.Ping(s.b))
			labtest.Eventually(t, func() error { return s.wantUnplugged(gone.Port) })
		}
	}

	// A userspace datapath forwards nothing while ovs-vswitchd has lost its database, so the traffic starts afterwards.
	s.step("ovsdb-server killed", func() {
		noticed, before := expectLog(t, s.h1, lostDB, 1), s.wiring()
		logged := len(s.h1.Agent.Log())
		s.h1.OVSDB().Kill()
		noticed()
		s.waitHealth("degraded")
		s.must(s.h1.StartOVSDB())
		s.wantWiring(before)
		swap()()
		if log := s.h1.Agent.Log(); strings.Contains(log[logged:], `"port":"a"`) {
			t.Errorf("a port has felt the restart:\n%s", log[logged:])
		}
	})
	traffic := s.startTraffic()
	s.step("ovsdb-server stopped", func() {
		noticed := expectLog(t, s.h1, lostDB, 1)
		s.must(s.h1.OVSDB().Signal(syscall.SIGSTOP))
		noticed()
		s.must(s.h1.OVSDB().Signal(syscall.SIGCONT))
		swap()()
	})
	s.step("the connection falls silent", func() {
		s.db.silence()
		swap()()
	})
	s.step("three monitor requests get no answer", func() {
		s.db.silenceAt(`"method":"monitor`)
		s.db.cut()
		followed := swap()
		labtest.Eventually(t, func() error {
			if _, silenced := s.db.counts(); silenced < 3 {
				return fmt.Errorf("%d attempts", silenced)
			}
			return nil
		})
		s.db.silenceAt("")
		followed()
		labtest.Eventually(t, func() error {
			if open, _ := s.db.counts(); open > 2 {
				return fmt.Errorf("%d connections are open; want one to monitor and one to write", open)
			}
			return nil
		})
	})
	traffic.wantNoLossToPlugs()

	s.step("ovs-vswitchd stopped", func() {
		noticed, reports := expectLog(t, s.h1, lostBridge, 1), s.reports("a")
		s.must(s.h1.Vswitchd().Signal(syscall.SIGSTOP))
		s.Apply(bluePort("a", "h1", 1, ", allowed_address_pairs: [{ip: 10.0.0.99}]"))
		noticed()
		s.waitHealth("degraded")
		if slices.Contains(reports(), transport.Up) {
			t.Errorf("a was reported %v for a change that the switch has not seen", reports())
		}
		s.must(s.h1.Vswitchd().Signal(syscall.SIGCONT))
		s.WaitUp("a")
		pair := lab.Prefixes("10.0.0.99/24")[0]
		s.must(s.a.AddAddrs(pair))
		labtest.WantReach(t, s.a, lab.Ping(s.b).From(pair.Addr()))
	})
}

func TestRefusedFlowsFailOnlyTheirPort(t *testing.T) {
	t.Parallel()
	s := newScene(t, "")
	before, traffic := s.wiring(), s.startTraffic()
	// The three tables are filled by a port's plug, by its addresses and by its group.
	_, ingressRules, _ := firewall.Tables(transport.Ingress)
	for i, table := range []pipeline.Table{pipeline.Classify, pipeline.Source, ingressRules} {
		s.step(fmt.Sprint("table ", table, " is full"), func() {
			id := fmt.Sprint("late", i)
			full := len(labtest.Get(s.h1.Flows("br-int", fmt.Sprint("table=", table)))(t))
			s.vsctl(fmt.Sprintf("-- --id=@t create Flow_Table flow_limit=%d overflow_policy=refuse -- set Bridge br-int flow_tables:%d=@t",
				full, table))
			reports := s.reports(id)
			s.Applyf(`security_groups: [{id: own, rules: [{direction: ingress, protocol: icmp}]}]
ports: [{id: %s, network: blue, host: h1, mac: "fa:16:3e:00:00:20", ips: [10.0.0.32], security_groups: [own]}]`, id)
			vm := s.VM(id)
			s.must(errors.Join(s.a.SetNeighbour(vm.IPv4(), vm.MAC), vm.SetNeighbour(s.a.IPv4(), s.a.MAC)))
			t.Log(s.WaitState(id, transport.Failed, "").Reason)
			labtest.WantBlocked(t, s.a, lab.Ping(vm))

			// The others are up, and still follow their records.
			s.Apply(bluePort("a", "h1", 1, ""))
			s.WaitUp("a", "spy", "p")
			s.Apply(resources)
			s.WaitUp("a")
			if slices.Contains(reports(), transport.Up) || s.h1.Installed(vm) {
				t.Errorf("%s was reported %v, and its marker is %t", id, reports(), s.h1.Installed(vm))
			}

			s.vsctl("clear Bridge br-int flow_tables")
			start := time.Now()
			s.WaitState(id, transport.Up, "")
			t.Log("up after", since(start))
			labtest.WantReach(t, s.a, lab.Ping(vm))
			s.must(vm.Unplug())
			s.Delete(natskv.KindPort, id)
			s.waitWiring(before)
		})
	}
	traffic.wantNoLossToPlugs()
}
