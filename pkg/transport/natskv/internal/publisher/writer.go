package publisher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

const (
	maxBatchBytes = 4 << 20
	// A writer asks the others to wait once it has lost this many races for the whole bucket, or for its keys. If it dies,
	// they wait for turnLifetime.
	lossesOfBucket, lossesOfKeys = 3, 12
	turnLifetime                 = 2 * time.Second
	// largestRetry is the most targets that a plan covers after one of several batches has lost a race, and largestGuess
	// the most of a plan that guesses.
	largestRetry, largestGuess = 256, 16
)

var errOthersTurn = fmt.Errorf("%w: it has asked the others to wait", kv.ErrRaced)

// writer takes a job forward by optimistic transactions: it reads, plans, and commits if what it read still holds.
//
// A plan that fits one batch is conditional on the keys that it read, so that writers of other resources do not disturb
// it. Any other is conditional on the whole bucket.
type writer struct {
	store *store.Store
	job   *job
	// size is how many targets the next plan covers. It shrinks after a lost race, so that a large job gets through
	// beside busy small ones.
	size    int
	dryRun  bool
	prepare func(context.Context) error
	// askLeader makes the next read wait for the leader's sequence, so that it is not doubtful.
	askLeader bool
	// tried says that a plan has been made before, whose guesses may be why it failed.
	tried bool
	// rereads counts the refusals that were put down to an inconsistent read, and losses the commits that failed in a row.
	rereads, losses int
	// turn is the sequence of this writer's request that others wait, or zero.
	turn   uint64
	spares *spares
	// historySeqs has the sequence of each pool's history as the first of the failed commits saw it.
	historySeqs map[schema.Pool]uint64
}

// advance stores some of the job, or returns why it stored none.
func (w *writer) advance(ctx context.Context) error {
	const maxRereads = 3
	j := w.job
	p, err := w.read(ctx)
	if err != nil {
		return err
	}
	isFirst := j.firstSeen == nil
	steps, err := p.plan(ctx)
	// Only a commit can vouch for a doubtful read.
	distrust := func() error {
		if w.askLeader = true; isFirst {
			j.firstSeen = nil
		}
		return kv.ErrRaced
	}
	switch {
	case p.tx.Doubtful && (err != nil || w.dryRun || len(allWrites(steps)) == 0):
		return distrust()
	case err != nil && p.tx.Inconsistent && w.rereads < maxRereads:
		w.rereads++
		return kv.ErrRaced
	case err != nil || w.dryRun:
		return err
	}
	if w.prepare != nil && !p.tx.SetUp {
		if err := w.prepare(ctx); err != nil {
			return err
		}
		w.prepare = nil
		if p.tx.Empty {
			return kv.ErrRaced
		}
	}
	before := j.done
	switch err = w.commit(ctx, p, steps); {
	case j.done > before && kv.IsTransient(err):
		return nil
	case p.tx.Doubtful && errors.Is(err, kv.ErrRaced):
		return distrust()
	}
	return err
}

// read returns a planner for the next targets, which has all the keys that can be named without the store.
func (w *writer) read(ctx context.Context) (planner, error) {
	j := w.job
	p := planner{job: j, catalog: w.store.Catalog, end: min(j.done+w.size, len(j.targets))}
	for p.end < len(j.targets) && j.targets[p.end].sameBatch {
		p.end++
	}
	p.draft = &draft{
		mayGuess: !w.tried && !w.dryRun && len(j.targets) <= largestGuess, pools: map[schema.Pool]*pool{}, allocated: map[string]bool{},
		spares: w.spares, readAhead: map[string]kv.Entry{},
	}
	w.tried = true
	begin := w.store.BeginAtOnce
	if w.askLeader {
		begin = w.store.BeginWith
	}
	foreseen := p.foreseenKeys()
	routerClaims := slices.DeleteFunc(p.routerClaims(), func(k string) bool { return slices.Contains(foreseen, k) })
	var err error
	if p.tx, _, err = begin(ctx, slices.Concat(foreseen, routerClaims, []string{schema.TurnKey})); err != nil {
		return p, err
	}
	for _, k := range routerClaims {
		p.readAhead[k] = p.tx.Entries[k]
		delete(p.tx.Entries, k)
	}
	if turn := p.tx.Revision(schema.TurnKey); turn != 0 && turn != w.turn && !w.dryRun {
		return p, errOthersTurn
	}
	return p, nil
}

func allWrites(steps []step) []kv.Write {
	var writes []kv.Write
	for _, s := range steps {
		writes = append(writes, s.writes...)
	}
	return writes
}

func bytesOf(writes []kv.Write) int {
	var size int
	for _, w := range writes {
		size += len(w.Value)
	}
	return size
}

func (w *writer) commit(ctx context.Context, p planner, steps []step) error {
	writes := allWrites(steps)
	conditions, enough := p.conditions(writes)
	fits := len(writes) <= kv.MaxBatchWrites && bytesOf(writes) < maxBatchBytes
	patience := lossesOfBucket
	var err error
	switch {
	case len(writes) == 0:
	case enough && fits && conditions.Messages(writes) <= kv.MaxBatchWrites:
		err, patience = w.store.Desired.CommitIf(ctx, writes, conditions), lossesOfKeys
	case p.guessed:
		return kv.ErrRaced
	default:
		err = w.commitAlone(ctx, steps, p.tx.Seq)
	}
	w.notePools(p, err == nil)
	if err == nil {
		w.job.done, w.size, w.losses = p.end, 2*w.size, 0
		return nil
	}
	if !fits { // What fits one batch is never split, so that hosts see all of it or none.
		w.size = max(min(w.size/2, largestRetry), 1)
	}
	if w.losses++; errors.Is(err, kv.ErrRaced) && w.losses >= patience && p.tx.Revision(schema.TurnKey) == 0 {
		// Whoever wins the turn, and whether anyone does, the next read tells.
		turn := kv.Write{Key: schema.TurnKey, Value: []byte("{}"), Lifetime: turnLifetime}
		w.turn, _ = w.store.Desired.Replace(ctx, turn, p.tx.Entries[schema.TurnKey].Seq)
	}
	return err
}

// commitAlone stores the steps in as many batches as they need, each only if nobody else has written since seq.
func (w *writer) commitAlone(ctx context.Context, steps []step, seq uint64) error {
	for len(steps) > 0 {
		var batch []kv.Write
		var size, done int
		for len(steps) > 0 && len(batch)+len(steps[0].writes) <= kv.MaxBatchWrites && size < maxBatchBytes {
			size += bytesOf(steps[0].writes)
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

// endTurn lets other writers go on. If it fails, the turn expires.
func (w *writer) endTurn(ctx context.Context) {
	if w.turn != 0 {
		_, _ = w.store.Desired.Replace(ctx, kv.Write{Key: schema.TurnKey}, w.turn)
	}
}
