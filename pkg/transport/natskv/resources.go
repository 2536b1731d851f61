// Package natskv keeps a cloud's desired state and its status in two NATS JetStream key-value buckets.
//
// A control plane declares resources through a [Publisher]. Each host reads its share of them through a [Transport].
// Programs in other languages use the keys and JSON of docs/reference/store.md. The server must be NATS 2.12 or later.
package natskv

import "github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"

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
	KindRouter        Kind = "router"
	KindFloatingIP    Kind = "floating_ip"
)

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
func (r Ref) String() string { return r.internal().String() }

func (r Ref) internal() schema.Ref { return schema.Ref{Kind: schema.Kind(r.Kind), ID: r.ID} }

func publicRef(r schema.Ref) Ref { return Ref{Kind: Kind(r.Kind), ID: r.ID} }

// convert applies f to each entry of a list.
func convert[From, To any](list []From, f func(From) To) []To {
	if list == nil {
		return nil
	}
	out := make([]To, len(list))
	for i, entry := range list {
		out[i] = f(entry)
	}
	return out
}

// Resources is a set of resources, as a resource file holds them.
type Resources struct {
	Networks       []Network       `json:"networks,omitempty"`
	AddressGroups  []AddressGroup  `json:"address_groups,omitempty"`
	SecurityGroups []SecurityGroup `json:"security_groups,omitempty"`
	QoSPolicies    []QoSPolicy     `json:"qos_policies,omitempty"`
	Hosts          []Host          `json:"hosts,omitempty"`
	Ports          []Port          `json:"ports,omitempty"`
	Trunks         []Trunk         `json:"trunks,omitempty"`
	Routers        []Router        `json:"routers,omitempty"`
	FloatingIPs    []FloatingIP    `json:"floating_ips,omitempty"`
}

// registry lists every kind, each after those that it can name. A new kind needs a line here, a constant and a list
// above, and a file with its type and its descriptor.
func registry() []kind {
	return []kind{
		addressGroupKind(),
		qosPolicyKind(),
		securityGroupKind(),
		networkKind(),
		hostKind(),
		routerKind(),
		portKind(),
		trunkKind(),
		floatingIPKind(),
	}
}

// Kinds lists every kind, each after those that it can name.
func Kinds() []Kind { return convert(catalog(), func(t schema.Type) Kind { return Kind(t.Kind) }) }

// Refs names every resource of r, in the order of Kinds.
func (r Resources) Refs() []Ref {
	return convert(r.items(), func(it schema.Item) Ref { return publicRef(it.Ref()) })
}

// Filter returns the resources of r that pass.
func (r Resources) Filter(keep func(Ref, Metadata) bool) Resources {
	for _, k := range registry() {
		k.filter(&r, keep)
	}
	return r
}

// Select returns the resources of r whose labels match.
func (r Resources) Select(s Selector) Resources {
	terms := s.terms()
	return r.Filter(func(_ Ref, m Metadata) bool { return matchesAll(terms, m.Labels) })
}

// items flattens r in the order of Kinds.
func (r Resources) items() []schema.Item {
	var all []schema.Item
	for _, k := range registry() {
		all = append(all, k.items(&r)...)
	}
	return all
}

func resourcesOf(all []schema.Resource) Resources {
	var r Resources
	for _, k := range registry() {
		k.collect(&r, all)
	}
	return r
}
