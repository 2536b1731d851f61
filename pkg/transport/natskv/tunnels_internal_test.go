package natskv

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

func TestADeadAgentsTunnelsAreUnknown(t *testing.T) {
	t.Parallel()
	written, narrow, cut := time.Now(), netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.3")
	beat := kv.Entry{Key: schema.AgentKey("h1"), Value: kv.Encode(schema.Heartbeat{SwitchUp: true, Synced: true}), Written: written}
	report := kv.Entry{Value: kv.Encode(schema.NewTunnelReport([]transport.Tunnel{
		{Address: narrow, Type: transport.VXLAN, State: transport.TunnelUp, NeededMTU: 1450, PassingMTU: 1400},
		{Address: cut, Type: transport.VXLAN, State: transport.TunnelDown, NeededMTU: 1450, Since: written},
	}))}
	after := func(silence time.Duration) []Tunnel {
		all := tunnelsOf(decodeAgent(beat, written.Add(silence)), report, map[netip.Addr]string{narrow: "h2", cut: "h3"})
		if len(all) != 2 || all[0].To != "h2" || all[1].To != "h3" {
			t.Fatalf("after %s: got %+v, want the tunnels to h2 and h3", silence, all)
		}
		return all
	}
	if got := after(schema.HeartbeatInterval); got[0].State != transport.TunnelUp || got[1].State != transport.TunnelDown {
		t.Errorf("while the agent lives: got %+v, want its report", got)
	}
	for _, got := range after(schema.AgentTimeout) {
		if got.State != transport.TunnelUnknown || got.Faulty() || !got.Since.IsZero() || !strings.Contains(got.Reason, "agent of h1 is stopped") {
			t.Errorf("once it is dead: got %+v, want nothing of its report", got)
		}
	}
}
