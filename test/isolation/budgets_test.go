package isolation_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// masksPerRange is how many masked matches a range of portRange takes.
const masksPerRange = 8

// portRange returns the nth of 2,000 ranges that do not overlap.
func portRange(n int) (first, last int) { return 32*n + 1, 32*n + 30 }

// rangeIn is a rule that admits the nth range, with further fields.
func rangeIn(protocol string, n int, fields string) string {
	first, last := portRange(n)
	return fmt.Sprintf("{direction: ingress, protocol: %s, port_range_min: %d, port_range_max: %d, %s}", protocol, first, last, fields)
}

// ranges returns rules for the first n ranges. The first admits port 30.
func ranges(protocol string, n int) (rules []string) {
	for i := range n {
		rules = append(rules, rangeIn(protocol, i, ""))
	}
	return rules
}

// remote returns the nth of many addresses, of which no two can be merged into a prefix.
func remote(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 1, byte(n >> 7), byte(n << 1)}) }

func (s *site) flowCount() int {
	s.t.Helper()
	return len(labtest.Get(s.h1.Flows(lab.IntegrationBridge))(s.t))
}

func TestRulesCostTheSumOfTheirRangesAndPrefixes(t *testing.T) {
	t.Parallel()
	const rangeCount, prefixCount = 4, 100
	s := newSite(t, cloudtest.Options{}, group("large"), port("client", "red", 1, unsecured), port("server", "red", 2, in("large")))
	s.boot("client", "server")
	client, server, before := s.VM("client"), s.VM("server"), s.flowCount()

	// The even ranges admit the first hundred addresses, and the odd ones the next hundred.
	var rules []string
	for r := range rangeCount {
		for p := range prefixCount {
			rules = append(rules, rangeIn("udp", r, fmt.Sprint("remote_ip_prefix: ", remote(r%2*prefixCount+p))))
		}
	}
	s.store(group("large", rules...))
	s.WaitUp("server")
	// Twice the sum leaves room for any layout, and is a quarter of the product.
	if cost, most := s.flowCount()-before, 2*(rangeCount*masksPerRange+len(rules)); cost > most {
		t.Errorf("%d rules cost %d flows, want at most %d", len(rules), cost, most)
	}

	allowed, forbidden, sent := labtest.Listen(t, server, "allowed"), labtest.Listen(t, server, "forbidden"), 0
	for r := range rangeCount {
		first, last := portRange(r)
		for _, p := range []int{0, prefixCount - 1, prefixCount, 2*prefixCount - 1, 2 * prefixCount} {
			for _, port := range []int{first - 1, first, first + 13, last, last + 1} {
				verdict := "forbidden"
				if p/prefixCount == r%2 && first <= port && port <= last {
					verdict, sent = "allowed", sent+1
				}
				from, to := netip.AddrPortFrom(remote(p), 9), netip.AddrPortFrom(server.IPv4(), uint16(port))
				labtest.Must(t, client.Send(lab.UDPFrame(client.MAC, server.MAC, from, to, []byte(verdict))))
			}
		}
		labtest.Get(allowed.Await(sent, lab.Patience))(t)
	}
	s.passTime(client, server)
	labtest.WantSilence(t, "a datagram passed that no one rule allows", forbidden)
}

func TestAPortBeyondTheFlowBudgetFailsAndAWorkingOneKeepsItsFlows(t *testing.T) {
	t.Parallel()
	const option = "limits.flows_per_port"
	s := newSite(t, cloudtest.Options{Config: "limits: {flows_per_port: 500}"},
		group("modest", ranges("udp", 20)...), group("greedy", ranges("udp", 200)...),
		port("client", "red", 1, unsecured), port("working", "red", 2, in("modest")), port("newcomer", "red", 3, in("greedy")))
	s.boot("client", "working")
	client, working, newcomer, before := s.VM("client"), s.VM("working"), s.VM("newcomer"), s.flowCount()

	s.WaitState("newcomer", transport.Failed, option)
	labtest.Must(t, s.cutOff(client, newcomer, working))
	if cost := s.flowCount() - before; cost > 500 {
		t.Errorf("the port that failed still costs %d flows", cost)
	}

	for _, shown := range [][2]string{
		{s.h1.CLI("status"), "the groups of newcomer need more than limits.flows_per_port (500)"},
		{s.h1.CLI("explain", "newcomer"), "of the 500 flows that a port may have"},
	} {
		if !strings.Contains(shown[0], shown[1]) {
			t.Errorf("no %q in:\n%s", shown[1], shown[0])
		}
	}

	t.Log("the newcomer comes up by itself once its group fits")
	s.store(group("greedy", ranges("udp", 10)...))
	s.waitFlawless("newcomer")
	s.wantPass(client, newcomer, 30)

	t.Log("a restart with a lower limit takes nothing from a working port, and gives nothing to a new one")
	wiring := s.h1.Wiring()
	s.h1.Configure("limits: {flows_per_port: 50}")
	s.restartAgent()
	s.WaitUp("working", "newcomer")
	if diff := cmp.Diff(wiring, s.h1.Wiring()); diff != "" {
		t.Errorf("the restart changed the flows (-before +after):\n%s", diff)
	}
	s.store(group("late", ranges("udp", 30)...), port("late", "red", 4, in("late")))
	s.VM("late")
	s.WaitState("late", transport.Failed, option)
	_, last := portRange(19)
	s.wantPass(client, working, uint16(last))
}
