package pipeline

import (
	"fmt"
	"net/netip"
	"strconv"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Role is the job of a bridge, which gives its table numbers their meaning.
type Role uint8

// The roles. The zero value is a bridge that is not the agent's.
const (
	IntegrationRole Role = iota + 1
	TunnelRole
	PhysicalRole
)

// The names by which the switch shows regPort and regSet.
const (
	PortRegister = "xreg2"
	SetRegister  = "xreg4"
)

// WhyDropped says what it means that a packet met a flow without actions in t. It is empty for the tables that are
// only consulted, where that ends nothing.
func WhyDropped(role Role, t Table) string {
	if t == Entry {
		return "the bridge does not have the agent's flows"
	}
	return map[Role]map[Table]string{
		IntegrationRole: {
			Classify:       "the switch does not admit the port's frames",
			Source:         "anti-spoofing: the port may not use this source MAC",
			Unowned:        "anti-spoofing: the port may not use this source address",
			Owned:          "a port with port security may not act as a DHCP server or a router",
			Claims:         "anti-spoofing: the port may not announce this address",
			EgressState:    "connection tracking refuses it",
			EgressProfile:  "the sender's security groups are not on the switch",
			EgressVerdict:  "no egress rule allows it",
			Snooped:        "IGMP snooping has no way for it",
			Ingress:        "the receiver accepts no packet of this kind",
			IngressState:   "connection tracking refuses it",
			IngressProfile: "the receiver's security groups are not on the switch",
			IngressVerdict: "no ingress rule allows it",
			ToRouterUplink: "a distributed router's own traffic stays on this host",
			ToUplink:       "no port here has the destination MAC, and the network does not leave this host",
		},
		TunnelRole: {
			tunOut:  "the network has no tunnel yet",
			tunSend: "no port here has the destination MAC, and no other host is on the network",
		},
		PhysicalRole: {physOut: "the physical bridge does not carry the network yet"},
	}[role][t]
}

// FirewallTables returns where one direction's firewall begins, where it looks for a rule, and where it judges.
func FirewallTables(d transport.Direction) (start, rules, verdict Table) {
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
	Set Key
}

// AllowedBy reports whether the flows of r match o. The switch tells only which group did.
func (o Opening) AllowedBy(r transport.Rule) bool {
	set, named := SetOf(r)
	switch {
	case r.Direction != o.Direction, r.IPv6 != o.Remote.Is6(), named && set.Key() != o.Set,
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
	names := map[uint8]string{0: "any protocol", protoICMP: "icmp", protoTCP: "tcp", protoUDP: "udp", protoICMPv6: "icmp", protoSCTP: "sctp"}
	service, named := names[r.Protocol]
	if !named {
		service = "protocol " + strconv.Itoa(int(r.Protocol))
	}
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

// LinkLocal returns the IPv6 address that a port may use with mac without being given it.
func LinkLocal(mac transport.MAC) netip.Addr { return linkLocal(mac).Addr() }

// Traffic is what br-int's flows have counted for one port.
type Traffic struct {
	// Sent counts the frames that were admitted from the port, before any check.
	Sent uint64
	// Unowned counts those with one of its MACs but none of its IP addresses. Of these, little but DHCP passes.
	Unowned uint64
	// Addressed counts the unicast frames for its MAC, before its ingress rules.
	Addressed uint64
}

// TrafficOf adds up a port's counters among the flows of br-int.
func TrafficOf(p Port, at Plug, installed []flows.Installed) Traffic {
	var (
		t        Traffic
		mac, tag uint64
	)
	for _, b := range p.MAC {
		mac = mac<<8 | uint64(b)
	}
	if at.Tag != 0 {
		tag = 0x1000 | uint64(at.Tag)
	}
	for _, i := range installed {
		switch f, table := i.Flow, Table(i.Flow.Table()); {
		case !i.Own():
		case table == Classify && at.OFPort != 0 && f.Value(flows.InPort) == uint64(at.OFPort) && f.Value(flows.VLANVID) == tag:
			t.Sent += i.Packets
		case table == Source && f.Priority() == prioLow && Key(f.Value(regPort)) == p.Key:
			t.Unowned += i.Packets
		case table == Forward && f.Value(regVLAN) == uint64(p.VLAN) && f.Value(flows.EthDst) == mac:
			t.Addressed += i.Packets
		}
	}
	return t
}
