// Package ipproto names IP protocols as Neutron does.
//
// What protocol 0 means in a rule is for the caller to say: on NATS it is any protocol, and under Neutron it matches
// no packet. So are the words that only one of them has, such as "any" and "hopopt".
package ipproto

import "strconv"

// The protocols that the agent treats specially.
const (
	ICMP   = 1
	IGMP   = 2
	TCP    = 6
	UDP    = 17
	ICMPv6 = 58
	VRRP   = 112
	SCTP   = 132
)

// names is indexed by protocol number.
var names = [256]string{
	0: "ip", ICMP: "icmp", IGMP: "igmp", 4: "ipip", TCP: "tcp", 8: "egp", UDP: "udp", 33: "dccp", 41: "ipv6-encap",
	43: "ipv6-route", 44: "ipv6-frag", 46: "rsvp", 47: "gre", 50: "esp", 51: "ah", ICMPv6: "ipv6-icmp",
	59: "ipv6-nonxt", 60: "ipv6-opts", 89: "ospf", VRRP: "vrrp", 113: "pgm", SCTP: "sctp", 136: "udplite",
}

// Number returns the protocol that text gives by its lower-case name, or as a decimal number from 0 to 255.
func Number(text string) (number uint8, ok bool) {
	if text == "icmpv6" { // Neutron's older name for ipv6-icmp.
		return ICMPv6, true
	}
	for n, name := range &names {
		if name != "" && name == text {
			return uint8(n), true
		}
	}
	n, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, false
	}
	return uint8(n), true
}

// Name returns the protocol's name, or its number in decimal if it has none.
func Name(number uint8) string {
	if name := names[number]; name != "" {
		return name
	}
	return strconv.Itoa(int(number))
}
