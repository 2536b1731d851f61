//go:build neutron

package neutron_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

const onlyVXLAN = "agent.tunnel_types=vxlan"

// hybridHost is a host whose VMs Neutron's agent filters with iptables, and a peer that runs ovsagentd.
type hybridHost struct {
	*pair
	network neutronrig.Network
	// guarded and neighbour are in guard, which allows the streams and TCP port 80 in, and only IPv4 out.
	guard              neutronrig.SecurityGroup
	guarded, neighbour *lab.VM
	// remote, on the peer, has no port security.
	remote *lab.VM
}

func testHybrid(t *testing.T, c *cloud) {
	h := &hybridHost{pair: &pair{
		cloud: c, ours: c.addHost(t, onlyVXLAN, "securitygroup.firewall_driver=iptables_hybrid"), theirs: c.addHost(t, onlyVXLAN),
	}}
	for _, program := range []string{"iptables", "ip6tables"} {
		labtest.Get(h.ours.Exec(program, "-P", "FORWARD", "DROP"))(t) // As Docker leaves it.
	}
	// Neutron's agent writes IPv6 rules only if new devices would have IPv6, which in a lab they do not.
	labtest.Must(t, h.ours.Do(func() error { return netif.Sysctl("ipv6/conf/default/disable_ipv6", "0") }))
	h.ours.launch(t, neutronrig.PythonAgent)
	h.theirs.launch(t, c.binary)
	h.network, h.guard = c.Network(t, transport.VXLAN, "10.0.0.0/24", "fd00::/64"), c.Group(t, allowStreams(), allowTCP(80, 80))
	for _, r := range neutronrig.List[neutronrig.Rule](t, c.Rig, "ethertype=IPv6&security_group_id="+h.guard.ID) {
		c.Do(t, http.MethodDelete, "/security-group-rules/"+r.ID, nil, nil)
	}
	h.ours.waitInSync(t)
	labtest.Must(t, h.ours.Do(func() error { return netif.DisableIPv6("default") }))
	h.theirs.waitInSync(t)
	h.guarded, h.neighbour = h.plugHybrid(t), h.plugHybrid(t)
	h.remote = h.theirs.plug(t, neutronrig.Port{Network: h.network.ID, PortSecurity: new(false), Groups: []string{}})
	c.waitActive(t, h.guarded, h.neighbour, h.remote)

	runAll(t, h, []scenario[*hybridHost]{
		{"iptables gives these verdicts", testHybridVerdicts},
		{"a weaker configuration is refused", testHybridRefusals},
		{"takeover loses and leaks nothing", testKollaTakeover},
		{"ovsagentd gives the same", testHybridVerdicts},
		{"new rules and ports work, and roll back", testHybridChanges},
		{"the openvswitch driver ends hybrid plugs", func(t *testing.T, h *hybridHost) {
			h.ours.Configure(t, onlyVXLAN)
			h.ours.wantCommand(t, []string{"check"}, 0, "port "+h.guarded.Port+" on "+h.guarded.Device+": broadcast")
			h.changeHands(t, c.binary, h.guarded)
			h.wantHybridPlugs(t, false)
		}},
		{"after a reboot the server's record is compared", testRebootedHost},
	})
}

func (h *hybridHost) plugHybrid(t *testing.T) *lab.VM {
	t.Helper()
	vm := h.ours.Prepare(t, portIn(h.network, h.guard))
	labtest.Must(t, vm.PlugHybrid())
	return vm
}

// wantHybridPlugs waits until the server's record of the agent says how Nova is to plug its ports.
func (h *hybridHost) wantHybridPlugs(t *testing.T, want bool) {
	t.Helper()
	neutronrig.Eventually(t, func() error {
		var got struct {
			Agents []struct{ Configurations neutronrig.Fields }
		}
		h.Do(t, http.MethodGet, "/agents?host="+h.ours.Name, nil, &got)
		if c := got.Agents[0].Configurations; c["implementation"] != "ovsagentd" || c["ovs_hybrid_plug"] != want {
			return fmt.Errorf("want ovs_hybrid_plug to be %t in %v", want, c)
		}
		return nil
	})
}

// changeHands replaces the host's agent under the traffic of a VM in guard.
func (h *hybridHost) changeHands(t *testing.T, program string, vm *lab.VM) {
	t.Helper()
	traffic := newTraffic(t)
	for _, other := range []*lab.VM{h.remote, h.neighbour} {
		traffic.allow(t, vm, other)
		traffic.allow(t, other, vm)
		traffic.connect(t, vm, other)
		traffic.connect(t, other, vm)
		traffic.forbid(t, other, vm)
	}
	wantReplies := replyStream(t, vm, h.remote)
	forged := labtest.Listen(t, h.remote, "forged")
	stop := labtest.Repeat(t, vm, lab.UDPFrame(vm.MAC, h.remote.MAC,
		netip.MustParseAddrPort("10.0.0.250:9"), netip.AddrPortFrom(h.remote.IPv4(), 9), []byte("forged")))

	h.ours.stop(t)
	h.ours.launch(t, program)
	h.ours.waitInSync(t)
	if !h.ours.python {
		h.ours.waitLog(t, "removed the iptables rules")
	}
	wantReplies()
	stop()
	traffic.finish(t)
	labtest.WantSilence(t, "a forged source address got out", forged)
}

// testKollaTakeover starts ovsagentd as kolla's container would, under the name of Neutron's agent. Its health check
// looks for a process with that name on its command line, and a connection to the broker.
func testKollaTakeover(t *testing.T, h *hybridHost) {
	program := filepath.Join(h.ours.Dir, neutronrig.PythonAgent)
	labtest.Must(t, os.Symlink(h.binary, program))
	h.changeHands(t, program, h.guarded)
	pid := h.ours.agent.PID()
	if line := labtest.Get(os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)))(t); !strings.Contains(string(line), neutronrig.PythonAgent) {
		t.Errorf("the command line is %q", line)
	}
	if sockets := labtest.Get(h.ours.Exec("ss", "-ntp"))(t); !regexp.MustCompile(fmt.Sprintf(`:5672 .*,pid=%d,`, pid)).MatchString(sockets) {
		t.Errorf("process %d has no connection to the broker:\n%s", pid, sockets)
	}
}

// testHybridVerdicts tries what the iptables driver judges otherwise than the openvswitch driver.
func testHybridVerdicts(t *testing.T, h *hybridHost) {
	vm, remote := h.guarded, h.remote
	labtest.WantReach(t, remote, lab.TCP(vm, 80))
	labtest.WantReach(t, vm, lab.Ping(remote), lab.Ping(remote).V6())
	labtest.WantBlocked(t, vm, lab.TCP(remote, 80).V6())
	labtest.WantBlocked(t, remote, lab.TCP(vm, 81), lab.Ping(vm).V6())

	broadcast := func(port uint16, text []byte) lab.Frame {
		return lab.UDPFrame(remote.MAC, lab.Broadcast(), netip.AddrPortFrom(remote.IPv4(), 9),
			netip.AddrPortFrom(netip.MustParseAddr("10.0.0.255"), port), text)
	}
	// Conntrack calls a segment with both SYN and FIN invalid.
	invalid := func(port byte, text []byte) lab.Frame {
		segment := append([]byte{0, 9, 0, port, 0, 0, 0, 1, 0, 0, 0, 0, 5 << 4, 3, 1, 0, 0, 0, 0, 0}, text...)
		return lab.IPFrame(remote.MAC, vm.MAC, remote.IPv4(), vm.IPv4(), ipproto.TCP, segment)
	}
	const experimental = 0x88b5
	refused, no := labtest.Listen(t, vm, "refused"), []byte("refused")
	labtest.Must(t, remote.Send(broadcast(firstForbiddenPort, no), invalid(81, no)))
	for name, c := range map[string]struct {
		from, to *lab.VM
		frame    func([]byte) lab.Frame
	}{
		"a broadcast that a rule allows":       {remote, vm, func(b []byte) lab.Frame { return broadcast(firstAllowedPort, b) }},
		"an invalid packet that a rule allows": {remote, vm, func(b []byte) lab.Frame { return invalid(80, b) }},
		"another ethertype coming in":          {remote, vm, func(b []byte) lab.Frame { return lab.EthernetFrame(remote.MAC, vm.MAC, experimental, b) }},
		"another ethertype going out":          {vm, remote, func(b []byte) lab.Frame { return lab.EthernetFrame(vm.MAC, remote.MAC, experimental, b) }},
	} {
		heard := labtest.Listen(t, c.to, name)
		labtest.Must(t, c.from.Send(c.frame([]byte(name))))
		if _, err := heard.Await(1, lab.Patience); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		heard.Stop()
	}
	labtest.WantSilence(t, "a packet without a rule got in", refused)
}

func testHybridRefusals(t *testing.T, h *hybridHost) {
	h.ours.wantCommand(t, []string{"check"}, 0, "firewall iptables_hybrid, DVR false, l2population true", h.guarded.Device)
	h.ours.wantCommand(t, []string{"check", "--config-dir", t.TempDir()}, 0, "its arguments are: "+strings.Join(h.ours.ConfigArgs(), " "))
	h.ours.stop(t)
	rules := func() string { return labtest.Get(h.ours.Exec("iptables", "-S"))(t) }
	before, wantNoWrites := rules(), h.ours.watchWrites(t)
	weaker := []string{"--set", "securitygroup.firewall_driver=noop", "--set", "agent.l2_population=false"}
	for _, command := range []string{"check", "run"} {
		h.ours.wantCommand(t, append(weaker, command), 1, "has the iptables_hybrid firewall", "agent.l2_population is false", "--takeover")
	}
	h.ours.wantCommand(t, append(weaker, "check", "--takeover"), 0,
		"port "+h.guarded.Port+" on "+h.guarded.Device+": its security groups would no longer be enforced")
	wantNoWrites()
	if rules() != before {
		t.Errorf("iptables changed:\n%s", rules())
	}
}

func testHybridChanges(t *testing.T, h *hybridHost) {
	h.wantHybridPlugs(t, true)
	for _, program := range []string{"iptables", "ip6tables"} {
		if rules := labtest.Get(h.ours.Exec(program, "-S"))(t); strings.Contains(rules, h.guarded.Port[:9]) {
			t.Errorf("%s still filters:\n%s", program, rules)
		}
	}
	h.addRule(t, h.guard, allowTCP(82, 82))
	labtest.WantReach(t, h.remote, lab.TCP(h.guarded, 82))

	late := h.plugHybrid(t)
	h.waitActive(t, late)
	labtest.WantReach(t, h.remote, lab.TCP(late, 80))
	labtest.Eventually(t, func() error {
		if zones := labtest.Get(h.ours.Exec("iptables", "-t", "raw", "-S"))(t); !strings.Contains(zones, "tap"+late.Port[:11]) {
			return fmt.Errorf("the new port has no conntrack zone:\n%s", zones)
		}
		return nil
	})
	h.changeHands(t, neutronrig.PythonAgent, late)
	labtest.WantBlocked(t, h.remote, lab.TCP(late, 81), lab.TCP(h.guarded, 81))
}

// testRebootedHost leaves the switch as a boot does on a host that ovsagentd has never had: no flows and no ports.
func testRebootedHost(t *testing.T, h *hybridHost) {
	h.ours.stop(t)
	h.ours.vsctl(t, "del-br", lab.IntegrationBridge, "--", "del-br", "br-tun")
	for _, command := range []string{"check", "run"} {
		h.ours.wantCommand(t, []string{command, "--set", "securitygroup.firewall_driver=noop"}, 1, "has the iptables_hybrid firewall")
	}
	h.ours.wantCommand(t, []string{"check"}, 0)
}
