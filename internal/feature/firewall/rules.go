package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Limits that keep every flow within one OpenFlow message, and a packet within the switch's 4,096 resubmits.
const (
	// MaxGroups is the most security groups in use on one host.
	MaxGroups = 4000
	// MaxSets is the most remote groups and address groups that one port's rules may name in one direction.
	MaxSets = 1000
)

// A group is a conjunction of two clauses, so flows grow with profiles plus rules plus members:
//
//	profile clause: the port's set of groups, its profile, includes the group
//	rule clause:    the packet is what one of the rules describes
//
// Members are outside the conjunction. A member's flow runs the rules with its set's key in RegSet, so it is the
// same however many rules, groups and networks name the set.
const (
	profileClause = 1
	ruleClause    = 2
)

// addressSet is the members of a group, as the rules of one direction consult them.
type addressSet struct {
	scope     transport.Scope
	direction transport.Direction
}

func (a addressSet) String() string { return a.scope.String() + " (" + string(a.direction) + ")" }

// key returns the value of RegSet while the set is consulted.
func (a addressSet) key() pipeline.Key { return pipeline.KeyOf(a.scope.Kind.String(), a.scope.ID) }

// setOf returns the address set that a rule names, if any.
func setOf(r transport.Rule) (addressSet, bool) {
	switch {
	case r.RemoteGroup != "":
		return addressSet{transport.Scope{Kind: transport.MembersScope, ID: r.RemoteGroup}, r.Direction}, true
	case r.RemoteAddressGroup != "":
		return addressSet{transport.Scope{Kind: transport.AddressGroupScope, ID: r.RemoteAddressGroup}, r.Direction}, true
	}
	return addressSet{}, false
}

// memberFlows returns the one flow of an address in a set.
func memberFlows(set addressSet, m transport.Member) []flows.Flow {
	if !m.Prefix.IsValid() {
		return nil
	}
	s, f := sideOf(set.direction), match.FamilyOf(m.Prefix.Addr())
	from := match.Packet{set.key().In(pipeline.RegSet), f.Is(), flows.InPrefix(s.remote(f), m.Prefix)}
	if !m.MAC.IsZero() {
		from = from.And(flows.EqBytes(s.remoteMAC, m.MAC[:]))
	}
	return []flows.Flow{s.members.Flow(pipeline.Normal, from...).Do(s.rules.Run())}
}

// profileFlows returns the flows shared by all ports that are in exactly the groups with these conjunction ids, whose
// rules name sets.
func profileFlows(key pipeline.Key, groups []uint32, sets []addressSet) ([]flows.Flow, error) {
	var all []flows.Flow
	for _, direction := range []transport.Direction{transport.Egress, transport.Ingress} {
		s := sideOf(direction)
		var keys []pipeline.Key
		for _, set := range sets {
			if set.direction == direction {
				keys = append(keys, set.key())
			}
		}
		slices.Sort(keys)
		if keys = slices.Compact(keys); len(keys) > MaxSets {
			return nil, fmt.Errorf("its %s rules name %d remote groups, and the limit is %d", direction, len(keys), MaxSets)
		}
		steps := []flows.Action{pipeline.Allowed.Lower(), flows.Load(pipeline.RegSet, 0), s.rules.Run()}
		for _, k := range keys {
			steps = append(steps, k.Load(pipeline.RegSet), s.members.Run())
		}
		all = append(all, s.profile.Flow(pipeline.Normal, key.In(pipeline.RegProfile)).Do(append(steps, s.verdict.Goto())...))
		for _, id := range groups {
			all = append(all, s.rules.Flow(pipeline.Normal, key.In(pipeline.RegProfile)).Also(flows.Conjunction(id, profileClause, 2)))
		}
	}
	return all, nil
}

// groupFlows returns the flows of a group's rules under its conjunction id.
func groupFlows(id uint32, rules []transport.Rule) ([]flows.Flow, error) {
	var all []flows.Flow
	for _, t := range []pipeline.Table{egressRules, ingressRules} {
		all = append(all, t.Flow(pipeline.High, flows.Eq(flows.ConjID, uint64(id))).Do(pipeline.Allowed.Raise()))
	}
	for i, r := range rules {
		packets, err := compile(r)
		if err != nil {
			return nil, fmt.Errorf("rule %s: %w", cmp.Or(r.ID, fmt.Sprint(i+1)), err)
		}
		for _, p := range packets {
			all = append(all, sideOf(r.Direction).rules.Flow(pipeline.Normal, p...).Also(flows.Conjunction(id, ruleClause, 2)))
		}
	}
	return all, nil
}

// compile returns the packets that a rule allows.
func compile(r transport.Rule) ([]match.Packet, error) {
	f := match.IPv4()
	if r.IPv6 {
		f = match.IPv6()
	}
	base := match.Packet{f.Is()}
	set, named := setOf(r)
	switch {
	case r.Direction != transport.Ingress && r.Direction != transport.Egress:
		return nil, fmt.Errorf("unknown direction %q", r.Direction)
	case r.RemotePrefix.IsValid() && r.RemotePrefix.Addr().Is4() == r.IPv6:
		return nil, fmt.Errorf("prefix %s is not of the rule's ethertype", r.RemotePrefix)
	case r.RemotePrefix.IsValid():
		base = base.And(flows.InPrefix(sideOf(r.Direction).remote(f), r.RemotePrefix))
	}
	if named {
		base = base.And(set.key().In(pipeline.RegSet))
	}
	services, err := servicesOf(r, f)
	if err != nil || r.Protocol == 0 {
		return []match.Packet{base}, err
	}
	protocol := base.And(flows.Eq(flows.IPProto, uint64(r.Protocol)))
	var all []match.Packet
	for _, service := range services {
		all = append(all, protocol.And(service...))
	}
	// Later fragments have no ports, and in IPv6 no protocol. They are useless without the first, which is judged.
	later := match.LaterFragment()
	if r.IPv6 {
		all = append(all, base.And(later))
	} else if r.PortMax != 0 || r.ICMPType != nil || r.ICMPCode != nil {
		all = append(all, protocol.And(later))
	}
	return all, nil
}

// servicesOf returns the alternatives that a rule allows within its protocol.
func servicesOf(r transport.Rule, f match.Family) ([]match.Packet, error) {
	if r.PortMin != 0 || r.PortMax != 0 {
		field, ok := map[uint8]flows.Field{ipproto.TCP: flows.TCPDst, ipproto.UDP: flows.UDPDst, ipproto.SCTP: flows.SCTPDst}[r.Protocol]
		switch {
		case !ok:
			return nil, fmt.Errorf("the switch cannot match ports of IP protocol %d", r.Protocol)
		case r.PortMin > r.PortMax:
			return nil, fmt.Errorf("port range %d to %d is empty", r.PortMin, r.PortMax)
		}
		return portRange(field, uint(r.PortMin), uint(r.PortMax)), nil
	}
	var icmp match.Packet
	if r.ICMPType != nil {
		icmp = icmp.And(flows.Eq(f.ICMPType, uint64(*r.ICMPType)))
	}
	if r.ICMPCode != nil {
		icmp = icmp.And(flows.Eq(f.ICMPCode, uint64(*r.ICMPCode)))
	}
	if icmp != nil && r.Protocol != f.ICMP {
		return nil, errors.New("an ICMP type or code needs the ICMP protocol of the rule's ethertype")
	}
	return []match.Packet{icmp}, nil
}

// portRange covers low to high with the fewest aligned blocks.
func portRange(field flows.Field, low, high uint) []match.Packet {
	var all []match.Packet
	for low <= high {
		size := uint(1) << min(bits.TrailingZeros(low), bits.Len(high-low+1)-1)
		all = append(all, match.Packet{flows.Masked(field, uint64(low), uint64(0x10000-size))})
		low += size
	}
	return all
}
