package operate_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/connections"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// Network other is another tenant's, with the addresses of front.
const routedCloud = `
networks:
  - {id: front, type: vxlan, mtu: 1400, domain: front.internal,
     subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}, {cidr: "fd00:1::/64", gateway: "fd00:1::1", ipv6_mode: dhcpv6-stateful}]}
  - {id: back, type: vxlan, mtu: 1400, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}]}
  - {id: other, type: vxlan, mtu: 1400, subnets: [{cidr: 10.1.0.0/24}]}
  - {id: public, type: flat, physical_network: physnet1, mtu: 1500, subnets: [{cidr: 203.0.113.0/24, gateway: 203.0.113.1}]}
routers: [{id: main, networks: [front, back], external: {network: public, ip: 203.0.113.10, hosts: [h1, h2]}}]
floating_ips: [{id: shop, network: public, ip: 203.0.113.20, port: db}]
security_groups:
  - id: usual
    rules:
      - {direction: egress, protocol: icmp}
      - {direction: egress, protocol: tcp}
      - {direction: egress, protocol: udp, port_range_min: 5000, port_range_max: 5001}
      - {direction: egress, ethertype: IPv6}
      - {direction: ingress, protocol: icmp}
      - {direction: ingress, protocol: tcp, port_range_min: 80}
      - {direction: ingress, protocol: udp, port_range_min: 5000}
      - {direction: ingress, ethertype: IPv6}
  - {id: forgetful, stateful: false, rules: [{direction: egress}, {direction: ingress}]}
qos_policies: [{id: slow, ingress_pps: 1, ingress_burst_packets: 1}]
ports:
  - {id: app, network: front, host: h1, ips: [10.1.0.2, "fd00:1::2"], security_groups: [usual]}
  - {id: near, network: front, host: h1, ips: [10.1.0.3], security_groups: [usual]}
  - {id: far, network: front, host: h2, ips: [10.1.0.4, "fd00:1::4"], security_groups: [usual]}
  - {id: plain, network: front, host: h1, ips: [10.1.0.5], port_security: false}
  - {id: stateless, network: front, host: h1, ips: [10.1.0.6], security_groups: [forgetful]}
  - {id: homeless, network: front, ips: [10.1.0.7]}
  - {id: db, network: back, host: h2, ips: [10.2.0.2], security_groups: [usual]}
  - {id: cache, network: back, host: h1, ips: [10.2.0.3], security_groups: [usual]}
  - {id: twin, network: other, host: h1, ips: [10.1.0.2], security_groups: [usual]}
  - {id: twin-far, network: other, host: h2, ips: [10.1.0.4], security_groups: [usual]}
`

// metadataAddress is an address of the lab. Nothing is ever sent to the default one.
const metadataAddress = "198.18.255.254"

func TestRoutedCloud(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true,
		Config: "{metrics: {per_port: true}, gateway: {probe_interval: 500ms}, metadata: {address: " + metadataAddress + "}}"})
	c.Apply(routedCloud)
	plugged := []string{"app", "near", "far", "plain", "db", "cache", "twin", "twin-far"}
	for _, id := range plugged {
		c.VM(id)
	}
	c.WaitUp(plugged...)
	world := labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: "world", MTU: 1500, Addrs: lab.Prefixes("203.0.113.1/24")}))(t)

	endsAreNamed(t, c, world)
	emptyListsSayWhy(t, c)
	featuresAreShown(t, c)
	portsAreCounted(t, c)
	monitoringFitsTheMetrics(t, c.Hosts[0])
	countsDoNotPassOn(t, c)
	formerOwnersAreNotNamed(t, c)
	longListsAreCut(t, c)
	stoppedAgentsAreNamed(t, c)
}

func listOf(h *cloudtest.Host, port string, flags ...string) connections.List {
	return cloudtest.JSON[connections.List](h, append([]string{"connections", port}, flags...)...)
}

// wantPeer requires a connection in that direction with an address, and that peer at the end of all such.
func wantPeer(t *testing.T, l connections.List, direction, remote string, want connections.Peer) {
	t.Helper()
	found := false
	for _, c := range l.Connections {
		if c.Direction == direction && c.RemoteAddress.String() == remote {
			if found = true; c.Peer != want {
				t.Errorf("port %s has %+v, want the peer %+v", l.Port, c, want)
			}
		}
	}
	if !found {
		t.Errorf("port %s has no connection %s with %s: %+v", l.Port, direction, remote, l)
	}
}

func confirmed(port, network, host string) connections.Peer {
	return connections.Peer{Port: port, Network: network, Host: host, Confirmed: true}
}

func endsAreNamed(t *testing.T, c *cloudtest.Cloud, world *lab.VM) {
	app, h1, h2 := c.VM("app"), c.Hosts[0], c.Hosts[1]
	labtest.WantReach(t, app, lab.TCP(c.VM("near"), 80), lab.UDP(c.VM("far"), 5000), lab.Ping(c.VM("far")), lab.TCP(c.VM("far"), 80).V6(),
		lab.TCP(c.VM("db"), 80), lab.TCP(c.VM("cache"), 80), lab.TCP(c.VM("plain"), 80), lab.TCP(world, 80),
		lab.Probe{Protocol: lab.ProtocolTCP, Addr: netip.MustParseAddr("203.0.113.20"), Port: 80},
		lab.Probe{Protocol: lab.ProtocolICMP, Addr: netip.MustParseAddr("10.1.0.1")})
	labtest.WantReach(t, c.VM("twin-far"), lab.TCP(c.VM("twin"), 80))

	for _, h := range c.Hosts { // The port's own host, and another machine.
		l := listOf(h, "app")
		wantPeer(t, l, "out", "10.1.0.3", confirmed("near", "front", "h1"))
		wantPeer(t, l, "out", "10.1.0.4", confirmed("far", "front", "h2"))
		wantPeer(t, l, "out", "fd00:1::4", confirmed("far", "front", "h2"))
		wantPeer(t, l, "out", "10.2.0.2", confirmed("db", "back", "h2"))
		wantPeer(t, l, "out", "10.2.0.3", confirmed("cache", "back", "h1"))
		wantPeer(t, l, "out", "10.1.0.5", connections.Peer{Port: "plain", Network: "front", Host: "h1"})
		wantPeer(t, l, "out", "203.0.113.20", connections.Peer{Port: "db", Network: "back", Host: "h2", FloatingIP: "shop"})
		wantPeer(t, l, "out", "203.0.113.1", connections.Peer{Outside: true})
		wantPeer(t, l, "out", "10.1.0.1", connections.Peer{Router: "main"})
		if l.Host != "h1" || l.Cut || len(l.Notes) > 0 || slices.ContainsFunc(l.Connections, func(c connections.Connection) bool { return c.Direction == "in" }) {
			t.Errorf("on %s the list is incomplete, or has another tenant's connection: %+v", h.Name, l)
		}
	}
	wantPeer(t, listOf(h1, "db"), "in", "10.1.0.2", confirmed("app", "front", "h1"))
	wantPeer(t, listOf(h1, "db"), "in", "203.0.113.10", connections.Peer{Router: "main"})
	twin := listOf(h1, "twin")
	wantPeer(t, twin, "in", "10.1.0.4", confirmed("twin-far", "other", "h2"))
	if slices.ContainsFunc(twin.Connections, func(c connections.Connection) bool { return c.Direction == "out" }) {
		t.Errorf("port twin has the connections of app: %+v", twin)
	}
	wantText(t, h2.CLI("connections", "app"),
		"10.1.0.3:80 near ", "10.1.0.4:5000 far (on h2)", "db (network back, on h2)", "plain?", "router main", "(outside)")
}

func emptyListsSayWhy(t *testing.T, c *cloudtest.Cloud) {
	h := c.Hosts[1]
	wantText(t, h.CLI("connections", "plain"), "its port security is off")
	wantText(t, h.CLI("connections", "stateless"), "its security groups are stateless")
	wantText(t, h.CLI("connections", "homeless"), "it is bound to no host")
	wantResult(t, h.Try("connections", "nobody"), 1, "nobody", "ovsagentd get ports")
	wantResult(t, h.Try("connections", "app", "--limit", "1001"), 2, "from 1 to 1000")
	wantResult(t, h.Try("connections", "app", "--remote", "far"), 2, "give an address or a prefix")
}

func formerOwnersAreNotNamed(t *testing.T, c *cloudtest.Cloud) {
	h := c.Hosts[0]
	labtest.WantReach(t, c.VM("app"), lab.TCP(c.VM("far"), 80), lab.UDP(c.VM("near"), 5000))
	c.Delete(natskv.KindPort, "near", "far")
	c.Apply(`ports:
  - {id: heir, network: front, host: h1, ips: [10.1.0.3], security_groups: [usual]}
  - {id: far-heir, network: front, host: h2, ips: [10.1.0.4], security_groups: [usual]}`)
	heir, _ := c.UpVM("heir"), c.UpVM("far-heir")
	labtest.Eventually(t, func() error {
		_, err := heir.Probe(lab.Probe{Protocol: lab.ProtocolICMP, Addr: netip.MustParseAddr("10.1.0.4")})
		return err
	})
	l := listOf(h, "app")
	wantPeer(t, l, "out", "10.1.0.3", connections.Peer{Disowned: true})
	wantPeer(t, l, "out", "10.1.0.4", connections.Peer{Disowned: true})
	if text := labtest.Get(json.Marshal(l))(t); strings.Contains(string(text), "heir") {
		t.Errorf("an heir is named: %s", text)
	}
	for _, port := range []string{"heir", "far-heir"} {
		if l := listOf(h, port, "--remote", "10.1.0.2"); len(l.Connections) > 0 {
			t.Errorf("%s has its former owner's connections: %+v", port, l)
		}
	}
	wantPeer(t, listOf(h, "heir"), "out", "10.1.0.4", confirmed("far-heir", "front", "h2"))
}

// open makes a VM begin n UDP connections, each of which is one datagram.
func open(t *testing.T, from, to *lab.VM, first, n int) {
	var frames []lab.Frame
	for i := first; i < first+n; i++ {
		frames = append(frames, lab.UDPFrame(from.MAC, to.MAC, netip.AddrPortFrom(from.IPv4(), uint16(10000+i)), netip.AddrPortFrom(to.IPv4(), 5000), nil))
	}
	labtest.Must(t, from.Send(frames...))
}

func longListsAreCut(t *testing.T, c *cloudtest.Cloud) {
	const opened, atOnce = 1200, 100
	h := c.Hosts[0]
	for first := 0; first < opened; first += atOnce {
		labtest.Eventually(t, func() error {
			open(t, c.VM("heir"), c.VM("far-heir"), first, atOnce)
			text := labtest.Get(c.Hosts[1].Appctl("dpctl/dump-conntrack"))(t)
			for i := first; i < first+atOnce; i++ {
				if !strings.Contains(text, fmt.Sprintf("src=10.1.0.3,dst=10.1.0.4,sport=%d,", 10000+i)) {
					return fmt.Errorf("connection %d has not arrived", i)
				}
			}
			return nil
		})
	}
	l := listOf(c.Hosts[1], "heir", "--limit", "1000")
	if len(l.Connections) != 1000 || l.Total < opened || !l.Cut || len(l.Notes) > 0 {
		t.Errorf("the list has %d of %d, cut is %t, and its notes are %q", len(l.Connections), l.Total, l.Cut, l.Notes)
	}
	wantPeer(t, l, "out", "10.1.0.4", confirmed("far-heir", "front", "h2"))
	wantText(t, h.CLI("connections", "heir"), "The list is cut: it has 200 of 12")
	if l := listOf(h, "app"); l.Cut || l.Total > 100 {
		t.Errorf("a neighbour's connections count for port app: %d", l.Total)
	}
}

func stoppedAgentsAreNamed(t *testing.T, c *cloudtest.Cloud) {
	h1, h2 := c.Hosts[0], c.Hosts[1]
	labtest.WantReach(t, c.VM("app"), lab.TCP(c.VM("db"), 80))
	h1.StopAgent()
	wantResult(t, h1.Try("connections", "app"), 1, "host h1 does not answer")
	wantText(t, h1.CLI("connections", "db"), "app? (network front, on h1)", "the ends on h1 are not confirmed")
	wantText(t, h2.CLI("gateways"), "main 203.0.113.10 h1 h2 host h1 does not answer")

	t.Log("the other host takes the router once the gateway's switch is gone too")
	h1.Vswitchd().Kill()
	eventually(t, h2, "gateways main", "main 203.0.113.10 h2 -")
	wantHTTP(t, h2, "/metrics", 200, `ovsagentd_router_gateway{router="main"} 1`, "ovsagentd_floating_ips 1")
}
