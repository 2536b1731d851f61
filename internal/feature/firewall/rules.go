package firewall

import (
	"errors"
	"fmt"
	"math/bits"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Every flow of a rule matches its group's key, so groups share nothing and need no numbers. A range of ports takes up
// to 30 flows. Where that would be multiplied by many remotes, the range is a conjunction of two clauses: one of its
// blocks of ports, and one of its remotes.
const portClause, remoteClause, clauses = 1, 2, 2

// rule is a transport.Rule as a comparable value.
type rule struct {
	service
	remote
}

// service is the kind of packet that a rule allows.
type service struct {
	protocol
	portMin, portMax   uint16
	icmpType, icmpCode optional
}

// protocol is a service without its ports. Its number is zero for any.
type protocol struct {
	egress, ipv6 bool
	number       uint8
}

type optional struct {
	value uint8
	set   bool
}

func optionalOf(value *uint8) optional {
	if value == nil {
		return optional{}
	}
	return optional{*value, true}
}

func (o optional) pointer() *uint8 {
	if !o.set {
		return nil
	}
	return &o.value
}

// remote is the other end that a rule allows. The zero value is any.
type remote struct {
	prefix netip.Prefix
	set    transport.Scope
}

// ruleOf checks a rule.
func ruleOf(r transport.Rule) (rule, error) {
	s := service{
		protocol{r.Direction == transport.Egress, r.IPv6, r.Protocol}, r.PortMin, r.PortMax, optionalOf(r.ICMPType), optionalOf(r.ICMPCode),
	}
	_, hasPorts := s.portField()
	switch ported := r.PortMin != 0 || r.PortMax != 0; {
	case r.Direction != transport.Ingress && r.Direction != transport.Egress:
		return rule{}, fmt.Errorf("unknown direction %q", r.Direction)
	case r.RemotePrefix.IsValid() && r.RemotePrefix.Addr().Is4() == r.IPv6:
		return rule{}, fmt.Errorf("prefix %s is not of the rule's ethertype", r.RemotePrefix)
	case ported && !hasPorts:
		return rule{}, fmt.Errorf("the switch cannot match ports of IP protocol %d", r.Protocol)
	case r.PortMin > r.PortMax:
		return rule{}, fmt.Errorf("port range %d to %d is empty", r.PortMin, r.PortMax)
	case ported:
		s.icmpType, s.icmpCode = optional{}, optional{}
	case (s.icmpType.set || s.icmpCode.set) && r.Protocol != s.family().ICMP:
		return rule{}, errors.New("an ICMP type or code needs the ICMP protocol of the rule's ethertype")
	}
	set, _ := setOf(r)
	result := rule{s, remote{set: set.scope}}
	if r.RemotePrefix.Bits() > 0 {
		result.prefix = r.RemotePrefix.Masked()
	}
	return result, nil
}

func (r rule) String() string {
	described := transport.Rule{
		Direction: r.side().direction, IPv6: r.ipv6, Protocol: r.number, PortMin: r.portMin, PortMax: r.portMax,
		ICMPType: r.icmpType.pointer(), ICMPCode: r.icmpCode.pointer(), RemotePrefix: r.prefix,
	}
	if r.set.Kind == transport.MembersScope {
		described.RemoteGroup = r.set.ID
	} else {
		described.RemoteAddressGroup = r.set.ID
	}
	return DescribeRule(described)
}

func (r rule) addressSet() addressSet { return addressSet{r.set, r.side().direction} }

func (p protocol) side() side {
	if p.egress {
		return sideOf(transport.Egress)
	}
	return sideOf(transport.Ingress)
}

func (p protocol) family() match.Family {
	if p.ipv6 {
		return match.IPv6()
	}
	return match.IPv4()
}

func (p protocol) portField() (flows.Field, bool) {
	switch p.number {
	case ipproto.TCP:
		return flows.TCPDst, true
	case ipproto.UDP:
		return flows.UDPDst, true
	}
	return flows.SCTPDst, p.number == ipproto.SCTP
}

func (p protocol) is() flows.Match {
	if p.number == 0 {
		return pipeline.Always()
	}
	return flows.Eq(flows.IPProto, uint64(p.number))
}

// block is the ports that equal first in the bits of mask.
type block struct{ first, mask uint16 }

// blocks covers the service's ports with the fewest aligned blocks.
func (s service) blocks() []block {
	if s.portMax == 0 {
		return []block{{}}
	}
	var all []block
	for low, high := uint(s.portMin), uint(s.portMax); low <= high; {
		size := uint(1) << min(bits.TrailingZeros(low), bits.Len(high-low+1)-1)
		all = append(all, block{uint16(low), uint16(0x10000 - size)})
		low += size
	}
	return all
}

// packets returns the alternatives that the service allows among the packets of base.
func (s service) packets(base match.Packet) []match.Packet {
	base = base.And(s.is())
	if s.icmpType.set {
		base = base.And(flows.Eq(s.family().ICMPType, uint64(s.icmpType.value)))
	}
	if s.icmpCode.set {
		base = base.And(flows.Eq(s.family().ICMPCode, uint64(s.icmpCode.value)))
	}
	var all []match.Packet
	field, _ := s.portField()
	for _, b := range s.blocks() {
		all = append(all, base.And(flows.Masked(field, uint64(b.first), uint64(b.mask))))
	}
	return all
}

// conjunction is unique among a group's services of one protocol, which every flow of the conjunction matches.
func (s service) conjunction() uint32 { return uint32(s.portMin)<<16 | uint32(s.portMax) }

// needsFragmentFlow reports whether later fragments miss the service's flows: they have no ports, and in IPv6 no
// protocol. They are useless without the first fragment, which is judged.
func (s service) needsFragmentFlow() bool {
	return s.number != 0 && (s.ipv6 || s.portMax != 0 || s.icmpType.set || s.icmpCode.set)
}

// serviceFlows returns the part of a conjunction that all its rules share.
func serviceFlows(group pipeline.Key, s service) []flows.Flow {
	table, base := s.side().rules, match.Packet{group.In(pipeline.RegGroup), s.family().Is()}
	all := []flows.Flow{
		table.Flow(pipeline.Normal+1, base.And(s.is(), flows.Eq(flows.ConjID, uint64(s.conjunction())))...).Do(pipeline.Allowed.Raise()),
	}
	for _, p := range s.packets(base) {
		all = append(all, table.Flow(pipeline.Normal, p...).Also(flows.Conjunction(s.conjunction(), portClause, clauses)))
	}
	return all
}

// ruleFlows returns the flows of one rule of a group. If it is conjoined, they work only along with serviceFlows.
func ruleFlows(group pipeline.Key, r plannedRule) []flows.Flow {
	s, f := r.side(), r.family()
	base := match.Packet{group.In(pipeline.RegGroup), f.Is()}
	if r.prefix.IsValid() {
		base = base.And(flows.InPrefix(s.remote(f), r.prefix))
	}
	if r.set.Kind != 0 {
		base = base.And(r.addressSet().key().In(pipeline.RegSet))
	}
	var (
		all     []flows.Flow
		allowed []match.Packet
	)
	if r.conjoined {
		all = append(all, s.rules.Flow(pipeline.Normal, base.And(r.is())...).Also(flows.Conjunction(r.conjunction(), remoteClause, clauses)))
	} else {
		allowed = r.packets(base)
	}
	if r.needsFragmentFlow() {
		if !r.ipv6 {
			base = base.And(r.is())
		}
		allowed = append(allowed, base.And(match.LaterFragment()))
	}
	return append(all, s.rules.Each(pipeline.High, allowed, pipeline.Always(), pipeline.Allowed.Raise())...)
}
