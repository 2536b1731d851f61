package natskv

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	publisherPatience = 4 * time.Second
	// giveUpAfter bounds an operation that makes no progress. It is long enough for a cluster to elect a leader.
	giveUpAfter = 30 * time.Second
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
	nc              *nats.Conn
	desired, status bucket
	replicas        int
	// turn keeps this Publisher's writers from racing each other.
	turn chan struct{}
}

// NewPublisher returns a Publisher that uses nc. It contacts nothing.
func NewPublisher(nc *nats.Conn, opts PublisherOptions) *Publisher {
	return &Publisher{
		nc:       nc,
		desired:  bucket{nc: nc, name: desiredBucket, anchor: markerKey, patience: publisherPatience},
		status:   bucket{nc: nc, name: statusBucket, anchor: markerKey, patience: publisherPatience},
		replicas: opts.Replicas,
		turn:     make(chan struct{}, 1),
	}
}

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
	// switch to this one, and close the ports that it does not have.
	Takeover bool
	// IfRevisions makes Apply fail with ErrConflict unless these resources, which must be among those applied, are
	// still at the revisions that a Listing gave. Zero means that the resource must not exist.
	IfRevisions map[Ref]uint64
}

// DeleteOptions modifies Delete.
type DeleteOptions struct {
	// DryRun checks everything and writes nothing.
	DryRun bool
}

// Apply creates or replaces the resources of r and leaves all others. It checks all of them, against the store too,
// before it writes any, and refuses with a *ValidationError. It creates the store if there is none.
//
// Up to 1,000 keys, about 150 ports, are written atomically. A larger set is written in such batches, each of which
// leaves the store valid; if Apply is cut short, calling it again completes it. If another writer changes one of the
// resources meanwhile, Apply stops with ErrConflict.
func (p *Publisher) Apply(ctx context.Context, r Resources, opts ApplyOptions) ([]Change, error) {
	j, err := newApply(r)
	if err != nil {
		return nil, err
	}
	for ref := range opts.IfRevisions {
		if _, applied := j.position[ref]; !applied {
			return nil, fmt.Errorf("IfRevisions names %s, which is not among the resources", ref)
		}
	}
	j.ifRevisions = opts.IfRevisions
	changes, err := p.run(ctx, j, opts.DryRun, p.ensureStore)
	if err == nil && opts.Takeover && !opts.DryRun {
		err = p.takeOver(ctx)
	}
	return changes, err
}

// Delete removes resources. If one is named by a resource that stays, it removes none and returns an *InUseError.
func (p *Publisher) Delete(ctx context.Context, refs []Ref, opts DeleteOptions) ([]Change, error) {
	j, err := newDelete(refs)
	if err != nil {
		return nil, err
	}
	return p.run(ctx, j, opts.DryRun, nil)
}

// run plans and stores a job until it is complete. It calls prepare, if given, once the job is known to be valid.
func (p *Publisher) run(ctx context.Context, j *job, dryRun bool, prepare func(context.Context) error) ([]Change, error) {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	changes := make([]Change, len(j.targets))
	for i, t := range j.targets {
		changes[i].Ref = t.ref
	}
	w := writer{p: p, job: j, size: len(j.targets), dryRun: dryRun, prepare: prepare}
	for finished := false; !finished; finished = dryRun || j.done == len(j.targets) {
		if err := p.retry(ctx, w.advance); err != nil {
			if j.done > 0 {
				err = fmt.Errorf("stopped after %d of %d resources; run it again for the rest: %w", j.done, len(j.targets), err)
			}
			return nil, err
		}
	}
	for i := range changes {
		changes[i].Action = j.actions[changes[i].Ref]
	}
	return changes, nil
}

// writer takes a job forward by optimistic transactions: it reads, plans, and commits if nobody wrote in between.
type writer struct {
	p   *Publisher
	job *job
	// size is how many targets the next plan covers. It shrinks after a lost race, so that a large job gets through
	// beside busy small ones.
	size    int
	dryRun  bool
	prepare func(context.Context) error
	// doubts counts the refusals that were put down to a torn read.
	doubts int
}

// advance stores some of the job, or returns why it stored none.
func (w *writer) advance(ctx context.Context) error {
	const maxDoubts, largestRetry = 3, 256
	j := w.job
	tx, _, err := w.p.begin(ctx)
	if err != nil {
		return err
	}
	end := min(j.done+w.size, len(j.targets))
	for end < len(j.targets) && j.targets[end].glued {
		end++
	}
	steps, err := planner{j, tx, end}.plan(ctx)
	if err != nil && tx.torn && w.doubts < maxDoubts {
		w.doubts++
		return errRaced
	}
	if err != nil || w.dryRun {
		return err
	}
	if w.prepare != nil {
		if err := w.prepare(ctx); err != nil {
			return err
		}
		w.prepare = nil
		if tx.empty {
			return errRaced
		}
	}
	before := j.done
	if err = w.commit(ctx, steps, tx.seq); err == nil {
		w.size *= 2
		return nil
	}
	w.size = max(min(w.size/2, largestRetry), 1)
	if j.done > before && isTransient(err) {
		return nil
	}
	return err
}

func (w *writer) commit(ctx context.Context, steps []step, seq uint64) error {
	const maxBatchBytes = 4 << 20
	for len(steps) > 0 {
		var batch []write
		var size, done int
		for len(steps) > 0 && len(batch)+len(steps[0].writes) <= maxBatchWrites && size < maxBatchBytes {
			for _, wr := range steps[0].writes {
				size += len(wr.value)
			}
			batch, done, steps = append(batch, steps[0].writes...), steps[0].done, steps[1:]
		}
		var err error
		if seq, err = w.p.desired.commit(ctx, batch, seq); err != nil {
			return err
		}
		w.job.done = done
	}
	return nil
}

// begin starts reading the desired state. If there is no store, the transaction is empty.
func (p *Publisher) begin(ctx context.Context) (*txn, marker, error) {
	tx, err := open(ctx, p.desired)
	if err != nil || tx.empty {
		return tx, marker{}, err
	}
	m, err := decodeMarker(tx.entries[markerKey])
	return tx, m, err
}

func open(ctx context.Context, b bucket) (*txn, error) {
	if err := checkServer(b.nc); err != nil {
		return nil, err
	}
	info, err := b.info(ctx, "", 0)
	tx := newTxn(b, info.State.LastSeq)
	if err == nil {
		err = tx.load(ctx, []string{markerKey})
	}
	if errors.Is(err, ErrNoStore) || err == nil && tx.revision(markerKey) == 0 {
		tx.empty = true
		return tx, nil
	}
	return tx, err
}

// checkServer refuses at once a server that waiting cannot mend.
func checkServer(nc *nats.Conn) error {
	var major, minor int
	if _, err := fmt.Sscanf(nc.ConnectedServerVersion(), "%d.%d", &major, &minor); err != nil {
		return nil //nolint:nilerr // Not connected; the request that follows says so.
	}
	if major == 2 && minor < 12 {
		return errOldServer(nc)
	}
	if on, _ := nc.ConnectedServerJetStream(); !on && nc.ConnectedClusterName() == "" && nc.IsConnected() {
		return errors.New("the NATS server has JetStream turned off; start it with --jetstream")
	}
	return nil
}

func isTransient(err error) bool {
	const noPeers, unavailable, notLeader, offline jetstream.ErrorCode = 10005, 10008, 10009, 10118
	return errors.Is(err, errRaced) || errors.Is(err, errSilent) || errors.Is(err, errBehind) ||
		hasCode(err, noPeers, unavailable, notLeader, offline)
}

// retry repeats op, with random pauses that part racing writers, while it fails for a reason that may pass.
func (p *Publisher) retry(ctx context.Context, op func(context.Context) error) error {
	var last error
	var since time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := op(ctx)
		if err != nil && ctx.Err() != nil && last != nil {
			return fmt.Errorf("%w: %w", err, last)
		}
		if !isTransient(err) {
			return err
		}
		if last == nil {
			since = time.Now()
		}
		if last = err; time.Since(since) > giveUpAfter {
			return fmt.Errorf("gave up after %s: %w", giveUpAfter, err)
		}
		if err := sleep(ctx, jitter(pause)); err != nil {
			return fmt.Errorf("%w: %w", err, last)
		}
	}
}
