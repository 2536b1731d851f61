package routing_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestTrace(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true, Config: "metadata: {address: 10.1.0.254}"})
	c.Apply(`
networks:
  - {id: front, type: vxlan, segmentation_id: 7, domain: front.internal,
     subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}, {cidr: "fd00:1::/64", gateway: "fd00:1::1"}]}
  - {id: back, type: geneve, segmentation_id: 7, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}, {cidr: "fd00:2::/64", gateway: "fd00:2::1"}]}
  - {id: wire, type: vlan, physical_network: physnet1, segmentation_id: 30, subnets: [{cidr: 10.3.0.0/24, gateway: 10.3.0.1}]}
  - {id: public, type: flat, physical_network: physnet1, subnets: [{cidr: 203.0.113.0/24, gateway: 203.0.113.1}]}
routers: [{id: main, networks: [front, back, wire], external: {network: public, ip: 203.0.113.10, hosts: [h1]}}]
floating_ips: [{id: shop, network: public, ip: 203.0.113.20, port: near}]
ports:
  - {id: web, network: front, host: h1, ips: [10.1.0.2, "fd00:1::2"], security_groups: [open]}
  - {id: near, network: back, host: h1, ips: [10.2.0.3, "fd00:2::3"], security_groups: [open]}
  - {id: shut, network: back, host: h1, ips: [10.2.0.4]}
  - {id: unplugged, network: back, host: h1, ips: [10.2.0.5]}
  - {id: db, network: back, host: h2, ips: [10.2.0.2], security_groups: [open]}
  - {id: legacy, network: wire, host: h2, ips: [10.3.0.2], security_groups: [open]}
  - {id: upstream, network: public, host: h2, ips: [203.0.113.1], port_security: false}
` + openGroup)
	for _, port := range []string{"web", "near", "shut", "db", "legacy", "upstream"} {
		c.UpVM(port)
	}
	for _, k := range []struct {
		host, from, to, protocol string
		port                     uint16
		want                     string
	}{
		{"h1", "web", "10.2.0.3", "tcp", 80, "delivered: it reaches port near; allowed by group open"},
		{"h1", "web", "fd00:2::3", "icmp", 0, "delivered: it reaches port near; allowed by group open"},
		{"h1", "web", "10.2.0.4", "tcp", 80, "dropped: stopped at port shut"},
		{"h1", "web", "10.2.0.5", "tcp", 80, "dropped: the destination port unplugged is"},
		{"h1", "web", "10.2.0.2", "tcp", 80, "delivered: it leaves the host by geneve tunnel with key 7"},
		{"h1", "web", "10.3.0.2", "tcp", 80, "delivered: it leaves the host by bridge br-ex on VLAN 30"},
		{"h1", "web", "10.2.0.77", "tcp", 80, "dropped: router main knows no MAC for its next hop"},
		{"h1", "web", "10.1.0.1", "icmp", 0, "delivered: router main answers"},
		{"h1", "web", "10.1.0.1", "tcp", 80, "dropped: router main itself answers only pings"},
		{"h1", "web", "fd00:9::1", "icmp", 0, "dropped: router main has no route"},
		{"h1", "web", "10.1.0.1", "udp", 53, "delivered: the agent answers this DNS query"},
		{"h1", "web", "10.1.0.1", "udp", 67, "delivered: the agent answers this DHCP request"},
		{"h1", "web", "169.254.0.53", "udp", 53, "delivered: the agent answers this DNS query"},
		{"h1", "web", "203.0.113.20", "tcp", 80, "delivered: it reaches port near; allowed by group open"},
		{"h1", "near", "198.51.100.7", "tcp", 80, "router main knows no MAC for its next hop"},
		{"h1", "web", "10.1.0.254", "tcp", 80, "delivered: the agent answers this request for metadata"},
		{"h1", "shut", "10.1.0.2", "tcp", 80, "dropped: stopped at port shut"},
		{"h2", "db", "198.51.100.7", "tcp", 80, "the router's gateway host takes it from there"},
	} {
		r := labtest.Get(admin.Client{StateDir: c.Host(k.host).StateDir}.Trace(t.Context(),
			reconcile.Packet{From: k.from, To: addr(k.to), Protocol: k.protocol, Port: k.port}))(t)
		got := fmt.Sprintf("%s: %s", r.Verdict, r.Reason)
		if r.Ingress != nil {
			got += "; " + r.Ingress.Reason
		}
		if !strings.Contains(got, k.want) {
			t.Errorf("%s to %s, %s %d: got %q, want %q\n%s", k.from, k.to, k.protocol, k.port, got, k.want, r.Switch)
		}
	}
}
