package drive

import (
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// The delays before an owner tries again what the switch refused.
const firstRetry, lastRetry = time.Second, time.Minute

// maxRefusals is how many refusals in a row an owner may have. One that has something to fall back on needs more
// than one.
const maxRefusals = 3

// retry is the state of an owner that the switch has refused, until one of its retries is accepted.
type retry struct {
	delays    *backoff.ExponentialBackOff
	scheduled bool
}

// setAside takes the owners whose flows or meters the switch would not have out of the next batch, so that the
// others can go on. If that cannot help, the whole bridge has failed.
func (p *Planner) setAside(s *step, now time.Time) {
	refusal, ok := errors.AsType[*flows.RejectionError](s.err)
	if !ok {
		return // The step was not reached, or the connection is lost.
	}
	p.counts.Rejections++
	b := s.bridge
	culprits := b.Flows.Owners(refusal.Flows)
	for _, m := range refusal.Meters {
		for o := range p.host.Meters.Peek(m.ID).All() {
			culprits[o] = flows.Flow{}
		}
	}
	hopeless := len(refusal.Flows)+len(refusal.Meters) == 0
	for o, f := range culprits {
		p.log.Error().Err(refusal).Str("bridge", b.Name).Stringer("owner", o).Stringer("flow", f).Msg("set aside what the switch refused")
		if o == b.Owner || p.host.Graph.Refuse(o, refusal.Error()) > maxRefusals {
			hopeless = true
			continue
		}
		p.scheduleRetry(o, now)
	}
	if hopeless {
		b.problem, b.retryAt = refusal.Error(), now.Add(firstRetry)
		p.timers.wakeAt(b.retryAt)
	}
}

func (p *Planner) scheduleRetry(o *graph.Owner, now time.Time) {
	r := p.retries[o]
	if r == nil {
		r = &retry{delays: newBackOff(firstRetry, lastRetry)}
		p.retries[o] = r
	}
	if r.scheduled {
		return
	}
	r.scheduled = true
	p.timers.add(now.Add(r.delays.NextBackOff()), func() {
		r.scheduled = false
		p.host.Graph.Retry(o)
		p.next.retried = append(p.next.retried, o)
	})
}

// forgetRetries starts the delays afresh for the owners whose retry was not refused.
func (p *Planner) forgetRetries(retried []*graph.Owner) {
	for _, o := range retried {
		if r := p.retries[o]; r != nil && !r.scheduled {
			delete(p.retries, o)
		}
	}
}
