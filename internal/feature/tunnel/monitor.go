package tunnel

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// Budget is the most probes that a round puts on the wire, however many peers there are.
	Budget = 50
	// The paths in doubt may take the first suspectShare of the budget, and the faulty ones more up to faultyShare. The
	// rest goes to every path in turn, and has room for any one.
	suspectShare, faultyShare = 30, 40

	// BriefPause is the least time between two rounds.
	BriefPause = time.Second
	// IdlePause is the time between them while nothing is in doubt.
	IdlePause = 5 * time.Second

	// lookUpsPerRound bounds the questions to the control plane. Those about one peer come at most longestLookUpPause apart.
	lookUpsPerRound    = 4
	longestLookUpPause = time.Minute
)

// Monitor decides which paths to probe, and what their answers mean. It does no I/O and reads no clock.
type Monitor struct {
	// OnChange, if set, is told of each new verdict, with the one before.
	OnChange func(before, now transport.Tunnel)

	token    uint64
	paths    map[Path]*watched
	byNumber map[uint32]*watched
	last     uint32
	// queue has the path that has waited longest first, after those in fresh, which are new. flying has those of the last round.
	fresh, queue, flying []*watched

	// selfSent and selfHeard are about the last round's probe of this host's own switch. stalls counts those in a row that were lost.
	selfSent, selfHeard bool
	stalls              int
}

// NewMonitor returns a Monitor whose probes carry token, which should be hard to guess.
func NewMonitor(token uint64) *Monitor {
	return &Monitor{token: token, paths: map[Path]*watched{}, byNumber: map[uint32]*watched{}}
}

// Set takes in a path, or with false its end.
func (m *Monitor) Set(path Path, shared Shared, wanted bool) {
	p := m.paths[path]
	switch {
	case !wanted && p != nil:
		p.gone = true
		delete(m.paths, path)
		delete(m.byNumber, p.number)
	case wanted && p == nil:
		p = &watched{Path: path, Shared: shared}
		p.shown = p.verdict(m.stalls >= patience)
		m.add(p)
	case wanted:
		p.Shared = shared
		m.judge(p, p.shown.Since)
	}
}

func (m *Monitor) add(p *watched) {
	m.last = max(m.last+1, 1)
	p.number = m.last
	m.paths[p.Path], m.byNumber[p.number], m.fresh = p, p, append(m.fresh, p)
}

// Len returns the number of paths.
func (m *Monitor) Len() int { return len(m.paths) }

// Afresh returns a Monitor of those paths that are among m's. It starts from what m knows of their sizes and peers, and
// takes none for silent.
func (m *Monitor) Afresh(token uint64, paths ...Path) *Monitor {
	other := NewMonitor(token)
	for _, path := range paths {
		if p := m.paths[path]; p != nil {
			other.add(&watched{
				Path: path, Shared: p.Shared, good: p.good, lost: p.lost, passing: p.passing, reflects: p.reflects, host: p.host, shown: p.shown,
			})
		}
	}
	return other
}

// Round returns the next probes, to be given to br-tun. Settle must have ended the round before.
func (m *Monitor) Round() (all []routing.Injection) {
	m.queue = slices.DeleteFunc(append(m.fresh, m.queue...), func(p *watched) bool { return p.gone })
	m.fresh, m.flying, m.selfSent, m.selfHeard = nil, nil, m.stalls > 0, false
	take := func(share int, wanted func(*watched) bool) {
		for _, p := range m.queue {
			if p.sent != nil || !wanted(p) {
				continue
			}
			sizes := p.sizes()
			if len(all)+len(sizes) > share {
				return
			}
			for _, size := range sizes {
				all = append(all, m.probe(p, size))
			}
			p.sent, m.flying, m.selfSent = sizes, append(m.flying, p), m.selfSent || p.inDoubt()
		}
	}
	take(suspectShare, func(p *watched) bool { return p.probed && p.inDoubt() })
	take(faultyShare, func(p *watched) bool { return p.shown.Faulty() })
	take(Budget, func(*watched) bool { return true })
	m.queue = append(slices.DeleteFunc(m.queue, func(p *watched) bool { return p.sent != nil }), m.flying...)
	if m.selfSent { // It goes last, so that its return shows that the switch has sent the others.
		all = append(all, m.probeSelf())
	}
	return all
}

// OnWire returns how many probes of the present round are still awaited from peers.
func (m *Monitor) OnWire() (n int) {
	for _, p := range m.flying {
		n += len(p.sent)
	}
	return n
}

// Hear takes in a probe that has come back, and reports whether it is from a peer. One that is late counts for the
// present round.
func (m *Monitor) Hear(e Echo, now time.Time) (fromPeer bool) {
	if e.Token != m.token {
		return false
	}
	m.selfHeard = m.selfHeard || e.path == 0
	p := m.byNumber[e.path]
	if p != nil && p.sent != nil {
		if p.best = max(p.best, e.size); p.best >= p.needed() {
			p.settle(true)
			m.judge(p, now)
		}
	}
	return p != nil
}

// Settle ends the round: what has not come back is lost.
func (m *Monitor) Settle(now time.Time) {
	wasStalled := m.stalls >= patience
	if m.selfHeard {
		m.stalls = 0
	} else if m.selfSent {
		m.stalls++
	}
	for _, p := range m.flying {
		if p.sent != nil {
			p.settle(m.selfHeard)
		}
	}
	affected := m.flying
	if wasStalled != (m.stalls >= patience) {
		affected = slices.Concat(m.fresh, m.queue)
	}
	for _, p := range affected {
		m.judge(p, now)
	}
	m.flying, m.selfSent, m.selfHeard = nil, false, false
}

func (m *Monitor) judge(p *watched, now time.Time) {
	before, t := p.shown, p.verdict(m.stalls >= patience)
	if t.State == transport.TunnelDown {
		t.Since = cmp.Or(before.Since, now)
	}
	p.shown = t
	if t != before && !p.gone && m.OnChange != nil {
		m.OnChange(before, t)
	}
}

// IsCalm reports whether the round has gone as expected so far, and every path has its verdict.
func (m *Monitor) IsCalm() bool {
	if m.stalls > 0 || slices.ContainsFunc(m.flying, func(p *watched) bool { return p.sent != nil && p.best != p.good }) {
		return false
	}
	for _, p := range m.paths {
		if p.inDoubt() {
			return false
		}
	}
	return true
}

// ToLookUp returns the paths about whose peers the control plane should be asked: the silent and the faulty.
func (m *Monitor) ToLookUp(now time.Time) (all []Path) {
	for _, p := range m.queue {
		if len(all) == lookUpsPerRound {
			break
		}
		if !p.gone && (p.misses > 0 || p.passing != 0 && p.host == "") && !now.Before(p.lookUpAt) {
			p.lookUpPause = min(max(2*p.lookUpPause, IdlePause), longestLookUpPause)
			p.lookUpAt = now.Add(p.lookUpPause)
			all = append(all, p.Path)
		}
	}
	return all
}

// Identify takes in the name of a path's peer, which is empty if no agent that answers probes has its address.
func (m *Monitor) Identify(path Path, host string, now time.Time) {
	if p := m.paths[path]; p != nil {
		p.host, p.reflects = host, host != "" || p.reflects && p.misses == 0
		m.judge(p, now)
	}
}

// Tunnels returns the verdicts, by address and type.
func (m *Monitor) Tunnels() []transport.Tunnel {
	all := make([]transport.Tunnel, 0, len(m.paths))
	for _, p := range m.paths {
		all = append(all, p.shown)
	}
	slices.SortFunc(all, func(a, b transport.Tunnel) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.Type, b.Type))
	})
	return all
}

// PathsTo returns the paths to a peer of one type, or with none of every type.
func PathsTo(peer netip.Addr, kind transport.NetworkType) []Path {
	if kind != "" {
		return []Path{{peer, kind}}
	}
	return []Path{{peer, transport.VXLAN}, {peer, transport.GRE}, {peer, transport.Geneve}}
}
