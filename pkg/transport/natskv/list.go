package natskv

import (
	"context"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

// Listing is a set of stored resources. Its Resources can be applied again.
type Listing struct {
	Resources
	// Revisions has the revision of each resource, for ApplyOptions.IfRevisions.
	Revisions map[Ref]uint64 `json:"-"`
	// Unreadable has the resources that are left out because their records cannot be decoded.
	Unreadable map[Ref]error `json:"-"`
}

func listing(tx *store.Txn, refs []schema.Ref) Listing {
	l := Listing{Revisions: map[Ref]uint64{}, Unreadable: map[Ref]error{}}
	var readable []schema.Resource
	for _, ref := range refs {
		if _, twice := l.Revisions[publicRef(ref)]; twice {
			continue
		}
		l.Revisions[publicRef(ref)] = tx.Revision(schema.RecordKey(ref))
		if d := tx.Stored(ref); d.Err != nil {
			l.Unreadable[publicRef(ref)] = publicError(d.Err)
		} else {
			readable = append(readable, d.Resource)
		}
	}
	l.Resources = resourcesOf(readable)
	return l
}

// Get returns the named resources, or an error that wraps ErrNotFound.
func (p *Publisher) Get(ctx context.Context, refs ...Ref) (Listing, error) {
	var l Listing
	err := p.store.View(ctx, func(tx *store.Txn, _ schema.Marker) error {
		refs := convert(refs, Ref.internal)
		if err := tx.Require(ctx, refs); err != nil {
			return err
		}
		l = listing(tx, refs)
		return nil
	})
	return l, err
}

// List returns all resources of the given kinds, or of every kind, sorted by ID. Without a store there are none,
// so call Verify before keeping the result as a backup.
func (p *Publisher) List(ctx context.Context, kinds ...Kind) (Listing, error) {
	if len(kinds) == 0 {
		kinds = Kinds()
	}
	var l Listing
	err := p.store.View(ctx, func(tx *store.Txn, _ schema.Marker) error {
		refs, err := tx.All(ctx, convert(kinds, func(k Kind) schema.Kind { return schema.Kind(k) })...)
		l = listing(tx, refs)
		return err
	})
	return l, err
}

// Verify returns an error that wraps ErrNoStore or ErrDamaged unless the store is there and, as far as its keys and the
// running agents can tell, whole.
func (p *Publisher) Verify(ctx context.Context) error { return p.store.Verify(ctx) }
