package neutron

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// The most pulls in flight. An idle slot is used at once, and what comes due meanwhile shares the next call. Each
// kind of query has its own slots, and so have retries, so that a slow or failing answer holds up no other.
const (
	pullsPerKind = 3
	retryPulls   = 4
)

type pullSlots struct {
	byKind  [queryKinds]int
	retries int
}

// pull is one call for the answers to queries of one kind.
type pull struct {
	kind    queryKind
	ids     []string
	answers []*answer
	began   logicalTime
	retry   bool
	// resync says that all of its answers are stale.
	resync bool
	// paged says that its result could be too large for one message.
	paged bool
	// timeouts counts the earlier attempts that ran out of time.
	timeouts int
}

// nextPulls returns the pulls to begin now.
func (m *model) nextPulls(clock *timer) []*pull {
	if len(m.cache.due) == 0 {
		return nil
	}
	// Stale answers get pulls of their own, so that the result for a new port is never deferred with theirs.
	var untried, stale, failed [queryKinds][]*answer
	serverUp := m.serverUp()
	for a := range m.cache.due {
		switch {
		case a.inFlight || !serverUp && a.kind != serverAlive:
		case a.retry.failures == 0:
			switch {
			case m.pulls.byKind[a.kind] == pullsPerKind:
			case a.stale:
				stale[a.kind] = append(stale[a.kind], a)
			default:
				untried[a.kind] = append(untried[a.kind], a)
			}
		case clock.reached(a.retry.notBefore):
			failed[a.kind] = append(failed[a.kind], a)
		}
	}
	var pulls []*pull
	for kind := range queryKinds {
		for _, rest := range [][]*answer{untried[kind], stale[kind]} {
			for len(rest) > 0 && m.pulls.byKind[kind] < pullsPerKind {
				n := min(len(rest), kind.batchSize())
				pulls, rest = append(pulls, m.beginPull(rest[:n], false)), rest[n:]
			}
		}
		rest := failed[kind]
		slices.SortFunc(rest, func(a, b *answer) int { return cmp.Or(b.batchLimit-a.batchLimit, cmp.Compare(a.id, b.id)) })
		for len(rest) > 0 && m.pulls.retries < retryPulls {
			n := 1
			for n < len(rest) && n < rest[n].batchLimit {
				n++
			}
			pulls, rest = append(pulls, m.beginPull(rest[:n], true)), rest[n:]
		}
	}
	return pulls
}

func (m *model) beginPull(answers []*answer, retry bool) *pull {
	p := &pull{kind: answers[0].kind, answers: answers, began: m.cache.now(), retry: retry, paged: mayBeLarge(answers)}
	p.resync = p.kind != serverAlive && !slices.ContainsFunc(answers, func(a *answer) bool { return !a.stale })
	for _, a := range answers {
		a.inFlight = true
		delete(m.cache.due, a)
		p.ids = append(p.ids, a.id)
		p.timeouts = max(p.timeouts, a.timeouts)
	}
	if p.kind == portsOfHost {
		// The server lists only ordinary NICs that are bound here, so the others that are held go by id.
		p.ids = nil
		for r := range answers[0].objects {
			p.ids = append(p.ids, r.id)
		}
	}
	*m.slot(p)++
	return p
}

func (m *model) slot(p *pull) *int {
	if p.retry {
		return &m.pulls.retries
	}
	return &m.pulls.byKind[p.kind]
}

// end lets the pull's answers be pulled again.
func (p *pull) end() {
	for _, a := range p.answers {
		a.inFlight, a.deferred = false, false
	}
}

func (m *model) pullSucceeded(p *pull, objects []object) {
	*m.slot(p)--
	switch {
	case p.began < m.cache.resyncAt:
		// The push that corrects this result may be among the lost. The resync has made the answers due again.
		p.end()
	case p.resync:
		m.deferResult(p, objects)
	default:
		m.applyResult(p, objects)
	}
}

func (m *model) applyResult(p *pull, objects []object) {
	p.end()
	m.cache.applyPull(p.answers, p.began, objects)
	for _, a := range p.answers {
		a.retry, a.batchLimit, a.timeouts, a.problem = retryState{}, 0, 0, ""
		m.markReadersDirty(a)
	}
}

// pullFailed leaves the answers as they were, and due.
func (m *model) pullFailed(p *pull, f failure) {
	*m.slot(p)--
	p.end()
	for _, a := range p.answers {
		if m.cache.answers[a.query] != a {
			continue
		}
		m.cache.due[a] = struct{}{}
		if p.began < m.cache.resyncAt {
			continue // Whatever caused the resync explains the failure.
		}
		alone := len(p.answers) == 1
		if !alone && a.retry.failures > 2 {
			a.retry = retryState{} // Another id may be at fault, so this one's pauses must not grow long.
		}
		a.batchLimit = (len(p.answers) + 1) / 2
		a.retry.fail(f.at)
		if f.timedOut {
			a.timeouts++
		}
		if alone && a.retry.failures > 1 && f.problem != "" {
			a.problem = fmt.Sprintf("pull of %s: %.300s", strings.TrimSpace(a.kind.String()+" "+a.id), f.problem)
			m.markReadersDirty(a)
		}
	}
}

func (m *model) markReadersDirty(a *answer) {
	for v := range a.readers {
		m.dirtyViews[v] = struct{}{}
	}
}
