// Package publisher turns an apply or a delete into atomic writes. It knows the kinds only by their descriptors.
//
// A job holds the targets. A planner reads what they touch, checks them against the store and works out the writes,
// and a writer commits those if what was read still holds.
package publisher

import (
	"context"
	"fmt"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

// Publisher writes resources. It is safe for concurrent use.
type Publisher struct {
	store  *store.Store
	locks  *locks
	spares *spares
}

// New returns a Publisher that writes to s.
func New(s *store.Store) *Publisher {
	return &Publisher{store: s, locks: newLocks(), spares: &spares{pools: map[schema.Pool]spareValues{}}}
}

// Action is what was done to a resource. The words are those of natskv.Action.
type Action string

// The actions. Absent is the result of deleting what is not stored.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Unchanged Action = "unchanged"
	Deleted   Action = "deleted"
	Absent    Action = "absent"
)

// Outcome is what was done to one resource.
type Outcome struct {
	Ref    schema.Ref
	Action Action
	// Before and After are nil where the resource is absent or unreadable.
	Before, After schema.Resource
	// FirstUse says that all of its addresses and ids were allocated just now, and were nobody's before.
	FirstUse bool
}

// Request is one change of the store.
type Request struct {
	// Apply has the resources to create or replace, in the order of the catalog.
	Apply []schema.Item
	// Delete has those to remove, which nothing that stays may name.
	Delete []schema.Ref
	// IfRevisions has the revisions at which some of either must still be.
	IfRevisions map[schema.Ref]uint64
	DryRun      bool
	// KeepPlacement leaves each stored resource on its host, and any move of it as it is.
	KeepPlacement bool
	// CreateStore creates the store if there is none.
	CreateStore bool
}

// Result is the answer to a Request.
type Result struct {
	Outcomes []Outcome
	// Warnings has at most schema.MaxFaults.
	Warnings []schema.FieldError
}

// Do checks the whole of a request, and then stores it.
func (p *Publisher) Do(ctx context.Context, req Request) (Result, error) {
	j, err := newApply(req.Apply)
	if err == nil {
		err = j.addDeletions(p.store.Catalog, req.Delete)
	}
	if err != nil {
		return Result{}, err
	}
	for ref := range req.IfRevisions {
		if _, applied := j.position[ref]; !applied {
			return Result{}, fmt.Errorf("IfRevisions names %s, which is not among the resources", ref)
		}
	}
	j.ifRevisions, j.keepPlacement = req.IfRevisions, req.KeepPlacement
	var prepare func(context.Context) error
	if req.CreateStore {
		prepare = p.store.Ensure
	}
	outcomes, err := p.run(ctx, j, req.DryRun, prepare)
	return Result{outcomes, j.warnings[:min(len(j.warnings), schema.MaxFaults)]}, err
}

// run plans and stores a job until it is complete. It calls prepare, if given, once the job is known to be valid.
func (p *Publisher) run(ctx context.Context, j *job, dryRun bool, prepare func(context.Context) error) ([]Outcome, error) {
	release, err := p.locks.take(ctx, j.contestedKeys())
	if err != nil {
		return nil, err
	}
	defer release()
	outcomes := make([]Outcome, len(j.targets))
	for i, t := range j.targets {
		outcomes[i].Ref = t.ref
	}
	w := writer{store: p.store, job: j, size: len(j.targets), dryRun: dryRun, prepare: prepare, spares: p.spares, historySeqs: map[schema.Pool]uint64{}}
	defer w.endTurn(ctx)
	for finished := false; !finished; finished = dryRun || j.done == len(j.targets) {
		if err := kv.Retry(ctx, w.advance); err != nil {
			if j.done > 0 {
				err = &StoppedError{j.done, len(j.targets), err}
			}
			return nil, err
		}
	}
	for i, o := range outcomes {
		outcomes[i] = j.outcomes[o.Ref]
		t := j.targets[j.position[o.Ref]]
		outcomes[i].After, outcomes[i].FirstUse = t.want, j.isFirstUse(t)
	}
	return outcomes, nil
}

// StoppedError says that a job failed after some of its batches were stored.
type StoppedError struct {
	Done, Total int
	Err         error
}

// Error implements error.
func (e *StoppedError) Error() string {
	return fmt.Sprintf("stopped after %d of %d resources; run it again for the rest: %v", e.Done, e.Total, e.Err)
}

// Unwrap returns Err.
func (e *StoppedError) Unwrap() error { return e.Err }
