package schema

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestAReportThatIsTooLargeKeepsTheFaults(t *testing.T) {
	var all []transport.Tunnel
	for addr := netip.MustParseAddr("2001:db8:1111:2222:3333:4444:5555:1000"); len(all) < 20_000; addr = addr.Next() {
		all = append(all, transport.Tunnel{Address: addr, Type: transport.VXLAN, State: transport.TunnelUp, NeededMTU: 1430})
	}
	all[len(all)-1].State = transport.TunnelDown
	report := NewTunnelReport(all)
	data, err := json.Marshal(report)
	if err != nil || len(data) > maxReportBytes {
		t.Fatalf("the report has %d bytes: %v", len(data), err)
	}
	read := DecodeTunnels(data)
	if len(read) < 10_000 || len(read)+report.LeftOut != len(all) || read[len(read)-1] != all[len(all)-1] {
		t.Errorf("it has %d tunnels and leaves out %d; the last is %+v", len(read), report.LeftOut, read[len(read)-1])
	}
}
