package antispoof_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

func TestAnAddressThatIsTakenAwayLeavesNoFlow(t *testing.T) {
	h := drivetest.New(t, `
networks: [{id: red, segment: {type: local}}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.1, 10.0.0.2], portsecurity: true, adminup: true}]`)
	if h.Count("10.0.0.2") == 0 {
		t.Fatal("the address has no flow")
	}
	h.ChangePort("a", func(p *transport.Port) { p.IPs = p.IPs[:1] })
	if gone, kept := h.Count("10.0.0.2"), h.Count("10.0.0.1"); gone != 0 || kept == 0 {
		t.Errorf("%d flows name the address that went, and %d the one that stayed", gone, kept)
	}
}
