package isolation_test

import (
	"fmt"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// A swap gives to a port of blue what the switch knows a port of red by, and returns the VM that is now behind it.
type swap func(s *site, old *lab.VM, next lab.VMConfig) *lab.VM

// reuseName is what libvirt does. The switch keeps the ofport of a name that is deleted and added in one transaction.
func reuseName(s *site, old *lab.VM, next lab.VMConfig) *lab.VM {
	labtest.Get(s.h1.Exec("ip", "link", "del", old.Device))(s.t)
	next.Device = old.Device
	vm := labtest.Get(s.h1.AddVM(next))(s.t)
	labtest.Must(s.t, vm.Plug())
	return vm
}

func reuseOFPort(s *site, old *lab.VM, next lab.VMConfig) *lab.VM {
	ofport := s.vsctl("get Interface " + old.Device + " ofport")
	vm := labtest.Get(s.h1.AddVM(next))(s.t)
	labtest.Must(s.t, vm.Plug("ofport_request="+ofport, "--", "del-port", old.Device))
	return vm
}

func reuseRow(s *site, old *lab.VM, next lab.VMConfig) *lab.VM {
	s.vsctl("set Interface " + old.Device + " external_ids:iface-id=" + next.Name)
	return old
}

func TestADeviceThatTakesAnothersPlaceIsCutOffFromItsNetwork(t *testing.T) {
	// Each situation is given a function that makes the swaps.
	for name, situation := range map[string]func(s *site, swap func()){
		"with the agent in sync": func(_ *site, swap func()) { swap() },
		"with the control plane away": func(s *site, swap func()) {
			s.StopNATS()
			swap()
		},
		"after a start without the control plane": func(s *site, swap func()) {
			s.StopNATS()
			s.restartAgent()
			s.waitOutput(`"ovsdb_connected": true`, "status", "-o", "json")
			swap()
		},
		"before a start without the control plane": func(s *site, swap func()) {
			s.StopNATS()
			s.h1.StopAgent()
			swap()
			s.h1.StartAgent()
		},
		"while a record is unreadable": func(s *site, swap func()) {
			s.h1.StopAgent()
			s.rewrite("v1.network.red", unreadable)
			s.h1.LaunchAgent()
			s.waitOutput(`"connected": true`, "status", "-o", "json")
			swap()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testSwaps(t, situation)
		})
	}
}

func testSwaps(t *testing.T, situation func(s *site, swap func())) {
	swaps := map[string]swap{"name": reuseName, "ofport": reuseOFPort, "row": reuseRow}
	s := newSite(t, cloudtest.Options{}, port("talker", "red", 1, unsecured), port("witness", "red", 2, unsecured))
	s.boot("talker", "witness")
	talker, witness := s.VM("talker"), s.VM("witness")
	configs, n := map[string]lab.VMConfig{}, 10
	for kind := range swaps {
		n++
		s.store(port("old-"+kind, "red", n, unsecured), port("new-"+kind, "blue", n, unsecured))
		s.boot("old-" + kind)
		s.passTime(talker, s.VM("old-"+kind))
		configs[kind], _ = s.VMConfig("new-" + kind)
	}

	newcomers := map[string]*lab.VM{}
	situation(s, func() {
		for kind, swap := range swaps {
			newcomers[kind] = swap(s, s.VM("old-"+kind), configs[kind])
		}
	})
	for kind, vm := range newcomers {
		s.waitCutOff(talker, vm, witness)
		text := fmt.Sprint("across a reused ", kind)
		inward, outward := labtest.Listen(t, vm, text), labtest.Listen(t, talker, text)
		labtest.Must(t, talker.Send(datagram(talker, vm, 9, text)))
		labtest.Must(t, vm.Send(datagram(vm, talker, 9, text), labtest.Shout(vm, text)))
		s.passTime(talker, witness)
		labtest.WantSilence(t, "blue got red's unicast "+text, inward)
		labtest.WantSilence(t, "red heard blue "+text, outward)
	}
}
