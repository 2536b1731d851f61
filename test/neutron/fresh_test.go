//go:build neutron

package neutron_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// freshHost is a host that ovsagentd has before Neutron's agent ever does.
type freshHost struct {
	*host
	// a and b are on a VLAN network, in a group that allows the streams.
	a, b *lab.VM
}

// sharedNIC stands in for a NIC with SR-IOV ports.
const sharedNIC = "pf0"

func testFreshHost(t *testing.T, c *cloud) {
	h := &freshHost{host: c.addHost(t, onlyVXLAN, "ovs.ovsdb_connection=tcp:127.0.0.1:6640", "ovs.igmp_snooping_enable=true",
		"agent.enable_distributed_routing=true", "agent.extensions=fdb",
		"fdb.shared_physical_device_mappings="+neutronrig.PhysicalNetwork+":"+sharedNIC)}
	h.hideFirewallDriver(t)
	labtest.Must(t, h.AddDevice(sharedNIC))
	labtest.Must(t, h.AddBridge(lab.IntegrationBridge, "fail_mode=secure"))
	h.wantCommand(t, []string{"check"}, 0, "will add the manager ptcp:6640:127.0.0.1")
	if managers := h.vsctl(t, "get-manager"); managers != "" {
		t.Errorf("check added the manager %s", managers)
	}
	h.launch(t, c.binary)
	port := portIn(c.Network(t, transport.VLAN, "10.0.0.0/24"), c.Group(t, allowStreams()))
	h.waitInSync(t)
	h.a, h.b = h.plug(t, port), h.plug(t, port)
	c.waitActive(t, h.a, h.b)

	runAll(t, h, []scenario[*freshHost]{
		{"the fdb extension follows the ports", testFDB},
		{"rollback loses nothing", testFirstRollback},
		{"a takeover would not weaken the host unnoticed", testWeakening},
	})
}

// hideFirewallDriver moves that option into a directory that no command line names, and that oslo.config reads unasked.
func (h *freshHost) hideFirewallDriver(t *testing.T) {
	t.Helper()
	const option = "firewall_driver = openvswitch\n"
	named, unnamed := h.ConfigFiles()[1], filepath.Join(h.Dir, ".neutron", "neutron.conf.d")
	before, after, found := strings.Cut(string(labtest.Get(os.ReadFile(named))(t)), option)
	if !found {
		t.Fatalf("%s lacks %q", named, option)
	}
	labtest.Must(t, errors.Join(os.WriteFile(named, []byte(before+after), 0o600), os.MkdirAll(unnamed, 0o700),
		os.WriteFile(filepath.Join(unnamed, "firewall.conf"), []byte("[securitygroup]\n"+option), 0o600)))
	h.Env = append(h.Env, "HOME="+h.Dir)
}

func testFDB(t *testing.T, h *freshHost) {
	wantEntries := func(want map[*lab.VM]bool) {
		t.Helper()
		labtest.Eventually(t, func() (err error) {
			table := labtest.Get(h.Exec("bridge", "fdb", "show", "dev", sharedNIC))(t)
			for vm, wanted := range want {
				if strings.Contains(table, vm.MAC.String()) != wanted {
					err = errors.Join(err, fmt.Errorf("want an entry for %s to be %t in:\n%s", vm.MAC, wanted, table))
				}
			}
			return err
		})
	}
	tunnelled := h.Boot(t, h.cloud.openPort(h.cloud.Network(t, transport.VXLAN, "10.0.1.0/24")))
	wantEntries(map[*lab.VM]bool{h.a: true, h.b: true, tunnelled: false})
	labtest.Must(t, h.b.Unplug())
	wantEntries(map[*lab.VM]bool{h.a: true, h.b: false})
	labtest.Must(t, h.b.Plug())
	wantEntries(map[*lab.VM]bool{h.b: true})
}

func testFirstRollback(t *testing.T, h *freshHost) {
	for _, bridge := range agentBridges() {
		if h.vsctl(t, "get-controller", bridge) == "" {
			t.Errorf("%s has no controller, so its first would erase its flows", bridge)
		}
	}
	labtest.Eventually(t, func() error {
		if h.vsctl(t, "get", "Port", h.b.Device, "tag") == "[]" {
			return errors.New("the port has no tag")
		}
		return nil
	})
	h.wantFlooding(t)
	traffic := newTraffic(t)
	traffic.allow(t, h.a, h.b)
	traffic.forbid(t, h.a, h.b)
	h.stop(t)
	h.launch(t, neutronrig.PythonAgent)
	h.waitInSync(t)
	traffic.finish(t)
}

// wantFlooding fails the test unless a group that nobody has joined is flooded, as under Zed's agent. Without a querier,
// every group ends up so.
func (h *freshHost) wantFlooding(t *testing.T) {
	t.Helper()
	heard := labtest.Listen(t, h.b, "unregistered")
	defer heard.Stop()
	defer labtest.Repeat(t, h.a, lab.UDPFrame(h.a.MAC, transport.MAC{1, 0, 0x5e, 1, 1, 1}, netip.AddrPortFrom(h.a.IPv4(), 9),
		netip.AddrPortFrom(netip.MustParseAddr("239.1.1.1"), firstAllowedPort), []byte("unregistered")))()
	if snooping := h.vsctl(t, "get", "Bridge", lab.IntegrationBridge, "mcast_snooping_enable"); snooping != "true" {
		t.Errorf("mcast_snooping_enable is %s", snooping)
	}
	labtest.Get(heard.Await(1, lab.Patience))(t)
}

func testWeakening(t *testing.T, h *freshHost) {
	var made struct {
		Group neutronrig.SecurityGroup `json:"security_group"`
	}
	h.cloud.Do(t, "POST", "/security-groups", neutronrig.Fields{"security_group": neutronrig.Fields{"name": "s", "stateful": false}}, &made)
	h.cloud.updatePort(t, h.a, neutronrig.Fields{"security_groups": []string{made.Group.ID}})
	h.stop(t)
	if r := h.command(t, "check"); r.Status != 0 || strings.Contains(r.Stdout, h.b.Port) ||
		!strings.Contains(r.Stdout, "port "+h.a.Port+" on "+h.a.Device+": security group "+made.Group.ID+" is stateless") {
		t.Errorf("check does not name just the stateless port: %+v", r)
	}

	h.Configure(t, onlyVXLAN, "securitygroup.firewall_driver=", "ovs.igmp_snooping_enable=true")
	log, wantNoWrites := filepath.Join(h.Dir, "refusal.log"), h.watchWrites(t)
	for _, command := range []string{"check", "run"} {
		h.wantCommand(t, []string{command, "--log-file", log}, 1, "has the openvswitch firewall", "agent.enable_distributed_routing is false")
	}
	wantNoWrites()
	if text := string(labtest.Get(os.ReadFile(log))(t)); !strings.Contains(text, "has the openvswitch firewall") {
		t.Errorf("the log file does not have the refusal:\n%s", text)
	}

	h.python, h.logStart = false, len(labtest.Get(os.ReadFile(h.logFile(h.cloud.binary)))(t))
	h.agent = h.LaunchAgent(h.owner, h.cloud.binary, "--takeover")
	h.waitInSync(t)
	labtest.WantReach(t, h.a, lab.TCP(h.b, 81))
	h.wantFlooding(t)
}
