// Package natskv keeps a cloud's desired state and its status in two NATS JetStream key-value buckets.
//
// A control plane declares resources through a [Publisher]. Each host reads its share of them through a [Transport].
// Programs in other languages use the keys and JSON of docs/nats.md. The server must be NATS 2.12 or later.
package natskv

import "github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"

// Kind is a kind of resource, spelled as in keys. It is a string type. Its method Plural returns the name of the kind's
// list in Resources, such as "qos_policies".
type Kind = schema.Kind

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

// Ref names one resource by its fields Kind and ID. Its String is as in messages, such as "port web-1".
type Ref = schema.Ref

// Prefix is an address range: a struct that embeds a netip.Prefix. In text, a bare address is the range that holds it
// alone.
type Prefix = schema.Prefix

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

// registry lists every kind, each after those that it can name. A new kind needs a line here, a constant and a list
// above, and a file with its type and its descriptor.
func registry() []kind {
	return []kind{
		addressGroupKind(),
		qosPolicyKind(),
		securityGroupKind(),
		networkKind(),
		hostKind(),
		portKind(),
		trunkKind(),
	}
}

// Kinds lists every kind, each after those that it can name.
func Kinds() []Kind {
	var kinds []Kind
	for _, t := range catalog() {
		kinds = append(kinds, t.Kind)
	}
	return kinds
}

// Refs names every resource of r, in the order of Kinds.
func (r Resources) Refs() []Ref {
	var refs []Ref
	for _, it := range r.items() {
		refs = append(refs, it.Ref())
	}
	return refs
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
