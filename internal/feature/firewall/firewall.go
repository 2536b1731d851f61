// Package firewall enforces security groups.
//
//	addresses of port --> profile --> group --> address set --> each member
//
// A profile is a set of groups. Ports with the same groups share one, and all of its flows.
package firewall

import (
	"math"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options are the host's choices.
type Options struct {
	Disabled bool
	Exempt   pipeline.Exempt
	// FilterMulticast applies ingress rules to broadcast and multicast IP.
	FilterMulticast bool
	// LikeIPTables gives the verdicts of Neutron's iptables driver.
	LikeIPTables bool
	// Inherits, if set, says which devices may have Inherited connections.
	Inherits func(device string) bool
}

// Feature is the registered feature.
type Feature struct {
	*wish.Host
	options Options
	// Inherited has, by device, the connections that began under iptables.
	Inherited *graph.Table[string, []Connection]

	conjunctions *wish.Pool
	profiles     *graph.Derived[profileKey, profile]
	groups       *graph.Derived[string, group]
	sets         *graph.Derived[addressSet, bool]
	formers      *graph.Derived[string, formerProfile]
	reports      *graph.Derived[string, struct{}]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{Host: h, options: o, conjunctions: h.NewPool(0, 1, math.MaxUint32, MaxGroups)}
	f.profiles = graph.NewDerived(h.Graph, "ports in security groups", f.reconcileProfile)
	f.groups = graph.NewDerived(h.Graph, "security group", f.reconcileGroup)
	f.sets = graph.NewDerived(h.Graph, "rules naming", f.reconcileSet)
	f.formers = graph.NewDerived(h.Graph, "former groups of port", f.reconcileFormer)
	f.reports = graph.NewDerived(h.Graph, "status of security group", f.reconcileReport)

	h.Integration.Layout.Declare(tables()...)
	h.Integration.Fixed = append(h.Integration.Fixed, fixedFlows(o)...)
	if o.LikeIPTables {
		h.Integration.Fixed = append(h.Integration.Fixed, likeIPTables()...)
	}
	if f.Inherited = graph.NewTable[string, []Connection](h.Graph); o.Inherits != nil {
		h.Hooks.Wired = append(h.Hooks.Wired, f.inherit)
	}
	h.Hooks.Admit = append(h.Hooks.Admit, f.admit)
	h.Hooks.Serve = append(h.Hooks.Serve, f.serve)
	h.Hooks.Wired = append(h.Hooks.Wired, func(v *wish.View, p wish.Port, _ wish.Attachment, open bool) {
		if open && p.Wire.Filtered {
			h.Integration.Install(v, askOnFlood(p.Wire))
		}
	})
	return f
}

// admit puts a port with port security in its profile.
func (f *Feature) admit(v *wish.View, p *wish.Port) wish.Condition {
	if !p.Record.PortSecurity || f.options.Disabled {
		return wish.Up()
	}
	key := profileOf(p.Record.Groups)
	profile := f.profiles.Get(v, key)
	p.Wire.Filtered, p.Wire.Profile, p.Wire.Stateless = true, key.hash(), profile.stateless
	return profile.Condition
}

// serve names a port's groups for its status. Their revisions are reported once for all their ports, so that editing
// a rule does not report every port again.
func (f *Feature) serve(v *wish.View, p wish.Port) wish.Service {
	s := wish.Service{Condition: wish.Up()}
	f.formers.Keep(v, p.Record.ID)
	if p.Wire.Filtered {
		for _, id := range profileOf(p.Record.Groups).groups() {
			f.reports.Keep(v, id)
			s.Uses = append(s.Uses, wish.Version(transport.GroupScope, id, 0))
		}
	}
	return s
}

func (f *Feature) reconcileReport(v *wish.View, id string, _ struct{}) struct{} {
	f.GroupReports.Offer(v, id, f.groups.Keep(v, id).record.Revision)
	return struct{}{}
}

// formerProfile is a port's profile and the one that it has just left. Each is nil if there is none.
type formerProfile struct{ now, before *profileKey }

// reconcileFormer keeps the flows of a port's last profile for a moment. Packets that the datapath sent into conntrack
// before the change come out with that profile, and would be dropped without them.
func (f *Feature) reconcileFormer(v *wish.View, id string, last formerProfile) formerProfile {
	result := formerProfile{before: last.before}
	if p := f.Prepared.Keep(v, id); p.Wire.Filtered {
		result.now = new(profileOf(p.Record.Groups))
	}
	if last.now != nil && (result.now == nil || *result.now != *last.now) {
		result.before = last.now
		v.Remind()
	} else if v.Reminded() {
		result.before = nil
	}
	if result.before != nil {
		f.profiles.Keep(v, *result.before)
	}
	return result
}

// RulesOf returns the rules of a group that are in force.
func (f *Feature) RulesOf(group string) []transport.Rule { return f.groups.Peek(group).record.Rules }

// Groups returns the groups that are in force, by the conjunction id under which the switch shows them.
func (f *Feature) Groups() map[uint32]transport.Group {
	all := map[uint32]transport.Group{}
	for _, g := range f.groups.All() {
		if g.IsUp() {
			all[g.conjunction] = g.record
		}
	}
	return all
}
