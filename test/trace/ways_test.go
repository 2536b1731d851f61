package trace_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const resources = `
networks:
  - {id: front, type: vxlan, mtu: 1400, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}, {cidr: "fd00:1::/64", gateway: "fd00:1::1"}]}
  - {id: back, type: geneve, mtu: 1400, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}, {cidr: "fd00:2::/64"}]}
  - {id: wire, type: vlan, physical_network: physnet1, segmentation_id: 30, mtu: 1400, subnets: [{cidr: 10.3.0.0/24, gateway: 10.3.0.1}]}
  - {id: other, type: vxlan, mtu: 1400, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}]}
  - ` + public + `
routers:
  - {id: main, networks: [front, back, wire], external: {network: public, ip: 203.0.113.10, hosts: [h1]}}
  - {id: second, networks: [other], external: {network: public, ip: 203.0.113.11, hosts: [h2]}}
floating_ips: [{id: shop, network: public, ip: 203.0.113.20, port: shop}]
security_groups:
  - {id: open, rules: ` + anything + `}
  - {id: clients, rules: [{direction: egress}, {direction: egress, ethertype: IPv6}]}
  - {id: db, rules: [{direction: ingress, protocol: tcp, port_range_min: 5432, remote_group: clients}]}
  - {id: one-way, stateful: false, rules: [{direction: ingress}]}
ports:
  - {id: web, network: front, host: h3, ips: [10.1.0.2, "fd00:1::2"], security_groups: [clients]}
  - {id: peer, network: front, host: h1, ips: [10.1.0.3, "fd00:1::3"], security_groups: [open], allowed_address_pairs: [{ip: 10.1.0.99}]}
  - {id: mute, network: front, host: h2, ips: [10.1.0.4], security_groups: [one-way]}
  - {id: vip, network: front, ips: [10.1.0.99]}
  - {id: nowhere, network: front, ips: [10.1.0.98]}
  - {id: db, network: back, host: h2, ips: [10.2.0.2], security_groups: [db]}
  - {id: no-route, network: back, host: h2, ips: [10.2.0.3, "fd00:2::3"], security_groups: [open]}
  - {id: legacy, network: wire, host: h2, ips: [10.3.0.2], security_groups: [open]}
  - {id: shop, network: other, host: h3, ips: [10.1.0.2], security_groups: [open]}
  - {id: twin, network: other, host: h3, ips: [10.1.0.3], security_groups: [open]}
`

func TestWaysAcrossTheCloud(t *testing.T) {
	t.Parallel()
	c, _ := newSite(t)
	c.Apply(resources)
	ports := []string{"web", "peer", "mute", "db", "no-route", "legacy", "shop"}
	for _, id := range ports {
		c.VM(id)
	}
	c.WaitUp(ports...)

	// The cloud's methods belong to this test, so these are steps and not subtests.
	tellsEachHostsPart(t, c)
	changesNothing(t, c)
	followsAMigration(t, c)
	namesWhatIsOutOfReach(t, c)
}

func tellsEachHostsPart(t *testing.T, c *cloudtest.Cloud) {
	h, web := c.Host("h1"), c.VM("web")
	labtest.Must(t, c.VM("peer").AddAddrs(lab.Prefixes("10.1.0.99/24")...))
	waitTrace(t, h, "--from web --to "+farAway, "unknown [h3 h1 /", "leaves the cloud", "has not learned the MAC of its next hop 203.0.113.1")
	waitTrace(t, h, "--from shop --to db", "dropped", "does not get to port db", "leaves the cloud")
	waitTrace(t, h, "--from web --to shop", "delivered [h3 h1 h2 h3 / h3 h2 h1 h3]", "reaches port shop")
	labtest.WantReach(t, web, lab.TCP(c.VM("db"), 5432), lab.Ping(c.VM("legacy")), pingOf(farAway), pingOf("203.0.113.20"),
		pingOf("203.0.113.11"), pingOf("10.1.0.99"), lab.Ping(c.VM("peer")).V6())
	labtest.WantBlocked(t, web, lab.TCP(c.VM("db"), 22), lab.Ping(c.VM("mute")), lab.Ping(c.VM("no-route")).V6())
	for line, want := range map[string][]string{
		"--to db --tcp 22":   {"dropped [h3 h2 /]", "on host h2, stopped at port db: no ingress rule"},
		"--to legacy":        {"delivered [h3 h1 h2 / h2 h3]"},
		"--to peer -6":       {"delivered [h3 h1 / h1 h3]"},
		"--to vip":           {"delivered", "reaches port peer"},
		"--to 203.0.113.11":  {"delivered [h3 h1 h2 / h2 h1 h3]", "router second answers"},
		"--to " + farAway:    {"delivered [h3 h1 / h1 h3]", "leaves the cloud on host h1", "from 203.0.113.10", "outside was not judged"},
		"--to mute":          {"dropped [h3 h2 / h2]", "the reply is dropped", "stateless"},
		"--to no-route -6":   {"dropped [h3 h2 / h2]", "the reply is dropped", "no gateway or route"},
		"--to twin":          {"dropped", "does not get to port twin", "reaches port peer"},
		"--to nowhere":       {"dropped", "port nowhere is bound to no host"},
		"--to 10.3.0.77":     {"unknown", "10.3.0.77"},
		"--to 10.1.0.255":    {"delivered", "reaches 2 of the cloud's ports"},
		"--to 203.0.113.200": {"unknown", "203.0.113.200"},
	} {
		wantTrace(t, h, "--from web "+line, want...)
	}
	r := wantTrace(t, h, "--from web --to db --tcp 5432", "delivered [h3 h2 / h2 h3]")
	if r.Egress == nil || r.Egress.Group != "clients" || r.Ingress == nil || r.Ingress.Rule != "ingress IPv4 tcp 5432 from group clients" ||
		!slices.Equal(r.Receivers, []string{"db"}) || len(r.Exits) != 1 || r.Exits[0].Peer != c.Host("h2").TunnelIP {
		t.Errorf("the fields of the request are %+v", r.Result)
	}
	text := h.CLI("trace", "--from", "web", "--to", "shop", "--tcp", "80")
	for _, want := range []string{"203.0.113.10:49152 > 203.0.113.20:80", "port web: it is the reply of a connection that was allowed"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func changesNothing(t *testing.T, c *cloudtest.Cloud) {
	wantTrace(t, c.Host("h1"), "--from web --to shop --udp 4242 --source-port 4343", "delivered")
	for _, h := range c.Hosts {
		if tracked := labtest.Get(h.Appctl("dpctl/dump-conntrack"))(t); strings.Contains(tracked, "dport=4242") {
			t.Errorf("a trace has left a connection on %s:\n%s", h.Name, tracked)
		}
	}
}

func followsAMigration(t *testing.T, c *cloudtest.Cloud) {
	h := c.Host("h1")
	h.CLI("move", "peer", "h2")
	config, _ := c.VMConfig("peer")
	config.Name, config.Port = "moved", "peer"
	moved := labtest.Get(c.Host("h2").AddVM(config))(t)
	labtest.Must(t, moved.Plug())
	c.Host("h2").WaitInstalled(moved, true)
	labtest.WantReach(t, c.VM("web"), lab.UDP(c.VM("peer"), 80))
	wantTrace(t, h, "--from web --to peer", "delivered", "reaches port peer on host h1")
	wantTrace(t, h, "--from peer --to no-route", "delivered [h1 h2 /")

	labtest.Get(c.VM("peer").Exec("ip", "address", "flush", "eth0"))(t)
	labtest.Must(t, moved.Send(inet.Announcement(moved.MAC, moved.IPv4())))
	labtest.WantReach(t, c.VM("web"), lab.UDP(moved, 80))
	waitTrace(t, h, "--from web --to peer", "delivered", "reaches port peer on host h2")
	waitTrace(t, h, "--from peer --to no-route", "delivered [h2 /")
}

func namesWhatIsOutOfReach(t *testing.T, c *cloudtest.Cloud) {
	const toDB = "--from web --to db --tcp 5432"
	h1, h2, h3 := c.Host("h1"), c.Host("h2"), c.Host("h3")
	labtest.Must(t, h2.SetUnderlay(false))
	labtest.WantBlocked(t, c.VM("web"), lab.TCP(c.VM("db"), 5432))
	wantTrace(t, h1, toDB, "dropped [h3 /]", "the tunnel from host h3 to host h2")
	labtest.Must(t, h2.SetUnderlay(true))

	// The machine that asks needs no daemon.
	h1.StopAgent()
	waitTrace(t, h1, toDB, "delivered")
	wantTrace(t, h1, "--from web --to "+farAway, "unknown [h3 h1 /]", "host h1 does not answer")
	h2.KillAgent()
	waitTrace(t, h1, toDB, "unknown [h3 h2 /]", "host h2 does not answer")
	wantTrace(t, h1, "--from db --to web", "unknown [h2 /]", "host h2 does not answer")

	c.StopNATS()
	wantTrace(t, h3, "--from web --to 10.2.0.2 --tcp 5432", "unknown [h3 /]", "the rest was not judged", "NATS is out of reach")
	wantTrace(t, h3, "--from shop --to twin", "dropped [h3 /]", "port twin is waiting")
	wantTrace(t, h3, "--from web --to 10.1.0.1", "delivered [h3 / h3]", "router main answers")
}
