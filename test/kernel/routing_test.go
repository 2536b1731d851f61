//go:build kernel

package kernel_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// The outside has no route to the inside, so whatever it answers was translated.
const routed = `
networks:
  - {id: front, type: vxlan, mtu: 1400, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}, {cidr: "fd00:1::/64", gateway: "fd00:1::1"}]}
  - {id: back, type: geneve, mtu: 1400, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}, {cidr: "fd00:2::/64", gateway: "fd00:2::1"}]}
  - {id: public, type: flat, physical_network: physnet1, mtu: 1500, subnets: [{cidr: 203.0.113.0/24, gateway: 203.0.113.1}]}
routers: [{id: main, networks: [front, back], external: {network: public, ip: 203.0.113.10, hosts: [h1]}}]
floating_ips: [{id: shop, network: public, ip: 203.0.113.20, port: shop}]
ports:
  - {id: near, network: front, host: h1, ips: [10.1.0.2, "fd00:1::2"], security_groups: [client]}
  - {id: far, network: front, host: h2, ips: [10.1.0.3, "fd00:1::3"], security_groups: [client]}
  - {id: shop, network: back, host: h2, ips: [10.2.0.2, "fd00:2::2"], security_groups: [server]}
`

// testRouting sends offloaded frames and fragmented datagrams, which the kernel joins and splits by itself.
func testRouting(t *testing.T, c *cloudtest.Cloud) {
	c.Apply(routed)
	for _, id := range []string{"near", "far", "shop"} {
		labtest.Must(t, c.UnpluggedVM(id, func(vm *lab.VMConfig) { vm.Offloads = true }).Plug())
	}
	c.WaitUp("near", "far", "shop")
	world := labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: "world", MTU: 1500, Addrs: lab.Prefixes("203.0.113.1/24")}))(t)
	large := func(to *lab.VM) (stream, datagram lab.Probe) {
		stream, datagram = lab.TCP(to, 80), lab.UDP(to, 5000)
		stream.Size, datagram.Size = 50_000, 4000
		return stream, datagram
	}

	stream, datagram := large(c.VM("shop"))
	outStream, outDatagram := large(world)
	for _, client := range []*lab.VM{c.VM("near"), c.VM("far")} {
		labtest.WantReach(t, client, stream, datagram, stream.V6(), datagram.V6(), outStream, outDatagram)
	}
	// The kernel has the connections of both ends, and the name is confirmed only if both were read.
	if listed := c.Host("h1").CLI("connections", "near"); !strings.Contains(listed, "shop (network back, on h2)") {
		t.Errorf("the connections of port near do not name shop:\n%s", listed)
	}
	labtest.WantBlocked(t, c.VM("near"), lab.TCP(c.VM("shop"), 22).Within(silence))

	for _, p := range []lab.Probe{stream, datagram} {
		p.To, p.Addr = nil, netip.MustParseAddr("203.0.113.20")
		labtest.WantReach(t, world, p)
	}
}
