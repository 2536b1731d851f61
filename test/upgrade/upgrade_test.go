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

func TestReleasedAgentServesResourcesThatHaveNewFields(t *testing.T) {
	s := newSite(t, flooding, flooding)
	current, released := s.Hosts[0], s.Hosts[1]
	current.StopAgent()
	current.Binary = s.current
	current.StartAgent()

	const resources = `
networks:
  - id: new
    type: vxlan
    description: Made by today's program.
    subnets: [{cidr: 10.3.0.0/24, allocation: [{first: 10.3.0.50, last: 10.3.0.60}]}, {cidr: "fd00:3::/64", ipv6_mode: slaac}]
security_groups: [{id: new, labels: {app: %[1]s}, rules: [{direction: egress}, {direction: ingress, remote_group: new}]}]
ports:
  - {id: on-h1, network: new, host: h1, security_groups: [new], labels: {app: %[1]s}}
  - {id: on-h2, network: new, host: h2, security_groups: [new], labels: {app: %[1]s}}
`
	if r := current.TryWithInput(fmt.Sprintf(resources, "shop"), "apply", "-f", "-"); r.Status != 0 || r.Stderr != "" {
		t.Errorf("apply gave %+v, although these fields ask nothing of hosts", r)
	}
	from, to := s.UpVM("on-h1"), s.UpVM("on-h2")
	current.Apply(fmt.Sprintf(resources, "blog"), "--wait")
	labtest.WantReach(t, from, lab.Ping(to))
	if listed := released.CLI("get", "port", "on-h2"); !strings.Contains(listed, "10.3.0.51") {
		t.Errorf("the release shows %s", listed)
	}

	// The release deletes only the keys that it knows. The others must not come back with a new port of that id.
	released.CLI("delete", "port", "on-h2")
	current.Apply("ports: [{id: on-h2, network: new}]")
	if stored := current.CLI("get", "port", "on-h2", "-o", "yaml"); strings.Contains(stored, "blog") {
		t.Errorf("the new port has the old one's labels:\n%s", stored)
	}
	released.WaitHealth("ok")
}
