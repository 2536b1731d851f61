package firewall

import (
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestTheLongestSharedRuleFitsInOneMessage(t *testing.T) {
	rule := transport.Rule{
		Direction: transport.Ingress, IPv6: true, Protocol: 6, PortMin: 1, PortMax: 1000,
		RemotePrefix: netip.MustParsePrefix("2001:db8::/32"), RemoteGroup: "clients",
	}
	var set flows.Set[uint32]
	for id := range uint32(MaxGroups) {
		wanted, err := groupFlows(id+1, []transport.Rule{rule})
		if err != nil {
			t.Fatal(err)
		}
		set.Replace(id, wanted)
	}
	if clashes := set.Changes().Clashes; len(clashes) > 0 {
		t.Errorf("left out %v", clashes)
	}
}
