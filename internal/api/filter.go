package api

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// filter returns the part of v that q selects. placement has the ports, trunks and hosts that decide it, and v's
// routers and floating IPs.
func (q query) filter(v View, placement natskv.Resources) View {
	if q.Selector != "" {
		labelled := map[natskv.Ref]bool{}
		for _, ref := range slices.Concat(v.Select(q.selector).Refs(), placement.Select(q.selector).Refs()) {
			labelled[ref] = true
		}
		v = v.keep(func(ref natskv.Ref) bool { return labelled[ref] })
	}
	if q.On != "" || q.Network != "" {
		placed := q.placed(placement)
		v = v.keep(func(ref natskv.Ref) bool { return placed[ref] })
	}
	return v
}

// placed returns the ports on q's host and network, with their trunks, networks, hosts, agents, routers and
// floating IPs. The host or the network that q names alone is among them even if it has no port.
func (q query) placed(r natskv.Resources) map[natskv.Ref]bool {
	placed := map[natskv.Ref]bool{}
	meets := func(host, network string) bool {
		if !q.selects(host, network) {
			return false
		}
		for kind, id := range map[natskv.Kind]string{natskv.KindHost: host, KindAgent: host, natskv.KindNetwork: network} {
			placed[natskv.Ref{Kind: kind, ID: id}] = true
		}
		return true
	}
	if q.On == "" || q.Network == "" {
		meets(q.On, q.Network)
	}
	ports, trunks := map[string]natskv.Port{}, map[string]natskv.Trunk{}
	for _, p := range r.Ports {
		ports[p.ID] = p
	}
	for _, t := range r.Trunks {
		trunks[t.Port] = t
		for _, s := range t.Subports {
			trunks[s.Port] = t
		}
	}
	hostsOf := map[string][]string{}
	for _, p := range r.Ports {
		trunk := trunks[p.ID]
		carrier := ports[cmp.Or(trunk.Port, p.ID)]
		hostsOf[p.ID] = []string{carrier.Host, cmp.Or(carrier.MigratingTo, carrier.Host)}
		for _, host := range hostsOf[p.ID] {
			if meets(host, p.Network) {
				placed[natskv.Ref{Kind: natskv.KindPort, ID: p.ID}], placed[natskv.Ref{Kind: natskv.KindTrunk, ID: trunk.ID}] = true, true
			}
		}
	}
	for _, h := range r.Hosts {
		for _, network := range h.Networks {
			meets(h.ID, network)
		}
	}
	for _, f := range r.FloatingIPs {
		placed[natskv.Ref{Kind: natskv.KindFloatingIP, ID: f.ID}] = q.selectsAny(hostsOf[f.Port], f.Network, ports[f.Port].Network)
	}
	for _, router := range r.Routers {
		placed[natskv.Ref{Kind: natskv.KindRouter, ID: router.ID}] = q.selectsRouter(router, placed)
	}
	return placed
}

func (q query) selects(host, network string) bool {
	return host == cmp.Or(q.On, host) && network == cmp.Or(q.Network, network)
}

func (q query) selectsAny(hosts []string, networks ...string) bool {
	return (q.On == "" || slices.Contains(hosts, q.On)) && (q.Network == "" || slices.Contains(networks, q.Network))
}

// selectsRouter takes a router to be on its gateway hosts, and wherever one of its own networks is.
func (q query) selectsRouter(r natskv.Router, placed map[natskv.Ref]bool) bool {
	if e := r.External; e != nil && q.selectsAny(e.Hosts, append(slices.Clip(r.Networks), e.Network)...) {
		return true
	}
	return slices.ContainsFunc(r.Networks, func(id string) bool { return placed[natskv.Ref{Kind: natskv.KindNetwork, ID: id}] })
}

// keep returns the part of v that passes. A port's state goes with its port. What is unreadable stays, since it might pass.
func (v View) keep(passes func(natskv.Ref) bool) View {
	v.Resources = v.Filter(func(ref natskv.Ref, _ natskv.Metadata) bool { return passes(ref) })
	v.PortStates = slices.DeleteFunc(slices.Clone(v.PortStates), func(s natskv.PortState) bool {
		return !passes(natskv.Ref{Kind: natskv.KindPort, ID: s.ID})
	})
	v.Agents = slices.DeleteFunc(slices.Clone(v.Agents), func(a natskv.Agent) bool { return !passes(natskv.Ref{Kind: KindAgent, ID: a.Host}) })
	v.Tunnels = slices.DeleteFunc(slices.Clone(v.Tunnels), func(t natskv.Tunnel) bool { return !passes(tunnelRef(t)) })
	return v
}

// Since returns the part of v that is new or different, and names what only the earlier view has.
func (v View) Since(earlier View) (changed View, gone []natskv.Ref, err error) {
	now, errNow := v.digests()
	then, errThen := earlier.digests()
	for ref := range then {
		if _, stays := now[ref]; !stays {
			gone = append(gone, ref)
		}
	}
	slices.SortFunc(gone, func(a, b natskv.Ref) int { return cmp.Compare(a.String(), b.String()) })
	return v.keep(func(ref natskv.Ref) bool { return now[ref] != then[ref] }), gone, errors.Join(errNow, errThen)
}

// digests returns a text for each resource, agent and tunnel that changes with it.
func (v View) digests() (map[natskv.Ref]string, error) {
	fields, err := resource.FieldsOf(v.Resources)
	all := map[natskv.Ref]string{}
	for ref, f := range fields {
		all[ref] = fmt.Sprintf("%s", f)
	}
	for _, s := range v.PortStates {
		all[natskv.Ref{Kind: natskv.KindPort, ID: s.ID}] += fmt.Sprint(s, s.Host, s.Plugged, s.Revision, s.Migration)
	}
	for _, a := range v.Agents {
		a.LastSeen = time.Time{}
		all[natskv.Ref{Kind: KindAgent, ID: a.Host}] = fmt.Sprint(a)
	}
	for _, t := range v.Tunnels {
		all[tunnelRef(t)] = fmt.Sprint(t)
	}
	return all, err
}
