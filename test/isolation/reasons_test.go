package isolation_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestAPortWhoseDeviceHasAnotherMACSaysSo(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{}, port("odd", "red", 1, in("open")))
	vm := s.UnpluggedVM("odd", func(c *lab.VMConfig) { c.MAC = mac(99) })
	labtest.Must(t, vm.Plug())
	s.waitPorts("a reason that names the device's MAC", func(p reconcile.Port) bool { return strings.Contains(p.Reason, mac(99).String()) })

	// The same MAC in capitals is no other MAC.
	s.vsctl(fmt.Sprintf("set Interface %s external_ids:attached-mac=%q", vm.Device, strings.ToUpper(mac(1).String())))
	s.waitFlawless("odd")
}

func TestAPortWhoseAddressIsInNoSubnetSaysSo(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{}, port("odd", "red", 1, in("open")))
	s.boot("odd")
	for key, edit := range map[string]func(string) string{
		"v1.bound.h1.port.odd": replacing("10.0.0.1", "10.9.0.1"),
		"v1.network.red":       replacing("10.0.0.0/16", "10.9.0.0/16"),
	} {
		s.waitFlawless("odd")
		restore := s.rewrite(key, edit)
		s.waitReason("odd")
		restore()
	}
	s.waitFlawless("odd")
}

// fillTables makes the switch refuse further flows in each table of a bridge that has a flow with text in it.
func (s *site) fillTables(bridge, text string) {
	s.t.Helper()
	var found [][]string
	labtest.Eventually(s.t, func() error {
		flows := strings.Join(labtest.Get(s.h1.Flows(bridge))(s.t), "\n")
		if found = regexp.MustCompile(`table=(\d+),.*`+regexp.QuoteMeta(text)+`\b`).FindAllStringSubmatch(flows, -1); found == nil {
			return fmt.Errorf("no flow of %s has %s in it", bridge, text)
		}
		return nil
	})
	for _, match := range found {
		size := len(labtest.Get(s.h1.Flows(bridge, "table="+match[1]))(s.t))
		s.vsctl(fmt.Sprintf("-- --id=@t create Flow_Table flow_limit=%d overflow_policy=refuse -- set Bridge %s flow_tables:%s=@t",
			size, bridge, match[1]))
	}
}

func TestAPortSaysWhenTheSwitchRefusesAFlowThatItNeeds(t *testing.T) {
	// Each case fills the tables that hold the first of its kind, and then adds a second.
	for name, c := range map[string]struct {
		bridge string
		first  func(s *site) string
		second string
	}{
		"a member":    {lab.IntegrationBridge, func(*site) string { return "10.1.0.2" }, addressGroup("clients", "10.1.0.2", "10.1.0.4")},
		"an endpoint": {"br-tun", func(*site) string { return mac(2).String() }, portOn("h2", "second", "red", 3, unsecured)},
		"a peer":      {"br-tun", func(s *site) string { return "tun_src=" + s.Host("h2").TunnelIP.String() }, portOn("h3", "second", "red", 3, unsecured)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, cloudtest.Options{Hosts: 3}, addressGroup("clients", "10.1.0.2"),
				group("servers", udpIn(80, "remote_address_group: clients")), port("server", "red", 1, in("servers")),
				portOn("h2", "first", "red", 2, unsecured), port("bystander", "blue", 1, in("open")))
			s.boot("server", "first", "bystander")
			s.fillTables(c.bridge, c.first(s))
			s.store(c.second)
			s.waitReason("server")
			s.waitFlawless("bystander")

			s.vsctl("clear Bridge " + c.bridge + " flow_tables")
			s.waitFlawless("server")
		})
	}
}

func TestPortsThatClaimOneMACSaySo(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{}, port("a", "red", 1, in("open")), port("b", "red", 2, in("open")), port("client", "red", 3, in("open")))
	s.boot("a", "b", "client")
	// With no attached-mac, the clash is all that is wrong.
	s.vsctl("remove Interface " + s.VM("b").Device + " external_ids attached-mac")
	restore := s.rewrite("v1.bound.h1.port.b", replacing(mac(2).String(), mac(1).String()))
	s.waitReason("b")
	s.waitFlawless("client")

	restore()
	s.waitFlawless("a", "b")
	labtest.WantReach(t, s.VM("client"), lab.Ping(s.VM("a")), lab.Ping(s.VM("b")))
}
