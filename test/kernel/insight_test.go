//go:build kernel

package kernel_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/firewalllog"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/internal/trace/journey"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const logged = `
security_groups: [{id: logged, log: all, rules: [{direction: ingress, protocol: tcp, port_range_min: 80}]}]
ports: [{id: logged, network: vxlan, host: h2, ips: [10.0.0.4], security_groups: [logged]}]
`

// testInsight covers what the kernel does in its own way: it sends a probe back through the tunnel that it came by, and
// meters the copies for the log. A trace sees its tunnels as ports, and not as packets on an underlay bridge.
func testInsight(t *testing.T, c *cloudtest.Cloud) {
	conn, h1 := labtest.Get(nats.Connect(c.URL))(t), c.Host("h1")
	defer conn.Close()
	records := labtest.Get(conn.SubscribeSync("ovsagentd.log.v1.h2.logged"))(t)
	labtest.Must(t, conn.Flush())
	c.Apply(logged)
	client, server := c.VM("vxlan-1"), c.UpVM("logged")

	labtest.Eventually(t, func() error {
		const bothWaysOfThreeTypes = 6
		all, sound := cloudtest.JSON[api.View](h1, "get", "tunnels").Tunnels, 0
		for _, tunnel := range all {
			if tunnel.State == transport.TunnelUp && !tunnel.Faulty() {
				sound++
			}
		}
		if sound != bothWaysOfThreeTypes {
			return fmt.Errorf("%d tunnels are sound, want %d: %+v", sound, bothWaysOfThreeTypes, all)
		}
		return nil
	})

	awaitRecord := func(verdict transport.Log, port uint16) {
		labtest.Eventually(t, func() error {
			var r firewalllog.Record
			msg, err := records.NextMsg(lab.Patience)
			if err != nil {
				return fmt.Errorf("no record says %s for port %d: %w", verdict, port, err)
			}
			labtest.Must(t, json.Unmarshal(msg.Data, &r))
			if r.Verdict != verdict || r.Group != "logged" || r.Source != client.IPv4() || r.DestinationPort == nil || *r.DestinationPort != port {
				return fmt.Errorf("got the record %s, want %s for port %d", msg.Data, verdict, port)
			}
			return nil
		})
	}
	labtest.WantReach(t, client, lab.TCP(server, 80))
	awaitRecord(transport.LogAllowed, 80)
	labtest.WantBlocked(t, client, lab.TCP(server, 22).Within(5*silence))
	awaitRecord(transport.LogDenied, 22)

	for port, want := range map[string]journey.Outcome{
		"80": {Verdict: trace.Delivered, Reason: "reaches port logged on host h2"},
		"22": {Verdict: trace.Dropped, Reason: "on host h2, stopped at port logged"},
	} {
		// An emulated host can miss the time for an answer, which makes the verdict unknown.
		var got journey.Report
		labtest.Eventually(t, func() error {
			r := h1.Try("trace", "-o", "json", "--from", "vxlan-1", "--to", "logged", "--tcp", port)
			if json.Unmarshal([]byte(r.Stdout), &got) != nil || got.Verdict == journey.Unknown {
				return fmt.Errorf("the trace to port %s has no verdict: %s%s", port, r.Stdout, r.Stderr)
			}
			return nil
		})
		if got.Verdict != want.Verdict || !strings.Contains(got.Reason, want.Reason) {
			t.Errorf("the trace to port %s says %s: %s; want %+v", port, got.Verdict, got.Reason, want)
		}
	}
}
