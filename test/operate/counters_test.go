package operate_test

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// counts has the metrics of one port that are not zero, under names such as "packets sent" and "dropped_packets egress_rules".
type counts map[string]int

func countsOf(t *testing.T, h *cloudtest.Host, port string) counts {
	_, scrape := fetch(t, h, "/metrics")
	wantText(t, scrape, "ovsagentd_port_counters_read 1")
	all := counts{}
	for _, m := range regexp.MustCompile(`ovsagentd_port_(\w+)_total\{\w+="(\w+)",network="\w+",port="`+port+`"\} (\d+)`).FindAllStringSubmatch(scrape, -1) {
		if n := labtest.Get(strconv.Atoi(m[3]))(t); n > 0 {
			all[m[1]+" "+m[2]] = n
		}
	}
	return all
}

func waitCounts(t *testing.T, h *cloudtest.Host, port string, want counts) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if diff := cmp.Diff(want, countsOf(t, h, port)); diff != "" {
			return fmt.Errorf("the counts of %s (-want +got):\n%s", port, diff)
		}
		return nil
	})
}

// countedPorts have VMs without addresses, which send and answer nothing of their own accord.
const countedPorts = `ports:
  - {id: talker, network: other, host: h1, mac: "fa:16:3e:00:02:01", ips: [10.1.0.21], security_groups: [usual]}
  - {id: hearer, network: other, host: h1, mac: "fa:16:3e:00:02:02", ips: [10.1.0.22], security_groups: [usual]}
  - {id: limited, network: other, host: h1, mac: "fa:16:3e:00:02:03", ips: [10.1.0.23], security_groups: [usual], qos_policy: slow}`

func datagram(from, to transport.MAC, source, destination string, port uint16) lab.Frame {
	return lab.UDPFrame(from, to, netip.MustParseAddrPort(source+":9"), netip.AddrPortFrom(netip.MustParseAddr(destination), port), make([]byte, 58))
}

func portsAreCounted(t *testing.T, c *cloudtest.Cloud) {
	h := c.Hosts[0]
	c.Apply(countedPorts)
	for _, id := range []string{"talker", "hearer", "limited"} {
		vm := c.UnpluggedVM(id, cloudtest.NoAddrs)
		labtest.Get(vm.Exec("sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6"))(t)
		labtest.Must(t, vm.Plug())
	}
	c.WaitUp("talker", "hearer", "limited")
	talker, hearer, limited := c.VM("talker"), c.VM("hearer"), c.VM("limited")
	own, synAndFin := netip.MustParseAddr("10.1.0.21"), []byte{0, 9, 0, 80, 12: 0x50, 0x03, 19: 0}
	const size = 100
	for times, frame := range []lab.Frame{
		1: lab.IPFrame(talker.MAC, hearer.MAC, own, netip.MustParseAddr("10.1.0.22"), ipproto.TCP, synAndFin),
		2: datagram(talker.MAC, hearer.MAC, "10.1.0.21", "10.1.0.22", 5000),
		3: datagram(talker.MAC, hearer.MAC, "10.1.0.21", "10.1.0.22", 5001),
		4: datagram(talker.MAC, hearer.MAC, "10.1.0.21", "10.1.0.22", 5002),
		5: datagram(talker.MAC, hearer.MAC, "10.1.0.99", "10.1.0.22", 5000),
		6: datagram(transport.MAC{2, 0, 0, 0, 0, 9}, hearer.MAC, "10.1.0.21", "10.1.0.22", 5000),
	} {
		for range times {
			labtest.Must(t, talker.Send(frame))
		}
	}
	want := counts{
		"packets sent": 5, "bytes sent": 5 * size, "dropped_packets egress_invalid": 1, "dropped_packets egress_rules": 4,
		"dropped_packets spoofed_address": 5, "dropped_packets spoofed_mac": 6,
	}
	waitCounts(t, h, "talker", want)
	waitCounts(t, h, "hearer", counts{"packets received": 2, "bytes received": 2 * size, "dropped_packets ingress_rules": 3})
	wantText(t, h.CLI("explain", "talker"), "dropped: no egress rule 4", "dropped: foreign IP address 5")

	t.Log("what a limit drops and what arrives add up")
	const burst = 20
	arrived := labtest.Get(limited.Capture(lab.FromMAC(talker.MAC)))(t)
	defer arrived.Stop()
	for range burst {
		labtest.Must(t, talker.Send(datagram(talker.MAC, limited.MAC, "10.1.0.21", "10.1.0.23", 5000)))
	}
	labtest.Eventually(t, func() error {
		got := countsOf(t, h, "limited")
		if dropped := got["dropped_packets ingress_qos"]; dropped == 0 || dropped+arrived.Count() != burst || got["packets received"] != burst {
			return fmt.Errorf("%d frames arrived, and the counts are %v", arrived.Count(), got)
		}
		return nil
	})

	t.Log("counts outlast the agent")
	maps.Copy(want, counts{"packets sent": 5 + burst, "bytes sent": (5 + burst) * size})
	waitCounts(t, h, "talker", want)
	h.StopAgent()
	h.StartAgent()
	if cloudtest.JSON[struct{ Guard string }](h, "status").Guard == "on" {
		// The lab's pins need not outlive the daemon.
		delete(want, "dropped_packets spoofed_mac")
		if n := countsOf(t, h, "talker")["dropped_packets spoofed_mac"]; n > 0 {
			want["dropped_packets spoofed_mac"] = n
		}
	}
	waitCounts(t, h, "talker", want)
}

// countsDoNotPassOn gives a device, with its ofport, to another port in one step.
func countsDoNotPassOn(t *testing.T, c *cloudtest.Cloud) {
	h, vm, hearer := c.Hosts[0], c.VM("talker"), c.VM("hearer")
	before := countsOf(t, h, "talker")["dropped_packets spoofed_mac"]
	labtest.Must(t, vm.Send(datagram(transport.MAC{2, 0, 0, 0, 0, 9}, hearer.MAC, "10.1.0.21", "10.1.0.22", 5000)))
	labtest.Eventually(t, func() error {
		if countsOf(t, h, "talker")["dropped_packets spoofed_mac"] == before {
			return fmt.Errorf("the forged frame is not counted beside %d others", before)
		}
		return nil
	})
	c.Apply(`ports: [{id: successor, network: other, host: h1, mac: "fa:16:3e:00:02:04", ips: [10.1.0.24], security_groups: [usual]}]`)
	c.WaitState("successor", transport.Waiting, "device")
	labtest.Get(h.Vsctl("set", "Interface", vm.Device, "external_ids:iface-id=successor", `external_ids:attached-mac="fa:16:3e:00:02:04"`))(t)
	c.WaitUp("successor")
	labtest.Must(t, vm.Send(datagram(transport.MAC{0xfa, 0x16, 0x3e, 0, 2, 4}, hearer.MAC, "10.1.0.24", "10.1.0.22", 5000)))
	waitCounts(t, h, "successor", counts{"packets sent": 1, "bytes sent": 100})
}
