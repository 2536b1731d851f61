package publisher

import (
	"context"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

// writer takes a job forward by optimistic transactions: it reads, plans, and commits if nobody wrote in between.
type writer struct {
	store *store.Store
	job   *job
	// size is how many targets the next plan covers. It shrinks after a lost race, so that a large job gets through
	// beside busy small ones.
	size    int
	dryRun  bool
	prepare func(context.Context) error
	// rereads counts the refusals that were put down to an inconsistent read.
	rereads int
}

// advance stores some of the job, or returns why it stored none.
func (w *writer) advance(ctx context.Context) error {
	const maxRereads, largestRetry = 3, 256
	j := w.job
	tx, _, err := w.store.Begin(ctx)
	if err != nil {
		return err
	}
	end := min(j.done+w.size, len(j.targets))
	for end < len(j.targets) && j.targets[end].sameBatch {
		end++
	}
	steps, err := planner{j, w.store.Catalog, tx, end}.plan(ctx)
	if err != nil && tx.Inconsistent && w.rereads < maxRereads {
		w.rereads++
		return kv.ErrRaced
	}
	if err != nil || w.dryRun {
		return err
	}
	if w.prepare != nil {
		if err := w.prepare(ctx); err != nil {
			return err
		}
		w.prepare = nil
		if tx.Empty {
			return kv.ErrRaced
		}
	}
	before := j.done
	if err = w.commit(ctx, steps, tx.Seq); err == nil {
		w.size *= 2
		return nil
	}
	w.size = max(min(w.size/2, largestRetry), 1)
	if j.done > before && kv.IsTransient(err) {
		return nil
	}
	return err
}

func (w *writer) commit(ctx context.Context, steps []step, seq uint64) error {
	const maxBatchBytes = 4 << 20
	for len(steps) > 0 {
		var batch []kv.Write
		var size, done int
		for len(steps) > 0 && len(batch)+len(steps[0].writes) <= kv.MaxBatchWrites && size < maxBatchBytes {
			for _, wr := range steps[0].writes {
				size += len(wr.Value)
			}
			batch, done, steps = append(batch, steps[0].writes...), steps[0].done, steps[1:]
		}
		var err error
		if seq, err = w.store.Desired.Commit(ctx, batch, seq); err != nil {
			return err
		}
		w.job.done = done
	}
	return nil
}
