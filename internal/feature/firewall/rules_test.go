package firewall

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// written returns the plan of some rules, and the flows that they come to.
func written(t *testing.T, rules []transport.Rule) (*plan, flows.Change) {
	t.Helper()
	p := planOf(transport.Group{ID: "g", Rules: rules})
	if !p.IsUp() {
		t.Fatal(p.Reason)
	}
	var set flows.Set[rule]
	for r, planned := range p.rules {
		wanted := ruleFlows(groupKey("g"), planned)
		if planned.conjoined {
			wanted = append(wanted, serviceFlows(groupKey("g"), r.service)...)
		}
		set.Replace(r, wanted)
	}
	return p, set.Changes()
}

func TestTheMostSharedRemoteFitsInOneMessage(t *testing.T) {
	var rules []transport.Rule
	for n := range uint16(maxConjunctions + 100) {
		rules = append(rules, transport.Rule{
			Direction: transport.Ingress, IPv6: true, Protocol: 6, PortMin: 8*n + 1, PortMax: 8*n + 6,
			RemotePrefix: netip.MustParsePrefix("2001:db8::/32"), RemoteGroup: "clients",
		})
	}
	if _, change := written(t, rules); len(change.Clashes) > 0 {
		t.Errorf("left out %v", change.Clashes)
	}
}

func TestAPlanCostsWhatItSays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var rules []transport.Rule
		for range random.IntN(60) {
			r := transport.Rule{Direction: transport.Ingress, Protocol: []uint8{0, 1, 6, 17}[random.IntN(4)]}
			if r.Protocol > 1 {
				r.PortMin = uint16(random.IntN(4) * 7)
				r.PortMax = r.PortMin + uint16(random.IntN(3)*500)
			}
			if n := byte(random.IntN(6)); n > 1 {
				r.RemotePrefix = netip.PrefixFrom(netip.AddrFrom4([4]byte{10, n}), 16)
			} else if n == 1 {
				r.RemoteGroup = "clients"
			}
			rules = append(rules, r)
		}
		if p, change := written(t, rules); len(change.Add) > p.flows || len(change.Add) < p.flows*9/10 || len(change.Clashes) > 0 {
			t.Fatalf("priced at %d, got %d flows and %d clashes for %+v", p.flows, len(change.Add), len(change.Clashes), rules)
		}
	}
}
