package firewall_test

import (
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// linkLocal1 is the EUI-64 address of p1.
const linkLocal1 = "fe80::f816:3eff:fe00:1"

func neighbour(from, to end, kind uint8, target netip.Addr) lab.Frame {
	// The stamp follows the packet, where it cannot be taken for an option.
	message := append([]byte{kind, 7: 0}, target.AsSlice()...)
	return append(lab.IPFrame(from.mac, to.mac, from.addr, to.addr, 58, message), stamp...)
}

func arp(mac transport.MAC, sender netip.Addr) lab.Frame {
	return append(lab.ARPRequest(mac, sender, ipv4Of(0xfffe)), stamp...)
}

func igmp(from, to end) lab.Frame {
	return lab.IPFrame(from.mac, to.mac, from.addr, to.addr, 2, append([]byte{0x11, 7: 0}, stamp...))
}

func raw(from, to int, ethertype uint16) lab.Frame {
	return lab.EthernetFrame(macOf(from), macOf(to), ethertype, []byte(stamp+" and long enough for any header"))
}

func multicast(f family, port uint16) end {
	return pick(f(1),
		end{transport.MAC{1, 0, 0x5e, 0, 0, 0xfb}, netip.MustParseAddr("224.0.0.251"), port},
		end{transport.MAC{0x33, 0x33, 0, 0, 0, 0xfb}, netip.MustParseAddr("ff02::fb"), port})
}

// fate says which senders may send a frame.
type fate int

const (
	never fate = iota
	// unfiltered frames pass only where security groups are not enforced.
	unfiltered
	byRule
	always
)

type sample struct {
	name  string
	fate  fate
	frame lab.Frame
}

// sentByP1 returns frames for p2.
func sentByP1() []sample {
	v4, v6 := family(ipv4Of), family(ipv6Of)
	me, peer := v6.at(1, 0), v6.at(2, 0)
	foreignSHA := arp(macOf(1), ipv4Of(1))
	foreignSHA[27]++
	foreignProbe := arp(macOf(1), netip.IPv4Unspecified())
	foreignProbe[27]++
	return []sample{
		{"ARP", always, arp(macOf(1), ipv4Of(1))},
		{"RARP", always, raw(1, 2, 0x8035)},
		{"a permitted ethertype", always, raw(1, 2, 0x4008)},
		{"an MLD query", always, icmp(me, peer, 130, 0)},
		{"a router solicitation", always, icmp(me.as(linkLocal1), peer, 133, 0)},
		{"a neighbour solicitation", always, neighbour(me, peer, 135, peer.addr)},
		{"a neighbour advertisement", always, neighbour(me, peer, 136, me.addr)},
		{"a link-local advertisement", always, neighbour(me.as(linkLocal1), peer, 136, netip.MustParseAddr(linkLocal1))},
		{"a DHCP discovery", always, udp(v4.at(1, 68).as("0.0.0.0"), end{lab.Broadcast(), netip.MustParseAddr("255.255.255.255"), 67})},
		{"a DHCP renewal", always, udp(v4.at(1, 68), v4.at(2, 67))},
		{"a DHCPv6 request", always, udp(v6.at(1, 546).as(linkLocal1), v6.at(2, 547))},
		{"an ARP probe", always, arp(macOf(1), netip.IPv4Unspecified())},
		{"duplicate address detection", always, neighbour(me.as("::"), multicast(v6, 0), 135, me.addr)},
		{"a router solicitation without an address", always, icmp(me.as("::"), multicast(v6, 0), 133, 0)},
		{"an MLD report", always, icmp(me.as(linkLocal1), multicast(v6, 0), 131, 0)},
		{"an MLD done", always, icmp(me.as(linkLocal1), multicast(v6, 0), 132, 0)},
		{"an MLDv2 report", always, icmp(me.as(linkLocal1), multicast(v6, 0), 143, 0)},
		{"an MLDv2 report without an address", always, icmp(me.as("::"), multicast(v6, 0), 143, 0)},
		{"IGMP", always, igmp(v4.at(1, 0), multicast(v4, 0))},
		{"IGMP without an address", always, igmp(v4.at(1, 0).as("0.0.0.0"), multicast(v4, 0))},

		{"UDP", byRule, udp(v4.at(1, 1000), v4.at(2, 53))},
		{"link-local UDP", byRule, udp(v6.at(1, 1000).as(linkLocal1), v6.at(2, 53))},
		{"multicast", byRule, udp(v4.at(1, 1000), multicast(v4, 5353))},
		{"IGMP to one host", byRule, igmp(v4.at(1, 0), v4.at(2, 0))},

		{"a DHCP offer", unfiltered, udp(v4.at(1, 67), v4.at(2, 68))},
		{"a DHCPv6 reply", unfiltered, udp(v6.at(1, 547), v6.at(2, 546))},
		{"a router advertisement", unfiltered, icmp(me.as(linkLocal1), peer, 134, 0)},
		{"another ethertype", unfiltered, raw(1, 2, 0x88b5)},

		{"a foreign MAC", never, udp(end{macOf(9), ipv4Of(1), 1000}, v4.at(2, 53))},
		{"a permitted ethertype from a foreign MAC", never, raw(9, 2, 0x4008)},
		{"a foreign IPv4 address", never, udp(end{macOf(1), ipv4Of(9), 1000}, v4.at(2, 53))},
		{"a foreign IPv6 address", never, udp(end{macOf(1), ipv6Of(9), 1000}, v6.at(2, 53))},
		{"ARP for a foreign address", never, arp(macOf(1), ipv4Of(9))},
		{"ARP for a foreign MAC", never, foreignSHA},
		{"an ARP probe for a foreign MAC", never, foreignProbe},
		{"UDP without an address", never, udp(v6.at(1, 1000).as("::"), multicast(v6, 5353))},
		{"IGMP from a foreign address", never, igmp(end{macOf(1), ipv4Of(9), 0}, multicast(v4, 0))},
		{"a DHCP renewal from a foreign address", never, udp(end{macOf(1), ipv4Of(9), 68}, v4.at(2, 67))},
		{"an advertisement of a foreign address", never, neighbour(me, peer, 136, ipv6Of(9))},
	}
}

// wantFates requires that p1 can send exactly the frames whose fate is at least the given one.
func (s *site) wantFates(least fate) {
	s.t.Helper()
	for _, c := range sentByP1() {
		if c.fate >= least {
			s.wantPass(c.name, 1, 2, c.frame)
		} else {
			s.wantDrop(c.name, 1, 2, c.frame)
		}
	}
}

const permitted = "securitygroup: {permitted_ethertypes: ['0x4008']}"

func TestSomeFramesNeedNoRuleAndNoRuleAllowsOthers(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{Config: permitted}, group("g"), port(1, "h1", in("g")), port(2, "h1", unsecured))
	s.boot(1, 2)
	s.wantFates(always)

	v4, v6 := family(ipv4Of), family(ipv6Of)
	router, me := v6.at(2, 0).as("fe80::1"), v6.at(1, 0)
	for name, frame := range map[string]lab.Frame{
		"ARP":                       arp(macOf(2), ipv4Of(9)),
		"a permitted ethertype":     raw(2, 1, 0x4008),
		"an MLD query":              icmp(router, multicast(v6, 0), 130, 0),
		"an IGMP query":             igmp(v4.at(2, 0), multicast(v4, 0)),
		"a router advertisement":    icmp(router, multicast(v6, 0), 134, 0),
		"a neighbour solicitation":  neighbour(router, me, 135, me.addr),
		"a neighbour advertisement": neighbour(router, me, 136, router.addr),
		"a DHCP offer":              udp(v4.at(2, 67), v4.at(1, 68)),
		"a DHCPv6 reply":            udp(v6.at(2, 547), v6.at(1, 546)),
	} {
		s.wantPass(name, 2, 1, frame)
	}
	s.wantDrop("UDP to the DHCP client's port", 2, 1, udp(v4.at(2, 1000), v4.at(1, 68)))
	s.wantDrop("a redirect", 2, 1, icmp(router, me, 137, 0))
	s.wantDrop("an MLD report", 2, 1, icmp(router, me, 131, 0))

	s.enforce(group("g", allIn, allOut))
	s.wantFates(byRule)
	s.wantDrop("another ethertype", 2, 1, raw(2, 1, 0x88b5))
	s.wantPass("an MLD report", 2, 1, icmp(router, me, 131, 0))
}

func TestWithoutTheFirewallOnlySpoofingIsStopped(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"disabled": "securitygroup: {enable_security_group: false}",
		"noop":     "securitygroup: {firewall_driver: noop}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, cloudtest.Options{Config: config}, group("g"), port(1, "h1", in("g")), port(2, "h1"))
			s.boot(1, 2)
			s.wantFates(unfiltered)
		})
	}
}

func TestFilterMulticastAppliesIngressRulesToFloods(t *testing.T) {
	t.Parallel()
	// p1 and p2 send. p3 and p4 share groups that admit mDNS from p1, p5 admits nothing, and p6 is not filtered.
	s := newSite(t, cloudtest.Options{Hosts: 2},
		group("senders", allOut), group("others", allOut), group("mdns", ingress("protocol: udp, port_range_min: 5353, remote_group: senders")),
		port(1, "h1", in("senders")), port(2, "h1", in("others")), port(3, "h1", in("mdns")), port(4, "h2", in("mdns")),
		port(5, "h2"), port(6, "h2", unsecured))
	s.boot(1, 2, 3, 4, 5, 6)
	everyone := end{lab.Broadcast(), netip.MustParseAddr("10.0.255.255"), 5353}
	check := func(denied func(string, int, int, lab.Frame)) {
		for _, to := range []end{multicast(ipv4Of, 5353), multicast(ipv6Of, 5353), everyone} {
			f := pick[family](to.addr, ipv4Of, ipv6Of)
			for _, n := range []int{3, 4, 6} {
				s.wantPass("an allowed flood", 1, n, udp(f.at(1, 1000), to))
			}
			denied("a flood to a port with no rule", 1, 5, udp(f.at(1, 1001), to))
			denied("a flood from outside the group", 2, 3, udp(f.at(2, 1002), to))
			to.port++
			denied("a flood to another port", 1, 4, udp(f.at(1, 1003), to))
			s.wantDrop("a flood that its sender has no rule for", 3, 6, udp(f.at(3, 1004), to))
		}
	}
	check(s.wantDrop)

	for _, h := range s.Hosts {
		h.StopAgent()
		h.Configure("securitygroup: {filter_multicast: false}")
		h.StartAgent()
	}
	s.enforce(network)
	check(s.wantPass)
}
