package drive

import (
	"errors"
	"fmt"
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

// noteClashes gives a problem to the owners whose flows are left out, and takes it from those whose flows no longer are.
func (p *Planner) noteClashes(b *bridge, change flows.Change) {
	for _, f := range change.Clashes {
		p.counts.Clashes++
		p.log.Warn().Str("bridge", b.Name).Stringer("flow", f).Msg("left out a flow that records disagree on, or that is too large")
	}
	clashes := b.Flows.Clashes()
	if len(change.Clashes) == 0 && len(clashes) == b.clashes {
		return
	}
	before := b.clashing
	b.clashing, b.clashes = b.Flows.Owners(clashes), len(clashes)
	for o := range before {
		if _, still := b.clashing[o]; !still {
			p.host.Graph.Remark(o, "")
		}
	}
	for o, f := range b.clashing {
		p.host.Graph.Remark(o, fmt.Sprintf("a flow in table %d of %s is left out, because records disagree on it or it is too large", f.Table(), b.Name))
	}
}

// LeftOut returns how many owners want flows that the switch has refused, or that clash.
func (p *Planner) LeftOut() int {
	count := len(p.retries)
	for _, b := range p.bridges {
		count += len(b.clashing)
	}
	return count
}
