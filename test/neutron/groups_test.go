//go:build neutron

package neutron_test

import (
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// testSecurityGroups puts the same three VMs under each agent, and wants the same verdicts from every client for both
// servers.
func testSecurityGroups(t *testing.T, p *pair) {
	n := p.Network(t, transport.VXLAN, "10.0.0.0/24", "fd00::/64")
	friends, strangers := p.Group(t), neutronrig.Create(t, p.Rig, neutronrig.SecurityGroup{Name: "strangers"})
	for _, r := range strangers.Rules {
		if r.Ethertype == "IPv6" {
			p.Delete(t, r)
		}
	}
	office := neutronrig.Create(t, p.Rig, neutronrig.AddressGroup{Name: "office", Addresses: []string{"10.0.0.192/29"}})
	byGroup, byPrefix, byOffice, byIPv6 := allowTCP(8000, 8010), allowTCP(53, 53), allowTCP(22, 22), allowTCP(443, 443)
	byGroup.RemoteGroup = friends.ID
	byPrefix.Protocol, byPrefix.RemotePrefix = "udp", "10.0.0.32/27"
	byOffice.RemoteAddressGroup = office.ID
	byIPv6.Ethertype = "IPv6"
	echo := neutronrig.Rule{Direction: transport.Ingress, Protocol: "icmp", Min: new(8), RemoteGroup: friends.ID}
	serving := p.Group(t, byGroup, byPrefix, byOffice, byIPv6, echo)
	web := p.addRule(t, serving, allowTCP(80, 80))

	address := func(last int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(last)}) }
	at := func(last int, g neutronrig.SecurityGroup) neutronrig.Port {
		port := portIn(n, g)
		port.FixedIPs = []neutronrig.FixedIP{{IP: address(last)}, {Subnet: n.Subnets[1]}}
		return port
	}
	type clients struct {
		friend, stranger *lab.VM
		// The friend may use paired, and not forged.
		paired, forged netip.Addr
	}
	var servers []*lab.VM
	var all []clients
	for i, h := range p.hosts() {
		c, port := clients{paired: address(192 + i), forged: address(196 + i)}, at(20+i, friends)
		port.Pairs = []neutronrig.AddressPair{{IP: c.paired.String()}}
		c.friend, c.stranger = h.plug(t, port), h.plug(t, at(40+i, strangers))
		labtest.Must(t, c.friend.AddAddrs(netip.PrefixFrom(c.paired, 24), netip.PrefixFrom(c.forged, 24)))
		servers, all = append(servers, h.plug(t, at(10+i, serving))), append(all, c)
	}
	each := func(t *testing.T, check func(t *testing.T, c clients, s *lab.VM)) {
		t.Helper()
		for i, c := range all {
			for j, s := range servers {
				t.Run(p.hosts()[i].role()+" to "+p.hosts()[j].role(), func(t *testing.T) { check(t, c, s) })
			}
		}
	}
	for i, c := range all {
		p.waitActive(t, c.friend, c.stranger, servers[i])
	}
	t.Run("at first", func(t *testing.T) {
		each(t, func(t *testing.T, c clients, s *lab.VM) {
			labtest.WantReach(t, c.friend, lab.TCP(s, 80), lab.TCP(s, 8000), lab.TCP(s, 8010), lab.Ping(s), lab.TCP(s, 443).V6(),
				lab.TCP(s, 22).From(c.paired), lab.TCP(s, 8005).From(c.paired))
			labtest.WantReach(t, c.stranger, lab.TCP(s, 80), lab.UDP(s, 53))
			labtest.WantBlocked(t, c.friend, lab.TCP(s, 7999), lab.TCP(s, 8011), lab.UDP(s, 53), lab.TCP(s, 22), lab.TCP(s, 443),
				lab.TCP(s, 80).V6(), lab.TCP(s, 80).From(c.forged))
			labtest.WantBlocked(t, c.stranger, lab.TCP(s, 8000), lab.Ping(s), lab.TCP(s, 53), lab.TCP(s, 443).V6())
			labtest.WantBlocked(t, s, lab.Ping(c.friend), lab.TCP(c.friend, 80))
		})
	})

	p.Delete(t, web)
	p.Act(t, office, "add_addresses", neutronrig.Fields{"addresses": []string{"10.0.0.40/31"}})
	p.Act(t, office, "remove_addresses", neutronrig.Fields{"addresses": office.Addresses})
	for _, c := range all {
		p.updatePort(t, c.friend, neutronrig.Fields{"security_groups": []string{strangers.ID}})
		p.updatePort(t, c.stranger, neutronrig.Fields{"security_groups": []string{friends.ID}})
	}
	t.Run("after changes", func(t *testing.T) {
		each(t, func(t *testing.T, c clients, s *lab.VM) {
			labtest.WantReach(t, c.stranger, lab.TCP(s, 8000), lab.Ping(s), lab.TCP(s, 22), lab.TCP(s, 443).V6())
			labtest.WaitBlocked(t, c.friend, lab.TCP(s, 80), lab.TCP(s, 8000), lab.TCP(s, 443).V6(), lab.TCP(s, 22).From(c.paired))
		})
	})
}

// role names a host by its agent.
func (h *host) role() string {
	if h.python {
		return "Python"
	}
	return "ovsagentd"
}
