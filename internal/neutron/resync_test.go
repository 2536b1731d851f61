package neutron

import (
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// answerAllBut answers pulls until only those of one kind are left, and returns those.
func (w *world) answerAllBut(kind queryKind) (left []*pull) {
	for pulls := w.nextPulls(w.later()); len(pulls) > 0; pulls = w.nextPulls(w.later()) {
		for _, p := range pulls {
			if p.kind == kind {
				left = append(left, p)
				continue
			}
			w.pullSucceeded(p, w.read(p))
			w.flush()
		}
	}
	return left
}

func TestChangesMissedInAnOutageArriveAsOne(t *testing.T) {
	for _, last := range []queryKind{portByID, groupByID} {
		w := newWorld(t)
		p, g := vm("10", "h1"), like(resGroup)
		w.save(p, g.with(fields{"rules": []wire{}}))
		port, group := w.known(transport.PortScope, "p10"), w.known(transport.GroupScope, recordedGroup)
		port.updates, group.updates = nil, nil

		w.save(p.next(fields{"security_group_ids": []string{"other"}}), g.next())
		w.resync()
		slow := w.answerAllBut(last)[0]
		wantEqual(t, len(port.updates)+len(group.updates), 0)
		w.pullSucceeded(slow, w.read(slow))
		w.flush()
		wantEqual(t, []int{len(port.updates), len(group.updates)}, []int{1, 1})
		if port.updates[0].More == group.updates[0].More {
			t.Error("exactly one of the two updates must say that more follows")
		}
		wantEqual(t, w.fresh(), true)
	}
}

func TestSlowResyncDelaysNoDeletionPushOrNewPort(t *testing.T) {
	w := newWorld(t)
	deleted, disabled := vm("10", "h1"), vm("11", "h1")
	w.save(deleted, disabled, like(resGroup))
	p10, p11 := w.known(transport.PortScope, "p10"), w.known(transport.PortScope, "p11")
	w.known(transport.GroupScope, recordedGroup)

	w.erase(deleted)
	w.save(vm("12", "h1"))
	w.resync()
	p12 := w.follow(transport.PortScope, "p12")
	slow := w.answerAllBut(groupByID)[0]
	w.wantKeys(p10)
	w.wantKeys(p12, "p12")
	w.commit(disabled.next(fields{"admin_state_up": false}))
	wantEqual(t, only[transport.Port](t, p11).AdminUp, false)

	w.pullFailed(slow, failure{at: w.clock})
	w.flush()
	wantEqual(t, w.cache.staleAnswers, 1)
	wantEqual(t, only[transport.Port](t, p11).AdminUp, false)
}

func TestUnreadableRecordIsNamedAndHoldsOnlyItsOwnScope(t *testing.T) {
	w := newWorld(t)
	w.save(vm("10", "h1"), vm("11", "h1"))
	w.hold()()
	w.answerAllBut(portsOfHost)
	bad, good := w.follow(transport.PortScope, "p10"), w.follow(transport.PortScope, "p11")
	_, err := decodeList(resPort, []byte(`[{"versioned_object.name": "Port", "versioned_object.version": "2.0"}]`))
	for range 4 {
		for _, p := range w.nextPulls(w.later()) {
			if slices.Contains(p.ids, "p10") {
				f := failureOf(err)
				f.at = w.clock
				w.pullFailed(p, f)
			} else {
				w.pullSucceeded(p, w.read(p))
			}
			w.flush()
		}
	}
	w.wantKeys(good, "p11")
	wantEqual(t, len(bad.updates), 1)
	if u := bad.updates[0]; !u.Unreadable || !strings.Contains(u.Problem, "p10") || !strings.Contains(u.Problem, `version "2.0"`) {
		t.Errorf("got %+v", u)
	}
	w.settle()
	w.wantKeys(bad, "p10")
}
