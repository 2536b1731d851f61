package e2e_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// discoverFor is a request in a frame from src, on behalf of client.
func discoverFor(t *testing.T, src, client transport.MAC) lab.Frame {
	t.Helper()
	return dhcpRequest(&lab.VM{MAC: src}, discover(t, &lab.VM{MAC: client}))
}

func renewal(t *testing.T, vm *lab.VM, held netip.Addr) []byte {
	t.Helper()
	return append(labtest.Get(dhcpv4.New(
		dhcpv4.WithHwAddr(vm.MAC[:]), dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest), dhcpv4.WithClientIP(held.AsSlice()),
	))(t).ToBytes(), token()...)
}

func TestDHCPTakesOnlyWhatItAnswers(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	nested := mac(77)
	vms := boot(c, vxlan("blue", 1), port{"open", "blue", "h1", 1, unsecured}, port{"plain", "blue", "h1", 2, ""},
		port{"paired", "blue", "h1", 3, fmt.Sprintf("allowed_address_pairs: [{ip: 10.0.0.77, mac: '%s'}]", nested)},
		port{"server", "blue", "h2", 4, unsecured})
	open, plain, paired, server := vms[0], vms[1], vms[2], vms[3]
	w := listen(t, open, server)
	w.awaitBroadcast(t, plain, "open", "server")

	t.Run("a nested guest's request reaches the network", func(t *testing.T) {
		w.want(t, open, discoverFor(t, nested, nested), "server")
		w.want(t, paired, discoverFor(t, nested, nested), "open", "server")
	})
	t.Run("so does one that the guest makes for it", func(t *testing.T) {
		w.want(t, open, discoverFor(t, open.MAC, nested), "server")
		w.want(t, plain, discoverFor(t, plain.MAC, nested), "open", "server")
	})
	t.Run("a renewal from a lost address is refused, and goes no further", func(t *testing.T) {
		replies, lost := dhcpReplies(t, plain), netip.AddrPortFrom(ipv4(99), 68)
		everyone := netip.MustParseAddrPort("255.255.255.255:67")
		w.want(t, plain, lab.UDPFrame(plain.MAC, lab.Broadcast(), lost, everyone, renewal(t, plain, lost.Addr())))
		const ipAndUDP = 28
		reply := labtest.Get(dhcpv4.FromBytes(labtest.Get(replies.Await(1, lab.Patience))(t)[0].Payload()[ipAndUDP:]))(t)
		if reply.MessageType() != dhcpv4.MessageTypeNak {
			t.Errorf("got %s", reply.Summary())
		}
		w.want(t, plain, lab.UDPFrame(plain.MAC, lab.Broadcast(), lost, everyone, discover(t, &lab.VM{MAC: nested})))
	})
	t.Run("a client with a random link-local address is answered", func(t *testing.T) {
		replies := labtest.Get(plain.Capture(lab.Containing("\x02\x23\x02\x22")))(t) // From port 547 to port 546.
		labtest.Must(t, plain.Send(lab.UDPFrame(plain.MAC, transport.MAC{0x33, 0x33, 0, 1, 0, 2},
			netip.MustParseAddrPort("[fe80::1234]:546"), netip.MustParseAddrPort("[ff02::1:2]:547"),
			labtest.Get(dhcpv6.NewSolicit(plain.MAC[:]))(t).ToBytes())))
		labtest.Get(replies.Await(1, lab.Patience))(t)
	})
	t.Run("a lease is renewed at the server's address", func(t *testing.T) {
		labtest.Must(t, plain.Do(func() error {
			conn, err := net.DialUDP("udp4", &net.UDPAddr{Port: 68}, &net.UDPAddr{IP: ipv4(0).AsSlice(), Port: 67})
			if err != nil {
				return err
			}
			defer conn.Close()
			if _, err = conn.Write(renewal(t, plain, plain.IPv4())); err == nil {
				_ = conn.SetReadDeadline(time.Now().Add(lab.Patience))
				_, err = conn.Read(make([]byte, 1500))
			}
			return err
		}))
	})
}

func TestAGuestWithoutRulesNoticesThatItsAddressIsTaken(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	const vip = "allowed_address_pairs: [{ip: 10.0.0.100}, {ip: 'fd00::100'}], security_groups: []"
	vms := boot(c, vxlan("blue", 1), port{"first", "blue", "h1", 1, vip}, port{"second", "blue", "h2", 2, vip})
	first, second := vms[0], vms[1]
	labtest.Must(t, first.AddAddrs(lab.Prefixes("10.0.0.100/24", "fd00::100/64")...))

	defences := labtest.Get(second.Capture(func(f lab.Frame) bool { return f.Src() == first.MAC && f.EtherType() == 0x806 }))(t)
	labtest.Repeat(t, second, lab.ARPRequest(second.MAC, netip.IPv4Unspecified(), ipv4(100)))
	labtest.Get(defences.Await(1, lab.Patience))(t)

	labtest.Get(second.Exec("sh", "-ec", `cd /proc/sys/net/ipv6/conf/eth0; echo 1 >accept_dad; echo 3 >dad_transmits
		ip address add fd00::100/64 dev eth0`))(t)
	labtest.Eventually(t, func() error {
		out, err := second.Exec("ip", "-6", "address", "show", "dev", "eth0")
		if err == nil && !strings.Contains(out, "dadfailed") {
			return fmt.Errorf("no conflict was found:\n%s", out)
		}
		return err
	})
}

func TestAFrameWithOnlyAPriorityTagCountsAsUntagged(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	vms := boot(c, vxlan("blue", 1), port{"a", "blue", "h1", 1, ""}, port{"b", "blue", "h1", 2, ""})
	a, b, w := vms[0], vms[1], listen(t, vms...)
	w.wantDropped(t, a, map[string]lab.Frame{"a foreign address": datagram(a.MAC, b.MAC, ipv4(7)).Tagged(0)}, unicast(a, b.MAC).Tagged(0), "b")
}

func TestASubportJoinsAGroupAndPassesOnDHCP(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Config: snooping})
	declare(c, vxlan("blue", 1)+vxlan("red", 2)+trunk("parent", "{port: sub, vlan: 100}"),
		port{"parent", "blue", "h1", 1, ""}, port{"sub", "red", "", 2, ""})
	vms := boot(c, "", port{"parent", "blue", "h1", 1, ""}, port{"peer", "red", "h1", 3, ""})
	parent, peer, group := vms[0], vms[1], netip.MustParseAddr("239.1.2.3")
	c.WaitUp("sub")
	sub := c.SubportVM(parent, 100, "sub")
	w := listen(t, sub, peer)
	join(t, sub, group)
	w.await(t, peer, multicast(peer, group), "sub")
	w.want(t, sub, discoverFor(t, sub.MAC, mac(77)), "peer")
}
