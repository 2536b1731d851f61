package neutron

import (
	"strconv"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// idle lets time pass as the dispatcher does, waking only for the timer, and returns the pulls.
func (w *world) idle(d time.Duration, jitter float64) (pulls []*pull) {
	w.t.Helper()
	for now, end := w.clock, w.clock.Add(d); !now.After(end); {
		clock := timer{now: now}
		w.scheduleAudits(&clock, func() float64 { return jitter })
		wantEqual(w.t, w.fresh(), true)
		pulls = append(pulls, w.settle()...)
		if !clock.wakeAt.After(now) {
			w.t.Fatalf("no timer is set")
		}
		now = clock.wakeAt
	}
	return pulls
}

func TestPushThatTheServerLostIsMadeGood(t *testing.T) {
	w := newWorld(t)
	w.save(like(resGroup), vm("10", "h1"), vm("11", "h1"))
	group := w.known(transport.GroupScope, recordedGroup)
	gone, same := w.known(transport.PortScope, "p10"), w.known(transport.PortScope, "p11")
	updates := len(same.updates)
	if len(only[transport.Group](t, group).Rules) == 0 {
		t.Fatal("the recorded group has no rules")
	}
	w.save(like(resGroup).next(fields{"rules": []wire{}}))
	w.erase(vm("10", "h1"))
	w.idle(auditPeriod, 0.5)
	wantEqual(t, len(only[transport.Group](t, group).Rules), 0)
	w.wantKeys(gone)
	wantEqual(t, len(same.updates), updates)
}

func TestAuditPullsEachAnswerOnceAPeriodInFullBatches(t *testing.T) {
	for jitter, turns := range map[float64]int{0: 2, 0.5: 1} {
		w := newWorld(t)
		w.known(transport.HostScope, "")
		want, got, calls := map[string]int{}, map[string]int{}, map[queryKind]int{}
		for i := range 400 {
			w.known(transport.GroupScope, strconv.Itoa(i))
			want[strconv.Itoa(i)] = turns
		}
		w.known(transport.GroupScope, "closed").stop()
		for _, p := range w.idle(auditPeriod, jitter) {
			calls[p.kind]++
			for _, id := range p.ids {
				got[id]++
			}
		}
		wantEqual(t, got, want)
		wantEqual(t, calls, map[queryKind]int{groupByID: 4 * turns, portsOfHost: turns})
	}
}

func TestLaterPullOverrulesADeletion(t *testing.T) {
	w := newWorld(t)
	p := vm("10", "h1")
	w.save(p)
	port := w.known(transport.PortScope, "p10")
	w.push("deleted", p)
	w.wantKeys(port)
	w.resync()
	w.settle()
	w.wantKeys(port, "p10")
}
