//go:build kernel

// Package kernel_test checks what differs on the kernel datapath. `./task test:kernel` runs it under QEMU, where
// everything is slow, so the tests share one cloud and measure only low rates.
package kernel_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

// The networks have the same addresses and the tunnels the same key, so a leak is answered by the wrong VM.
const resources = `
networks:
  - {id: vxlan, type: vxlan, segmentation_id: 7, mtu: 1400, subnets: &s [{cidr: 10.0.0.0/24}, {cidr: "fd00::/64"}]}
  - {id: gre, type: gre, segmentation_id: 7, mtu: 1400, subnets: *s}
  - {id: geneve, type: geneve, segmentation_id: 7, mtu: 1400, subnets: *s}
  - {id: vlan, type: vlan, physical_network: physnet1, segmentation_id: 7, mtu: 1400, subnets: *s}
security_groups:
  - {id: client, rules: [{direction: egress}, {direction: egress, ethertype: IPv6}]}
  - id: server
    rules:
      - {direction: ingress, protocol: icmp, remote_group: client}
      - {direction: ingress, protocol: tcp, port_range_min: 80}
      - {direction: ingress, protocol: udp, port_range_min: 5000, port_range_max: 5009}
      - {direction: ingress, ethertype: IPv6, protocol: ipv6-icmp, remote_group: client}
      - {direction: ingress, ethertype: IPv6, protocol: tcp, port_range_min: 80}
      - {direction: ingress, ethertype: IPv6, protocol: udp, port_range_min: 5000}
qos_policies:
  - {id: slow, egress_kbps: 500, egress_burst_kbits: 100}
  - {id: assured, min_egress_kbps: 1000}
x-client: &client {host: h1, mac: "fa:16:3e:00:00:01", ips: [10.0.0.1, "fd00::1"], security_groups: [client]}
x-server: &server {host: h2, mac: "fa:16:3e:00:00:02", ips: [10.0.0.2, "fd00::2"], security_groups: [server]}
ports:
  - {<<: *client, id: vxlan-1, network: vxlan}
  - {<<: *server, id: vxlan-2, network: vxlan}
  - {<<: *client, id: gre-1, network: gre}
  - {<<: *server, id: gre-2, network: gre}
  - {<<: *client, id: geneve-1, network: geneve}
  - {<<: *server, id: geneve-2, network: geneve}
  - {<<: *client, id: vlan-1, network: vlan, qos_policy: assured}
  - {<<: *server, id: vlan-2, network: vlan}
  - {<<: *client, id: slow, network: vxlan, mac: "fa:16:3e:00:00:03", ips: [10.0.0.3], qos_policy: slow}
`

// silence is how long an emulated machine gets to answer what should be blocked.
const silence = time.Second

func TestKernelDatapath(t *testing.T) {
	if datapath, _ := lab.DefaultDatapath(); datapath != lab.System {
		labtest.Unavailable(t, "this needs LAB_DATAPATH=system; run ./task test:kernel")
	}
	awaitUptime(t)
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true})
	c.Apply(resources)
	networks, ports := []string{"vxlan", "gre", "geneve", "vlan"}, []string{"slow"}
	for _, n := range networks {
		ports = append(ports, n+"-1", n+"-2")
	}
	for _, id := range ports {
		labtest.Must(t, c.UnpluggedVM(id, func(vm *lab.VMConfig) { vm.Offloads = true }).Plug())
	}
	c.WaitUp(ports...)
	client, server, h1 := c.VM("vxlan-1"), c.VM("vxlan-2"), c.Host("h1")

	everyNetworkCarries := func(t *testing.T) {
		for _, n := range networks {
			to, bulk := c.VM(n+"-2"), lab.TCP(c.VM(n+"-2"), 80)
			bulk.Size = 50_000 // Enough for segmentation offload.
			labtest.WantReach(t, c.VM(n+"-1"), lab.Ping(to), lab.Ping(to).V6(), bulk, bulk.V6())
		}
	}
	t.Run("every network type works over IPv4", everyNetworkCarries)

	t.Run("the firewall judges whole datagrams", func(t *testing.T) {
		ping, allowed, denied := lab.Ping(server), lab.UDP(server, 5000), lab.UDP(server, 6000).Within(silence)
		ping.Size, allowed.Size, denied.Size = 4000, 4000, 4000
		labtest.WantReach(t, client, ping, ping.V6(), allowed, allowed.V6())

		// A denied datagram's later fragments name no port, and must not arrive either.
		fragments := labtest.Get(server.Capture(lab.Containing("denied")))(t)
		for _, addr := range []netip.Addr{server.IPv4(), server.IPv6()} {
			labtest.Must(t, client.Do(func() error {
				conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 6000)))
				if err != nil {
					return err
				}
				_, err = conn.Write(bytes.Repeat([]byte("denied"), 700))
				return errors.Join(err, conn.Close())
			}))
		}
		ssh := lab.TCP(server, 22).Within(silence)
		labtest.WantBlocked(t, client, denied, denied.V6(), ssh, ssh.V6())
		labtest.WantBlocked(t, server, lab.Ping(client).Within(silence))
		labtest.WantReach(t, client, lab.Ping(server))
		if frames := fragments.Stop(); len(frames) > 0 {
			t.Errorf("%d fragments of denied datagrams arrived, such as %s", len(frames), frames[0])
		}
	})

	t.Run("each network's zone has a limit, and no other", func(t *testing.T) {
		labtest.Eventually(t, func() error {
			limits, err := h1.Appctl("dpctl/ct-get-limits")
			if strings.Count(limits, "zone=") != len(networks) || !strings.HasPrefix(limits, "default limit=0\n") {
				return errors.Join(errors.New(limits), err)
			}
			return nil
		})
	})

	t.Run("a device's name passes only to a device of the same port", func(t *testing.T) {
		config, _ := c.VMConfig("slow")
		config.Device = c.VM("slow").Device
		labtest.Get(h1.Exec("ip", "link", "delete", config.Device))(t)
		config.Name, config.MAC = "stranger", transport.MAC{2, 0, 0, 0, 0, 9}
		labtest.Get(h1.AddVM(config))(t)
		c.WaitState("slow", transport.Waiting, "another device has taken its name")
		labtest.Get(h1.Exec("ip", "link", "delete", config.Device))(t)
		successor := c.UnpluggedVM("slow", func(vm *lab.VMConfig) { vm.Name, vm.Device, vm.Offloads = "successor", config.Device, true })
		labtest.WantReach(t, successor, lab.Ping(server))
	})

	t.Run("a bandwidth limit holds", func(t *testing.T) {
		labtest.WantReach(t, c.VM("slow"), lab.Ping(server))
		const frameKbits = 1042 * 8 / 1000.0
		load := lab.Load{PacketsPerSecond: 150, Duration: 4 * time.Second}
		rate := labtest.Get(c.VM("slow").MeasureRate(lab.UDP(server, 5001), load))(t)
		if kbps := rate.MedianPacketsPerSecond * frameKbits; math.Abs(kbps/500-1) > 0.15 {
			t.Errorf("%.0f kbit/s arrived, want 500", kbps)
		}
	})

	t.Run("a small burst lets an offloaded frame through", func(t *testing.T) {
		const segment, segments = 1300, 48
		arrived := labtest.Get(server.Capture(lab.Containing("offloaded")))(t)
		// Each try waits for the bucket to fill.
		labtest.Eventually(t, func() error {
			labtest.Must(t, sendOffloaded(c.VM("slow"), netip.AddrPortFrom(server.IPv4(), 5004), segment,
				bytes.Repeat([]byte("offloaded."), segment*segments/10)))
			_, err := arrived.Await(1, 2*silence)
			return err
		})
	})

	t.Run("a guaranteed port's packets go through its queue", func(t *testing.T) {
		const n = 50
		before := queued(t, h1)
		stream := labtest.Get(c.VM("vlan-1").Stream(lab.UDP(c.VM("vlan-2"), 5002), 20*time.Millisecond))(t)
		labtest.Must(t, stream.Await(n, lab.Patience))
		stream.Stop()
		if got := queued(t, h1) - before; got < n {
			t.Errorf("the class of 1 Mbit/s sent %d of at least %d packets", got, n)
		}
	})

	t.Run("the guard keeps foreign MACs from the switch, and by default copies no frame", func(t *testing.T) {
		guardedBy := func() string {
			if strings.Contains(labtest.Get(h1.Exec("ip", "link", "show", client.Device))(t), "xdpgeneric") {
				return "XDP"
			}
			return cloudtest.JSON[reconcile.Status](h1, "status").Guard
		}
		want := "off"
		if hasTCX(t) {
			want = "on"
		}
		if got := guardedBy(); got != want {
			t.Errorf("by default the guard is %s, want %s", got, want)
		}
		h1.StopAgent()
		h1.Configure("guard: {enabled: true}")
		h1.StartAgent()
		from, to := netip.AddrPortFrom(client.IPv4(), 5003), netip.AddrPortFrom(server.IPv4(), 5003)
		labtest.Eventually(t, func() error {
			labtest.Must(t, client.Send(lab.UDPFrame(transport.MAC{2, 0, 0, 0, 0, 9}, server.MAC, from, to, []byte("foreign"))))
			if cloudtest.JSON[reconcile.Status](h1, "status").Counts.GuardDroppedForeign == 0 {
				return errors.New("the guard has dropped nothing")
			}
			return nil
		})
		for i := range byte(20) {
			labtest.Must(t, client.Send(lab.UDPFrame(transport.MAC{2, 0x66, 0, 0, 0, i}, server.MAC, from, to, []byte("foreign"))))
		}
		labtest.WantReach(t, client, lab.Ping(server))
		if cached := labtest.Get(h1.Appctl("dpctl/dump-flows"))(t); strings.Contains(cached, "src=02:66:") {
			t.Errorf("the switch has seen foreign MACs:\n%s", cached)
		}
		if copies := guardedBy() == "XDP"; copies == hasTCX(t) {
			t.Errorf("the guard copies frames: %t", copies)
		}
	})

	// The userspace datapath keeps the ofport of a device that is gone.
	t.Run("a port whose device is deleted is no longer up", func(t *testing.T) {
		labtest.Get(h1.Exec("ip", "link", "del", c.VM("slow").Device))(t)
		c.WaitState("slow", transport.Waiting, c.VM("slow").Device)
		h1.WaitInstalled(c.VM("slow"), false)
	})

	t.Run("a router routes, masquerades and has floating IPs", func(t *testing.T) { testRouting(t, c) })

	t.Run("probes, firewall records and a trace tell what the datapath does", func(t *testing.T) { testInsight(t, c) })

	t.Run("a connection outlives ovs-vswitchd with NATS away", func(t *testing.T) {
		conn := labtest.Get(client.Connect(lab.TCP(server, 80)))(t)
		labtest.Must(t, conn.Echo(lab.Patience))
		c.StopNATS()
		defer c.StartNATS()
		labtest.Must(t, c.Host("h2").StartVswitchd())
		// The kernel would go on forwarding by what it has cached.
		labtest.Get(c.Host("h2").Appctl("revalidator/purge"))(t)
		labtest.Must(t, conn.Echo(lab.Patience))
		everyNetworkCarries(t)
		labtest.WantBlocked(t, client, lab.TCP(server, 22).Within(silence))
	})

	for _, h := range c.Hosts {
		h.StopAgent()
		h.Configure(fmt.Sprintf("ovs: {local_ip: %q}", h.IPv6))
		h.LaunchAgent()
	}
	for _, h := range c.Hosts {
		h.WaitReady()
		labtest.Get(h.Exec("ip", "-4", "address", "flush", "dev", "eth0"))(t)
	}
	t.Run("every network type works over IPv6", everyNetworkCarries)
}

// sendOffloaded hands the VM's device one frame, which stands for datagrams of a segment each.
func sendOffloaded(vm *lab.VM, to netip.AddrPort, segment int, data []byte) error {
	return vm.Do(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		if err != nil {
			return err
		}
		return errors.Join(unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, segment),
			unix.Sendto(fd, data, 0, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}), unix.Close(fd))
	})
}

// awaitUptime waits out the first ten seconds after boot. An ovs-vswitchd 3.1.0 that starts within them counts no
// processors and starts no upcall handlers, and its kernel datapath then loses every packet for good.
func awaitUptime(t *testing.T) {
	labtest.Eventually(t, func() error {
		var now unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil || now.Sec >= 10 {
			return err
		}
		return fmt.Errorf("the machine has been up for only %d s", now.Sec)
	})
}

// queued returns the packets that the HTB class of 1 Mbit/s has sent to the provider wire.
func queued(t *testing.T, h *cloudtest.Host) (packets int) {
	t.Helper()
	class := regexp.MustCompile(`(?m)^class htb .* rate 1Mbit .*\n Sent \d+ bytes (\d+) pkt`)
	labtest.Eventually(t, func() error {
		out, err := h.Exec("tc", "-s", "class", "show", "dev", "eth1")
		if err != nil {
			return err
		}
		found := class.FindStringSubmatch(out)
		if found == nil {
			return fmt.Errorf("eth1 has no class of 1 Mbit/s:\n%s", out)
		}
		packets, err = strconv.Atoi(found[1])
		return err
	})
	return packets
}

func hasTCX(t *testing.T) bool {
	var major, minor int
	labtest.Get(fmt.Sscanf(string(labtest.Get(os.ReadFile("/proc/sys/kernel/osrelease"))(t)), "%d.%d", &major, &minor))(t)
	return major > 6 || major == 6 && minor >= 6
}
