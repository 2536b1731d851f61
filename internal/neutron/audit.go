package neutron

import (
	"cmp"
	"slices"
	"time"
)

// The server can lose a push and tell no one: it may die after its commit, and it only logs a failure to publish.
// So the answers of each kind take turns to be pulled again, a full batch at a time, evenly over auditPeriod. An
// answer is not stale while it waits for this audit, since nothing suggests that it is wrong.

// auditPeriod is the mean time between two pulls of an answer.
const auditPeriod = 10 * time.Minute

// auditSchedule has, for each kind of query, the wait for its next batch.
type auditSchedule [queryKinds]struct {
	since time.Time
	// stretch scales the wait, and keeps the hosts of a cloud from pulling in step. It is zero before the first wait.
	stretch float64
}

// audited reports whether answers of the kind are audited. Tunnels are not, since the server announces each
// tunnel_sync to the whole cloud.
func (k queryKind) audited() bool { return k != serverAlive && k != tunnelsOfCloud }

// scheduleAudits makes due the answers whose turn has come. jitter returns a number in [0, 1).
func (m *model) scheduleAudits(clock *timer, jitter func() float64) {
	for kind := range queryKinds {
		wait := &m.audits[kind]
		batches := (m.cache.openAnswers[kind] + kind.batchSize() - 1) / kind.batchSize()
		if !kind.audited() || batches == 0 || !m.serverUp() {
			wait.stretch = 0
			continue
		}
		over := func() bool {
			delay := time.Duration(wait.stretch * float64(auditPeriod) / float64(batches))
			return clock.reached(wait.since.Add(delay))
		}
		if wait.stretch != 0 {
			if !over() {
				continue
			}
			m.cache.refetchOldest(kind)
		}
		wait.since, wait.stretch = clock.now, 0.5+jitter()
		over() // Sets the timer.
	}
}

// refetchOldest makes due one batch of the answers of a kind: those that have gone longest without a pull.
func (c *cache) refetchOldest(kind queryKind) {
	var idle []*answer
	for _, a := range c.answers {
		if _, due := c.due[a]; a.kind == kind && !due && !a.inFlight {
			idle = append(idle, a)
		}
	}
	slices.SortFunc(idle, func(a, b *answer) int { return cmp.Compare(max(a.pulledAt, a.openedAt), max(b.pulledAt, b.openedAt)) })
	for _, a := range idle[:min(len(idle), kind.batchSize())] {
		c.due[a] = struct{}{}
	}
}
