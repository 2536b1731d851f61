package schema

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// Descriptor says all that the publisher and the hosts need to know about one kind of resource, whose Go type is R.
// Kind, ID and Check are required.
type Descriptor[R any] struct {
	Kind Kind
	ID   func(R) string
	// DottedID allows dots in the id, as in a host name.
	DottedID bool

	// Check reports the faults, other than of the id, that can be told from the resource alone. It returns the
	// canonical form, and leaves the caller's slices as they are.
	Check func(*Checker, R) R
	// Extensions has the fields that are stored apart from the record.
	Extensions []Extension[R]

	// Complete fills in what a declaration leaves open, from the stored resource if that is not nil. Draws returns the pools
	// that it may allocate from, and OwnPool one that ends with the resource of that id.
	Complete func(env Planning, declared R, stored *R) R
	Draws    func(declared R) []Pool
	OwnPool  func(id string) Pool
	// Review warns of what is doubtful in a complete resource, and Needs returns what it asks of agents.
	Review func(env Planning, r R, stored *R)
	Needs  func(R) []Need
	// Verify refuses a complete resource that does not fit with others, in a way that no reference or claim tells.
	Verify func(env Planning, r R, stored *R)

	// References returns what must exist, and cannot be deleted, while the resource is stored.
	References func(R) []Reference
	// Claims returns what no other resource may have.
	Claims func(R) []Claim
	// Shares has, by the kind of what is named, the value of the resource's use key. The default is "{}".
	Shares map[Kind]Share[R]
	// Notes returns the resource's notes. It is given the hosts that it is bound or migrating to.
	Notes func(r R, hosts []string) []kv.Write
	// Binding is set for a kind that belongs to one host, which then reads it from a copy of its own.
	Binding *Binding[R]

	// Scope is the kind of scope that holds one resource of this kind, and Records returns the scope's contents.
	Scope   transport.ScopeKind
	Records func(R, Delivery) []transport.Record
	// StandIn, if set, returns the record that tells the agent that the resource cannot be read. Without it the scope
	// stays unknown.
	StandIn func(id string, revision uint64, problem string) transport.Record
}

// Binding says how the resources of a kind get their host. Either Host is set, or Follows and Leader are.
type Binding[R any] struct {
	// Host returns the host that the resource names, or "".
	Host func(R) string
	// Target, if set, returns the host that it is migrating to, or "". PlaceLike returns r with both as stored has them.
	Target    func(R) string
	PlaceLike func(r, stored R) R
	// Follows is the kind of the resource's leader, whose id Leader returns. The follower is bound where its leader is,
	// and its copy goes by the leader's id. Whatever else of that kind it names is carried along to the same host.
	// None of them can be named by a second follower of the kind. A leader cannot itself be carried.
	Follows Kind
	Leader  func(R) string
	// Stored returns an empty value of the form in which the resource is stored.
	Stored func() Placed[R]
}

// Placed is a pointer to a struct that embeds both R and Placement.
type Placed[R any] interface {
	Parts() (*R, *Placement)
}

// Share is what a resource tells the hosts that watch something which it names. A port tells its network where it is.
type Share[R any] struct {
	// Encode is given the host that the resource is bound to.
	Encode func(r R, host string) []byte
	// EncodeTarget, if set, makes the value of a second key while the resource is migrating to a host.
	EncodeTarget func(r R, target string) []byte
	Decode       func([]byte) (Shared, error)
}

// Shared is the decoded value of a use key.
type Shared struct {
	Host    string
	Records []transport.Record
}

// Delivery is what a host knows about a resource besides its fields.
type Delivery struct {
	Revision uint64
	Placement
	// Migrating says that this host is one end of the resource's move. On the target, Arriving is that move's revision.
	Migrating bool
	Arriving  uint64
	// Note is the resource's own to this host, or to the hosts of a network. Router is the one that a network is on.
	Note   Note
	Router string
	// Bound returns the host's copy of another resource. Its Resource is nil if there is none.
	Bound func(Ref) Record
}

// Resource is a resource of any kind, joined to its Descriptor.
type Resource interface {
	Ref() Ref
	// References leaves out a reference of the resource to itself.
	References() []Reference
	Claims() []Claim
	// OwnHost returns the host that the resource itself names, or "".
	OwnHost() string
	// PlacedLike returns the resource on the host of a stored one, which may be nil, and on its way to the same target.
	PlacedLike(stored Resource) Resource
	// Leader returns what the resource follows, if its kind follows anything.
	Leader() (Ref, bool)
	Records(Delivery) []transport.Record
	// Complete, Verify and Review take nil for a resource that is not stored.
	Complete(env Planning, stored Resource) Resource
	Verify(env Planning, stored Resource)
	Review(env Planning, stored Resource)
	Draws() []Pool
	Needs() []Need
	// JSON returns all its fields, those of its extensions too.
	JSON() []byte

	extensions() []kv.Write
	notes(hosts []string) []kv.Write
	extend(map[string]kv.Entry) (Resource, error)
	check(*Checker) Resource
	encode(Placement) []byte
	useValue(used Kind, host string) []byte
	ownTarget() string
	targetUseValue(used Kind, target string) []byte
}

// Resource joins r to its descriptor.
func (d *Descriptor[R]) Resource(r R) Resource { return described[R]{d, r} }

// As returns the value behind res, if it is an R.
func As[R any](res Resource) (R, bool) {
	r, ok := res.(described[R])
	return r.value, ok
}

type described[R any] struct {
	*Descriptor[R]
	value R
}

func (r described[R]) Ref() Ref { return Ref{r.Kind, r.ID(r.value)} }

func (r described[R]) References() []Reference {
	if r.Descriptor.References == nil {
		return nil
	}
	self := r.Ref()
	return slices.DeleteFunc(r.Descriptor.References(r.value), func(u Reference) bool { return u.To == self })
}

func (r described[R]) Claims() []Claim {
	var all []Claim
	if r.Descriptor.Claims != nil {
		all = r.Descriptor.Claims(r.value)
	}
	for _, u := range Followed(r) {
		all = append(all, Claim{Key: FollowerKey(r.Kind, u.To.ID), Field: u.Field, What: u.To.String()})
	}
	return all
}

func (r described[R]) OwnHost() string {
	if r.Binding == nil || r.Binding.Host == nil {
		return ""
	}
	return r.Binding.Host(r.value)
}

func (r described[R]) Leader() (Ref, bool) {
	if r.Binding == nil || r.Binding.Leader == nil {
		return Ref{}, false
	}
	return Ref{r.Binding.Follows, r.Binding.Leader(r.value)}, true
}

func (r described[R]) Records(at Delivery) []transport.Record {
	if r.Descriptor.Records == nil {
		return nil
	}
	return r.Descriptor.Records(r.value, at)
}

func (r described[R]) check(c *Checker) Resource {
	if r.DottedID {
		c.Name("id", r.ID(r.value))
	} else {
		c.ID("id", r.ID(r.value))
	}
	value := r.Check(c, r.value)
	for _, x := range r.Extensions {
		if x.Check != nil {
			x.Check(c, &value)
		}
	}
	return r.Resource(value)
}

func (r described[R]) JSON() []byte { return kv.Encode(r.value) }

func (r described[R]) encode(at Placement) []byte {
	fields, _ := r.split()
	if r.Binding == nil {
		return kv.Encode(fields)
	}
	stored := r.Binding.Stored()
	value, placement := stored.Parts()
	*value, *placement = fields, at
	return kv.Encode(stored)
}

func (r described[R]) useValue(used Kind, host string) []byte {
	if share, ok := r.Shares[used]; ok {
		return share.Encode(r.value, host)
	}
	return []byte("{}")
}

// Followed returns the references of a follower to its leader and to what it carries along. Other resources, and nil,
// have none.
func Followed(res Resource) []Reference {
	if res == nil {
		return nil
	}
	leader, follows := res.Leader()
	if !follows {
		return nil
	}
	return slices.DeleteFunc(res.References(), func(u Reference) bool { return u.To.Kind != leader.Kind })
}
