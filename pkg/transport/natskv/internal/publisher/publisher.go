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
	store *store.Store
	locks *locks
}

// New returns a Publisher that writes to s.
func New(s *store.Store) *Publisher { return &Publisher{store: s, locks: newLocks()} }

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
}

// Apply creates or replaces resources, which come in the order of the catalog. It creates the store if there is none.
// Those in ifRevisions must still be at these revisions.
func (p *Publisher) Apply(ctx context.Context, items []schema.Item, ifRevisions map[schema.Ref]uint64, dryRun bool) ([]Outcome, error) {
	j, err := newApply(items)
	if err != nil {
		return nil, err
	}
	for ref := range ifRevisions {
		if _, applied := j.position[ref]; !applied {
			return nil, fmt.Errorf("IfRevisions names %s, which is not among the resources", ref)
		}
	}
	j.ifRevisions = ifRevisions
	return p.run(ctx, j, dryRun, p.store.Ensure)
}

// Delete removes resources, unless one that stays names them.
func (p *Publisher) Delete(ctx context.Context, refs []schema.Ref, dryRun bool) ([]Outcome, error) {
	j, err := newDelete(p.store.Catalog, refs)
	if err != nil {
		return nil, err
	}
	return p.run(ctx, j, dryRun, nil)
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
	w := writer{store: p.store, job: j, size: len(j.targets), dryRun: dryRun, prepare: prepare}
	defer w.endTurn(ctx)
	for finished := false; !finished; finished = dryRun || j.done == len(j.targets) {
		if err := kv.Retry(ctx, w.advance); err != nil {
			if j.done > 0 {
				err = &StoppedError{j.done, len(j.targets), err}
			}
			return nil, err
		}
	}
	for i := range outcomes {
		outcomes[i].Action = j.actions[outcomes[i].Ref]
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
