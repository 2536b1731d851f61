//go:build neutron

package neutron_test

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

// TestUnderNeutron runs every scenario on one server, which is slow to start. Each scenario has hosts of its own.
func TestUnderNeutron(t *testing.T) {
	c := newCloud(t)
	t.Run("healthy", func(t *testing.T) {
		for _, s := range []scenario[*cloud]{
			{"l2population", testL2Population},
			{"HA routers", testHARouters},
			{"routers", testRouters},
			{"takeover", testTakeover},
			{"hybrid firewall", testHybrid},
			{"fresh host", testFreshHost},
			{"full mesh", testFullMesh},
			{"log extension", testLogExtension},
		} {
			t.Run(s.name, func(t *testing.T) {
				t.Parallel()
				s.run(t, c)
			})
		}
	})
	// These stop the server and the broker, so nothing can run beside them.
	t.Run("outages", func(t *testing.T) { testOutages(t, c) })
}

func testL2Population(t *testing.T, c *cloud) {
	runAll(t, c.mixedPair(t), []scenario[*pair]{
		{"each change of status is reported once", testStatus},
		{"every network type passes traffic", testNetworkTypes},
		{"security groups give the same verdicts", testSecurityGroups},
		{"live migration", testMigration},
		{"QoS policies are in force", testQoS},
		{"subports come and go", testTrunk},
		{"explain and trace name Neutron's objects", testCommands},
		{"an ancillary bridge's ports are only reported", testAncillaryBridge},
	})
}

func testFullMesh(t *testing.T, c *cloud) {
	p := c.mixedPair(t, "agent.l2_population=false", "agent.arp_responder=false",
		"agent.extensions=dhcp", "dhcp_lease_duration="+strconv.Itoa(int(extensionLease.Seconds())))
	runAll(t, p, []scenario[*pair]{
		{"every network type passes traffic", testNetworkTypes},
		{"the dhcp extension gives a lease", testDHCPExtension},
	})
}

// scenario is a subtest that works on a fixture which it shares with others.
type scenario[F any] struct {
	name string
	run  func(*testing.T, F)
}

// fixture is something that can say what state a failed test left it in.
type fixture interface{ describe(t *testing.T) }

func runAll[F fixture](t *testing.T, f F, scenarios []scenario[F]) {
	t.Helper()
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					f.describe(t)
				}
			}()
			s.run(t, f)
		})
	}
}

// cloud is a rig, with what all its scenarios use.
type cloud struct {
	*neutronrig.Rig
	// binary runs this test program as ovsagentd.
	binary string
	// open is a security group that allows everything.
	open neutronrig.SecurityGroup
	// flat is the only flat network that the physical network can have.
	flat neutronrig.Network
}

func newCloud(t *testing.T) *cloud {
	t.Helper()
	c := &cloud{Rig: neutronrig.Start(t,
		// At this level the server logs each status that it is told.
		"default_log_levels=neutron.plugins.ml2.rpc=DEBUG,amqp=WARN,stevedore=WARN",
		// A subport's MTU may not exceed its parent's.
		"ml2.physical_network_mtus="+neutronrig.PhysicalNetwork+":1450",
	)}
	c.binary = filepath.Join(c.Lab.Dir, "ovsagentd")
	labtest.Must(t, os.Symlink(cmp.Or(os.Getenv(cloudtest.BinaryVariable), "/proc/1/exe"), c.binary))
	c.open = c.Group(t, neutronrig.Rule{Direction: transport.Ingress},
		neutronrig.Rule{Direction: transport.Ingress, Ethertype: "IPv6"})
	c.flat = c.Network(t, transport.Flat, "10.200.0.0/24", "fd00:200::/64")
	return c
}

// openPort describes a port whose security group allows everything.
func (c *cloud) openPort(n neutronrig.Network) neutronrig.Port { return portIn(n, c.open) }

func portIn(n neutronrig.Network, g neutronrig.SecurityGroup) neutronrig.Port {
	return neutronrig.Port{Network: n.ID, Groups: []string{g.ID}}
}

// allowTCP is an ingress rule for a range of ports.
func allowTCP(first, last int) neutronrig.Rule {
	return neutronrig.Rule{Direction: transport.Ingress, Protocol: "tcp", Min: &first, Max: &last}
}

// addRule adds a rule to a group that exists.
func (c *cloud) addRule(t *testing.T, g neutronrig.SecurityGroup, r neutronrig.Rule) neutronrig.Rule {
	t.Helper()
	r.Group = g.ID
	return neutronrig.Create(t, c.Rig, r)
}

func (c *cloud) updatePort(t *testing.T, vm *lab.VM, changes neutronrig.Fields) {
	t.Helper()
	neutronrig.Update(t, c.Rig, neutronrig.Port{ID: vm.Port}, changes)
}

func (c *cloud) waitActive(t *testing.T, vms ...*lab.VM) {
	t.Helper()
	for _, vm := range vms {
		c.WaitStatus(t, "ACTIVE", vm.Port)
	}
}

// reports returns the statuses that agents have sent for a VM's port, in order, such as "up down up".
func (c *cloud) reports(t *testing.T, vm *lab.VM) string {
	t.Helper()
	log := labtest.Get(os.ReadFile(filepath.Join(c.Lab.Dir, "controller.neutron-server.log")))(t)
	var all []string
	for _, m := range regexp.MustCompile("Device "+vm.Port+" (up|no longer exists) at agent").FindAllSubmatch(log, -1) {
		all = append(all, strings.Replace(string(m[1]), "no longer exists", "down", 1))
	}
	return strings.Join(all, " ")
}

// pair is two hosts. In a mixed pair, ours runs ovsagentd and theirs runs Neutron's agent.
type pair struct {
	*cloud
	ours, theirs *host
}

func (c *cloud) mixedPair(t *testing.T, settings ...string) *pair {
	t.Helper()
	p := &pair{cloud: c, theirs: c.addHost(t, settings...)}
	p.theirs.launch(t, neutronrig.PythonAgent)
	p.ours = c.addHost(t, settings...)
	p.ours.launch(t, c.agentUnderTest())
	p.ours.waitInSync(t)
	p.theirs.waitInSync(t)
	return p
}

// agentUnderTest is ovsagentd, or with NEUTRON_REFERENCE set Neutron's own agent, which shows whether a scenario
// asks for more than that agent does.
func (c *cloud) agentUnderTest() string {
	if os.Getenv("NEUTRON_REFERENCE") != "" {
		return neutronrig.PythonAgent
	}
	return c.binary
}

func (p *pair) hosts() []*host { return []*host{p.ours, p.theirs} }

func (p *pair) describe(t *testing.T) {
	t.Helper()
	for _, h := range p.hosts() {
		h.describe(t)
	}
}

// bootBoth boots a VM on each host, with ports like this one.
func (p *pair) bootBoth(t *testing.T, port neutronrig.Port) (ours, theirs *lab.VM) {
	t.Helper()
	theirs, ours = p.theirs.plug(t, port), p.ours.plug(t, port)
	p.waitActive(t, ours, theirs)
	return ours, theirs
}

// wantTalk ends the test unless each VM reaches the other by ping and TCP, in each family that both have.
func wantTalk(t *testing.T, a, b *lab.VM) {
	t.Helper()
	for _, way := range [][2]*lab.VM{{a, b}, {b, a}} {
		from, to := way[0], way[1]
		labtest.WantReach(t, from, lab.Ping(to), lab.TCP(to, 80))
		if from.IPv6().IsValid() && to.IPv6().IsValid() {
			labtest.WantReach(t, from, lab.Ping(to).V6(), lab.TCP(to, 80).V6())
		}
	}
}
