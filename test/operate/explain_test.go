package operate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func portsGiveReasons(t *testing.T, c *cloudtest.Cloud) {
	h := c.Hosts[0]
	wantText(t, h.CLI("ports"),
		"client up blue 10.0.0.11,2001:db8:1::11 "+c.VM("client").Device,
		"disabled down", "administratively down", "unplugged waiting", "unmapped failed", "not in ovs.bridge_mappings")
	for _, p := range cloudtest.JSON[[]map[string]any](h, "ports") {
		if p["id"] == nil || p["state"] == nil || p["reason"] == nil {
			t.Errorf("port %v lacks an id, a state or a reason", p)
		}
	}
	wantText(t, h.CLI("status"), "Health: ok", "nats, connected", "Data: fresh since", "6 up, 1 waiting, 1 down, 1 failed", "br-ex in sync")
}

func explainTellsAll(t *testing.T, c *cloudtest.Cloud) {
	h, vm := c.Hosts[0], c.VM("web-1")
	text := h.CLI("explain", "web-1")
	wantText(t, text, "State: up", "blue, vxlan 1001, local VLAN", "Peers: "+c.Hosts[1].TunnelIP.String(), "stateful firewall",
		"flows acknowledged +", "reported +", "security group web known", "ingress IPv4 tcp 22 from group clients",
		"members of security group clients 3 records", "plug of port web-1, on br-int", "endpoints of network blue, on br-tun")
	wantText(t, h.CLI("explain", "sub"), "Trunk parent: client, VLAN tag 42", "vlan 100 on physnet1", "network storage, on br-ex")
	wantText(t, h.CLI("explain", "unmapped"), "State: failed", `physical network "nowhere" is not in ovs.bridge_mappings`)

	x := cloudtest.JSON[reconcile.Explanation](h, "explain", "web-1")
	if line := x.Timeline; line.OFPort.Before(line.Seen) || line.Acknowledged.Before(line.OFPort) || line.Reported.Before(line.Acknowledged) {
		t.Errorf("the timeline is out of order: %+v", line)
	}
	if slices.ContainsFunc(x.Flows, func(o reconcile.Origin) bool { return strings.Contains(o.Origin, "storage") }) {
		t.Errorf("another network is among the origins: %+v", x.Flows)
	}

	const forged = 5
	for range forged {
		labtest.Must(t, vm.Send(
			lab.ARPRequest(vm.MAC, c.VM("router").IPv4(), vm.IPv4()),
			lab.ARPRequest(transport.MAC{2, 0, 0, 0, 0, 9}, vm.IPv4(), vm.IPv4())))
	}
	labtest.Eventually(t, func() error {
		now := labtest.Get(admin.Client{StateDir: h.StateDir}.Explain(t.Context(), "web-1"))(t)
		rose := func(name string) uint64 { return now.Counters[name] - x.Counters[name] }
		if rose("sent") < forged || rose("sent_from_unowned_address") != forged || now.Counters["addressed_to_it"] == 0 ||
			now.Guard == "on" && rose("guard_dropped_foreign_mac") != forged {
			return fmt.Errorf("the counters went from %v to %v", x.Counters, now.Counters)
		}
		return nil
	})
}
