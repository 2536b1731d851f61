// Package e2e_test checks the agent's features on NATS, with real switches and real packets.
package e2e_test

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

// Every network has the same subnets, and machine number n has the same addresses on each.
func mac(n byte) transport.MAC { return transport.MAC{0xfa, 0x16, 0x3e, 0, 0, n} }
func ipv4(n byte) netip.Addr   { return netip.AddrFrom4([4]byte{10, 0, 0, n}) }
func ipv6(n byte) netip.Addr   { return netip.AddrFrom16([16]byte{0xfd, 15: n}) }

// machine describes a VM that is no port.
func machine(name string, n byte) lab.VMConfig {
	return lab.VMConfig{Name: name, MAC: mac(n), Addrs: []netip.Prefix{netip.PrefixFrom(ipv4(n), 24), netip.PrefixFrom(ipv6(n), 64)}}
}

// network returns the resource of a network with the given fields, as a YAML document.
func network(id, fields string) string {
	return fmt.Sprintf("---\nnetworks: [{id: %s, mtu: 1400, subnets: [{cidr: 10.0.0.0/24}, {cidr: 'fd00::/64'}], %s}]\n", id, fields)
}

func vxlan(id string, vni int) string {
	return network(id, fmt.Sprint("type: vxlan, segmentation_id: ", vni))
}

func vlan(id string, tag int) string {
	return network(id, fmt.Sprint("type: vlan, physical_network: physnet1, segmentation_id: ", tag))
}

const (
	openGroup = `---
security_groups:
  - id: open
    rules: [{direction: egress}, {direction: ingress}, {direction: egress, ethertype: IPv6}, {direction: ingress, ethertype: IPv6}]
`
	unsecured = "port_security: false"
)

// port is a port resource. It is in a group that allows everything, unless its further fields say otherwise.
type port struct {
	id, network, host string
	n                 byte
	more              string
}

func (p port) with(more string) port { p.more = more; return p }
func (p port) on(host string) port   { p.host = host; return p }

// String returns a YAML document.
func (p port) String() string {
	fields := fmt.Sprintf("id: %s, network: %s, mac: '%s', ips: [%s, '%s']", p.id, p.network, mac(p.n), ipv4(p.n), ipv6(p.n))
	if p.host != "" {
		fields += ", host: " + p.host
	}
	if !strings.Contains(p.more, "security") {
		fields += ", security_groups: [open]"
	}
	return fmt.Sprintf("---\nports: [{%s, %s}]\n", fields, p.more)
}

// declare stores ports along with other resources, and returns their ids.
func declare(c *cloudtest.Cloud, resources string, ports ...port) (ids []string) {
	for _, p := range ports {
		resources, ids = resources+p.String(), append(ids, p.id)
	}
	c.Apply(openGroup + resources)
	return ids
}

// boot declares ports, plugs a VM into each that has none, and returns the VMs once all are up.
func boot(c *cloudtest.Cloud, resources string, ports ...port) (vms []*lab.VM) {
	ids := declare(c, resources, ports...)
	for _, id := range ids {
		vms = append(vms, c.VM(id))
	}
	c.WaitUp(ids...)
	return vms
}

func vsctl(t *testing.T, h *lab.Host, args ...string) string {
	t.Helper()
	return labtest.Get(h.Vsctl(args...))(t)
}

// waitOutput waits until an ovs-vsctl command prints want.
func waitOutput(t *testing.T, h *lab.Host, want string, args ...string) {
	t.Helper()
	labtest.Eventually(t, func() error {
		got, err := h.Vsctl(args...)
		if err == nil && got != want {
			return fmt.Errorf("ovs-vsctl %s printed %q, want %q", strings.Join(args, " "), got, want)
		}
		return err
	})
}

const deadVLAN = 4095

// localVLAN waits for an open port's tag, which is written after the port works.
func localVLAN(t *testing.T, vm *lab.VM) uint16 {
	t.Helper()
	var tag int
	labtest.Eventually(t, func() (err error) {
		if tag, err = strconv.Atoi(vsctl(t, vm.Host, "get", "Port", vm.Device, "tag")); err != nil || tag == deadVLAN {
			return fmt.Errorf("%s has no local VLAN as its tag", vm.Device)
		}
		return nil
	})
	return uint16(tag)
}

// wantTalk requires ping and TCP in both families.
func wantTalk(t *testing.T, from, to *lab.VM) {
	t.Helper()
	labtest.WantReach(t, from, lab.Ping(to), lab.Ping(to).V6(), lab.TCP(to, 80), lab.TCP(to, 80).V6())
}
