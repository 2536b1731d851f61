package schema

import (
	"fmt"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Type is the part of a Descriptor that does not depend on the resource's Go type.
type Type struct {
	Kind     Kind
	DottedID bool
	// Bound says that hosts read the kind from copies of their own, and Follows is as in Binding.
	Bound   bool
	Follows Kind
	Scope   transport.ScopeKind
	StandIn func(id string, revision uint64, problem string) transport.Record

	OwnPool func(id string) Pool

	extensions []string
	decode     func([]byte) (Record, error)
	decodeUse  func(used Kind, data []byte) (Shared, error)
}

// Type returns the descriptor's entry in a Catalog.
func (d *Descriptor[R]) Type() Type {
	t := Type{Kind: d.Kind, DottedID: d.DottedID, Scope: d.Scope, StandIn: d.StandIn, decode: d.decode, decodeUse: d.decodeUse}
	t.OwnPool = d.OwnPool
	for _, x := range d.Extensions {
		t.extensions = append(t.extensions, x.name)
	}
	if d.Binding != nil {
		t.Bound, t.Follows = true, d.Binding.Follows
		t.extensions = append(t.extensions, carriedExtension)
	}
	return t
}

func (d *Descriptor[R]) decode(data []byte) (Record, error) {
	if d.Binding == nil {
		r, err := DecodeStrict[R](data)
		return Record{Resource: d.Resource(r)}, err
	}
	stored := d.Binding.Stored()
	r, placement := stored.Parts()
	err := decodeInto(data, stored)
	return Record{Resource: d.Resource(*r), Placement: *placement}, err
}

func (d *Descriptor[R]) decodeUse(used Kind, data []byte) (Shared, error) {
	if share, ok := d.Shares[used]; ok {
		return share.Decode(data)
	}
	return Shared{}, nil
}

// Catalog lists every kind, each after those that it can name.
type Catalog []Type

// Index returns the kind's place in the catalog, or -1.
func (c Catalog) Index(kind Kind) int {
	return slices.IndexFunc(c, func(t Type) bool { return t.Kind == kind })
}

// Lookup returns the type of a kind, or an error for a word that is no kind.
func (c Catalog) Lookup(kind Kind) (Type, error) {
	if i := c.Index(kind); i >= 0 {
		return c[i], nil
	}
	return Type{}, fmt.Errorf("%.40q is not a kind of resource", kind)
}

// InScope returns the type of which a scope of that kind holds one resource.
func (c Catalog) InScope(scope transport.ScopeKind) (Type, bool) {
	if i := slices.IndexFunc(c, func(t Type) bool { return t.Scope == scope }); i >= 0 && scope != 0 {
		return c[i], true
	}
	return Type{}, false
}

// Followers returns the kinds that follow resources of the given kind.
func (c Catalog) Followers(leader Kind) []Kind {
	var kinds []Kind
	for _, t := range c {
		if t.Follows == leader {
			kinds = append(kinds, t.Kind)
		}
	}
	return kinds
}

// IsBound reports whether hosts read the kind from copies of their own.
func (c Catalog) IsBound(kind Kind) bool {
	i := c.Index(kind)
	return i >= 0 && c[i].Bound
}

// KeyOn returns the key from which a host reads r. A follower goes by its leader's id.
func (c Catalog) KeyOn(host string, r Ref) string {
	if c.IsBound(r.Kind) {
		return BoundKey(host, r.Kind, r.ID)
	}
	return RecordKey(r)
}

// CheckRef refuses a reference that no stored resource can have.
func (c Catalog) CheckRef(r Ref) error {
	t, err := c.Lookup(r.Kind)
	if err == nil && !IsID(r.ID) && (!t.DottedID || !IsName(r.ID)) {
		return fmt.Errorf("%s: %w: an id has up to %d letters, digits, '-' and '_'", r, ErrNotFound, MaxIDLength)
	}
	return err
}

// DecodeRecord reads the record of ref, holding it to the same checks as a resource that is applied.
func (c Catalog) DecodeRecord(ref Ref, data []byte) (Record, error) {
	r, err := c.decodeValid(ref.Kind, data)
	if err == nil && r.Ref() != ref {
		return Record{}, fmt.Errorf("the key is that of %s but the value is %s", ref, r.Ref())
	}
	return r, err
}

// DecodeCopy is DecodeRecord for a host's copy, whose key has the kind and the id of ref.
func (c Catalog) DecodeCopy(ref Ref, data []byte) (Record, error) {
	if t, err := c.Lookup(ref.Kind); err != nil || t.Follows == "" {
		return c.DecodeRecord(ref, data)
	}
	r, err := c.decodeValid(ref.Kind, data)
	if err != nil {
		return Record{}, err
	}
	if leader, _ := r.Leader(); leader.ID != ref.ID {
		return Record{}, fmt.Errorf("the %s is that of another %s", ref.Kind, leader.Kind)
	}
	return r, nil
}

// DecodeUse reads the value of a use key, as the kind of the user says.
func (c Catalog) DecodeUse(used, user Kind, data []byte) (Shared, error) {
	t, err := c.Lookup(user)
	if err != nil {
		return Shared{}, err
	}
	return t.decodeUse(used, data)
}

func (c Catalog) decodeValid(kind Kind, data []byte) (Record, error) {
	t, err := c.Lookup(kind)
	if err != nil {
		return Record{}, err
	}
	r, err := t.decode(data)
	if err != nil {
		return Record{}, err
	}
	if misplaced := r.extensions(); len(misplaced) > 0 { // Released agents would refuse the record.
		return Record{}, fmt.Errorf("it has fields that belong in the key %.300q", misplaced[0].Key)
	}
	var check Checker
	r.Resource = check.Canonical(Item{Resource: r.Resource})
	check.OptionalID("parent", r.Parent)
	if r.ParentHost != "" {
		check.Name("parent_host", r.ParentHost)
	}
	if len(check.Faults) > 0 {
		return Record{}, check.Faults[0]
	}
	return r, nil
}
