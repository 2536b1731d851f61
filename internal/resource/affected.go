package resource

import (
	"cmp"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// Affected returns the ports of stored that are among applied, and those that only use something among applied. It
// leaves out the ports that cannot come up: disabled or unbound ones, and their subports.
func Affected(stored natskv.Resources, applied []natskv.Ref) (named, users []string) {
	refs := map[natskv.Ref]bool{}
	for _, ref := range applied {
		refs[ref] = true
	}
	has := func(kind natskv.Kind, id string) bool { return refs[natskv.Ref{Kind: kind, ID: id}] }

	networkPolicy := map[string]string{}
	for _, n := range stored.Networks {
		networkPolicy[n.ID] = n.QoSPolicy
	}
	ports := map[string]natskv.Port{}
	for _, p := range stored.Ports {
		ports[p.ID] = p
	}
	trunks := map[string]natskv.Trunk{}
	for _, t := range stored.Trunks {
		trunks[t.Port] = t
		for _, s := range t.Subports {
			trunks[s.Port] = t
		}
	}

	routed, floated := map[string]bool{}, map[string]bool{}
	for _, r := range stored.Routers {
		for _, network := range r.Networks {
			routed[network] = routed[network] || has(natskv.KindRouter, r.ID)
		}
	}
	for _, f := range stored.FloatingIPs {
		floated[f.Port] = floated[f.Port] || has(natskv.KindFloatingIP, f.ID)
	}

	for _, p := range stored.Ports {
		trunk := trunks[p.ID]
		carrier := ports[cmp.Or(trunk.Port, p.ID)]
		switch {
		case carrier.Host == "" || !IsOn(carrier.AdminUp) || !IsOn(p.AdminUp):
		case has(natskv.KindPort, p.ID):
			named = append(named, p.ID)
		case has(natskv.KindNetwork, p.Network), has(natskv.KindTrunk, trunk.ID), routed[p.Network], floated[p.ID],
			has(natskv.KindQoSPolicy, cmp.Or(p.QoSPolicy, networkPolicy[p.Network])),
			slices.ContainsFunc(p.SecurityGroups, func(id string) bool { return has(natskv.KindSecurityGroup, id) }):
			users = append(users, p.ID)
		}
	}
	return named, users
}

// IsOn reads one of natskv's flags, which are true unless they are set otherwise.
func IsOn(flag *bool) bool { return flag == nil || *flag }
