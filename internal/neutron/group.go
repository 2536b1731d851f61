package neutron

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

type groupWire struct {
	identity
	Stateful *bool                 `json:"stateful"`
	Rules    []versioned[ruleWire] `json:"rules"`
}

// group is a security group without its rules. They are objects of their own, since they are pushed alone.
type group struct {
	meta
	stateless bool
}

func decodeGroup(raw json.RawMessage) ([]object, error) {
	var w versioned[groupWire]
	if err := json.Unmarshal(raw, &w); err != nil {
		return nil, err
	}
	m, err := newMeta(resGroup, w.Name, w.Version, w.Data.identity)
	if err != nil {
		return nil, err
	}
	objects := []object{&group{meta: m, stateless: w.Data.Stateful != nil && !*w.Data.Stateful}}
	for i := range w.Data.Rules {
		r, err := newRule(&w.Data.Rules[i])
		if err != nil {
			return nil, err
		}
		objects = append(objects, r)
	}
	return objects, nil
}

func (g *group) queries(string) []query { return []query{{groupByID, g.id}} }

type ruleWire struct {
	identity
	Group              string              `json:"security_group_id"`
	Direction          transport.Direction `json:"direction"`
	Ethertype          string              `json:"ethertype"`
	Protocol           string              `json:"protocol"`
	Min                *int                `json:"port_range_min"`
	Max                *int                `json:"port_range_max"`
	RemotePrefix       string              `json:"remote_ip_prefix"`
	RemoteGroup        string              `json:"remote_group_id"`
	RemoteAddressGroup string              `json:"remote_address_group_id"`
}

type rule struct {
	meta
	group  string
	record transport.Rule
	// matchesNothing marks a rule for protocol 0. Neutron's agent matches that number literally, which no packet has once
	// the switch has skipped its extension headers, whereas a zero in the record would allow everything.
	matchesNothing bool
	// unmatchedPorts marks a rule whose port range is left out, because the switch cannot match its protocol's ports.
	unmatchedPorts bool
}

func newRule(w *versioned[ruleWire]) (*rule, error) {
	d := &w.Data
	m, err := newMeta(resRule, w.Name, w.Version, d.identity)
	if err != nil {
		return nil, err
	}
	if d.Group == "" || d.Direction == "" || d.Ethertype == "" {
		return nil, incomplete(&m, "security_group_id", "direction", "ethertype")
	}
	r := &rule{meta: m, group: d.Group, record: transport.Rule{ID: d.ID, Direction: d.Direction, IPv6: d.Ethertype == "IPv6"}}
	if d.Direction != transport.Ingress && d.Direction != transport.Egress {
		err = fmt.Errorf("direction %.40q is neither ingress nor egress", d.Direction)
	} else if d.Ethertype != "IPv4" && d.Ethertype != "IPv6" {
		err = fmt.Errorf("ethertype %.40q is neither IPv4 nor IPv6", d.Ethertype)
	} else if err = r.readService(d); err == nil {
		err = r.readRemote(d)
	}
	if err != nil {
		r.setProblem("rule %.40q: %v", d.ID, err)
	}
	return r, nil
}

func (r *rule) queries(string) []query { return []query{{groupByID, r.group}} }

func (r *rule) readService(d *ruleWire) error {
	if d.Protocol == "" || strings.EqualFold(d.Protocol, "any") {
		return nil
	}
	number, err := protocolNumber(d.Protocol)
	if err != nil {
		return err
	}
	if r.record.IPv6 && number == ipproto.ICMP {
		number = ipproto.ICMPv6
	}
	r.record.Protocol, r.matchesNothing = number, number == 0
	switch number {
	case ipproto.ICMP, ipproto.ICMPv6:
		if r.record.ICMPType, err = icmpField(d.Min); err == nil && d.Min != nil {
			r.record.ICMPCode, err = icmpField(d.Max)
		}
	case ipproto.TCP, ipproto.UDP, ipproto.SCTP:
		r.record.PortMin, r.record.PortMax, err = portRange(d.Min, d.Max)
	default:
		r.unmatchedPorts = d.Min != nil
	}
	return err
}

func icmpField(value *int) (field *uint8, err error) {
	switch {
	case value == nil:
	case *value < 0 || *value > math.MaxUint8:
		err = fmt.Errorf("%d is not an ICMP type or code", *value)
	default:
		field = new(uint8(*value))
	}
	return field, err
}

func portRange(first, last *int) (lo, hi uint16, err error) {
	if first == nil && last == nil {
		return 0, 0, nil
	}
	if first == nil || last == nil {
		return 0, 0, errors.New("its port range has only one end")
	}
	if *first < 0 || *last < 1 || *first > *last || *last > math.MaxUint16 {
		return 0, 0, fmt.Errorf("%d to %d is not a port range", *first, *last)
	}
	return uint16(*first), uint16(*last), nil
}

func (r *rule) readRemote(d *ruleWire) error {
	switch {
	case d.RemoteGroup != "":
		r.record.RemoteGroup = d.RemoteGroup
	case d.RemoteAddressGroup != "":
		r.record.RemoteAddressGroup = d.RemoteAddressGroup
	case d.RemotePrefix != "":
		prefix, err := parsePrefix(d.RemotePrefix)
		if err != nil {
			return err
		}
		if prefix.Addr().Is6() != r.record.IPv6 {
			return fmt.Errorf("%s is not an %s prefix", prefix, d.Ethertype)
		}
		if prefix.Bits() > 0 {
			r.record.RemotePrefix = prefix
		}
	}
	return nil
}

func protocolNumber(name string) (uint8, error) {
	if strings.EqualFold(name, "hopopt") {
		return 0, nil
	}
	n, ok := ipproto.Number(strings.ToLower(name))
	if !ok {
		return 0, fmt.Errorf("protocol %.40q is unknown; give its number instead", name)
	}
	return n, nil
}

type addressGroupWire struct {
	identity
	Addresses []versioned[struct {
		Address string `json:"address"`
	}] `json:"addresses"`
}

type addressGroup struct {
	meta
	members []transport.Record
}

func newAddressGroup(w *versioned[addressGroupWire]) (*addressGroup, error) {
	m, err := newMeta(resAddressGroup, w.Name, w.Version, w.Data.identity)
	if err != nil {
		return nil, err
	}
	g := &addressGroup{meta: m}
	for _, a := range w.Data.Addresses {
		prefix, err := parsePrefix(a.Data.Address)
		if err != nil {
			g.setProblem("addresses: %v", err)
			continue
		}
		g.members = append(g.members, transport.Member{Prefix: prefix})
	}
	return g, nil
}

func (g *addressGroup) queries(string) []query { return []query{{addressGroupByID, g.id}} }
