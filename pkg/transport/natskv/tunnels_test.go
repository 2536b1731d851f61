package natskv_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func TestTunnelsAreReportedUnderTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	c, hostURL := restrictedCloud(t)
	c.apply(base)
	own, peer := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	h1, h2 := startHost(t, hostURL, natskv.Options{Host: "h1", TunnelIP: own}), c.host("h2.example.org", peer.String())
	shown := func() (text string) {
		check(t, c.Tunnels(t.Context(), "", func(some []natskv.Tunnel) error {
			for _, tunnel := range some {
				text += fmt.Sprintln(tunnel.From, tunnel.To, tunnel.State)
			}
			return nil
		}))
		return text
	}
	found := func() string {
		host, err := h1.FindPeer(t.Context(), peer)
		return fmt.Sprintf("%q %v", host, err)
	}
	must(h1.Report(t.Context(), transport.Status{Host: transport.HostStatus{SwitchUp: true, Synced: true}}))
	h1.ReportTunnels([]transport.Tunnel{{Address: peer, Type: transport.VXLAN, State: transport.TunnelUp}})
	eventually(t, "h1 h2.example.org up\n", shown)
	eventually(t, `"" <nil>`, found)
	h2.ReportTunnels(nil)
	eventually(t, `"h2.example.org" <nil>`, found)

	must(h1.Report(t.Context(), transport.Status{Host: transport.HostStatus{Synced: true}}))
	eventually(t, "h1 h2.example.org unknown\n", shown)

	// After a rollback the key is still there for a while, beside the heartbeat of an agent without probes.
	h2.stop()
	must(must(c.js.KeyValue(t.Context(), "ovsagentd-status")).PutString(t.Context(), "v1.agent.h2=example=org", `{"tunnel_ip":"192.0.2.2"}`))
	eventually(t, `"" <nil>`, found)
	check(t, h1.nc.LastError())
}
