package firewall

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// Rules and members are written a few at a time, behind every plug. No state on the way may allow what neither the old
// nor the new records do, so:
//
//   - a group gains no rule while one of its sets is losing members, and a set gains no member while a group that names
//     it is losing rules;
//   - a group gains no rule while one of its sets is unknown, and may have the members that it was found with;
//   - a port joins no group while that, or one of its sets, is losing anything;
//   - while a port or a group waits in its old version for something that the new one names, what it is leaving gains
//     nothing.

func groupKey(id string) pipeline.Key { return pipeline.GroupKey(id) }

// group is a security group on the switch.
type group struct {
	// Condition is Up once its rules and their members have their flows.
	wish.Condition
	// plan is the version in force, or nil if there can be none.
	plan *plan
	// served says that it has been Up, so that ports may depend on plan.
	served bool
	// leaving says that plan has rules which the latest version has not.
	leaving  bool
	patience patience

	rules *graph.Table[rule, plannedRule]
	// lanes has that of its rules, and then those of its sets.
	lanes []*graph.Lane
}

func (f *Feature) reconcileGroup(v *wish.View, id string, last group) group {
	latest := f.plans.Get(v, id)
	if !latest.IsUp() {
		return group{Condition: latest.Condition}
	}
	key := groupKey(id)
	affordable := f.isAffordable(v, key)
	g := group{Condition: wish.Up(), plan: latest, served: last.served, rules: last.rules}
	if last.served {
		g.plan, g.patience, g.Condition = f.choosePlan(v, last, latest, affordable)
		g.leaving = g.plan != latest && g.plan.within(latest) != g.plan
	}
	if g.rules == nil {
		g.rules = graph.NewTable[rule, plannedRule](f.Graph)
	}
	if g.plan != last.plan {
		g.rules.Apply(events.Delta[rule, plannedRule]{Snapshot: true, Put: g.plan.rules})
	}
	lane := g.rules.Gradually(v, "security group "+id+":", func(v *wish.View, r plannedRule) {
		if r.conjoined {
			f.services.Get(v, groupService{id, r.service})
		}
		f.Integration.Install(v, ruleFlows(key, r)...)
	}, func(r plannedRule) bool { return f.isNew(key, r) }).Essential()
	g.lanes = []*graph.Lane{lane}
	for _, set := range g.plan.sets {
		if set.isNone() {
			continue
		}
		m := f.sets.Get(v, set)
		if g.Condition = wish.Worst(g.Condition, m.Condition); m.lane != nil {
			g.lanes = append(g.lanes, m.lane)
		}
		if affordable {
			f.afford(v, set.key())
		}
	}
	if !affordable || !g.IsUp() {
		lane.Pause(v)
	}
	removeBeforeAdding(v, lane, g.lanes[1:])
	if lane.Filled(v) {
		f.Integration.Define(v, key)
	} else {
		g.Condition = wish.Worst(g.Condition, wish.Writing("security group "+id))
	}
	g.served = g.served || g.IsUp()
	return g
}

// isNew reports whether the switch was found without a rule, in either of the forms that it can take.
func (f *Feature) isNew(group pipeline.Key, r plannedRule) bool {
	other := plannedRule{r.rule, !r.conjoined && r.remote != remote{}}
	return f.Integration.Lacked(ruleFlows(group, r)...) && f.Integration.Lacked(ruleFlows(group, other)...)
}

// removeBeforeAdding holds back the additions of a group's rules and of its sets, each while the other has removals.
func removeBeforeAdding(v *wish.View, rules *graph.Lane, sets []*graph.Lane) {
	if rules.Adding(v) && anyRemoving(v, sets) {
		rules.Pause(v)
	}
	if rules.Removing(v) {
		for _, set := range sets {
			set.Pause(v)
		}
	}
}

func anyRemoving(v *wish.View, lanes []*graph.Lane) bool {
	return slices.ContainsFunc(lanes, func(l *graph.Lane) bool { return l.Removing(v) })
}

// choosePlan returns the version of a working group to put in force, and a note if that is not going to be the latest
// soon. Rules whose members are missing would drop what they are meant to allow, so the last version stays until the
// sets that are new to the group are ready.
func (f *Feature) choosePlan(v *wish.View, last group, latest *plan, affordable bool) (*plan, patience, wish.Condition) {
	ready := wish.Up()
	for _, set := range latest.sets {
		switch {
		case set.isNone() || last.plan.names(set):
		case !affordable:
			return last.plan.within(latest), exhausted, wish.Up() // Its ports have the note.
		default:
			ready = wish.Worst(ready, f.sets.Get(v, set).Condition)
		}
	}
	remaining := latest
	if !ready.IsUp() {
		remaining = last.plan.within(latest)
	}
	switch {
	case ready.IsUp():
		return latest, untried, ready
	case ready.Unreadable:
		return remaining, exhausted, wish.UpWithout("the new rules of security group " + latest.record.ID + " are " + ready.Reason)
	case remaining == last.plan:
		return remaining, last.patience, wish.Up()
	}
	if p := holdBack(v, last.lanes[1:], last.patience); p != exhausted {
		return last.plan, p, wish.Up()
	}
	return remaining, exhausted, wish.Up()
}

// patience is how long an owner in its old version has been holding back the additions of others.
type patience uint8

const (
	untried patience = iota
	tried
	exhausted
)

// holdBack pauses lanes. If that keeps an addition waiting until a reminder, it stops, and the caller must give up
// whatever depends on them.
func holdBack(v *wish.View, lanes []*graph.Lane, last patience) patience {
	if last == exhausted || last == tried && v.Reminded() {
		return exhausted
	}
	for _, l := range lanes {
		l.Pause(v)
		if last == untried && l.Adding(v) {
			v.Remind()
			last = tried
		}
	}
	return last
}

// groupService is a conjunction.
type groupService struct {
	group string
	service
}

func (s groupService) String() string { return s.group + ": " + rule{service: s.service}.String() }

func (f *Feature) reconcileService(v *wish.View, s groupService, _ struct{}) struct{} {
	f.Integration.Install(v, serviceFlows(groupKey(s.group), s.service)...)
	return struct{}{}
}

// reconcileRevision returns the latest revision of a group whose rules have all been written.
func (f *Feature) reconcileRevision(v *wish.View, id string, last uint64) uint64 {
	if g := f.groups.Keep(v, id); g.IsUp() && !g.lanes[0].Adding(v) && !g.lanes[0].Removing(v) {
		return g.plan.record.Revision
	}
	return last
}

// reconcileReport has no result, so that a new revision does not run the ports that keep it.
func (f *Feature) reconcileReport(v *wish.View, id string, _ struct{}) struct{} {
	f.GroupReports.Offer(v, id, f.revisions.Keep(v, id))
	return struct{}{}
}
