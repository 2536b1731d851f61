package isolation_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// A port that lacks some data keeps what it had. The tests here take things away by the records that can be read.

// newRedSite has two unsecured ports, client and witness, beside a server with the given fields.
func newRedSite(t *testing.T, o cloudtest.Options, server string, resources ...string) (s *site, client, witness *lab.VM) {
	t.Helper()
	s = newSite(t, o, append(resources, port("client", "red", 1, unsecured), port("server", "red", 2, server), port("witness", "red", 3, unsecured))...)
	s.boot("client", "server", "witness")
	return s, s.VM("client"), s.VM("witness")
}

// whileStopped changes the store behind the agent's back, and makes the record of one key unreadable.
func (s *site) whileStopped(key string, resources ...string) {
	s.t.Helper()
	s.h1.StopAgent()
	s.store(resources...)
	s.rewrite(key, unreadable)
	s.h1.LaunchAgent()
}

func TestAHeldPortLosesAGroupThatItHasLeft(t *testing.T) {
	t.Parallel()
	s, client, witness := newRedSite(t, cloudtest.Options{}, in("a"), group("a", udpIn(81, "")), port("other", "red", 4, in("a")))
	s.boot("other")
	forbidden := labtest.Listen(t, s.VM("server"), "forbidden")
	labtest.Repeat(t, client, datagram(client, s.VM("server"), 22, "forbidden"))

	s.whileStopped("v1.security_group.b", group("a", udpIn(81, ""), udpIn(22, "")), group("b"), port("server", "red", 2, in("b")))
	s.wantPass(client, s.VM("other"), 22)
	s.waitDenied(client, s.VM("server"), 81, witness)
	labtest.WantSilence(t, "port 22 was open, which neither state allows", forbidden)
}

func TestAHeldPortThatOnlyGainsKeepsWorking(t *testing.T) {
	t.Parallel()
	s, client, _ := newRedSite(t, cloudtest.Options{}, in("a"), group("a", udpIn(81, "")))
	s.whileStopped("v1.security_group.b", group("a", udpIn(81, ""), udpIn(82, "")), group("b"), port("server", "red", 2, in("a", "b")))
	s.wantPass(client, s.VM("server"), 82)
	s.wantPass(client, s.VM("server"), 81)
}

func TestHeldMembersMeetNoNewRule(t *testing.T) {
	t.Parallel()
	const admins = "remote_address_group: admins"
	s, client, witness := newRedSite(t, cloudtest.Options{}, in("a"), addressGroup("admins", "10.0.0.1"),
		group("a", udpIn(80, admins), rangeIn("udp", 9, admins), udpIn(81, "")))
	server := s.VM("server")
	forbidden := labtest.Listen(t, server, "forbidden")
	labtest.Repeat(t, client, datagram(client, server, 22, "forbidden"))

	s.whileStopped("v1.address_group.admins", addressGroup("admins", "10.0.0.9"), group("a", udpIn(80, admins), rangeIn("udp", 9, admins), udpIn(22, admins)))
	s.waitDenied(client, server, 81, witness)
	first, _ := portRange(9)
	s.wantPass(client, server, 80)
	s.wantPass(client, server, uint16(first))
	labtest.WantSilence(t, "port 22 was open, which neither state allows", forbidden)
}

func TestAHeldPortLosesAMACThatItHasGivenUp(t *testing.T) {
	t.Parallel()
	s, client, witness := newRedSite(t, cloudtest.Options{}, in("a"), group("a", allIn, allOut))
	old := s.VM("server")
	s.whileStopped("v1.security_group.a", port("server", "red", 9, in("a")), port("heir", "red", 2, in("open")))
	s.wantPass(client, s.VM("heir"), 80)
	s.waitDenied(client, old, 80, witness)
	labtest.Must(t, s.cutOff(client, old, witness))
}

func TestAHeldSubportLosesATagThatItsTrunkHasGivenAway(t *testing.T) {
	for _, key := range []string{"v1.security_group.a", "v1.bound.h1.port.red-sub"} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			trunk := func(subport string, vlan int) string {
				return fmt.Sprintf("{port: %s, vlan: %d}", subport, vlan)
			}
			const trunks = "---\ntrunks: [{id: t, port: parent, subports: [%s, %s]}]\n"
			s, client, witness := newRedSite(t, cloudtest.Options{}, unsecured, group("a", allIn), port("parent", "blue", 1, unsecured),
				port("red-sub", "red", 4, in("a")), port("blue-sub", "blue", 5, unsecured), fmt.Sprintf(trunks, trunk("red-sub", 7), trunk("blue-sub", 8)))
			s.boot("parent")
			s.WaitUp("red-sub", "blue-sub")
			s.whileStopped(key, fmt.Sprintf(trunks, trunk("red-sub", 8), trunk("blue-sub", 7)))
			s.waitCutOff(client, s.SubportVM(s.VM("parent"), 7, "blue-sub"), witness)
		})
	}
}

func TestAPortLeavesItsNetworkAlthoughTheNextIsUnreadable(t *testing.T) {
	for name, restart := range map[string]bool{"with the agent running": false, "across a restart": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, client, witness := newRedSite(t, cloudtest.Options{}, unsecured)
			s.rewrite("v1.network.blue", unreadable)
			if restart {
				s.h1.StopAgent()
			}
			s.rewrite("v1.bound.h1.port.server", replacing(`"red"`, `"blue"`))
			if restart {
				s.h1.LaunchAgent()
			}
			s.waitCutOff(client, s.VM("server"), witness)
		})
	}
}

func TestAPortDoesNotStayUnsecuredForAnUnreadableGroup(t *testing.T) {
	t.Parallel()
	s, client, witness := newRedSite(t, cloudtest.Options{}, unsecured, group("a"))
	s.rewrite("v1.security_group.a", unreadable)
	s.rewrite("v1.bound.h1.port.server", replacing(`"port_security":false`, `"security_groups":["a"]`))
	s.waitDenied(client, s.VM("server"), 80, witness)
}

func TestAReusedPortIDHasNoneOfItsLastOwnersConnections(t *testing.T) {
	t.Parallel()
	s, client, witness := newRedSite(t, cloudtest.Options{}, in("out"), group("out", allOut))
	old := s.VM("server")
	s.wantPass(old, client, 5000)
	s.wantPass(client, old, 5000)
	labtest.Must(t, old.Unplug())
	s.Delete(natskv.KindPort, "server")
	s.store(fmt.Sprintf("ports: [{id: server, network: red, host: h1, mac: '%s', ips: [%s]}]", mac(77), ipv4(2)))
	config, _ := s.VMConfig("server")
	config.Name, config.Device = "heir", ""
	heir := labtest.Get(s.h1.AddVM(config))(t)
	labtest.Must(t, heir.Plug("external_ids:iface-id=server"))
	s.WaitUp("server")

	heard := labtest.Listen(t, heir, "reply")
	labtest.Repeat(t, client, datagram(client, heir, 5000, "reply"))
	s.passTime(client, witness)
	labtest.WantSilence(t, "a port in no group got a reply to its id's last owner", heard)
}

func TestAPortBeyondTheBudgetGainsNothingByARestartAndStillLoses(t *testing.T) {
	t.Parallel()
	const budget = 200
	grown := func(n int, more ...string) string { return group("a", append(ranges("udp", n), more...)...) }
	s, client, witness := newRedSite(t, cloudtest.Options{Config: fmt.Sprintf("limits: {flows_per_port: %d}", budget)}, in("a", "b"),
		grown(10, udpIn(65000, "")), group("b", udpIn(65001, "")))
	server, before := s.VM("server"), s.h1.Wiring()
	s.store(grown(400, udpIn(65000, "")))
	s.waitReason("server")
	s.restartAgent()
	s.WaitState("server", transport.Up, "limits.flows_per_port")
	s.wantPass(client, server, 65000)
	s.h1.WaitHealth("ok")
	if diff := cmp.Diff(before, s.h1.Wiring()); diff != "" {
		t.Errorf("the flows have changed (-before +after):\n%s", diff)
	}

	s.store(grown(400), port("server", "red", 2, in("a")))
	s.waitDenied(client, server, 65000, witness)
	s.waitDenied(client, server, 65001, witness)
	s.wantPass(client, server, 30)
}
