package natskv

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/publisher"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

// PublisherOptions configures a Publisher.
type PublisherOptions struct {
	// Replicas is how many servers of a cluster hold each bucket, from 1 to 5. Zero leaves existing buckets as they
	// are, and gives new ones one replica.
	Replicas int
}

// Publisher declares resources and reads their status. It is safe for concurrent use, also beside other Publishers.
// Its methods ride out a lost connection or a leader election of up to 30 seconds.
type Publisher struct {
	store  *store.Store
	writes *publisher.Publisher
}

// NewPublisher returns a Publisher that uses nc. It contacts nothing.
func NewPublisher(nc *nats.Conn, opts PublisherOptions) *Publisher {
	s := store.New(nc, catalog(), opts.Replicas)
	return &Publisher{store: s, writes: publisher.New(s)}
}

// Init creates the buckets and the format marker if they are missing, and sets their replica count. Apply does so too.
// A host that has followed no store before takes a marked store as the truth, even an empty one.
func (p *Publisher) Init(ctx context.Context) error { return p.store.Init(ctx) }

// Action is what Apply or Delete did to a resource, or in a dry run would do.
type Action string

// The actions. Absent is the result of deleting what is not stored.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Unchanged Action = "unchanged"
	Deleted   Action = "deleted"
	Absent    Action = "absent"
)

// Change is the outcome for one resource.
type Change struct {
	Ref
	Action Action `json:"action"`
}

// ApplyOptions modifies Apply.
type ApplyOptions struct {
	// DryRun checks everything and writes nothing.
	DryRun bool
	// Takeover declares the store complete once the resources are written: hosts that still follow a lost store
	// switch to this one, and close the ports that it does not have. So do hosts that found this one damaged. A bucket
	// that the server cannot read whole is first made anew, from all that it can read.
	Takeover bool
	// IfRevisions makes Apply fail with ErrConflict unless these resources, which must be among those applied, are
	// still at the revisions that a Listing gave. Zero means that the resource must not exist.
	IfRevisions map[Ref]uint64
	// Prune, unless it is the zero value, also deletes the stored resources that it matches and that are not among those
	// applied. What they held can be taken in the same Apply.
	Prune Selector
	// KeepPlacement leaves the Host and MigratingTo of ports that exist as they are stored.
	KeepPlacement bool
}

// DeleteOptions modifies Delete.
type DeleteOptions struct {
	// DryRun checks everything and writes nothing.
	DryRun bool
}

// Apply creates or replaces the resources of r and leaves all others. It checks all of them, against the store too,
// before it writes any, and refuses with a *ValidationError. It creates the store if there is none.
//
// A port without a MAC, or with AutoIPs, and a network without a segmentation id keep what is stored for them, or are
// given free values. If there are none the error wraps ErrExhausted.
//
// Up to 1,000 keys, about 150 ports, are written atomically. A larger set is written in such batches, each of which
// leaves the store valid; if Apply is cut short, calling it again completes it. If another writer changes one of the
// resources meanwhile, Apply stops with ErrConflict.
func (p *Publisher) Apply(ctx context.Context, r Resources, opts ApplyOptions) ([]Change, error) {
	applied, err := p.Submit(ctx, r, opts)
	return applied.Changes, err
}

// Applied is all that Submit has to tell.
type Applied struct {
	Changes []Change
	// Resources has the applied resources as they are stored, with what was allocated. A dry run reserves none of that.
	Resources Resources
	// Replaced has the resources that were stored in their place, and those that were deleted.
	Replaced Resources
	// Warnings has up to 100 things that are allowed but probably not meant, and hosts that are too old for a resource.
	Warnings []FieldError
	// FirstUse has the resources whose addresses or segmentation id were all allocated just now, and were nobody's
	// before as far as the store shows. No neighbour has another MAC for such an address.
	FirstUse []Ref
}

// Submit is Apply with a fuller result.
func (p *Publisher) Submit(ctx context.Context, r Resources, opts ApplyOptions) (Applied, error) {
	if opts.Takeover && !opts.DryRun {
		if err := p.store.Salvage(ctx); err != nil {
			return Applied{}, err
		}
	}
	req := publisher.Request{Apply: r.items(), DryRun: opts.DryRun, CreateStore: true, IfRevisions: map[schema.Ref]uint64{}}
	req.KeepPlacement = opts.KeepPlacement
	for ref, revision := range opts.IfRevisions {
		req.IfRevisions[ref.internal()] = revision
	}
	if opts.Prune != (Selector{}) {
		if err := p.addPruned(ctx, &req, opts.Prune); err != nil {
			return Applied{}, err
		}
	}
	result, err := p.writes.Do(ctx, req)
	if err != nil {
		return Applied{}, publicError(err)
	}
	if opts.Takeover && !opts.DryRun {
		err = p.store.TakeOver(ctx)
	}
	var firstUse []Ref
	for _, o := range result.Outcomes {
		if o.FirstUse {
			firstUse = append(firstUse, publicRef(o.Ref))
		}
	}
	return Applied{
		Changes:   convert(result.Outcomes, publicChange),
		Resources: resourcesOf(convert(result.Outcomes, func(o publisher.Outcome) schema.Resource { return o.After })),
		Replaced:  resourcesOf(convert(result.Outcomes, func(o publisher.Outcome) schema.Resource { return o.Before })),
		Warnings:  convert(result.Warnings, publicFieldError),
		FirstUse:  firstUse,
	}, err
}

// addPruned adds the deletion of what the selector matches and the request lacks, as long as it stays as it was seen.
func (p *Publisher) addPruned(ctx context.Context, req *publisher.Request, selector Selector) error {
	stored, err := p.List(ctx)
	kept := map[schema.Ref]bool{}
	for _, it := range req.Apply {
		kept[it.Ref()] = true
	}
	for _, ref := range stored.Select(selector).Refs() {
		if !kept[ref.internal()] {
			req.Delete, req.IfRevisions[ref.internal()] = append(req.Delete, ref.internal()), stored.Revisions[ref]
		}
	}
	return err
}

// Delete removes resources. If one is named by a resource that stays, it removes none and returns an *InUseError.
func (p *Publisher) Delete(ctx context.Context, refs []Ref, opts DeleteOptions) ([]Change, error) {
	result, err := p.writes.Do(ctx, publisher.Request{Delete: convert(refs, Ref.internal), DryRun: opts.DryRun})
	return convert(result.Outcomes, publicChange), publicError(err)
}

func publicChange(o publisher.Outcome) Change { return Change{publicRef(o.Ref), Action(o.Action)} }
