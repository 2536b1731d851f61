package outside

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// failover is a second, at the default interval.
const failover = 10

func TestTheNextHostTakesOverFromADeadOne(t *testing.T) {
	for _, n := range []int{2, 3} {
		simulate(t, n, n, func(s *simulation) {
			s.kill(0)
			s.run(failover)
			s.wantOwner(1)
			s.wantSteady(1)
			s.cut = nil
			s.startAgent(0)
			s.run(2 * settling)
			s.wantSteady(0)
		})
	}
	simulate(t, 3, 3, func(s *simulation) {
		s.hosts[1].agent = nil
		s.kill(0)
		s.run(failover)
		s.wantOwner(2)
		s.wantSteady(2)
	})
}

func TestTheGatewayLosesANetwork(t *testing.T) {
	for _, vlans := range [][]pipeline.VLAN{{external}, {internal}, {external, internal}} {
		for _, gateways := range []int{2, 3} {
			simulate(t, 3, gateways, func(s *simulation) {
				s.cut = unplugged(0, vlans...)
				s.run(failover)
				s.wantOwner(1)
				s.wantSteady(1)
				s.cut = nil
				s.run(2 * settling)
				s.wantSteady(0)
			})
		}
	}
}

func TestAStandbyThatLosesANetworkMovesNothing(t *testing.T) {
	for _, vlans := range [][]pipeline.VLAN{{external}, {internal}, {external, internal}} {
		for _, n := range []int{2, 3} {
			simulate(t, n, n, func(s *simulation) {
				s.wantSteady(0, func() { s.cut = unplugged(1, vlans...) })
				s.wantSteady(0, func() { s.cut = nil })
			})
		}
	}
}

func TestAStandbyThatHearsTheGatewayLastAfterItsOwnCutMovesNothing(t *testing.T) {
	for _, vlan := range []pipeline.VLAN{external, internal} {
		simulate(t, 3, 2, func(s *simulation) {
			s.wantSteady(0, func() {
				s.cut = unplugged(1, vlan)
				s.run(30)
				s.cut = apart(0, 1, vlan)
				s.run(2)
				s.cut = nil
			})
		})
	}
}

func TestAPartitionHealsToOneOwner(t *testing.T) {
	for _, n := range []int{2, 3} {
		simulate(t, n, n, func(s *simulation) {
			s.cut = func(_ pipeline.VLAN, a, b int) bool { return min(a, b) == 0 }
			s.run(30)
			s.wantOwner(0, 1)
			s.cut = nil
			s.run(2 * settling)
			s.wantSteady(0)
		})
	}
}

func TestACutBetweenTwoGatewaysSettles(t *testing.T) {
	for _, vlan := range []pipeline.VLAN{external, internal} {
		simulate(t, 3, 2, func(s *simulation) {
			s.cut = apart(0, 1, vlan)
			s.run(3 * failover)
			s.wantSteady(1)
			s.kill(1)
			s.run(failover)
			s.wantOwner(0)
		})
	}
}

func TestAHostThatIsBackTakesOverFromOneThatIsCutOff(t *testing.T) {
	simulate(t, 3, 2, func(s *simulation) {
		s.cut = unplugged(0, internal)
		s.run(30)
		s.cut = unplugged(1, internal)
		s.run(3 * failover) // Its first claim crosses one of the other's.
		s.wantSteady(0)
	})
}

func TestASecondOwnerThatIsBackOnOneNetworkYields(t *testing.T) {
	simulate(t, 3, 2, func(s *simulation) {
		s.cut = unplugged(1, external, internal)
		s.startAgent(1)
		s.run(50)
		s.wantOwner(0, 1)
		s.cut = unplugged(1, internal)
		s.run(3 * failover)
		s.wantSteady(0)
	})
}

func TestARestartOfAnAgentMovesNothing(t *testing.T) {
	for _, n := range []int{2, 3} {
		simulate(t, n, n, func(s *simulation) {
			restart := func(i, owner int) {
				s.wantSteady(owner, func() { s.hosts[i].agent = nil })
				s.wantSteady(owner, func() { s.startAgent(i) })
				s.wantSteady(owner, s.hosts[i].agent.Forget)
			}
			for i := range n {
				restart(i, 0)
			}
			s.kill(0)
			s.run(failover)
			for i := 1; i < n; i++ {
				restart(i, 1)
			}
		})
	}
}

func TestRoutersWithOneGatewayTakeNoTurnsFromOthers(t *testing.T) {
	simulate(t, 2, 2, func(s *simulation) {
		for key := range pipeline.Key(20) {
			s.setRouter(100+key, 0)
		}
		s.run(50)
		s.wantSteady(0)
	})
}

func TestASecondGatewayHostMovesNothing(t *testing.T) {
	simulate(t, 2, 2, func(s *simulation) {
		s.wantSteady(0, func() { s.setRouter(mainRouter, 0) })
		s.wantSteady(0, func() { s.setRouter(mainRouter, 0, 1) })
	})
}

func TestFailoverNeedsNoUpstreamThatTheNetworkLacks(t *testing.T) {
	for name, before := range map[string]func(*simulation){
		"its gateway was removed":      func(*simulation) {},
		"another network had its VLAN": func(s *simulation) { s.setRouter(mainRouter) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 2, 2, func(s *simulation) {
				before(s)
				s.upstream = netip.Addr{}
				s.setRouter(mainRouter, 0, 1)
				s.run(50)
				s.kill(0)
				s.run(failover)
				s.wantOwner(1)
			})
		})
	}
}

func TestOnlyTheUpstreamCountsAsIt(t *testing.T) {
	simulate(t, 2, 2, func(s *simulation) {
		silent := unplugged(upstreamNode, external)
		s.cut = silent
		s.startAgent(1)
		s.hosts[1].agent.HearNeighbour(fromWire(), arpReply(netip.MustParseAddr("203.0.113.99")))
		s.run(50)
		s.kill(0)
		s.cut = func(vlan pipeline.VLAN, a, b int) bool { return silent(vlan, a, b) || a == 0 || b == 0 }
		s.run(failover)
		s.wantOwner(1)
	})
}

func TestLeavingARouterIsReported(t *testing.T) {
	simulate(t, 2, 2, func(s *simulation) {
		var roles []bool
		s.hosts[0].agent.OnChange = func(_ string, owns bool) { roles = append(roles, owns) }
		s.run(1)
		s.setRouter(mainRouter, 1)
		if !slices.Equal(roles, []bool{true, false}) {
			s.t.Errorf("the roles were %v", roles)
		}
	})
}

func TestProbesPreferATunnelNetwork(t *testing.T) {
	var wire, tunnel wish.Link
	wire.VLAN, wire.Segment.Type = 1, transport.Flat
	tunnel.VLAN, tunnel.Segment.Type = 2, transport.VXLAN
	if got := seatOf(wish.Router{Links: []wish.Link{wire, tunnel}}).Inside; !slices.Equal(got, []pipeline.VLAN{2, 1}) {
		t.Errorf("the networks are in the order %v", got)
	}
}

func TestAnAddressIsAnnouncedWithGrowingPauses(t *testing.T) {
	e, at := NewElection(routing.HostMAC("h")), Address{external, netip.MustParseAddr("203.0.113.20")}
	a := Announcement{Router: mainRouter, MAC: routing.GatewayMAC(mainRouter)}
	if first := e.SetAddress(at, a, true); len(first) != 1 || !slices.Equal(first[0].Frame, inet.Announcement(a.MAC, at.Addr)) {
		t.Fatalf("a new address gave %v", first)
	}
	var ticks []int
	for i := 1; i < 2*slowRepeat; i++ {
		if len(e.Tick())+len(e.SetAddress(at, a, true)) > 0 {
			ticks = append(ticks, i)
		}
	}
	if !slices.Equal(ticks, []int{1, 3, 7, 15, 31}) || e.Busy() {
		t.Errorf("it was repeated at %v, and Busy is %t", ticks, e.Busy())
	}
	if e.Forget(); !e.Busy() || len(e.Tick()) != 1 {
		t.Error("it was not announced to a restarted switch")
	}
	if e.SetAddress(at, a, false); e.Busy() || len(e.Tick()) != 0 {
		t.Error("it was announced after its end")
	}
}
