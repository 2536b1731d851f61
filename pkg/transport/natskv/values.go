package natskv

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Prefix is an address range. In text, a bare address is the range that holds it alone.
type Prefix struct {
	netip.Prefix
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Prefix) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	if addr, err := netip.ParseAddr(s); err == nil && addr.Zone() == "" {
		p.Prefix = netip.PrefixFrom(addr, addr.BitLen())
		return nil
	}
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return fmt.Errorf("%.60q is not an address or a prefix such as 10.0.0.0/24", s)
	}
	p.Prefix = prefix
	return nil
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

const (
	protoICMP   = 1
	protoTCP    = 6
	protoUDP    = 17
	protoICMPv6 = 58
	protoSCTP   = 132
)

// number returns the protocol's number, or zero for any. The names are those that Neutron accepts.
func (p Protocol) number() (n uint8, ok bool) {
	n, ok = map[Protocol]uint8{
		"": 0, "any": 0, "ip": 0, "icmp": protoICMP, "igmp": 2, "ipip": 4, "tcp": protoTCP, "egp": 8, "udp": protoUDP,
		"dccp": 33, "ipv6-encap": 41, "ipv6-route": 43, "ipv6-frag": 44, "rsvp": 46, "gre": 47, "esp": 50, "ah": 51,
		"ipv6-icmp": protoICMPv6, "icmpv6": protoICMPv6, "ipv6-nonxt": 59, "ipv6-opts": 60, "ospf": 89, "vrrp": 112,
		"pgm": 113, "sctp": protoSCTP, "udplite": 136,
	}[p]
	if ok {
		return n, true
	}
	parsed, err := strconv.ParseUint(string(p), 10, 8)
	return uint8(parsed), err == nil
}

// printable returns a name as it is if it is safe, and otherwise quoted and cut short.
func printable(name string) string {
	if isHostName(name) {
		return name
	}
	return fmt.Sprintf("%.64q", name)
}

const (
	maxIDLength       = 128
	maxHostNameLength = 253
)

// isID reports whether s can stand as one token of a key.
func isID(s string) bool {
	return len(s) <= maxIDLength && isHostName(s) && !strings.Contains(s, ".")
}

// isHostName reports whether s is made of letters, digits, '-', '_' and '.'.
func isHostName(s string) bool {
	for _, c := range []byte(s) {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !letter && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.' {
			return false
		}
	}
	return s != "" && len(s) <= maxHostNameLength
}
