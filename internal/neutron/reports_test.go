package neutron

import (
	"slices"
	"strconv"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// report says that a port is plugged and up, or else unplugged.
func (w *world) report(id string, state transport.State) {
	w.setStatus(transport.PortStatus{ID: id, State: state, Plugged: state == transport.Up})
}

// drainCalls answers calls until there are none, and returns what the server heard.
func (w *world) drainCalls() []string {
	var heard []string
	for range 100 {
		calls, trunkCalls := w.nextStatusCalls(w.later()), w.nextTrunkCalls(w.later())
		for _, call := range calls {
			for _, id := range call.up {
				heard = append(heard, map[bool]string{false: "up ", true: "refresh "}[call.refresh != ""]+id)
			}
			for _, id := range call.down {
				heard = append(heard, "down "+id)
			}
			w.statusCallEnded(call, nil, failure{})
		}
		for _, call := range trunkCalls {
			for _, s := range call.subports {
				heard = append(heard, "bind "+s.Port)
			}
			if call.status != "" {
				heard = append(heard, "trunk "+call.status)
			}
			w.trunkCallEnded(call, nil)
		}
		if len(calls)+len(trunkCalls)+len(w.settle()) == 0 {
			return heard
		}
	}
	w.t.Fatalf("calls never end: %v", heard)
	return nil
}

func (w *world) wantSent(want ...string) {
	w.t.Helper()
	wantEqual(w.t, w.drainCalls(), want)
}

// staged returns a world that knows these ports.
func staged(t *testing.T, change func(*settings), ports ...wire) *world {
	w := newWorld(t, change)
	w.save(ports...)
	for _, p := range ports {
		w.known(transport.PortScope, p.data()["id"].(string))
	}
	return w
}

func TestEachChangeIsReportedOnce(t *testing.T) {
	p := vm("10", "h1", status("DOWN"))
	w := staged(t, withoutL2pop, p)
	w.report("p10", transport.Waiting)
	w.report("p10", transport.Down)
	w.wantSent()
	w.report("p10", transport.Up)
	w.wantSent("up p10")
	w.commit(p.next(status("ACTIVE")))
	w.report("p10", transport.Up)
	w.resync()
	w.wantSent()
	w.setStatus(transport.PortStatus{ID: "p10", State: transport.Down, Gone: true})
	w.wantSent("down p10")
	wantEqual(t, len(w.reports.ports)+len(w.reports.dirty), 0)
}

func TestFastReplugIsDownThenUp(t *testing.T) {
	p := vm("10", "h1")
	w := staged(t, withoutL2pop, p)
	w.report("p10", transport.Up)
	w.wantSent()
	w.report("p10", transport.Down)
	w.report("p10", transport.Up)
	w.wantSent("down p10", "up p10")

	// The push of the port's time down comes late.
	w.save(p.next().next())
	w.push("updated", p.next(status("DOWN")))
	w.wantSent()
}

func TestRestartReportsWhatDiffersAndOnePortPerNetwork(t *testing.T) {
	w := staged(t, func(*settings) {}, vm("10", "h1"), vm("11", "h1"), vm("12", "h1"), vm("13", "h1", status("DOWN")), vm("14", "h1"))
	w.report("p10", transport.Up)
	w.wantSent("refresh p10")
	w.report("p11", transport.Up)
	w.report("p13", transport.Up)
	w.wantSent("up p13")
	w.setStatus(transport.PortStatus{ID: "p12", State: transport.Failed, Plugged: true})
	w.setStatus(transport.PortStatus{ID: "p14", State: transport.Waiting, Plugged: true})
	w.wantSent("down p12")
}

func TestNewNetworkIsRefreshedThoughItsPortsAreActiveAlready(t *testing.T) {
	w := staged(t, func(*settings) {}, vm("10", "h1"), vm("11", "h1"), vm("12", "h1"))
	ids := []string{"p10", "p11", "p12"}
	for _, id := range ids {
		w.report(id, transport.Up)
	}
	sent := w.drainCalls()
	wantEqual(t, []any{len(sent), sent[0][:7]}, []any{1, "refresh"})

	// The server withdraws this host's flood entry with its last port, so the next must not race with that.
	for _, id := range ids {
		w.report(id, transport.Down)
	}
	downs := w.nextStatusCalls(w.later())
	w.report("p10", transport.Up)
	for _, call := range downs {
		wantEqual(t, len(w.nextStatusCalls(w.later())), 0)
		w.statusCallEnded(call, nil, failure{})
	}
	w.wantSent("refresh p10")
}

func TestPortIsReportedAgainWhenTheServerPutsItDown(t *testing.T) {
	p := vm("10", "h1")
	w := staged(t, withoutL2pop, p)
	w.report("p10", transport.Up)
	w.wantSent()
	w.commit(p.next(status("BUILD")))
	w.wantSent("up p10") // Once, though it stays so: it may be waiting for a DHCP agent.
}

func TestMigrationTargetReportsBeforeAndAfterActivation(t *testing.T) {
	p := vm("10", "h2", migrating("h2", "h1"))
	w := staged(t, func(*settings) {}, p)
	w.report("p10", transport.Up)
	w.wantSent("up p10")
	w.commit(p.next(on("h1"), status("DOWN")))
	w.wantSent("refresh p10")
}

func TestMigrationTargetIsReportedBeforeItsDeviceExists(t *testing.T) {
	p := vm("10", "h2")
	w := staged(t, withoutL2pop, p)
	waiting := transport.PortStatus{ID: "p10", State: transport.Waiting, Plugged: true}
	w.setStatus(waiting)
	w.wantSent()

	w.commit(p.next(migrating("h2", "h1")))
	w.follow(transport.GroupScope, recordedGroup)
	wantEqual(t, len(w.nextStatusCalls(w.later())), 0)
	w.wantSent("up p10")
	w.setStatus(waiting)
	w.wantSent()

	w.commit(p.next().next(on("h1"), status("DOWN"))) // It is bound here, and still has no device.
	w.wantSent("down p10")
	w.report("p10", transport.Up)
	w.wantSent("up p10")
}

func TestPortThatVanishesDuringItsReportEndsDown(t *testing.T) {
	var ports []wire
	for n := 10; n < 30; n++ {
		ports = append(ports, vm(strconv.Itoa(n), "h1", status("DOWN")))
	}
	w := staged(t, withoutL2pop, ports...)
	for n := 10; n < 30; n++ {
		w.report("p"+strconv.Itoa(n), transport.Up)
	}
	calls := w.nextStatusCalls(w.later())
	wantEqual(t, []int{len(calls), len(calls[0].up)}, []int{maxStatusCalls, 20 / maxStatusCalls})
	for _, call := range calls[1:] {
		w.statusCallEnded(call, nil, failure{})
	}
	vanished := calls[0].up[0]
	w.setStatus(transport.PortStatus{ID: vanished, State: transport.Down, Gone: true})
	w.wantSent()
	w.statusCallEnded(calls[0], nil, failure{})
	w.wantSent("down " + vanished)
}

func TestOnlyFailedPortsAreSentAgain(t *testing.T) {
	w := staged(t, withoutL2pop)
	w.settle()
	for n := range 8 {
		w.report("ancillary"+strconv.Itoa(n), transport.Up)
	}
	for _, call := range w.nextStatusCalls(w.later()) {
		failed := slices.DeleteFunc(slices.Clone(call.up), func(id string) bool { return id != "ancillary3" })
		w.statusCallEnded(call, failed, failure{at: w.clock})
	}
	wantEqual(t, len(w.nextStatusCalls(&timer{now: w.clock})), 0)
	w.wantSent("up ancillary3")
}

func trunkOf(subports ...string) wire {
	var list []wire
	for i, id := range subports {
		list = append(list, wrap("SubPort", fields{"port_id": id, "segmentation_type": "vlan", "segmentation_id": 100 + i}))
	}
	return like(resTrunk, fields{"id": "t", "port_id": "p10", "sub_ports": list})
}

func TestTrunkStatusFollowsItsBindings(t *testing.T) {
	unbound := fields{"device_owner": "", "bindings": []wire{binding("", "ACTIVE", "unbound", "{}")}, "binding_levels": nil}
	child := vm("11", "", unbound)
	w := staged(t, withoutL2pop, vm("10", "h1"), child)
	w.save(trunkOf("p11"))
	trunk := w.known(transport.TrunkScope, "p10")
	wantEqual(t, only[transport.Trunk](t, trunk).Subports, []transport.Subport{{Port: "p11", VLAN: 100, MAC: mac("fa:16:3e:00:00:11")}})
	w.setTrunkStatus(transport.TrunkStatus{ID: "t", State: transport.Up})
	w.wantSent("bind p11", "trunk ACTIVE")
	child = child.next(on("h1"), fields{"device_owner": ownerSubport})
	w.commit(child)
	wantEqual(t, only[transport.Port](t, w.known(transport.PortScope, "p11")).Parent, "p10")

	// The port's push overtakes the one that says why it was unbound. The server has put the trunk down.
	w.save(trunkOf())
	w.commit(child.next(unbound))
	w.wantSent("trunk ACTIVE")
	wantEqual(t, len(only[transport.Trunk](t, trunk).Subports), 0)
}

func TestTrunkIsLeftAloneAtRestartAndAfterItMovesAway(t *testing.T) {
	parent, child := vm("10", "h1"), vm("11", "h1", fields{"device_owner": ownerSubport})
	w := staged(t, withoutL2pop, parent, child)
	w.save(trunkOf("p11").with(status("ACTIVE")))
	trunk := w.known(transport.TrunkScope, "p10")
	w.setTrunkStatus(transport.TrunkStatus{ID: "t", State: transport.Up})
	w.wantSent()

	w.commit(parent.next(migrating("h1", "h2")), child.next(on("h2")))
	w.wantSent()
	w.commit(parent.next().next(on("h2")))
	w.setTrunkStatus(transport.TrunkStatus{ID: "t", State: transport.Down})
	trunk.stop()
	w.wantSent()
	wantEqual(t, len(w.trunkReports), 0)
}
