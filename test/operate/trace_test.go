package operate_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func traceAgreesWithPackets(t *testing.T, c *cloudtest.Cloud) {
	client, web1, web2, router := c.VM("client"), c.VM("web-1"), c.VM("web-2"), c.VM("router")
	sub, disk1 := c.SubportVM(client, 42, "sub"), c.VM("disk-1")
	spoofed := netip.MustParsePrefix("10.0.0.99/24")
	labtest.Must(t, client.AddAddrs(spoofed))
	tunnel := fmt.Sprintf("vxlan tunnel with key 1001 to %s", c.Hosts[1].TunnelIP)
	daemon := admin.Client{StateDir: c.Hosts[0].StateDir}

	for _, k := range []struct {
		from                    *lab.VM
		probe                   lab.Probe
		delivered               bool
		reason, egress, ingress string
	}{
		{client, lab.TCP(web1, 85), true, "reaches port web-1", "clients: egress IPv4 tcp 1-9999 to anywhere", "web: ingress IPv4 tcp 80-90 from anywhere"},
		{client, lab.TCP(web1, 22), true, "web-1", "clients", "web: ingress IPv4 tcp 22 from group clients"},
		{router, lab.TCP(web1, 22), true, "web-1", "port security is off", "web: ingress IPv4 tcp 22 from address group office"},
		{client, lab.Ping(web1), true, "web-1", "egress IPv4 icmp", "ping: ingress IPv4 icmp type 8"},
		{client, lab.Ping(web1).At(web1.IPv6()), true, "web-1", "egress IPv6 any protocol", "ping: ingress IPv6 icmp"},
		{client, lab.TCP(web1, 443).At(web1.IPv6()), true, "web-1", "clients", "web: ingress IPv6 tcp 443"},
		{client, lab.UDP(router, 53), true, "router", "udp to 10.0.0.0/24", "port security is off"},
		{client, lab.TCP(web2, 80), true, tunnel, "clients", ""},
		{client, lab.Ping(web2).At(web2.IPv6()), true, tunnel, "clients", ""},
		{sub, lab.Ping(disk1), true, "reaches port disk-1", "clients", "port security is off"},
		{disk1, lab.Ping(sub), true, "reaches port sub", "port security is off", "ping"},
		{sub, lab.TCP(c.VM("disk-2"), 3260), true, "bridge br-ex on VLAN 100", "clients", ""},
		{client, lab.TCP(web1, 443), false, "port web-1: no ingress rule", "allowed", "no ingress rule"},
		{client, lab.UDP(web1, 80), false, "port web-1: no ingress rule", "allowed", "no ingress rule"},
		{client, lab.TCP(web1, 80).At(web1.IPv6()), false, "port web-1: no ingress rule", "allowed", "no ingress rule"},
		{client, lab.TCP(router, 10000), false, "port client: no egress rule of its security groups (clients)", "no egress rule", ""},
		{disk1, lab.TCP(sub, 22), false, "port sub: no ingress rule", "port security is off", "no ingress rule"},
		{client, lab.Ping(router).From(spoofed.Addr()), false, "anti-spoofing", "", ""},
		{client, lab.Ping(c.VM("stranger")), false, "no port on network blue has the address 10.0.0.17", "allowed", ""},
		{client, lab.Ping(c.VM("disabled")), false, "port disabled is down", "allowed", ""},
		{c.VM("disabled"), lab.Ping(router), false, "port disabled is down", "", ""},
	} {
		if k.delivered {
			labtest.WantReach(t, k.from, k.probe)
		} else {
			labtest.WantBlocked(t, k.from, k.probe)
		}
		r := labtest.Get(daemon.Trace(t.Context(), reconcile.Packet{
			From: k.from.Port, To: cmp.Or(k.probe.Addr, k.probe.To.IPv4()), SourceIP: k.probe.Source,
			Protocol: string(k.probe.Protocol), Port: k.probe.Port,
		}))(t)
		var egress, ingress string
		if r.Egress != nil {
			egress = r.Egress.Reason
		}
		if r.Ingress != nil {
			ingress = r.Ingress.Reason
		}
		tells := func(got, want string) bool { return strings.Contains(got, want) && (got == "") == (want == "") }
		if (r.Verdict == "delivered") != k.delivered || !tells(r.Reason, k.reason) || !tells(egress, k.egress) || !tells(ingress, k.ingress) {
			t.Errorf("%s from %s: got %s, %q, egress %q, ingress %q; want %q, %q, %q\n%s",
				k.probe, k.from.Port, r.Verdict, r.Reason, egress, ingress, k.reason, k.egress, k.ingress, r.Switch)
		}
	}
}

func traceTellsTheWay(t *testing.T, c *cloudtest.Cloud) {
	h := c.Hosts[0]
	for line, want := range map[string][]string{
		"--from client --to 203.0.113.9 --tcp 443": {"Verdict: delivered", "gateway 10.0.0.1, port router", "Reaches: router"},
		"--from client --to 10.0.0.255 --udp 9":    {"Verdict: delivered", "router", "Leaves by: vxlan tunnel"},
		"--from client --to 10.0.0.1 --udp 67":     {"Verdict: delivered", "the agent answers"},
		"--from unplugged --to 10.0.0.1 --icmp":    {"Verdict: dropped", "waiting for its device"},
		"--from client --to 10.0.0.11":             {"Verdict: dropped", "the sender itself"},
		"--from client --to 10.0.0.12 -v":          {"Ingress: port web-1: allowed by group ping", `bridge("br-int")`},

		"--from client --to 10.0.0.77 --destination-mac fa:16:3e:00:00:03": {"Request: delivered", "Leaves by: vxlan", "the reply is dropped: on host h2, anti-spoofing"},
	} {
		wantText(t, h.CLI(strings.Fields("trace "+line)...), want...)
	}
	wantText(t, h.CLI("trace", "--from", "client", "--to", "10.0.0.13", "--tcp", "80", "-o", "json"),
		`"verdict": "delivered"`, `"group": "clients"`, `"key": 1001`, fmt.Sprintf(`"peer": "%s"`, c.Hosts[1].TunnelIP))

	// A port without port security teaches the switch its MAC by sending, but not by being traced.
	learned := labtest.Get(h.Flows("br-int", "table=131"))(t)
	wantText(t, h.CLI("trace", "--from", "stranger", "--to", "10.0.0.255"), "Verdict: dropped", "no other host")
	for _, flow := range labtest.Get(h.Flows("br-int", "table=131"))(t) {
		if strings.Contains(flow, c.VM("stranger").MAC.String()) && !slices.Contains(learned, flow) {
			t.Errorf("a trace taught the switch %s", flow)
		}
	}

	// Behind peers that run no agent, an address that no record has may well exist.
	underlay := strings.TrimSuffix(h.TunnelIP.String(), "1")
	c.Applyf("hosts: [{id: g1, tunnel_ip: %s101, networks: [red]}, {id: g2, tunnel_ip: %[1]s117, networks: [red]}]", underlay)
	eventually(t, h, "trace --from stranger --to 10.0.0.200", "Verdict: unknown", "host g1 does not answer", "cannot tell whether anything there has 10.0.0.200",
		"geneve tunnel with key 7 to "+underlay+"101", "geneve tunnel with key 7 to "+underlay+"117")
}

func questionsAreCheckedFirst(t *testing.T, c *cloudtest.Cloud) {
	for line, want := range map[string]cloudtest.Result{
		"explain clint":                                    {Status: 1, Stderr: "did you mean client?"},
		"explain " + c.VM("router").Device:                 {Status: 1, Stderr: "did you mean router?"},
		"trace --from disk-elsewhere --to 10.0.0.1":        {Status: 1, Stderr: "neither bound to host h1 nor plugged here"},
		"trace --from router --to 2001:db8:1::12":          {Status: 1, Stderr: "--source-ip"},
		"trace --from client":                              {Status: 2, Stderr: "give --from and --to"},
		"trace --from client --to 10.0.0.300":              {Status: 2, Stderr: "IPv4 or IPv6 address"},
		"trace --from client --to web-11":                  {Status: 1, Stderr: "did you mean web-1"},
		"trace --from client --to 10.0.0.1 --tcp 65536":    {Status: 2, Stderr: "from 1 to 65535"},
		"trace --from client --to 10.0.0.1 --tcp 1 --icmp": {Status: 2, Stderr: "icmp"},
	} {
		wantResult(t, c.Hosts[0].Try(strings.Fields(line)...), want.Status, want.Stderr)
	}
}
