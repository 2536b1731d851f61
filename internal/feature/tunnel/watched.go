package tunnel

import (
	"fmt"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// smallest is the size of a probe that asks only whether anything passes. No network has a lower MTU.
	smallest = 68
	// patience is how many rounds in a row must go unanswered, after the one that raised the doubt.
	patience = 3
	// searchSteps is how many sizes a round tries in the search for the largest that passes.
	searchSteps = 8
)

// watched is what the probes of one path have shown. Sizes are those of the IP packet inside the tunnel, like an MTU.
type watched struct {
	Path
	Shared
	number uint32
	// gone marks a path that is still in the queue, and no longer wanted.
	gone bool

	// sent has the sizes that are awaited, in rising order, and best is the largest of them that has come back.
	sent []int
	best int
	// good is the largest size that came back in the path's last round, or zero. lost is the next that was tried, or zero.
	good, lost int
	// passing, unless it is zero, is the result of the last search: it passes, and one byte more does not.
	passing int
	// misses counts the rounds in a row without an answer in which this host's own switch was seen to work.
	misses int
	// probed says that a round has ended, and answered that one had an answer.
	probed, answered bool

	// reflects says that the peer is known to send probes back, so that its silence means something.
	reflects bool
	host     string
	// lookUpAt is when the control plane may next be asked about the peer, and lookUpPause how long after the last time that is.
	lookUpAt    time.Time
	lookUpPause time.Duration

	// shown is the verdict.
	shown transport.Tunnel
}

func (p *watched) needed() int { return max(int(p.MTU), smallest) }

func (p *watched) isSilent() bool { return p.misses >= patience }

// inDoubt reports whether the path needs more rounds before there is a verdict, or before the last one holds again.
func (p *watched) inDoubt() bool {
	return p.good < p.needed() && !p.isSilent() && (p.good == 0 || p.good != p.passing || p.lost != p.good+1)
}

// sizes returns what to send in the next round. While all is well that is one probe of the full size.
func (p *watched) sizes() []int {
	needed := p.needed()
	if p.good >= needed {
		return []int{needed}
	}
	all := []int{max(p.good, smallest)}
	if p.good != 0 && p.lost != 0 {
		gap := min(p.lost, needed) - p.good
		for step := 1; step <= searchSteps; step++ {
			all = append(all, p.good+gap*step/searchSteps)
		}
	}
	return slices.Compact(append(all, needed))
}

// settle ends the path's round. Silence counts only with switchWorks.
func (p *watched) settle(switchWorks bool) {
	lost := 0
	if i := slices.IndexFunc(p.sent, func(size int) bool { return size > p.best }); i >= 0 && p.best != 0 {
		lost = p.sent[i]
	}
	switch {
	case p.best == 0 && switchWorks:
		p.misses = min(p.misses+1, patience)
	case p.best != 0:
		p.misses, p.answered, p.reflects = 0, true, true
	}
	switch {
	case p.best >= p.needed():
		p.passing, p.lookUpAt, p.lookUpPause = 0, time.Time{}, 0
	case p.isSilent():
		p.passing = 0
	case lost == p.best+1 && p.best == p.good && lost == p.lost: // Two rounds agree, so it is not one lost probe.
		p.passing = p.best
	}
	p.good, p.lost, p.sent, p.best, p.probed = p.best, lost, nil, 0, true
}

// verdict has no Since. stalled says that this host's own switch does not answer.
func (p *watched) verdict(stalled bool) transport.Tunnel {
	t := transport.Tunnel{To: p.host, Address: p.Peer, Type: p.Type, State: transport.TunnelUnknown, NeededMTU: int(p.MTU)}
	switch {
	case stalled:
		t.Reason = "this host's own switch does not pass probes"
	case p.isSilent() && p.reflects:
		t.State, t.Reason = transport.TunnelDown, "no answer to probes: the underlay is cut or filtered, or that host or its switch is down"
	case p.isSilent():
		t.Reason = "no answer, but that host is not known to run an agent that answers probes"
	case !p.answered:
		t.Reason = "the first probes are still to be answered"
	case p.passing != 0 && p.passing < p.needed():
		t.State, t.PassingMTU = transport.TunnelUp, p.passing
		t.Reason = fmt.Sprintf("the underlay's MTU is %d bytes too small: packets of %d pass, and the networks need %d", p.needed()-p.passing, p.passing, p.MTU)
	default:
		t.State = transport.TunnelUp
	}
	return t
}
