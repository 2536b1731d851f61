package firewall

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// admit puts a port with port security in its profile.
func (f *Feature) admit(v *wish.View, p *wish.Port) wish.Condition {
	if !p.Record.PortSecurity || f.options.Disabled {
		return wish.Up()
	}
	// This runs as part of the port's own reconciler, so Peek gives that one's last result.
	last := f.Prepared.Peek(p.Record.ID)
	wanted := profileOf(p.Record.Groups).groups()
	if p.Superseded {
		wanted = f.stillIn(v, p.Record.ID, last.Groups)
	}
	if last.Groups != nil {
		p.Groups = common(wanted, last.Groups)
	}
	wanted, budget := f.withinBudget(v, *p, wanted)
	if !budget.IsUp() {
		return budget
	}
	key := profileOf(wanted)
	profile := f.profiles.Get(v, key)
	p.Wire.Filtered, p.Wire.Profile, p.Wire.Stateless = true, key.hash(), profile.stateless
	if len(wanted) <= MaxGroups {
		f.demands.Keep(v, demand{key, p.Record.Network})
	}
	if !profile.IsUp() {
		return profile.Condition
	}
	for _, id := range wanted {
		if !slices.Contains(p.Groups, id) && f.isShrinking(v, id) {
			return wish.Writing("security group " + id)
		}
	}
	p.Groups = wanted
	return wish.Worst(budget, profile.Condition)
}

// isShrinking reports whether a group that is in use still has rules or members which are to go. A port needs to hear
// only of the end of that, so nothing is read otherwise.
func (f *Feature) isShrinking(v *wish.View, id string) bool {
	f.plans.Current(id)
	if g := f.groups.Current(id); !g.leaving && !slices.ContainsFunc(g.lanes, (*graph.Lane).IsRemoving) {
		return false
	}
	anyRemoving(v, f.groups.Keep(v, id).lanes)
	return true
}

func common(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(id string) bool { return !slices.Contains(b, id) })
}

// withinBudget returns those of the wanted groups that a port may have. p.Groups are those of them that it has
// already, or nil if it has never been admitted.
func (f *Feature) withinBudget(v *wish.View, p wish.Port, wanted []string) ([]string, wish.Condition) {
	if f.fits(v, profileOf(wanted)) {
		return wanted, wish.Up()
	}
	keeps := wish.UpWithout(f.overBudget() + ", so it gets no more of them")
	switch {
	case p.Groups != nil:
		return p.Groups, keeps
	case f.Found.Ports[p.Wire.Key] && (f.Starting(v) || f.RetainedPorts.Has(v, p.Wire.Key)):
		return wanted, keeps // Their lanes are paused, and take only what the switch was found with.
	}
	return nil, wish.Failed("%s", f.overBudget())
}

// departure is a group that a port's latest record does not name, while the port waits in its last one.
type departure struct{ port, group string }

func (d departure) String() string { return d.port + " from security group " + d.group }

// stillIn returns those of its groups that a port may stay in while it waits.
func (f *Feature) stillIn(v *wish.View, port string, groups []string) []string {
	latest, _ := wish.Lookup[transport.Port](v, f.Host, transport.PortScope, port)
	return slices.DeleteFunc(slices.Clone(groups), func(id string) bool {
		return latest.PortSecurity && !slices.Contains(latest.Groups, id) && f.departures.Keep(v, departure{port, id}) == exhausted
	})
}

func (f *Feature) reconcileDeparture(v *wish.View, d departure, last patience) patience {
	return holdBack(v, f.groups.Keep(v, d.group).lanes, last)
}

// serve names a port's groups for its status. Their revisions are reported once for all their ports, so that editing
// a rule does not report every port again.
func (f *Feature) serve(v *wish.View, p wish.Port) wish.Service {
	s := wish.Service{Condition: wish.Up()}
	f.formers.Keep(v, p.Record.ID)
	for _, id := range p.Groups {
		f.reports.Keep(v, id)
		s.Uses = append(s.Uses, wish.Version(transport.GroupScope, id, 0))
	}
	return s
}

// formerProfiles is a port's profile, which is nil if it has none, and those that it has just left.
type formerProfiles struct {
	now    *profileKey
	before []profileKey
}

// reconcileFormer keeps the flows of a port's last profiles for a moment. Packets that the datapath sent into conntrack
// before the change come out with one of those, and would be dropped without them. If the port is still filtered, its
// present profile judges them, since the groups that it has left may have gained rules.
func (f *Feature) reconcileFormer(v *wish.View, id string, last formerProfiles) formerProfiles {
	// A port can pass through several profiles before any is written.
	const most = 3
	result, p := formerProfiles{before: last.before}, f.Prepared.Keep(v, id)
	if p.Wire.Filtered {
		result.now = new(profileOf(p.Groups))
	}
	if last.now != nil && (result.now == nil || *result.now != *last.now) {
		result.before = append([]profileKey{*last.now}, last.before[:min(len(last.before), most-1)]...)
		v.Remind()
	} else if v.Reminded() {
		result.before = nil
	}
	for _, key := range result.before {
		f.profiles.Keep(v, key)
		if p.IsUp() && p.Wire.Filtered && key.hash() != p.Wire.Profile {
			f.Integration.Install(v, supersede(p.Wire, key.hash())...)
		}
	}
	if len(result.before) > 0 && p.IsUp() && !p.Wire.Filtered {
		f.Integration.Install(v, checkFlows(p.Wire)...)
	}
	return result
}
