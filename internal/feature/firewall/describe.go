package firewall

import (
	"fmt"
	"net/netip"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Tables returns where one direction's firewall begins, where it looks for a rule, and where it judges.
func Tables(d transport.Direction) (start, rules, verdict pipeline.Table) {
	s := sideOf(d)
	return s.start, s.rules, s.verdict
}

// Opening is the first packet of a connection, as one direction's rules see it.
type Opening struct {
	Direction transport.Direction
	Remote    netip.Addr
	Protocol  uint8
	// Port is the destination port, and ICMPType the type of a message whose code is zero.
	Port     uint16
	ICMPType uint8
	// Set is the address set that has the remote address and is being consulted, or zero.
	Set pipeline.Key
}

// AllowedBy reports whether the flows of r match o. The switch tells only which group did.
func (o Opening) AllowedBy(r transport.Rule) bool {
	set, named := setOf(r)
	switch {
	case r.Direction != o.Direction, r.IPv6 != o.Remote.Is6(), named && set.key() != o.Set,
		r.RemotePrefix.IsValid() && !r.RemotePrefix.Contains(o.Remote):
		return false
	case r.Protocol == 0:
		return true
	}
	return r.Protocol == o.Protocol && (r.PortMax == 0 || r.PortMin <= o.Port && o.Port <= r.PortMax) &&
		(r.ICMPType == nil || *r.ICMPType == o.ICMPType) && (r.ICMPCode == nil || *r.ICMPCode == 0)
}

// DescribeRule returns a rule in words, such as "ingress IPv4 tcp 80-443 from group web".
func DescribeRule(r transport.Rule) string {
	family, way, remote := "IPv4", "from", "anywhere"
	if r.IPv6 {
		family = "IPv6"
	}
	if r.Direction == transport.Egress {
		way = "to"
	}
	switch {
	case r.RemoteGroup != "":
		remote = "group " + r.RemoteGroup
	case r.RemoteAddressGroup != "":
		remote = "address group " + r.RemoteAddressGroup
	case r.RemotePrefix.IsValid():
		remote = r.RemotePrefix.String()
	}
	service := describeProtocol(r.Protocol)
	if r.PortMax != 0 {
		service += fmt.Sprintf(" %d", r.PortMin)
	}
	if r.PortMax != r.PortMin {
		service += fmt.Sprintf("-%d", r.PortMax)
	}
	if r.ICMPType != nil {
		service += fmt.Sprintf(" type %d", *r.ICMPType)
	}
	if r.ICMPCode != nil {
		service += fmt.Sprintf(" code %d", *r.ICMPCode)
	}
	return fmt.Sprintf("%s %s %s %s %s", r.Direction, family, service, way, remote)
}

func describeProtocol(number uint8) string {
	switch number {
	case 0:
		return "any protocol"
	case ipproto.ICMP, ipproto.ICMPv6:
		return ipproto.Name(ipproto.ICMP)
	case ipproto.TCP, ipproto.UDP, ipproto.SCTP:
		return ipproto.Name(number)
	}
	return "protocol " + strconv.Itoa(int(number))
}

// DescribeSecurity returns in words what guards a port, or nothing if the port is not prepared.
func DescribeSecurity(p pipeline.Port) string {
	switch {
	case p.Key == 0:
		return ""
	case !p.Secured:
		return "port security is off"
	case !p.Filtered:
		return "anti-spoofing; the firewall is off on this host"
	case p.Stateless:
		return "anti-spoofing and a stateless firewall"
	}
	return "anti-spoofing and a stateful firewall"
}
