package routing_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// The router's own address, and the external network's gateway, behind which is farAway.
const snat, upstream, farAway = "203.0.113.10", "203.0.113.1", "198.51.100.7"

// edge is a cloud with a way outside. h1 and h2 are its gateways, and only h3 lacks the provider network.
type edge struct {
	*cloudtest.Cloud
	t *testing.T
	// world is the external network's gateway.
	world *lab.VM
}

func newEdge(t *testing.T, config string) *edge {
	t.Helper()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true, Config: config})
	c.AddHosts(cloudtest.Options{Config: config})
	c.Apply(`
networks:
  - {id: front, type: vxlan, mtu: 1400, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}, {cidr: "fd00:1::/64", gateway: "fd00:1::1"}]}
  - {id: back, type: vxlan, mtu: 1400, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}]}
  - {id: public, type: flat, physical_network: physnet1, mtu: 1500,
     subnets: [{cidr: 203.0.113.0/24, gateway: 203.0.113.1}, {cidr: "2001:db8:ff::/64", gateway: "2001:db8:ff::1"}]}
routers: [{id: main, networks: [front, back], external: {network: public, ip: 203.0.113.10, ipv6: "2001:db8:ff::10", hosts: [h1, h2]}}]
ports:
  - {id: inner, network: front, host: h3, ips: [10.1.0.3, "fd00:1::3"], security_groups: [open]}
  - {id: web, network: front, host: h2, ips: [10.1.0.2], security_groups: [open]}
` + openGroup)
	world := labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{
		Name: "world", MTU: 1500, Addrs: lab.Prefixes(upstream+"/24", farAway+"/32", "2001:db8:ff::1/64"),
	}))(t)
	labtest.Get(world.Exec("ip", "route", "add", "fd00:1::/64", "via", "2001:db8:ff::10"))(t)
	return &edge{c, t, world}
}

func (e *edge) floatingIP(id, ip, port string) {
	e.t.Helper()
	e.Applyf("floating_ips: [{id: %s, network: public, ip: %s, port: %s}]", id, ip, port)
}

// answers returns the MACs that answer one ARP request from the outside.
func (e *edge) answers(ip string) (macs []transport.MAC) {
	e.t.Helper()
	replies := labtest.Get(e.world.Capture(func(f lab.Frame) bool {
		arp, ok := inet.ParseARP(f)
		// The world's kernel never asks as that sender.
		return ok && f.EtherType() == match.EthARP && arp.Operation == match.ARPReply && arp.Sender == addr(ip) && arp.Target == addr("203.0.113.250")
	}))(e.t)
	labtest.Must(e.t, e.world.Send(lab.ARPRequest(e.world.MAC, addr("203.0.113.250"), addr(ip))))
	_, _ = replies.Await(2, labtest.Silence) // A second one is what to look out for.
	for _, f := range replies.Stop() {
		macs = append(macs, f.Src())
	}
	return macs
}

// waitAnswer waits until exactly one host answers for an address, with mac, or until none does if that is zero.
func (e *edge) waitAnswer(ip string, mac transport.MAC) {
	e.t.Helper()
	labtest.Eventually(e.t, func() error {
		if got := e.answers(ip); !slices.Equal(got, []transport.MAC{mac}) && (len(got) > 0 || !mac.IsZero()) {
			return fmt.Errorf("%s is answered by %v, want %v", ip, got, mac)
		}
		return nil
	})
}

// waitGateway waits until the outside gets a VM's packets from that host.
func (e *edge) waitGateway(vm *lab.VM, host string) {
	e.t.Helper()
	labtest.Eventually(e.t, func() error {
		token := fmt.Sprint("through ", host, time.Now().UnixNano())
		arrived := labtest.Listen(e.t, e.world, token)
		defer arrived.Stop()
		others := labtest.Get(e.Host(host).CaptureOn("eth0", lab.Containing(token)))(e.t)
		defer others.Stop()
		router := routing.RouterMAC(pipeline.RouterKey("main"))
		labtest.Must(e.t, vm.Send(lab.UDPFrame(vm.MAC, router, netip.AddrPortFrom(vm.IPv4(), 9), netip.AddrPortFrom(addr(farAway), 9), []byte(token))))
		_, notOut := arrived.Await(1, labtest.Silence)
		_, notThere := others.Await(1, labtest.Silence)
		return errors.Join(notOut, notThere, e.ownerIs(host))
	})
}

func (e *edge) ownerIs(host string) error {
	owner := fmt.Sprintf("%#x", uint32(routing.IDOf(routing.HostMAC(host))))
	if learned := labtest.Get(e.Host(host).Flows(lab.IntegrationBridge, fmt.Sprint("table=", routing.Owner)))(e.t); !strings.Contains(strings.Join(learned, ""), owner) {
		return fmt.Errorf("%s does not take itself, %s, for the gateway: %q", host, owner, learned)
	}
	return nil
}

func gatewayMAC() transport.MAC { return routing.GatewayMAC(pipeline.RouterKey("main")) }

func TestOutside(t *testing.T) {
	t.Parallel()
	e := newEdge(t, patientGateways)
	world, inner, web := e.world, e.UpVM("inner"), e.UpVM("web")
	far := lab.Ping(world).At(addr(farAway))

	t.Run("a gateway without ports masquerades", func(t *testing.T) {
		for _, vm := range []*lab.VM{inner, web} {
			wantSeenAs(t, vm, world, far, snat)
			labtest.WantReach(t, vm, sized(lab.TCP(world, 80), 100_000), sized(lab.UDP(world, 53000), 2700), pingOf(snat))
		}
		e.waitGateway(inner, "h1")
		e.waitAnswer(snat, gatewayMAC())
		labtest.WantReach(t, world, pingOf(snat))
	})
	t.Run("the outside cannot name an address of the inside", func(t *testing.T) {
		heard := labtest.Listen(t, inner, "uninvited")
		for _, mac := range []transport.MAC{gatewayMAC(), routing.HostMAC("h1")} {
			for _, to := range []string{"10.1.0.3:9", "10.1.0.1:9", snat + ":9"} {
				labtest.Must(t, world.Send(lab.UDPFrame(world.MAC, mac, netip.AddrPortFrom(world.IPv4(), 99), netip.MustParseAddrPort(to), []byte("uninvited"))))
			}
		}
		labtest.WantReach(t, inner, far)
		labtest.WantSilence(t, "a packet got in without a floating IP", heard)
	})
	t.Run("IPv6 is routed as it is", func(t *testing.T) {
		labtest.WantReach(t, inner, lab.TCP(world, 80).V6())
		labtest.WantReach(t, world, sized(lab.TCP(inner, 80), 100_000).V6(), pingOf("2001:db8:ff::10"))
	})
	t.Run("a new neighbour outside costs no packet", func(t *testing.T) {
		stranger := labtest.Get(e.Lab.AddProviderVM(lab.VMConfig{Name: "stranger", Addrs: lab.Prefixes("203.0.113.77/24")}))(t)
		wantNoLoss(t, map[string]*lab.Stream{"to it": stream(t, inner, lab.UDP(stranger, 6000))}, func() {})
	})

	e.floatingIP("shop", "203.0.113.20", "web")
	e.floatingIP("mail", "203.0.113.21", "inner")
	e.Apply(`
ports:
  - {id: plain, network: back, host: h1, security_groups: [open]}
  - {id: beside, network: front, host: h2, security_groups: [open]}
  - {id: direct, network: public, host: h2, ips: [203.0.113.99], security_groups: [open]}`)
	plain, beside, direct := e.UpVM("plain"), e.UpVM("beside"), e.UpVM("direct")
	floating := map[*lab.VM]string{web: "203.0.113.20", inner: "203.0.113.21"}

	t.Run("a floating IP is on its port's host, or else on the gateway", func(t *testing.T) {
		e.waitAnswer(floating[web], routing.HostMAC("h2"))
		e.waitAnswer(floating[inner], gatewayMAC())
		for vm, ip := range floating {
			wantSeenAs(t, vm, world, far, ip)
			wantSeenAs(t, world, vm, pingOf(ip), upstream)
		}
	})
	t.Run("the outside cannot pose as an address of the inside", func(t *testing.T) {
		heard := labtest.Listen(t, inner, "posing")
		for from, to := range map[string]string{"10.2.0.9:99": "203.0.113.21:9", "[fd00:1::9]:99": "[fd00:1::3]:9"} {
			labtest.Must(t, world.Send(lab.UDPFrame(world.MAC, gatewayMAC(), netip.MustParseAddrPort(from), netip.MustParseAddrPort(to), []byte("posing"))))
		}
		labtest.WantReach(t, inner, far)
		labtest.WantSilence(t, "a packet got in under an address that groups trust", heard)
	})
	t.Run("it works from everywhere", func(t *testing.T) {
		for vm, ip := range floating {
			labtest.Must(t, vm.Serve(lab.ProtocolTCP, netip.AddrPortFrom(vm.IPv4(), 80)))
			for _, client := range []*lab.VM{world, plain, beside, direct, web, inner} {
				labtest.WantReach(t, client, pingOf(ip), sized(pingOf(ip), 2700), lab.Probe{Protocol: lab.ProtocolTCP, Addr: addr(ip), Port: 80})
			}
		}
		wantSeenAs(t, plain, direct, lab.Ping(direct), snat)
	})
	t.Run("errors have the addresses that the sender used", func(t *testing.T) {
		for _, ip := range []string{floating[web], floating[inner], snat} {
			wantMTU(t, wantError(t, world, ip, 1450, 64, icmpError{3, 4, ip}), 1400)
			wantError(t, world, ip, 10, 1, icmpError{11, 0, ip})
			wantError(t, world, ip, 10, 64, icmpError{3, 3, ip})
		}
		for _, vm := range []*lab.VM{web, inner, beside} {
			wantError(t, vm, farAway, 10, 64, icmpError{3, 3, farAway})
		}
		const public = `networks: [{id: public, type: flat, physical_network: physnet1, mtu: %d,
  subnets: [{cidr: 203.0.113.0/24, gateway: 203.0.113.1}, {cidr: "2001:db8:ff::/64", gateway: "2001:db8:ff::1"}]}]`
		e.Applyf(public, 1300)
		for _, vm := range []*lab.VM{web, inner, beside} {
			wantMTU(t, wantError(t, vm, farAway, 1350, 64, icmpError{3, 4, "10.1.0.1"}), 1300)
		}
		e.Applyf(public, 1500)
	})
	t.Run("a restart of any agent costs no packet and moves nothing", func(t *testing.T) {
		streams := map[string]*lab.Stream{
			"masqueraded": stream(t, beside, lab.UDP(world, 6001)), "from its own host": stream(t, web, lab.UDP(world, 6002)),
			"by the gateway": stream(t, inner, lab.UDP(world, 6003)),
		}
		conn, logged := labtest.Get(beside.Connect(lab.TCP(world, 80)))(t), len(e.Host("h2").Agent.Log())
		wantNoLoss(t, streams, func() {
			for _, h := range e.Hosts {
				h.StopAgent()
				labtest.Must(t, streams["masqueraded"].Await(map[string]int{"h1": 250}[h.Name]+1, lab.Patience)) // Longer than a failover takes.
				h.StartAgent()
				labtest.Must(t, conn.Echo(lab.Patience))
			}
		})
		if log := e.Host("h2").Agent.Log(); e.ownerIs("h1") != nil || strings.Contains(log[logged:], `"gateway":true`) {
			t.Errorf("the gateway has moved:\n%s", log)
		}
	})
	t.Run("running flows follow a floating IP", func(t *testing.T) {
		const ip = "203.0.113.20"
		frame := func(mac transport.MAC) lab.Frame {
			return lab.UDPFrame(world.MAC, mac, netip.AddrPortFrom(world.IPv4(), 7000), netip.AddrPortFrom(addr(ip), 7000), []byte("running"))
		}
		labtest.Repeat(t, world, frame(routing.HostMAC("h2")))
		labtest.Get(labtest.Listen(t, web, "running").Await(1, lab.Patience))(t)
		e.floatingIP("shop", ip, "beside")
		labtest.Get(labtest.Listen(t, beside, "running").Await(1, lab.Patience))(t)
		wantSeenAs(t, web, world, far, snat)

		e.Apply("ports: [{id: beside, network: front, host: h2, migrating_to: h1, security_groups: [open]}]")
		labtest.Must(t, beside.MoveTo(e.Host("h1").Host.Host))
		e.Host("h1").WaitInstalled(beside, true)
		labtest.Must(t, beside.Send(inet.Announcement(beside.MAC, beside.IPv4())))
		labtest.WantReach(t, world, pingOf(ip))
		e.Apply("ports: [{id: beside, network: front, host: h1, security_groups: [open]}]")
		e.waitAnswer(ip, routing.HostMAC("h1"))
		wantSeenAs(t, world, beside, pingOf(ip), upstream)

		e.Delete(natskv.KindFloatingIP, "shop")
		e.waitAnswer(ip, transport.MAC{})
		labtest.WaitBlocked(t, world, pingOf(ip))
	})
	t.Run("the floating IP of a reserved address follows it between ports", func(t *testing.T) {
		e.Apply(`
ports:
  - {id: vip, network: back, ips: [10.2.0.9]}
  - {id: lb1, network: back, host: h2, security_groups: [open], allowed_address_pairs: [{ip: 10.2.0.9}]}
  - {id: lb2, network: back, host: h3, security_groups: [open], allowed_address_pairs: [{ip: 10.2.0.9}]}`)
		e.floatingIP("vip", "203.0.113.30", "vip")
		var last *lab.VM
		for _, lb := range []*lab.VM{e.UpVM("lb1"), e.UpVM("lb2")} {
			takeOver(t, last, lb, "10.2.0.9/24")
			wantSeenAs(t, world, lb, pingOf("203.0.113.30"), upstream)
			last = lb
		}
	})
}

// This test has the default interval, and so runs alone. It counts probes and not time, as the agent does.
func TestTheGatewayFailsOverWithoutNATS(t *testing.T) {
	e := newEdge(t, "")
	inner, h1 := e.UpVM("inner"), e.Host("h1")
	e.floatingIP("mail", "203.0.113.21", "inner")
	e.waitGateway(inner, "h1")
	labtest.WantReach(t, e.world, pingOf("203.0.113.21"))
	e.StopNATS()

	wire := func(up bool) error {
		_, err := h1.Exec("ip", "link", "set", "eth1", map[bool]string{true: "up", false: "down"}[up])
		return err
	}
	for name, set := range map[string]func(up bool) error{
		"the underlay":         h1.SetUnderlay,
		"the external network": wire,
		"both":                 func(up bool) error { return errors.Join(wire(up), h1.SetUnderlay(up)) },
		"the switch": func(up bool) error {
			if up {
				return h1.StartVswitchd()
			}
			h1.Vswitchd().Kill()
			return nil
		},
	} {
		t.Run("h1 loses "+name, func(t *testing.T) {
			s := stream(t, inner, lab.UDP(e.world, 6000))
			labtest.Must(t, s.Await(5, lab.Patience))
			labtest.Must(t, set(false))
			e.waitGateway(inner, "h2")
			labtest.WantReach(t, e.world, pingOf("203.0.113.21"), pingOf(snat))
			e.waitAnswer(snat, gatewayMAC())
			t.Log("the longest gap was", s.Stop().LongestGap)

			labtest.Must(t, set(true))
			e.waitGateway(inner, "h1")
			e.waitAnswer(snat, gatewayMAC())
			labtest.WantReach(t, e.world, pingOf("203.0.113.21"))
		})
	}
}
