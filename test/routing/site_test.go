// Package routing_test sends real packets through routers, NAT and the services for guests.
package routing_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

// tiers is two tunnel networks and a VLAN on one router, with a port on each.
const tiers = `
networks:
  - {id: front, type: vxlan, mtu: 1400, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}, {cidr: "fd00:1::/64", gateway: "fd00:1::1"}]}
  - {id: back, type: geneve, mtu: 1400, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}, {cidr: "fd00:2::/64", gateway: "fd00:2::1"}]}
  - {id: wire, type: vlan, physical_network: physnet1, segmentation_id: 30, mtu: 1450,
     subnets: [{cidr: 10.3.0.0/24, gateway: 10.3.0.1}, {cidr: "fd00:3::/64", gateway: "fd00:3::1"}]}
routers: [{id: main, networks: [front, back, wire]}]
` + openGroup + `
ports:
  - {id: web, network: front, host: h1, ips: [10.1.0.2, "fd00:1::2"], security_groups: [open]}
  - {id: near, network: back, host: h1, ips: [10.2.0.3, "fd00:2::3"], security_groups: [open]}
  - {id: db, network: back, host: h2, ips: [10.2.0.2, "fd00:2::2"], security_groups: [open]}
  - {id: legacy, network: wire, host: h3, ips: [10.3.0.2, "fd00:3::2"], security_groups: [open]}
`

const openGroup = `
security_groups:
  - {id: open, rules: [{direction: egress}, {direction: egress, ethertype: IPv6}, {direction: ingress}, {direction: ingress, ethertype: IPv6}]}
`

func addr(text string) netip.Addr { return netip.MustParseAddr(text) }

func pingOf(text string) lab.Probe { return lab.Probe{Protocol: lab.ProtocolICMP, Addr: addr(text)} }

func sized(p lab.Probe, bytes int) lab.Probe {
	p.Size = bytes
	return p
}

// patientGateways suits the tests that time no failover. A starved switch can be silent for longer than the default allows.
const patientGateways = "gateway: {probe_interval: 500ms}"

// wantTalk ends the test unless each VM reaches the other in every protocol, in each family that both have.
func wantTalk(t *testing.T, a, b *lab.VM) {
	t.Helper()
	for _, way := range [][2]*lab.VM{{a, b}, {b, a}} {
		for _, p := range []lab.Probe{lab.Ping(way[1]), lab.TCP(way[1], 80), lab.UDP(way[1], 53000)} {
			if labtest.WantReach(t, way[0], p); a.IPv6().IsValid() && b.IPv6().IsValid() {
				labtest.WantReach(t, way[0], p.V6())
			}
		}
	}
}

// packets captures the IP packets that reach a VM and fit.
func packets(t *testing.T, vm *lab.VM, fits func(inet.Packet) bool) *lab.Capture {
	t.Helper()
	return labtest.Get(vm.Capture(func(f lab.Frame) bool {
		p, err := inet.Parse(f)
		return err == nil && fits(p)
	}))(t)
}

func first(t *testing.T, c *lab.Capture) inet.Packet {
	t.Helper()
	defer c.Stop()
	return labtest.Get(inet.Parse(labtest.Get(c.Await(1, lab.Patience))(t)[0]))(t)
}

// wantSeenAs ends the test unless a probe gets through, and to sees it come from source.
func wantSeenAs(t *testing.T, from, to *lab.VM, p lab.Probe, source string) {
	t.Helper()
	labtest.WantReach(t, from, p)
	seen := packets(t, to, func(got inet.Packet) bool { return got.Protocol == ipproto.ICMP && got.Payload[0] == 8 })
	labtest.WantReach(t, from, p)
	if got := first(t, seen).Src; got != addr(source) {
		t.Fatalf("%s sees %s come from %s, want %s", to.Name, from.Name, got, source)
	}
}

// icmpError is the type and code of one, and who it is from.
type icmpError struct {
	kind, code byte
	from       string
}

// wantError sends a datagram through the VM's own stack, and returns the error that comes back to its socket.
func wantError(t *testing.T, vm *lab.VM, to string, size, hops int, want icmpError) inet.Packet {
	t.Helper()
	target := netip.AddrPortFrom(addr(to), 33434)
	errs := packets(t, vm, func(p inet.Packet) bool {
		return (p.Protocol == ipproto.ICMP || p.Protocol == ipproto.ICMPv6) && p.Payload[0] == want.kind && p.Payload[1] == want.code
	})
	var conn *net.UDPConn
	labtest.Must(t, vm.Do(func() (err error) {
		conn, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(target))
		return err
	}))
	defer conn.Close()
	labtest.Must(t, labtest.Get(conn.SyscallConn())(t).Control(func(fd uintptr) {
		// The last two keep the kernel from fragmenting by what it has learned.
		for _, o := range [][3]int{
			{unix.IPPROTO_IP, unix.IP_TTL, hops}, {unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS, hops},
			{unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE}, {unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE},
		} {
			_ = unix.SetsockoptInt(int(fd), o[0], o[1], o[2]) // Only those of its family apply.
		}
	}))
	labtest.Eventually(t, func() error {
		_, _ = conn.Write(make([]byte, size)) // It reports the last one's error.
		_, err := errs.Await(1, time.Second)
		return err
	})
	got := first(t, errs)
	quoted := got.Payload[8:]
	own := labtest.Get(netip.ParseAddrPort(conn.LocalAddr().String()))(t)
	if ends := slices.Concat(own.Addr().AsSlice(), target.Addr().AsSlice()); got.Src != addr(want.from) || got.Dst != own.Addr() || !bytes.Contains(quoted[:min(len(quoted), 40)], ends) {
		t.Fatalf("the error is from %s to %s and quotes %x; want it from %s, about %s to %s", got.Src, got.Dst, quoted[:min(len(quoted), 40)], want.from, own, target)
	}
	return got
}

func wantMTU(t *testing.T, tooBig inet.Packet, want uint16) {
	t.Helper()
	if got := binary.BigEndian.Uint16(tooBig.Payload[6:]); got != want {
		t.Errorf("the error gives the MTU %d, want %d", got, want)
	}
}

// takeOver gives a VM an address that another may have had, and has it say so once.
func takeOver(t *testing.T, from, to *lab.VM, prefix string) {
	t.Helper()
	if from != nil {
		labtest.Get(from.Exec("ip", "addr", "del", prefix, "dev", "eth0"))(t)
	}
	p := netip.MustParsePrefix(prefix)
	labtest.Must(t, to.AddAddrs(p))
	labtest.Must(t, to.Send(inet.Announcement(to.MAC, p.Addr())))
}

// wantNoLoss runs do while streams flow, and ends the test if any loses a datagram.
func wantNoLoss(t *testing.T, streams map[string]*lab.Stream, do func()) {
	t.Helper()
	flow := func() {
		for name, s := range streams {
			if err := s.Await(10, lab.Patience); err != nil {
				t.Fatalf("%s has stalled: %v", name, err)
			}
		}
	}
	flow()
	do()
	flow()
	for name, s := range streams {
		if counts := s.Stop(); counts.Lost() != 0 || counts.Duplicates != 0 {
			t.Errorf("%s: %s", name, counts)
		}
	}
}

func stream(t *testing.T, from *lab.VM, p lab.Probe) *lab.Stream {
	t.Helper()
	return labtest.Get(from.Stream(p, 2*labtest.Pace))(t)
}

// wiring leaves out the flows that watch for fragments, which come and go with the traffic.
func wiring(h *cloudtest.Host) []string {
	return slices.DeleteFunc(h.Wiring(), func(flow string) bool {
		return strings.Contains(flow, fmt.Sprintf("table=%d,", pipeline.BeforeTracking))
	})
}
