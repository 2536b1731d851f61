package neutron

import (
	"cmp"
	"slices"
	"time"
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
	// timeouts counts the earlier attempts that ran out of time.
	timeouts int
}

// nextPulls returns the pulls to begin now.
func (m *model) nextPulls(clock *timer) []*pull {
	if len(m.cache.due) == 0 {
		return nil
	}
	var fresh, failed [queryKinds][]*answer
	serverUp := m.serverUp()
	for a := range m.cache.due {
		switch {
		case a.inFlight || !serverUp && a.kind != serverAlive:
		case a.retry.failures == 0:
			if m.pulls.byKind[a.kind] < pullsPerKind {
				fresh[a.kind] = append(fresh[a.kind], a)
			}
		case clock.ready(a.retry):
			failed[a.kind] = append(failed[a.kind], a)
		}
	}
	var pulls []*pull
	for kind := range queryKinds {
		for rest := fresh[kind]; len(rest) > 0 && m.pulls.byKind[kind] < pullsPerKind; {
			n := min(len(rest), kind.batchSize())
			pulls, rest = append(pulls, m.beginPull(rest[:n], false)), rest[n:]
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
	p := &pull{kind: answers[0].kind, answers: answers, began: m.cache.now(), retry: retry}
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

func (m *model) pullSucceeded(p *pull, objects []object) {
	*m.slot(p)--
	if p.began < m.cache.resyncAt {
		// The push that corrects this result may be among the lost. The gap has made the answers due again.
		for _, a := range p.answers {
			a.inFlight = false
		}
		return
	}
	m.cache.applyPull(p.answers, p.began, objects)
	for _, a := range p.answers {
		a.inFlight, a.retry, a.batchLimit, a.timeouts = false, retryState{}, 0, 0
		for v := range a.readers {
			m.dirtyViews[v] = struct{}{}
		}
	}
}

// failure is how a call went wrong.
type failure struct {
	at     time.Time
	jitter float64
	// timedOut says that the server may still act on it.
	timedOut bool
}

// pullFailed leaves the answers as they were, and due.
func (m *model) pullFailed(p *pull, f failure) {
	*m.slot(p)--
	for _, a := range p.answers {
		a.inFlight = false
		if m.cache.answers[a.query] != a {
			continue
		}
		m.cache.due[a] = struct{}{}
		if p.began < m.cache.resyncAt {
			continue // The gap explains it.
		}
		if a.batchLimit = (len(p.answers) + 1) / 2; len(p.answers) > 1 {
			a.retry.failures = min(a.retry.failures, 2) // It may only have had bad company.
		}
		a.retry.fail(f.at, f.jitter)
		if f.timedOut {
			a.timeouts++
		}
	}
}
