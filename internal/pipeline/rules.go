package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"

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
// Members are outside the conjunction. A member's flow runs the rules with its set's key in regSet, so it is the
// same however many rules, groups and networks name the set.
const (
	profileClause = 1
	ruleClause    = 2
)

// AddressSet is the members of a group, as the rules of one direction consult them.
type AddressSet struct {
	Scope     transport.Scope
	Direction transport.Direction
}

// Key returns the value of regSet while the set is consulted.
func (a AddressSet) Key() Key { return KeyOf(a.Scope.Kind.String(), a.Scope.ID) }

// SetOf returns the address set that a rule names, if any.
func SetOf(r transport.Rule) (AddressSet, bool) {
	switch {
	case r.RemoteGroup != "":
		return AddressSet{transport.Scope{Kind: transport.MembersScope, ID: r.RemoteGroup}, r.Direction}, true
	case r.RemoteAddressGroup != "":
		return AddressSet{transport.Scope{Kind: transport.AddressGroupScope, ID: r.RemoteAddressGroup}, r.Direction}, true
	}
	return AddressSet{}, false
}

// Member returns the one flow of an address in a set.
func Member(set AddressSet, m transport.Member) []flows.Flow {
	if !m.Prefix.IsValid() {
		return nil
	}
	s, f := sideOf(set.Direction), familyOf(m.Prefix.Addr())
	match := packet{set.Key().in(regSet), f.is(), flows.InPrefix(s.remote(f), m.Prefix)}
	if !m.MAC.IsZero() {
		match = match.and(flows.EqBytes(s.remoteMAC, m.MAC[:]))
	}
	return []flows.Flow{s.members.flow(prioNormal, match...).Do(s.rules.run())}
}

// Profile returns the flows shared by all ports that are in exactly the groups with these conjunction ids, whose
// rules name sets.
func Profile(key Key, groups []uint32, sets []AddressSet) ([]flows.Flow, error) {
	var all []flows.Flow
	for _, direction := range []transport.Direction{transport.Egress, transport.Ingress} {
		s := sideOf(direction)
		var keys []Key
		for _, set := range sets {
			if set.Direction == direction {
				keys = append(keys, set.Key())
			}
		}
		slices.Sort(keys)
		if keys = slices.Compact(keys); len(keys) > MaxSets {
			return nil, fmt.Errorf("its %s rules name %d remote groups, and the limit is %d", direction, len(keys), MaxSets)
		}
		steps := []flows.Action{flagAllowed.lower(), flows.Load(regSet, 0), s.rules.run()}
		for _, k := range keys {
			steps = append(steps, k.load(regSet), s.members.run())
		}
		all = append(all, s.profile.flow(prioNormal, key.in(regProfile)).Do(append(steps, s.verdict.next())...))
		for _, id := range groups {
			all = append(all, s.rules.flow(prioNormal, key.in(regProfile)).Also(flows.Conjunction(id, profileClause, 2)))
		}
	}
	return all, nil
}

// Group returns the flows of a group's rules under its conjunction id.
func Group(id uint32, rules []transport.Rule) ([]flows.Flow, error) {
	var all []flows.Flow
	for _, t := range []Table{EgressRules, IngressRules} {
		all = append(all, t.flow(prioHigh, flows.Eq(flows.ConjID, uint64(id))).Do(flagAllowed.raise()))
	}
	for i, r := range rules {
		packets, err := compile(r)
		if err != nil {
			return nil, fmt.Errorf("rule %s: %w", cmp.Or(r.ID, fmt.Sprint(i+1)), err)
		}
		for _, p := range packets {
			all = append(all, sideOf(r.Direction).rules.flow(prioNormal, p...).Also(flows.Conjunction(id, ruleClause, 2)))
		}
	}
	return all, nil
}

// compile returns the packets that a rule allows.
func compile(r transport.Rule) ([]packet, error) {
	f := ipv4()
	if r.IPv6 {
		f = ipv6()
	}
	base := packet{f.is()}
	set, named := SetOf(r)
	switch {
	case r.Direction != transport.Ingress && r.Direction != transport.Egress:
		return nil, fmt.Errorf("unknown direction %q", r.Direction)
	case r.RemotePrefix.IsValid() && r.RemotePrefix.Addr().Is4() == r.IPv6:
		return nil, fmt.Errorf("prefix %s is not of the rule's ethertype", r.RemotePrefix)
	case r.RemotePrefix.IsValid():
		base = base.and(flows.InPrefix(sideOf(r.Direction).remote(f), r.RemotePrefix))
	}
	if named {
		base = base.and(set.Key().in(regSet))
	}
	services, err := servicesOf(r, f)
	if err != nil || r.Protocol == 0 {
		return []packet{base}, err
	}
	protocol := base.and(flows.Eq(flows.IPProto, uint64(r.Protocol)))
	var all []packet
	for _, service := range services {
		all = append(all, protocol.and(service...))
	}
	// Later fragments have no ports, and in IPv6 no protocol. They are useless without the first, which is judged.
	later := flows.Masked(flows.IPFrag, fragment|laterFragment, fragment|laterFragment)
	if r.IPv6 {
		all = append(all, base.and(later))
	} else if r.PortMax != 0 || r.ICMPType != nil || r.ICMPCode != nil {
		all = append(all, protocol.and(later))
	}
	return all, nil
}

// servicesOf returns the alternatives that a rule allows within its protocol.
func servicesOf(r transport.Rule, f family) ([]packet, error) {
	if r.PortMin != 0 || r.PortMax != 0 {
		field, ok := map[uint8]flows.Field{protoTCP: flows.TCPDst, protoUDP: flows.UDPDst, protoSCTP: flows.SCTPDst}[r.Protocol]
		switch {
		case !ok:
			return nil, fmt.Errorf("the switch cannot match ports of IP protocol %d", r.Protocol)
		case r.PortMin > r.PortMax:
			return nil, fmt.Errorf("port range %d to %d is empty", r.PortMin, r.PortMax)
		}
		return portRange(field, uint(r.PortMin), uint(r.PortMax)), nil
	}
	var icmp packet
	if r.ICMPType != nil {
		icmp = icmp.and(flows.Eq(f.icmpType, uint64(*r.ICMPType)))
	}
	if r.ICMPCode != nil {
		icmp = icmp.and(flows.Eq(f.icmpCode, uint64(*r.ICMPCode)))
	}
	if icmp != nil && r.Protocol != f.icmp {
		return nil, errors.New("an ICMP type or code needs the ICMP protocol of the rule's ethertype")
	}
	return []packet{icmp}, nil
}

// portRange covers low to high with the fewest aligned blocks.
func portRange(field flows.Field, low, high uint) []packet {
	var all []packet
	for low <= high {
		size := uint(1) << min(bits.TrailingZeros(low), bits.Len(high-low+1)-1)
		all = append(all, packet{flows.Masked(field, uint64(low), uint64(0x10000-size))})
		low += size
	}
	return all
}
