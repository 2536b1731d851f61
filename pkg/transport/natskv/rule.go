package natskv

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Rule allows one kind of packet. At most one of the Remote fields is set; with none, any address matches.
type Rule struct {
	// ID names the rule in messages. It is optional.
	ID        string              `json:"id,omitempty"`
	Direction transport.Direction `json:"direction"`
	// Ethertype is "IPv4" or "IPv6". If empty it follows RemoteIPPrefix or an IPv6-only Protocol, or else is IPv4.
	Ethertype string   `json:"ethertype,omitempty"`
	Protocol  Protocol `json:"protocol,omitempty"`
	// PortRangeMin and PortRangeMax bound the destination port; PortRangeMin alone is a single port. For ICMP they
	// are the type and the code.
	PortRangeMin       *int64 `json:"port_range_min,omitempty"`
	PortRangeMax       *int64 `json:"port_range_max,omitempty"`
	RemoteIPPrefix     Prefix `json:"remote_ip_prefix,omitzero"`
	RemoteGroup        string `json:"remote_group,omitempty"`
	RemoteAddressGroup string `json:"remote_address_group,omitempty"`
}

// Protocol is an IP protocol: a name such as "tcp", a number from 0 to 255, or "any". Empty means any.
type Protocol string

// UnmarshalJSON implements json.Unmarshaler, accepting a string or a number.
func (p *Protocol) UnmarshalJSON(data []byte) error {
	if _, err := strconv.Atoi(string(data)); err == nil {
		*p = Protocol(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(p))
}

// number returns the protocol's number. Zero means any, also where it is written as a number.
func (p Protocol) number() (n uint8, ok bool) {
	if p == "" || p == "any" {
		return 0, true
	}
	return ipproto.Number(string(p))
}

const (
	ethertypeIPv4 = "IPv4"
	ethertypeIPv6 = "IPv6"
)

func checkRule(c *schema.Checker, field string, r Rule) Rule {
	c.OptionalID(field+".id", r.ID)
	if r.Direction = lower(r.Direction); r.Direction != transport.Ingress && r.Direction != transport.Egress {
		c.Fail(field+".direction", "%.40q is not a direction; use ingress or egress", r.Direction)
	}
	r.Protocol = lower(r.Protocol)
	protocol, known := r.Protocol.number()
	if known {
		checkPortRange(c, field, r, protocol)
	} else {
		c.Fail(field+".protocol", "%.40q is not a protocol; use a name such as tcp, udp or icmp, or 0 to 255", r.Protocol)
	}
	c.OptionalID(field+".remote_group", r.RemoteGroup)
	c.OptionalID(field+".remote_address_group", r.RemoteAddressGroup)
	const oneRemote = "a rule takes only one of remote_ip_prefix, remote_group and remote_address_group"
	if r.RemoteAddressGroup != "" && (r.RemoteGroup != "" || r.RemoteIPPrefix.IsValid()) {
		c.Fail(field+".remote_address_group", oneRemote)
	} else if r.RemoteGroup != "" && r.RemoteIPPrefix.IsValid() {
		c.Fail(field+".remote_group", oneRemote)
	}
	if r.RemoteIPPrefix != (Prefix{}) {
		r.RemoteIPPrefix = prefixCheck(c)(field+".remote_ip_prefix", r.RemoteIPPrefix)
	}
	r.Ethertype = checkEthertype(c, field, r, protocol)
	return r
}

func checkEthertype(c *schema.Checker, field string, r Rule, protocol uint8) string {
	onlyIPv6 := slices.Contains([]uint8{43, 44, ipproto.ICMPv6, 59, 60}, protocol)
	remote := r.RemoteIPPrefix.Addr()
	ethertype := ethertypeIPv4
	switch given := lower(r.Ethertype); {
	case given == "ipv6", given == "" && (remote.Is6() || onlyIPv6 && !remote.IsValid()):
		ethertype = ethertypeIPv6
	case given != "" && given != "ipv4":
		c.Fail(field+".ethertype", "%.40q is not an ethertype; use IPv4 or IPv6", r.Ethertype)
		return r.Ethertype
	}
	if remote.IsValid() && remote.Is6() != (ethertype == ethertypeIPv6) {
		c.Fail(field+".remote_ip_prefix", "%s does not fit ethertype %s", r.RemoteIPPrefix, ethertype)
	}
	if onlyIPv6 && ethertype == ethertypeIPv4 {
		c.Fail(field+".protocol", "%s exists only on IPv6", r.Protocol)
	}
	return ethertype
}

func checkPortRange(c *schema.Checker, field string, r Rule, protocol uint8) {
	minField, maxField := field+".port_range_min", field+".port_range_max"
	if r.PortRangeMin == nil {
		if r.PortRangeMax != nil {
			c.Fail(maxField, "needs port_range_min")
		}
		return
	}
	switch protocol {
	case ipproto.ICMP, ipproto.ICMPv6:
		c.Between(minField, *r.PortRangeMin, 0, math.MaxUint8)
		if r.PortRangeMax != nil {
			c.Between(maxField, *r.PortRangeMax, 0, math.MaxUint8)
		}
	case ipproto.TCP, ipproto.UDP, ipproto.SCTP:
		c.Between(minField, *r.PortRangeMin, 1, math.MaxUint16)
		if r.PortRangeMax != nil {
			c.Between(maxField, *r.PortRangeMax, min(max(*r.PortRangeMin, 1), math.MaxUint16), math.MaxUint16)
		}
	default:
		c.Fail(minField, "needs protocol tcp, udp, sctp or icmp")
	}
}

func toRule(r Rule) transport.Rule {
	out := transport.Rule{
		ID: r.ID, Direction: r.Direction, IPv6: r.Ethertype == ethertypeIPv6,
		RemotePrefix: r.RemoteIPPrefix.Prefix, RemoteGroup: r.RemoteGroup, RemoteAddressGroup: r.RemoteAddressGroup,
	}
	out.Protocol, _ = r.Protocol.number() // Validation has refused an unknown one.
	if out.Protocol == ipproto.ICMP && out.IPv6 {
		out.Protocol = ipproto.ICMPv6
	}
	switch {
	case r.PortRangeMin == nil:
	case out.Protocol == ipproto.ICMP || out.Protocol == ipproto.ICMPv6:
		out.ICMPType = new(narrow[uint8](*r.PortRangeMin))
		if r.PortRangeMax != nil {
			out.ICMPCode = new(narrow[uint8](*r.PortRangeMax))
		}
	case r.PortRangeMax == nil:
		out.PortMin, out.PortMax = narrow[uint16](*r.PortRangeMin), narrow[uint16](*r.PortRangeMin)
	default:
		out.PortMin, out.PortMax = narrow[uint16](*r.PortRangeMin), narrow[uint16](*r.PortRangeMax)
	}
	return out
}

func ruleRow(r Rule) []string {
	ports, remote := cmp.Or(cell.Optional(r.PortRangeMin), "any"), "any"
	protocol, _ := r.Protocol.number() // Validation has refused an unknown one.
	switch last := cell.Optional(r.PortRangeMax); {
	case r.PortRangeMin == nil:
	case protocol == ipproto.ICMP || protocol == ipproto.ICMPv6:
		ports = "type " + ports + " code " + cmp.Or(last, "any")
	case last != "" && last != ports:
		ports += "-" + last
	}
	switch {
	case r.RemoteIPPrefix.IsValid():
		remote = r.RemoteIPPrefix.String()
	case r.RemoteGroup != "":
		remote = "group " + r.RemoteGroup
	case r.RemoteAddressGroup != "":
		remote = "address group " + r.RemoteAddressGroup
	}
	return []string{string(r.Direction), r.Ethertype, cmp.Or(string(r.Protocol), "any"), ports, remote}
}

func ruleShape() shape.Def {
	names := shape.Enum("any", "icmpv6")
	for n := range math.MaxUint8 + 1 {
		if name := ipproto.Name(uint8(n)); name != strconv.Itoa(n) {
			names.Enum = append(names.Enum, name)
		}
	}
	number := shape.Range(0, math.MaxUint8)
	number.Type = "integer"
	digits := shape.Schema{Type: "string", Pattern: "^(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])$"}
	return shape.Of[Rule]("rule", "Allows one kind of packet. At most one remote_ field is set.", shape.Fields{
		"direction":      shape.Enum(transport.Ingress, transport.Egress),
		"ethertype":      shape.Enum(ethertypeIPv4, ethertypeIPv6),
		"protocol":       {AnyOf: []shape.Schema{names, number, digits}},
		"port_range_min": shape.Range(0, math.MaxUint16).Described("The first destination port, or the ICMP type."),
		"port_range_max": shape.Range(0, math.MaxUint16).Described("The last destination port, or the ICMP code."),
	},
		shape.Schema{If: shape.Has("port_range_max"), Then: shape.Has("port_range_min")},
		shape.Schema{If: shape.Has("port_range_min"), Then: shape.Has("protocol")},
		shape.Schema{Not: shape.Has("remote_ip_prefix", "remote_group")},
		shape.Schema{Not: shape.Has("remote_ip_prefix", "remote_address_group")},
		shape.Schema{Not: shape.Has("remote_group", "remote_address_group")},
	)
}
