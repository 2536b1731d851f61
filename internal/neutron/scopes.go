package neutron

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// scopeRecords returns the records of v that belong to no one port, and sets v.ports if the scope has such an answer.
func (m *model) scopeRecords(v *view) []transport.Record {
	id := v.scope.ID
	switch v.scope.Kind {
	case transport.HostScope:
		// Bindings are hints, so the peers need not wait for the server to list this host's ports.
		v.ports = m.read(v, query{kind: portsOfHost})
		return append(m.hostPeers(v), m.routerMACs(v)...)
	case transport.PortScope:
		return m.portRecords(v)
	case transport.NetworkScope:
		return m.networkRecords(v)
	case transport.EndpointsScope:
		return m.endpointRecords(v)
	case transport.GroupScope:
		return m.groupRecords(m.require(v, query{groupByID, id}))
	case transport.MembersScope:
		v.ports = m.require(v, query{portsOfGroup, id})
	case transport.AddressGroupScope:
		if g, ok := first[*addressGroup](m.require(v, query{addressGroupByID, id})); ok {
			return g.members
		}
	case transport.QoSScope:
		if p, ok := first[*policy](m.require(v, query{policyByID, id})); ok {
			return []transport.Record{p.record}
		}
	case transport.TrunkScope:
		if m.trunks {
			return m.trunkRecords(v)
		}
	}
	return nil
}

// recordsOfPort returns the records that one port of v.ports contributes.
func (m *model) recordsOfPort(v *view, p *port) []transport.Record {
	switch v.scope.Kind {
	case transport.HostScope:
		return []transport.Record{transport.Binding{Port: p.id}}
	case transport.EndpointsScope:
		return m.endpointsOf(v, p)
	default:
		return p.members()
	}
}

// first returns an object of type T from an answer that holds at most one.
func first[T object](a *answer) (T, bool) {
	for _, o := range a.objects {
		if t, ok := o.(T); ok {
			return t, true
		}
	}
	var none T
	return none, false
}

// all returns the objects of type T in an answer, ordered by id.
func all[T object](a *answer) []T {
	var ts []T
	for _, o := range a.objects {
		if t, ok := o.(T); ok {
			ts = append(ts, t)
		}
	}
	slices.SortFunc(ts, func(a, b T) int { return cmp.Compare(a.metadata().id, b.metadata().id) })
	return ts
}

func (m *model) portRecords(v *view) []transport.Record {
	p, ok := first[*port](m.require(v, query{portByID, v.scope.ID}))
	if !ok || !p.wirableOn(m.host) {
		return nil
	}
	// A port that is wirable anywhere would hide a wrong host name from the agent, which looks for ports it may wire.
	if !p.boundTo(m.host) && p.migratingTo != m.host && len(m.require(v, query{kind: portsOfHost}).objects) == 0 {
		return nil
	}
	bound, _ := p.levelOn(m.host)
	r := transport.Port{
		ID: p.id, Revision: p.revision, Network: p.network, MAC: p.mac, IPs: p.ips, AddressPairs: p.pairs,
		AdminUp: p.adminUp, Parent: m.parents[p.id], TxSteering: p.txSteering, Problem: cmp.Or(p.problem, bound.problem),
		PortSecurity:      p.secured(),
		Replicated:        p.isMigrating() || p.mayBeOnStandbyRouter() || m.hasMigratingParent(v, p),
		Pinned:            p.isInfrastructure(),
		DistributedRouter: m.dvr && p.owner == ownerDVR,
		DHCP:              m.dhcp && (strings.HasPrefix(p.owner, ownerCompute) || p.owner == ownerSubport),
	}
	if r.PortSecurity {
		r.Groups = p.groups
	}
	if r.PortSecurity && m.logs {
		r.Logs = m.logsOf(v, p)
	}
	// What follows can change with the network alone. The port's own copy serves until the network is known.
	r.Segment = bound.segment.Segment
	inherited := p.networkPolicy
	if n, ok := first[*network](m.read(v, query{networkByID, p.network})); ok {
		inherited = n.policy
		if bound.problem == "" {
			r.Segment = m.currentSegment(v, bound.segment, n)
		}
	}
	if m.qos {
		if r.QoSPolicy = p.policy; p.policy == "" && p.inheritsPolicy() {
			r.QoSPolicy = inherited
		}
	}
	return []transport.Record{r}
}

// currentSegment follows a live change of VLAN id, which the server announces by pushing the network but not its
// ports. It does not push the network when a segment is added, so a segment that n lacks causes one pull.
func (m *model) currentSegment(v *view, bound segment, n *network) transport.Segment {
	i := slices.IndexFunc(n.segments, func(s segment) bool { return s.uuid == bound.uuid })
	if i < 0 {
		if v.refetchedForSegment != bound.uuid {
			v.refetchedForSegment = bound.uuid
			m.cache.refetch(query{networkByID, n.id})
		}
		return bound.Segment
	}
	if s := n.segments[i]; s.revision >= bound.revision &&
		s.Type == transport.VLAN && bound.Type == transport.VLAN && s.PhysicalNetwork == bound.PhysicalNetwork {
		return s.Segment
	}
	return bound.Segment
}

// networkRecords names no QoS policy. Neutron exempts some ports from their network's, so each Port names its own.
func (m *model) networkRecords(v *view) []transport.Record {
	id := v.scope.ID
	var routers []*port
	if m.dvr {
		routers = all[*port](m.require(v, query{routersOfNetwork, id}))
	}
	var subnets []*subnet
	if m.dvr || m.dhcp {
		subnets = all[*subnet](m.require(v, query{subnetsOfNetwork, id}))
	}
	n, ok := first[*network](m.require(v, query{networkByID, id}))
	if !ok {
		return nil
	}
	r := transport.Network{ID: id, Revision: n.revision, MTU: n.mtu}
	if len(n.segments) > 0 {
		r.Segment = n.segments[0].Segment
	}
	for _, s := range subnets {
		if s.problem == "" {
			record := s.record
			record.RouterMAC = routerOf(s, routers)
			r.Subnets = append(r.Subnets, record)
		}
	}
	return []transport.Record{r}
}

func (m *model) groupRecords(a *answer) []transport.Record {
	g, ok := first[*group](a)
	if !ok {
		return nil
	}
	record := transport.Group{ID: g.id, Revision: g.revision, Stateless: g.stateless}
	for _, r := range all[*rule](a) {
		switch {
		case r.problem != "":
			record.Problem = cmp.Or(record.Problem, r.problem)
		case r.unmatchedPorts && m.likeIPTables: // Without its ports, the rule would open all the others.
		case !r.matchesNothing:
			record.Rules = append(record.Rules, r.record)
		}
	}
	return []transport.Record{record}
}
