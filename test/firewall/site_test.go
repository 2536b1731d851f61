// Package firewall_test proves the security groups on real switches, under real agents.
package firewall_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

const (
	// The agent leaves DHCP to the network, as Neutron's does by default.
	network = `networks: [{id: net, type: vxlan, segmentation_id: 7,
  subnets: [{cidr: 10.0.0.0/16, dhcp: false}, {cidr: "fd00::/64", dhcp: false}]}]`

	allOut = "{direction: egress}, {direction: egress, ethertype: IPv6}"
	allIn  = "{direction: ingress}, {direction: ingress, ethertype: IPv6}"

	unsecured = "port_security: false"
	// stamp is in every frame that a test builds, and in nothing that a VM sends by itself.
	stamp = "crafted"
)

// Port n has the id pN, and n at the end of its MAC and of both addresses.
func idOf(n int) string         { return fmt.Sprint("p", n) }
func macOf(n int) transport.MAC { return transport.MAC{0xfa, 0x16, 0x3e, 0, byte(n >> 8), byte(n)} }
func ipv4Of(n int) netip.Addr   { return netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}) }
func ipv6Of(n int) netip.Addr   { return netip.AddrFrom16([16]byte{0: 0xfd, 14: byte(n >> 8), byte(n)}) }

// family gives the address of port n.
type family func(n int) netip.Addr

func families() []family { return []family{ipv4Of, ipv6Of} }

// port, in, group and both write the parts of a resource file.
func port(n int, host string, fields ...string) string {
	return fmt.Sprintf(`ports: [{id: %s, network: net, host: %s, mac: "%s", ips: [%s, "%s"], %s}]`,
		idOf(n), host, macOf(n), ipv4Of(n), ipv6Of(n), strings.Join(fields, ", "))
}

func in(groups ...string) string { return "security_groups: [" + strings.Join(groups, ", ") + "]" }

func group(id string, rules ...string) string {
	return fmt.Sprintf("security_groups: [{id: %s, rules: [%s]}]", id, strings.Join(rules, ", "))
}

func statelessGroup(id string, rules ...string) string {
	return strings.Replace(group(id, rules...), "rules:", "stateful: false, rules:", 1)
}

// both returns a rule for each family.
func both(direction transport.Direction, fields string) string {
	return fmt.Sprintf("{direction: %s, %s}, {direction: %[1]s, ethertype: IPv6, %[2]s}", direction, fields)
}

func ingress(fields string) string { return both(transport.Ingress, fields) }
func egress(fields string) string  { return both(transport.Egress, fields) }

// site is a cloud with one network, whose VMs record the stamped frames that reach them.
type site struct {
	*cloudtest.Cloud
	t        *testing.T
	captures map[int]*lab.Capture
	fences   int
}

func newSite(t *testing.T, o cloudtest.Options, resources ...string) *site {
	t.Helper()
	s := &site{Cloud: cloudtest.New(t, o), t: t, captures: map[int]*lab.Capture{}}
	s.store(append(resources, network)...)
	return s
}

// store applies resources, and waits for nothing.
func (s *site) store(resources ...string) {
	s.t.Helper()
	s.Apply(strings.Join(resources, "\n---\n"))
}

// enforce applies resources and waits until the booted ports, and so the next frame, are judged by them.
func (s *site) enforce(resources ...string) {
	s.t.Helper()
	s.store(resources...)
	s.waitBooted()
	for _, h := range s.Hosts {
		labtest.Get(h.Appctl("revalidator/purge"))(s.t)
	}
}

func (s *site) waitBooted() {
	s.t.Helper()
	var ids []string
	for n := range s.captures {
		ids = append(ids, idOf(n))
	}
	s.WaitUp(ids...)
}

func (s *site) vm(n int) *lab.VM { return s.VM(idOf(n)) }

// boot plugs VMs, and waits until the first and each of the others hear one another.
func (s *site) boot(ports ...int) {
	s.t.Helper()
	for _, n := range ports {
		s.captures[n] = labtest.Get(s.vm(n).Capture(lab.Containing(stamp)))(s.t)
	}
	s.waitBooted()
	for _, n := range ports[1:] {
		s.fence(ports[0], n)
		s.fence(n, ports[0])
	}
}

// fence returns once a frame that needs no rule has gone from one port to another, behind those sent before it.
func (s *site) fence(from, to int) {
	s.t.Helper()
	s.fences++
	arp := fmt.Append(lab.ARPRequest(macOf(from), ipv4Of(from), ipv4Of(0xfffe)), stamp, s.fences)
	labtest.Eventually(s.t, func() error {
		mark := s.captures[to].Count()
		labtest.Must(s.t, s.vm(from).Send(arp))
		return s.await(to, mark, arp, time.Second)
	})
}

// await waits for a frame to be among those that a port got after its first few.
func (s *site) await(to, after int, f lab.Frame, limit time.Duration) error {
	for end := time.Now().Add(limit); ; {
		frames := s.captures[to].Frames()
		if slices.ContainsFunc(frames[after:], func(got lab.Frame) bool { return bytes.Equal(got, f) }) {
			return nil
		}
		if _, err := s.captures[to].Await(len(frames)+1, time.Until(end)); err != nil {
			return err
		}
	}
}

// arrives sends a frame once, and reports whether it has arrived when the frames sent after it have.
func (s *site) arrives(from, to int, f lab.Frame) bool {
	s.t.Helper()
	mark := s.captures[to].Count()
	labtest.Must(s.t, s.vm(from).Send(f))
	s.fence(from, to)
	return s.await(to, mark, f, 0) == nil
}

// wantPass sends a frame once, and requires that it arrives.
func (s *site) wantPass(what string, from, to int, f lab.Frame) {
	s.t.Helper()
	mark := s.captures[to].Count()
	labtest.Must(s.t, s.vm(from).Send(f))
	if s.await(to, mark, f, lab.Patience/3) != nil {
		s.t.Fatalf("%s did not get from p%d to p%d: %s", what, from, to, f)
	}
}

func (s *site) wantDrop(what string, from, to int, f lab.Frame) {
	s.t.Helper()
	if s.arrives(from, to, f) {
		s.t.Errorf("%s got from p%d to p%d: %s", what, from, to, f)
	}
}

// end is one side of a packet.
type end struct {
	mac  transport.MAC
	addr netip.Addr
	port uint16
}

func (f family) at(n int, port uint16) end { return end{macOf(n), f(n), port} }

func (e end) as(addr string) end {
	e.addr = netip.MustParseAddr(addr)
	return e
}

func ip(from, to end, protocol uint8, header ...byte) lab.Frame {
	return lab.IPFrame(from.mac, to.mac, from.addr, to.addr, protocol, append(header, stamp...))
}

func udp(from, to end) lab.Frame {
	return lab.UDPFrame(from.mac, to.mac, netip.AddrPortFrom(from.addr, from.port), netip.AddrPortFrom(to.addr, to.port), []byte(stamp))
}

const (
	tcpFIN = 0x01
	tcpSYN = 0x02
)

func tcp(from, to end, flags byte) lab.Frame {
	ports := binary.BigEndian.AppendUint32(nil, uint32(from.port)<<16|uint32(to.port))
	return ip(from, to, unix.IPPROTO_TCP, append(ports, 0, 0, 0, 1, 0, 0, 0, 0, 5<<4, flags, 0xff, 0xff, 0, 0, 0, 0)...)
}

// icmp builds a message of the ends' family. The sender's port is its identifier.
func icmp(from, to end, kind, code uint8, body ...byte) lab.Frame {
	header := binary.BigEndian.AppendUint32([]byte{kind, code, 0, 0}, uint32(from.port)<<16)
	return ip(from, to, pick[uint8](from.addr, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6), append(header, body...)...)
}

func echo(from, to end) lab.Frame { return icmp(from, to, pick[uint8](from.addr, 8, 128), 0) }

// tooBig is the error by which a router says that a packet exceeds its MTU.
func tooBig(from, to end, about lab.Frame) lab.Frame {
	from.port = 0
	return icmp(from, to, pick[uint8](from.addr, 3, 2), pick[uint8](from.addr, 4, 0), about.Payload()...)
}

// pick returns the value for the family of addr.
func pick[T any](addr netip.Addr, v4, v6 T) T {
	if addr.Is4() {
		return v4
	}
	return v6
}
