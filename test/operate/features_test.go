package operate_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func dial(t *testing.T, vm *lab.VM, address string) (conn net.Conn) {
	labtest.Must(t, vm.Do(func() (err error) {
		conn, err = (&net.Dialer{Timeout: lab.Patience}).DialContext(t.Context(), "tcp", address)
		return err
	}))
	t.Cleanup(func() { _ = conn.Close() })
	labtest.Must(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	return conn
}

func featuresAreShown(t *testing.T, c *cloudtest.Cloud) {
	h1, h2, app := c.Hosts[0], c.Hosts[1], c.VM("app")
	resolver := &dns.Conn{Conn: dial(t, app, "10.1.0.1:53")}
	for _, name := range []string{"far.front.internal.", "near.front.internal.", "example.org."} {
		labtest.Must(t, resolver.WriteMsg(new(dns.Msg).SetQuestion(name, dns.TypeA)))
		labtest.Get(resolver.ReadMsg())(t)
	}
	metadata := dial(t, app, metadataAddress+":80")
	labtest.Get(fmt.Fprint(metadata, "GET /latest/meta-data/hostname HTTP/1.0\r\n\r\n"))(t)
	wantText(t, labtest.Get(bufio.NewReader(metadata).ReadString('\n'))(t), "200")
	dial(t, app, "203.0.113.1:80")
	// A new network makes the agent count the connections at once.
	c.Apply(`
networks: [{id: spare, type: local}]
ports: [{id: mover, network: spare, host: h1, migrating_to: h2}]`)

	eventually(t, h1, "status", "main 2 203.0.113.10 h1 (this host)", "DNS: for 3 ports; 2 queries answered, 0 forwarded, 1 refused",
		"Metadata: for 5 ports; 1 requests answered", "IPv6 adverts: for 3 ports", "Migrating away: mover", "Saved state: written", "most in network front")
	eventually(t, h2, "status", "main 2 203.0.113.10 h1 0 1", "Migrating here: mover")
	eventually(t, h2, "gateways", "main 203.0.113.10 h1 h2 -")
	wantResult(t, h2.Try("gateways", "nothing"), 1, "ovsagentd get routers")
	wantText(t, h1.CLI("explain", "app"), "Router: main", "Gateway: h1", "leaves from 203.0.113.10 on network public", "DNS name: app.front.internal",
		"Metadata: served at "+metadataAddress, "IPv6 adverts: fd00:1::/64 (dhcpv6-stateful)", "of the 100000 flows", "Connections: its network has")
	wantText(t, h2.CLI("explain", "db"), "Peers: "+h1.TunnelIP.String()+" Security:",
		"Floating IP: shop, 203.0.113.20 for 10.2.0.2, served by this host")
	wantText(t, h2.CLI("explain", "mover"), "Migration: it is coming to this host")
	wantHTTP(t, h1, "/metrics", http.StatusOK, `ovsagentd_router_gateway{router="main"} 1`, `ovsagentd_dns_queries_total{result="answered"} 2`,
		`ovsagentd_migrating_ports{direction="leaving"} 1`, "ovsagentd_metadata_requests_total 1")
	wantHTTP(t, h2, "/metrics", http.StatusOK, `ovsagentd_router_gateway{router="main"} 0`, `ovsagentd_router_gateway_known{router="main"} 1`)
	if s := cloudtest.JSON[reconcile.Status](h1, "status"); s.Routers[0].SNATConnections == 0 || s.Guard == "on" && s.GuardHook == "" {
		t.Errorf("the status lacks the connections that were masqueraded, or the guard's hook: %+v", s)
	}
}
