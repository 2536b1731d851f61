// Package schema is the format of the store: its keys, the values that are not resources, and the means by which each
// kind of resource describes itself. The kinds are declared beside their public types, in package natskv. It does no I/O.
package schema

import (
	"cmp"
	"strings"
)

// Kind is a kind of resource, spelled as in keys.
type Kind string

// The kinds that the layout of keys names: hosts are told of ports, by network and by security group, and of floating
// IPs by router.
const (
	KindSecurityGroup Kind = "security_group"
	KindNetwork       Kind = "network"
	KindHost          Kind = "host"
	KindPort          Kind = "port"
	KindRouter        Kind = "router"
	KindFloatingIP    Kind = "floating_ip"
)

// Ref names one resource.
type Ref struct {
	Kind Kind   `json:"kind"`
	ID   string `json:"id"`
}

// String returns the reference as messages name it, such as "port web-1".
func (r Ref) String() string { return string(r.Kind) + " " + Printable(r.ID) }

// Reference is one resource naming another in a field.
type Reference struct {
	To    Ref
	Field string
}

// Names returns the reference that an optional field makes: none if it is empty.
func Names[K ~string](field string, kind K, id string) []Reference {
	if id == "" {
		return nil
	}
	return []Reference{{Ref{Kind(kind), id}, field}}
}

// NamesEach returns the references that a list of ids makes.
func NamesEach[K ~string](field string, kind K, ids []string) []Reference {
	var all []Reference
	for i, id := range ids {
		all = append(all, Names(Element(field, i), kind, id)...)
	}
	return all
}

// Claim is something that only one resource may have, such as an address. Apart from IP addresses, all who can make
// one claim are of one kind.
type Claim struct {
	Key string
	// Field is the field that makes the claim, and What names the thing in messages.
	Field, What string
	// Pool is set if such values can be allocated.
	Pool Pool
}

// Owner is the value of a claim's key.
type Owner struct {
	ID string `json:"id"`
	// Kind is set if an IP address is not a port's.
	Kind Kind `json:"kind,omitempty"`
}

func isAddressClaim(key string) bool { return strings.HasPrefix(key, "v1.claim.ip.") }

func ownerOf(claimKey string, r Ref) Owner {
	if isAddressClaim(claimKey) && r.Kind != KindPort {
		return Owner{r.ID, r.Kind}
	}
	return Owner{ID: r.ID}
}

// Ref returns the owner of a claim that resources of a kind can make.
func (o Owner) Ref(kind Kind, claimKey string) Ref {
	if isAddressClaim(claimKey) {
		kind = cmp.Or(o.Kind, KindPort)
	}
	return Ref{kind, o.ID}
}
