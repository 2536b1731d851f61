// Package natskv keeps a cloud's desired state and its status in two NATS JetStream key-value buckets.
//
// A control plane declares resources through a [Publisher]. Each host reads its share of them through a [Transport].
// Programs in other languages use the keys and JSON of docs/nats.md. The server must be NATS 2.12 or later.
package natskv

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Kind is a kind of resource, spelled as in keys.
type Kind string

// The kinds of resource.
const (
	KindAddressGroup  Kind = "address_group"
	KindQoSPolicy     Kind = "qos_policy"
	KindSecurityGroup Kind = "security_group"
	KindNetwork       Kind = "network"
	KindHost          Kind = "host"
	KindPort          Kind = "port"
	KindTrunk         Kind = "trunk"
)

// Kinds lists every kind, each after those that it can name.
func Kinds() []Kind {
	return []Kind{KindAddressGroup, KindQoSPolicy, KindSecurityGroup, KindNetwork, KindHost, KindPort, KindTrunk}
}

// Plural returns the name of the kind's list in Resources, such as "qos_policies".
func (k Kind) Plural() string {
	if k == KindQoSPolicy {
		return "qos_policies"
	}
	return string(k) + "s"
}

// Ref names one resource.
type Ref struct {
	Kind Kind   `json:"kind"`
	ID   string `json:"id"`
}

// String returns the reference as messages name it, such as "port web-1".
func (r Ref) String() string { return string(r.Kind) + " " + printable(r.ID) }

// Resources is a set of resources, as a resource file holds them.
type Resources struct {
	Networks       []Network       `json:"networks,omitempty"`
	AddressGroups  []AddressGroup  `json:"address_groups,omitempty"`
	SecurityGroups []SecurityGroup `json:"security_groups,omitempty"`
	QoSPolicies    []QoSPolicy     `json:"qos_policies,omitempty"`
	Hosts          []Host          `json:"hosts,omitempty"`
	Ports          []Port          `json:"ports,omitempty"`
	Trunks         []Trunk         `json:"trunks,omitempty"`
}

// Network is one broadcast domain.
type Network struct {
	ID   string                `json:"id"`
	Type transport.NetworkType `json:"type"`
	// PhysicalNetwork is required for vlan and flat networks.
	PhysicalNetwork string `json:"physical_network,omitempty"`
	// SegmentationID is the tunnel key or the VLAN id. Flat and local networks have none.
	SegmentationID int64 `json:"segmentation_id,omitempty"`
	MTU            int64 `json:"mtu,omitempty"`
	// QoSPolicy applies to the ports that name none.
	QoSPolicy string   `json:"qos_policy,omitempty"`
	Subnets   []Subnet `json:"subnets,omitempty"`
}

// Subnet is an address range of a Network.
type Subnet struct {
	CIDR    Prefix     `json:"cidr"`
	Gateway netip.Addr `json:"gateway,omitzero"`
	// DHCP is true if nil.
	DHCP   *bool        `json:"dhcp,omitempty"`
	DNS    []netip.Addr `json:"dns,omitempty"`
	Routes []Route      `json:"routes,omitempty"`
}

// Route is a static route that DHCP hands out.
type Route struct {
	Destination Prefix     `json:"destination"`
	NextHop     netip.Addr `json:"nexthop"`
}

// AddressGroup is a list of prefixes that rules can name.
type AddressGroup struct {
	ID        string   `json:"id"`
	Addresses []Prefix `json:"addresses,omitempty"`
}

// SecurityGroup is a list of what its ports are allowed.
type SecurityGroup struct {
	ID string `json:"id"`
	// Stateful is true if nil.
	Stateful *bool  `json:"stateful,omitempty"`
	Rules    []Rule `json:"rules,omitempty"`
}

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

// QoSPolicy limits and marks a port's traffic. Directions are seen from the VM. A zero rate is no limit, and a zero
// burst is the default.
type QoSPolicy struct {
	ID                  string `json:"id"`
	EgressKbps          int64  `json:"egress_kbps,omitempty"`
	EgressBurstKbits    int64  `json:"egress_burst_kbits,omitempty"`
	EgressPPS           int64  `json:"egress_pps,omitempty"`
	EgressBurstPackets  int64  `json:"egress_burst_packets,omitempty"`
	IngressKbps         int64  `json:"ingress_kbps,omitempty"`
	IngressBurstKbits   int64  `json:"ingress_burst_kbits,omitempty"`
	IngressPPS          int64  `json:"ingress_pps,omitempty"`
	IngressBurstPackets int64  `json:"ingress_burst_packets,omitempty"`
	// MinEgressKbps is the bandwidth that a port is guaranteed on a physical network.
	MinEgressKbps int64 `json:"min_egress_kbps,omitempty"`
	// DSCP marks egress IP packets. Nil leaves them as they are.
	DSCP *int64 `json:"dscp,omitempty"`
}

// Host is a tunnel peer that runs no agent, such as a Linux vxlan device. Hosts that run an agent need no Host.
type Host struct {
	ID       string     `json:"id"`
	TunnelIP netip.Addr `json:"tunnel_ip"`
	// Networks lists the networks that it takes part in, besides those of the ports bound to it.
	Networks []string `json:"networks,omitempty"`
}

// Port is a virtual NIC. Its ID is the external_ids:iface-id of its Interface.
type Port struct {
	ID      string `json:"id"`
	Network string `json:"network"`
	// Host is empty for a port that is not bound. A trunk's subport is bound where its parent is, whatever Host says.
	Host                string        `json:"host,omitempty"`
	MAC                 transport.MAC `json:"mac"`
	IPs                 []netip.Addr  `json:"ips,omitempty"`
	SecurityGroups      []string      `json:"security_groups,omitempty"`
	AllowedAddressPairs []AddressPair `json:"allowed_address_pairs,omitempty"`
	// PortSecurity and AdminUp are true if nil.
	PortSecurity *bool  `json:"port_security,omitempty"`
	AdminUp      *bool  `json:"admin_up,omitempty"`
	QoSPolicy    string `json:"qos_policy,omitempty"`
}

// AddressPair is a further source that a port may use. A zero MAC means the port's own.
type AddressPair struct {
	IP  Prefix        `json:"ip"`
	MAC transport.MAC `json:"mac,omitzero"`
}

// Trunk carries other ports over the device of Port, each under its own VLAN tag.
type Trunk struct {
	ID       string    `json:"id"`
	Port     string    `json:"port"`
	Subports []Subport `json:"subports,omitempty"`
}

// Subport is one tagged port of a Trunk.
type Subport struct {
	Port string `json:"port"`
	VLAN int64  `json:"vlan"`
}

// Refs names every resource of r, in the order of Kinds.
func (r Resources) Refs() []Ref {
	var refs []Ref
	for _, it := range r.items() {
		refs = append(refs, it.ref())
	}
	return refs
}

// resource is any of the seven types.
type resource interface {
	ref() Ref
}

func (n Network) ref() Ref       { return Ref{KindNetwork, n.ID} }
func (g AddressGroup) ref() Ref  { return Ref{KindAddressGroup, g.ID} }
func (g SecurityGroup) ref() Ref { return Ref{KindSecurityGroup, g.ID} }
func (q QoSPolicy) ref() Ref     { return Ref{KindQoSPolicy, q.ID} }
func (h Host) ref() Ref          { return Ref{KindHost, h.ID} }
func (p Port) ref() Ref          { return Ref{KindPort, p.ID} }
func (t Trunk) ref() Ref         { return Ref{KindTrunk, t.ID} }

// item is a resource with its place in the list that it came from.
type item struct {
	resource
	index int
}

// items flattens r in the order of Kinds.
func (r Resources) items() []item {
	all := appendItems(nil, r.AddressGroups)
	all = appendItems(all, r.QoSPolicies)
	all = appendItems(all, r.SecurityGroups)
	all = appendItems(all, r.Networks)
	all = appendItems(all, r.Hosts)
	all = appendItems(all, r.Ports)
	return appendItems(all, r.Trunks)
}

func appendItems[R resource](all []item, list []R) []item {
	for i, r := range list {
		all = append(all, item{r, i})
	}
	return all
}

func (r *Resources) add(res resource) {
	switch res := res.(type) {
	case Network:
		r.Networks = append(r.Networks, res)
	case AddressGroup:
		r.AddressGroups = append(r.AddressGroups, res)
	case SecurityGroup:
		r.SecurityGroups = append(r.SecurityGroups, res)
	case QoSPolicy:
		r.QoSPolicies = append(r.QoSPolicies, res)
	case Host:
		r.Hosts = append(r.Hosts, res)
	case Port:
		r.Ports = append(r.Ports, res)
	case Trunk:
		r.Trunks = append(r.Trunks, res)
	}
}

// isOn reads a flag that is true unless it is set otherwise.
func isOn(flag *bool) bool { return flag == nil || *flag }
