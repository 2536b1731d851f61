// Package transport is the contract between the agent and a control plane: the records that describe the desired
// state, the scopes in which they are watched, and the status that goes back.
//
// A lookup has three answers. Until a scope has delivered a snapshot its records are unknown, and the agent leaves
// the switch as it is. After that, each is present or absent. A transport that cannot tell which delivers nothing.
package transport

import "context"

// Transport connects one host to its control plane. Its methods may be called concurrently.
type Transport interface {
	// Watch starts delivering a snapshot of s, then its changes, until stop is called, once. It does not wait for
	// the control plane, outlives connection failures, and delivers what was missed once it can. A scope of a kind
	// that the transport does not serve gets an empty snapshot.
	//
	// Calls to deliver are serial for one Watch, and may begin before Watch returns. They must return at once, and
	// must call neither the Transport nor stop.
	Watch(s Scope, deliver func(Update)) (stop func())

	// Report sends the host's health and the states that changed. The agent has one Report in flight. It sends the
	// ports and trunks named in retry again later, and all of s if err is not nil.
	Report(ctx context.Context, s Status) (retry []string, err error)
}

// ScopeKind says which records a scope holds. Each record belongs to exactly one scope.
type ScopeKind uint8

// The kinds of scope.
const (
	// HostScope has no ID. It holds this host's Bindings and Gateways, the Peers admitted on every network, and the RouterMACs.
	HostScope ScopeKind = iota + 1
	// PortScope holds the Port of that ID if this host may wire it, and nothing if it does not exist or is bound
	// elsewhere.
	PortScope
	// NetworkScope holds the Network of that ID.
	NetworkScope
	// EndpointsScope holds the other hosts' part of the tunnel network of that ID: its Endpoints and Moves, and the
	// Peers that get its floods. It may answer only after one of the network's ports has been reported up.
	EndpointsScope
	// GroupScope holds the Group of that ID.
	GroupScope
	// MembersScope holds the Members of the security group of that ID, cloud-wide.
	MembersScope
	// AddressGroupScope holds the Members of the address group of that ID.
	AddressGroupScope
	// QoSScope holds the QoSPolicy of that ID.
	QoSScope
	// TrunkScope holds the Trunk whose parent port has that ID.
	TrunkScope
	// RouterScope holds the Router of that ID.
	RouterScope
	// FloatingIPsScope holds the FloatingIPs of the router of that ID.
	FloatingIPsScope
	// StationsScope holds the Stations of the network of that ID, cloud-wide.
	StationsScope
	// OutletsScope holds the Outlets of the physical network of that name.
	OutletsScope
)

// String returns the kind as messages name it.
func (k ScopeKind) String() string {
	names := [...]string{
		HostScope: "host", PortScope: "port", NetworkScope: "network", EndpointsScope: "endpoints of network",
		GroupScope: "security group", MembersScope: "members of security group", AddressGroupScope: "address group",
		QoSScope: "QoS policy", TrunkScope: "trunk of port", RouterScope: "router", FloatingIPsScope: "floating IPs of router",
		StationsScope: "ports of network", OutletsScope: "hosts on physical network",
	}
	if k == 0 || int(k) >= len(names) {
		return "scope"
	}
	return names[k]
}

// Scope names a set of records that is watched as one.
type Scope struct {
	Kind ScopeKind
	ID   string
}

// String returns the scope as messages name it, such as "security group web".
func (s Scope) String() string {
	if s.ID == "" {
		return s.Kind.String()
	}
	return s.Kind.String() + " " + s.ID
}

// Record is one immutable element of a scope. Neither side changes a record, or a slice in it, once it is delivered.
// Only the types of this package are records, and they are delivered by value.
type Record interface {
	// Key identifies the record within its scope.
	Key() string
	record()
}

// Update is a change to one scope. The agent applies it as a whole.
type Update struct {
	// Snapshot says that Put is the scope's entire contents. Updates before the first snapshot are ignored.
	Snapshot bool
	// Put holds new and changed records.
	Put []Record
	// Delete holds the keys of records that are gone. It is applied before Put.
	Delete []string
	// Unreadable, alone and before the first snapshot, says that none will come until somebody mends a record. The
	// scope stays unknown, but only ports that are working are worth waiting for it.
	Unreadable bool
	// Problem goes with Unreadable. It names the record that cannot be read, and says why.
	Problem string
	// More says that the next Update, of whichever scope, belongs to the same change. The agent applies none of them
	// until one comes without More, which may be empty. A transport delivers nothing else in between.
	More bool
}
