// Package firewall enforces security groups.
//
//	addresses of port --> profile --> group --+--> each rule
//	                                          +--> address set --> each member
//
// A profile is a set of groups. Ports with the same groups share one, and all of its flows.
package firewall

import (
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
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
	// FlowsPerPort is how many flows one port's groups may cost, or zero for any number.
	FlowsPerPort int
}

// Feature is the registered feature.
type Feature struct {
	*wish.Host
	options Options
	// Inherited has, by device, the connections that began under iptables.
	Inherited *graph.Table[string, []Connection]

	profiles   *graph.Derived[profileKey, profile]
	prices     *graph.Derived[profileKey, bool]
	demands    *graph.Derived[demand, struct{}]
	plans      *graph.Derived[string, *plan]
	groups     *graph.Derived[string, group]
	services   *graph.Derived[groupService, struct{}]
	sets       *graph.Derived[addressSet, members]
	departures *graph.Derived[departure, patience]
	formers    *graph.Derived[string, formerProfiles]
	revisions  *graph.Derived[string, uint64]
	reports    *graph.Derived[string, struct{}]
	questions  *graph.Derived[string, pipeline.Question]
	// affordable has the keys of the groups and sets that a profile within the budget needs.
	affordable *graph.Offers[pipeline.Key, struct{}]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{Host: h, options: o, affordable: graph.NewOffers[pipeline.Key, struct{}](h.Graph)}
	f.profiles = graph.NewDerived(h.Graph, "ports in security groups", f.reconcileProfile)
	f.prices = graph.NewDerived(h.Graph, "cost of security groups", f.reconcilePrice)
	f.demands = graph.NewDerived(h.Graph, "turn of", f.reconcileDemand)
	f.plans = graph.NewDerived(h.Graph, "record of security group", f.reconcilePlan)
	f.services = graph.NewDerived(h.Graph, "port range of security group", f.reconcileService)
	f.departures = graph.NewDerived(h.Graph, "departure of port", f.reconcileDeparture)
	f.groups = graph.NewDerived(h.Graph, "security group", f.reconcileGroup)
	f.sets = graph.NewDerived(h.Graph, "rules naming", f.reconcileSet)
	f.formers = graph.NewDerived(h.Graph, "former groups of port", f.reconcileFormer)
	f.revisions = graph.NewDerived(h.Graph, "revision of security group", f.reconcileRevision)
	f.reports = graph.NewDerived(h.Graph, "status of security group", f.reconcileReport)
	f.questions = graph.NewDerived(h.Graph, "question to security group", f.reconcileQuestion)

	h.Integration.Layout.Declare(tables()...)
	h.Integration.Fixed = append(h.Integration.Fixed, fixedFlows(o)...)
	if o.LikeIPTables {
		h.Integration.Fixed = append(h.Integration.Fixed, likeIPTables()...)
	}
	if f.Inherited = graph.NewTable[string, []Connection](h.Graph); o.Inherits != nil {
		h.Hooks.Wired = append(h.Hooks.Wired, f.inherit)
	}
	h.Hooks.Admit = append(h.Hooks.Admit, f.admit)
	h.Hooks.Prepare = append(h.Hooks.Prepare, f.prepare)
	h.Hooks.Serve = append(h.Hooks.Serve, f.serve)
	h.Hooks.Wired = append(h.Hooks.Wired, func(v *wish.View, p wish.Port, _ wish.Attachment, open bool) {
		if open && p.Wire.Filtered {
			h.Integration.Install(v, askOnFlood(p.Wire))
		}
	})
	return f
}

// prepare returns a filtered port's own flows, once its conntrack zone is clean.
func (f *Feature) prepare(v *wish.View, p wish.Port) ([]flows.Flow, wish.Condition) {
	switch {
	case !p.Wire.Filtered:
		return nil, wish.Up()
	case f.UncleanZones.At(v, p.Wire.VLAN):
		return nil, wish.Waiting("the switch to forget the connections of its local VLAN's last network")
	}
	return checkFlows(p.Wire), wish.Up()
}

// RulesOf returns the rules of a group that are in force.
func (f *Feature) RulesOf(group string) []transport.Rule {
	if p := f.groups.Peek(group).plan; p != nil {
		return p.record.Rules
	}
	return nil
}

// Groups returns the groups that are in force, by the key under which the switch shows them.
func (f *Feature) Groups() map[pipeline.Key]transport.Group {
	all := map[pipeline.Key]transport.Group{}
	for id, g := range f.groups.All() {
		if g.IsUp() {
			all[groupKey(id)] = g.plan.record
		}
	}
	return all
}
