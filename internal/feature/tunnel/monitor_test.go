package tunnel

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// underlay plays the switch and the wire for a Monitor, at the pace that the Monitor asks for.
type underlay struct {
	*Monitor
	t   *testing.T
	now time.Time
	// passes decides the fate of each probe, and stalled loses them all in this host's own switch.
	passes  func(Path, int) bool
	stalled bool
	// faults counts the verdicts that were faulty.
	faults int
}

func pathOf(n int) Path {
	return Path{netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}), transport.VXLAN}
}

func newUnderlay(t *testing.T, peers int) *underlay {
	u := &underlay{Monitor: NewMonitor(7), t: t, now: time.Unix(1, 0), passes: func(Path, int) bool { return true }}
	u.OnChange = func(_, now transport.Tunnel) {
		if now.Faulty() {
			u.faults++
		}
	}
	for n := range peers {
		u.Set(pathOf(n), Shared{Key: 1, MTU: 1450}, true)
	}
	return u
}

// run lets at most d pass, and returns how many probes went on the wire. It fails the test for a round over the budget.
func (u *underlay) run(d time.Duration) (total int) {
	for end := u.now.Add(d); ; {
		pause := BriefPause
		if u.IsCalm() {
			pause = IdlePause
		}
		if u.now.Add(pause).After(end) {
			return total
		}
		u.now = u.now.Add(pause)
		u.Settle(u.now)
		sent := 0
		for _, probe := range u.Round() {
			e, _ := ParseEcho(probe.Frame)
			p := u.byNumber[e.path]
			if p != nil {
				sent++
			}
			if !u.stalled && (p == nil || u.passes(p.Path, e.size)) {
				u.Hear(e, u.now)
			}
		}
		if total += sent; sent > Budget {
			u.t.Fatalf("a round has %d probes", sent)
		}
	}
}

func (u *underlay) want(when string, n int, state transport.TunnelState, passing int) {
	u.t.Helper()
	if got := u.paths[pathOf(n)].shown; got.State != state || got.PassingMTU != passing {
		u.t.Fatalf("%s: %+v, want %s with a passing MTU of %d", when, got, state, passing)
	}
}

func TestACutAndItsEndShowWithinTenSeconds(t *testing.T) {
	u := newUnderlay(t, 10)
	u.run(2 * time.Second)
	if sent := u.run(IdlePause); sent != 10 {
		t.Errorf("an idle round has %d probes for 10 peers", sent)
	}
	u.passes = func(p Path, _ int) bool { return p != pathOf(3) }
	u.run(10 * time.Second)
	u.want("after the cut", 3, transport.TunnelDown, 0)
	u.want("beside the cut", 4, transport.TunnelUp, 0)
	if u.run(IdlePause); !u.IsCalm() {
		t.Error("a dead peer keeps the rounds frequent")
	}
	u.passes = func(Path, int) bool { return true }
	u.run(IdlePause)
	u.want("after the repair", 3, transport.TunnelUp, 0)
}

func TestAFewLostProbesAreNoFault(t *testing.T) {
	u := newUnderlay(t, 1)
	for lose := 1; lose <= 6; lose++ {
		u.run(time.Minute)
		left := lose
		u.passes = func(Path, int) bool { left--; return left < 0 }
	}
	if u.run(time.Minute); u.faults > 0 {
		t.Errorf("%d faulty verdicts", u.faults)
	}
}

func TestTheSearchFindsEveryMTU(t *testing.T) {
	u := newUnderlay(t, 1)
	for _, mtu := range append(rand.New(rand.NewPCG(1, 1)).Perm(1450 - smallest)[:200], 0, 1450-smallest-1) {
		u.passes = func(_ Path, size int) bool { return size <= smallest+mtu }
		u.run(15 * time.Second)
		u.want("after the search", 0, transport.TunnelUp, smallest+mtu)
	}
	u.Set(pathOf(0), Shared{Key: 1, MTU: 1400}, true)
	u.want("with a smaller network", 0, transport.TunnelUp, 0)
}

func TestAStalledSwitchBlamesNoPeer(t *testing.T) {
	u := newUnderlay(t, 100)
	u.run(time.Minute)
	u.stalled = true
	u.run(time.Minute)
	u.want("in the stall", 99, transport.TunnelUnknown, 0)
	u.stalled = false
	u.run(time.Minute)
	if u.want("after it", 99, transport.TunnelUp, 0); u.faults > 0 {
		t.Errorf("%d faulty verdicts", u.faults)
	}
}

func TestSilenceIsDownOnlyForAPeerThatCanAnswer(t *testing.T) {
	u := newUnderlay(t, 1)
	u.passes = func(Path, int) bool { return false }
	u.run(time.Minute)
	u.want("before the look-up", 0, transport.TunnelUnknown, 0)
	if first, second := u.ToLookUp(u.now), u.ToLookUp(u.now); len(first) != 1 || len(second) != 0 {
		t.Errorf("it looks up %v, and at once %v", first, second)
	}
	u.Identify(pathOf(0), "h2", u.now)
	u.want("with an agent there", 0, transport.TunnelDown, 0)
	u.Identify(pathOf(0), "", u.now)
	u.want("after that host's rollback", 0, transport.TunnelUnknown, 0)
}

func TestALargeCloudKeepsToTheBudgetAndStarvesNoPeer(t *testing.T) {
	const peers = 3000
	u := newUnderlay(t, peers)
	u.run(5 * time.Minute)
	u.passes = func(p Path, _ int) bool { return p != pathOf(1500) }
	for waited := 0; u.IsCalm(); waited++ {
		if u.run(IdlePause); waited > peers/Budget {
			t.Fatal("a peer was left out of a whole cycle")
		}
	}
	u.run(4 * BriefPause)
	u.want("four rounds after the first loss", 1500, transport.TunnelDown, 0)

	// A third is cut, and a third has a small MTU.
	u.passes = func(p Path, size int) bool { n := p.Peer.As4()[3] % 3; return n == 0 || n == 1 && size <= 1300 }
	u.run(time.Hour)
	for n := range peers {
		switch byte(n) % 3 {
		case 0:
			u.want("a sound peer", n, transport.TunnelUp, 0)
		case 1:
			u.want("a narrow way", n, transport.TunnelUp, 1300)
		default:
			u.want("a dead peer", n, transport.TunnelDown, 0)
		}
	}
}
