package routing_test

import (
	"net/netip"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestRouter(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3, Provider: true})
	c.Apply(tiers)
	web, near, db, legacy := c.UpVM("web"), c.UpVM("near"), c.UpVM("db"), c.UpVM("legacy")

	t.Run("it joins tunnel and provider networks", func(t *testing.T) {
		for _, other := range []*lab.VM{near, db, legacy} {
			wantTalk(t, web, other)
		}
		wantTalk(t, db, legacy)
		seen := packets(t, db, func(p inet.Packet) bool { return p.Src == web.IPv4() })
		labtest.WantReach(t, web, lab.Ping(db), sized(lab.UDP(db, 53000), 3000), sized(lab.UDP(db, 53000), 3000).V6())
		if hops := first(t, seen).HopLimit; hops != 63 {
			t.Errorf("the packet arrives with %d hops left, want 63", hops)
		}
	})
	t.Run("its addresses answer pings", func(t *testing.T) {
		labtest.WantReach(t, web, pingOf("10.1.0.1"), pingOf("10.2.0.1"), pingOf("fd00:1::1"), pingOf("fd00:3::1"), sized(pingOf("10.1.0.1"), 2700))
	})
	t.Run("it says why a packet goes no further", func(t *testing.T) {
		wantError(t, web, "10.2.0.2", 10, 1, icmpError{11, 0, "10.1.0.1"})
		wantError(t, web, "fd00:2::2", 10, 1, icmpError{3, 0, "fd00:1::1"})
		wantError(t, web, "10.9.0.2", 10, 64, icmpError{3, 0, "10.1.0.1"})
		wantError(t, web, "fd00:9::2", 10, 64, icmpError{1, 0, "fd00:1::1"})
		wantError(t, web, "10.1.0.1", 10, 64, icmpError{3, 3, "10.1.0.1"})
		wantError(t, web, "10.2.0.77", 10, 64, icmpError{3, 1, "10.2.0.1"})
	})
	t.Run("a packet too big for the next network is fragmented or refused", func(t *testing.T) {
		wantMTU(t, wantError(t, legacy, "10.1.0.2", 1400, 64, icmpError{3, 4, "10.3.0.1"}), 1400)
		wantMTU(t, wantError(t, legacy, "fd00:1::2", 1400, 64, icmpError{2, 0, "fd00:3::1"}), 1400)
		labtest.WantReach(t, legacy, sized(lab.UDP(db, 53000), 4000), sized(lab.TCP(db, 80), 100_000), sized(lab.TCP(db, 80), 100_000).V6())
	})
	t.Run("a machine on the wire can use it", func(t *testing.T) {
		trunk := labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: "rack", MTU: 1500}))(t)
		metal := labtest.Get(trunk.AddVLAN(30, lab.VMConfig{
			Name: "metal", MTU: 1450, Addrs: lab.Prefixes("10.3.0.50/24", "fd00:3::50/64"), Gateways: []netip.Addr{addr("10.3.0.1"), addr("fd00:3::1")},
		}))(t)
		wantTalk(t, web, metal)
	})
	t.Run("security groups see the real addresses", func(t *testing.T) {
		c.Apply(`
security_groups: [{id: clients, rules: [{direction: egress}]}, {id: sql, rules: [{direction: ingress, protocol: tcp, port_range_min: 5432, remote_group: clients}]}]
ports:
  - {id: client, network: front, host: h1, security_groups: [clients]}
  - {id: sql-near, network: back, host: h1, security_groups: [sql]}
  - {id: sql-far, network: back, host: h3, security_groups: [sql]}`)
		client := c.UpVM("client")
		for _, sql := range []*lab.VM{c.UpVM("sql-near"), c.UpVM("sql-far")} {
			labtest.WantReach(t, client, lab.TCP(sql, 5432))
			labtest.WantBlocked(t, client, lab.TCP(sql, 22))
			labtest.WantBlocked(t, web, lab.TCP(sql, 5432))
			labtest.WantBlocked(t, sql, lab.TCP(client, 80))
		}
	})
	t.Run("a static route follows a next hop that moves", func(t *testing.T) {
		const pairs = `allowed_address_pairs: [{ip: 10.2.0.9}, {ip: "fd00:2::9"}, {ip: 192.168.0.0/16}]`
		c.Apply(`
routers: [{id: main, networks: [front, back, wire], routes: [{destination: 192.168.0.0/16, nexthop: 10.2.0.9}]}]
ports:
  - {id: vip, network: back, ips: [10.2.0.9, "fd00:2::9"]}
  - {id: lb1, network: back, host: h2, security_groups: [open], ` + pairs + `}
  - {id: lb2, network: back, host: h3, security_groups: [open], ` + pairs + `}`)
		var last *lab.VM
		for _, lb := range []*lab.VM{c.UpVM("lb1"), c.UpVM("lb2")} {
			labtest.Must(t, lb.AddAddrs(netip.MustParsePrefix("192.168.7.7/32")))
			takeOver(t, last, lb, "10.2.0.9/24")
			takeOver(t, last, lb, "fd00:2::9/64")
			for _, client := range []*lab.VM{web, legacy} {
				labtest.WantReach(t, client, pingOf("10.2.0.9"), pingOf("fd00:2::9"))
				labtest.WantReach(t, client, lab.TCP(lb, 80).At(addr("192.168.7.7")), lab.TCP(lb, 80).At(addr("fd00:2::9")))
			}
			last = lb
		}
	})
	t.Run("a reused address is at its new port at once", func(t *testing.T) {
		for _, port := range []string{"pod1", "pod2"} {
			c.Applyf(`ports: [{id: %s, network: back, host: h2, ips: [10.2.0.40, "fd00:2::40"], port_security: false}]`, port)
			pod := c.UpVM(port)
			labtest.WantReach(t, web, lab.TCP(pod, 80), lab.TCP(pod, 80).V6())
			c.Delete(natskv.KindPort, port)
			c.Host("h2").WaitInstalled(pod, false)
		}
	})
	t.Run("an IPv6 address does not stand for the IPv4 one with its bits", func(t *testing.T) {
		c.Apply(`ports: [{id: six, network: back, host: h1, security_groups: [open], allowed_address_pairs: [{ip: "::/0"}]}]`)
		six, router := c.UpVM("six"), routing.RouterMAC(pipeline.RouterKey("main"))
		labtest.Must(t, six.Send(inet.Advertisement(inet.Packet{SrcMAC: six.MAC, DstMAC: router, Src: addr("::10.2.0.77"), Dst: addr("fd00:2::1")})))
		labtest.WantReach(t, six, lab.Ping(web))
		heard := labtest.Listen(t, six, "not yours")
		labtest.Must(t, web.Send(lab.UDPFrame(web.MAC, router, netip.AddrPortFrom(web.IPv4(), 9), netip.MustParseAddrPort("10.2.0.77:9"), []byte("not yours"))))
		labtest.WantReach(t, web, lab.Ping(six))
		labtest.WantSilence(t, "a port got an address that it may not have", heard)
	})
	t.Run("it routes without its agents", func(t *testing.T) {
		wantTalk(t, web, db) // After a plug, a userspace datapath drops the first packet for each tunnel peer.
		streams := map[string]*lab.Stream{
			"over a tunnel": stream(t, web, lab.UDP(db, 6000)), "IPv6": stream(t, db, lab.UDP(web, 6000).V6()), "over the wire": stream(t, web, lab.UDP(legacy, 6000)),
		}
		wantNoLoss(t, streams, func() {
			for _, h := range c.Hosts {
				h.StopAgent()
			}
			labtest.Must(t, near.FlushNeighbours())
			labtest.WantReach(t, near, lab.Ping(legacy), pingOf("10.2.0.1"))
			if c.Lab.Datapath != lab.System {
				labtest.WantReach(t, near, lab.Ping(legacy).V6())
			}
			for _, h := range c.Hosts {
				before := wiring(h)
				h.StartAgent()
				if diff := gocmp.Diff(before, wiring(h)); diff != "" {
					t.Errorf("a restart changed the flows of %s:\n%s", h.Name, diff)
				}
			}
		})
	})
	t.Run("a network that leaves it is cut off", func(t *testing.T) {
		c.Apply("routers: [{id: main, networks: [front, wire]}]")
		labtest.WaitBlocked(t, db, lab.TCP(web, 80))
		heard := packets(t, db, func(p inet.Packet) bool { return p.Src == web.IPv4() })
		wantError(t, web, "10.2.0.2", 10, 64, icmpError{3, 0, "10.1.0.1"})
		labtest.WantSilence(t, "a network that is on no router heard one", heard)
		wantTalk(t, web, legacy)
	})
}

func TestRoutersWithTheSameAddressesNeverMeet(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	c.Apply(openGroup)
	tenants := []string{"blue", "red"}
	for _, tenant := range tenants {
		c.Applyf(`
networks:
  - {id: %[1]s-1, type: vxlan, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}]}
  - {id: %[1]s-2, type: vxlan, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}]}
routers: [{id: %[1]s, networks: [%[1]s-1, %[1]s-2]}]
ports:
  - {id: %[1]s-a, network: %[1]s-1, host: h1, mac: "02:00:00:00:00:01", ips: [10.1.0.2], port_security: false}
  - {id: %[1]s-b, network: %[1]s-2, host: h2, mac: "02:00:00:00:00:02", ips: [10.2.0.2], security_groups: [open]}`, tenant)
		wantTalk(t, c.UpVM(tenant+"-a"), c.UpVM(tenant+"-b"))
	}
	// A guest can name any MAC of the other tenant's router.
	a, other := c.VM("blue-a"), pipeline.RouterKey("red")
	leaked, arrived := labtest.Listen(t, c.VM("red-b"), "from blue"), labtest.Listen(t, c.VM("blue-b"), "from blue")
	for _, mac := range []transport.MAC{routing.RouterMAC(other), routing.GatewayMAC(other), routing.HostMAC("h2"), routing.RouterMAC(pipeline.RouterKey("blue"))} {
		labtest.Must(t, a.Send(lab.UDPFrame(a.MAC, mac, netip.MustParseAddrPort("10.1.0.2:9"), netip.MustParseAddrPort("10.2.0.2:9"), []byte("from blue"))))
	}
	labtest.Get(arrived.Await(2, lab.Patience))(t)
	labtest.WantSilence(t, "red got a packet of blue's", leaked)
}
