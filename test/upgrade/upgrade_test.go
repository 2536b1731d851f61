//go:build upgrade

package upgrade_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const (
	flooding = "ovs: {igmp_snooping_enable: false}"
	snooping = "ovs: {igmp_snooping_enable: true}"
)

func TestHostsAreUpgradedAndRolledBackOneByOneUnderTraffic(t *testing.T) {
	s := newSite(t, flooding, snooping)
	backup, traffic := s.Hosts[0].CLI("get", "-o", "yaml"), s.startTraffic()
	for _, h := range s.Hosts {
		s.upgrade(h, traffic)
		s.wantStore(h, backup)
	}
	for _, h := range s.Hosts {
		s.rollBack(h, traffic)
		s.wantStore(h, backup)
	}
	traffic.wantUndisturbed()
}

func TestTheEmbeddedStoreOutlivesAnUpgradeAndARollback(t *testing.T) {
	s := newSite(t, "transport_url: embedded")
	h := s.Hosts[0]
	backup, traffic := h.CLI("get", "-o", "yaml"), s.startTraffic()
	s.upgrade(h, traffic)
	s.wantStore(h, backup)

	h.Apply("address_groups: [{id: later, addresses: [192.0.2.0/24]}]")
	backup = h.CLI("get", "-o", "yaml")
	s.rollBack(h, traffic)
	s.wantStore(h, backup)
	traffic.wantUndisturbed()
}

func TestReleasedAndCurrentAgentsFollowEachOthersCommands(t *testing.T) {
	s := newSite(t, flooding, flooding)
	current, released := s.Hosts[0], s.Hosts[1]
	current.StopAgent()
	current.Binary = s.current
	current.StartAgent()

	for i, hosts := range [][2]*cloudtest.Host{{current, released}, {released, current}} {
		// Each program stores a new network with a port on both hosts, and the other one changes and deletes it.
		author, editor := hosts[0], hosts[1]
		client, server := "client-"+author.Name, "server-"+author.Name
		const group = "security_groups: [{id: %s, rules: [{direction: ingress, protocol: tcp, port_range_min: %d, remote_group: clients}]}]\n"
		author.Apply(fmt.Sprintf(group, server, 80) + fmt.Sprintf(`
networks: [{id: %[1]s, type: vxlan, segmentation_id: %[2]d, mtu: 1400, subnets: [{cidr: 10.2.0.0/24}]}]
ports:
  - {id: %[3]s, network: %[1]s, host: %[1]s, mac: "fa:16:3e:00:02:01", ips: [10.2.0.1], security_groups: [clients]}
  - {id: %[4]s, network: %[1]s, host: %[5]s, mac: "fa:16:3e:00:02:02", ips: [10.2.0.2], security_groups: [%[4]s]}
`, author.Name, 100+i, client, server, editor.Name))
		from, to := s.VM(client), s.VM(server)
		for _, h := range hosts {
			h.CLI("wait", "port", client, server)
		}
		labtest.WantReach(t, from, lab.TCP(to, 80))
		labtest.WantBlocked(t, from, lab.TCP(to, 22))

		editor.Apply(fmt.Sprintf(group, server, 22), "--wait")
		labtest.WantReach(t, from, lab.TCP(to, 22))
		labtest.WantBlocked(t, from, lab.TCP(to, 80))

		editor.CLI("delete", "port", client, server)
		editor.CLI("delete", "network", author.Name)
		author.WaitInstalled(from, false)
		editor.WaitInstalled(to, false)
	}

	for _, h := range s.Hosts {
		h.WaitHealth("ok")
		if agents := h.CLI("get", "agents"); !strings.Contains(agents, current.Name) || !strings.Contains(agents, released.Name) {
			t.Errorf("%s does not see both agents:\n%s", h.Name, agents)
		}
	}
}
