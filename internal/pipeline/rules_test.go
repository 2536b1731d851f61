package pipeline_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestAGroupWithAnImpossibleRuleHasNoFlows(t *testing.T) {
	const in = transport.Ingress
	for reason, rule := range map[string]transport.Rule{
		`rule 2: unknown direction "up"`:                        {Direction: "up"},
		"rule web: prefix 10.0.0.0/8 is not of":                 {ID: "web", Direction: in, IPv6: true, RemotePrefix: netip.MustParsePrefix("10.0.0.0/8")},
		"rule 2: the switch cannot match ports of IP protocol":  {Direction: in, Protocol: 136, PortMin: 80, PortMax: 80},
		"rule 2: port range 90 to 80 is empty":                  {Direction: in, Protocol: 6, PortMin: 90, PortMax: 80},
		"rule 2: an ICMP type or code needs the ICMP protocol ": {Direction: in, IPv6: true, Protocol: 1, ICMPType: new(uint8(8))},
	} {
		got, err := pipeline.Group(1, []transport.Rule{{Direction: in}, rule})
		if err == nil || !strings.HasPrefix(err.Error(), reason) || got != nil {
			t.Errorf("got %d flows and %v, want %q", len(got), err, reason)
		}
	}
}

func TestTheLongestSharedRuleFitsInOneMessage(t *testing.T) {
	rule := transport.Rule{
		Direction: transport.Ingress, IPv6: true, Protocol: 6, PortMin: 1, PortMax: 1000,
		RemotePrefix: netip.MustParsePrefix("2001:db8::/32"), RemoteGroup: "clients",
	}
	var set flows.Set[uint32]
	for id := range uint32(pipeline.MaxGroups) {
		wanted, err := pipeline.Group(id+1, []transport.Rule{rule})
		if err != nil {
			t.Fatal(err)
		}
		set.Replace(id, wanted)
	}
	if clashes := set.Changes().Clashes; len(clashes) > 0 {
		t.Errorf("left out %v", clashes)
	}
}
