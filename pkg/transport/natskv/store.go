package natskv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	maxReplicas = 5
	// maxConsumers replaces the server's default of 1,000. A host has one on each bucket, and two while it swaps them.
	maxConsumers = 1_000_000
	// reportingTime is how long running agents take to appear in a new status bucket.
	reportingTime = 3 * time.Second
)

// Init creates the buckets and the format marker if they are missing, and sets their replica count. Apply does so too.
// A host that has followed no store before takes a marked store as the truth, even an empty one.
func (p *Publisher) Init(ctx context.Context) error { return p.retry(ctx, p.ensureStore) }

func (p *Publisher) ensureStore(ctx context.Context) error {
	if p.replicas < 0 || p.replicas > maxReplicas {
		return fmt.Errorf("%d replicas is out of range; use 1 to %d", p.replicas, maxReplicas)
	}
	// The status bucket comes first, so that a host which finds the store can report.
	for _, b := range []bucket{p.status, p.desired} {
		if err := p.ensureBucket(ctx, b); err != nil {
			return fmt.Errorf("set up bucket %s: %w", b.name, err)
		}
	}
	return nil
}

func (p *Publisher) ensureBucket(ctx context.Context, b bucket) error {
	if err := checkServer(p.nc); err != nil {
		return err
	}
	info, err := b.info(ctx, "", 0)
	switch have := info.Config; {
	case errors.Is(err, ErrNoStore):
		err = b.configure(ctx, "CREATE", p.withNeeds(newBucketConfig(b)))
	case err != nil:
	case have.MaxAge != 0 || have.Discard != jetstream.DiscardNew:
		err = errors.New("it is set to discard old values, which would close ports; remove its TTL or delete it")
	case !slices.Equal(encode(have), encode(p.withNeeds(have))):
		err = b.configure(ctx, "UPDATE", p.withNeeds(have))
	}
	if err != nil {
		return err
	}
	s, err := b.read(ctx, []string{markerKey}, info.State.LastSeq)
	if old := s.entries[markerKey]; errors.Is(err, ErrNoStore) || err == nil && !old.live() {
		_, err = b.replace(ctx, write{markerKey, encode(marker{Version: formatVersion, ID: rand.Text()})}, old.seq)
	}
	return err
}

// newBucketConfig is that of a key-value bucket with a history of one.
func newBucketConfig(b bucket) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: b.stream(), Subjects: []string{b.subject(">")}, Storage: jetstream.FileStorage, Replicas: 1,
		MaxMsgsPerSubject: 1, MaxConsumers: maxConsumers, Discard: jetstream.DiscardNew,
		// A rollup header would let a host erase the status of others.
		AllowRollup: b.name != statusBucket, DenyDelete: true,
	}
}

// withNeeds turns on what this package relies on, also in a bucket that an operator made.
func (p *Publisher) withNeeds(c jetstream.StreamConfig) jetstream.StreamConfig {
	c.AllowDirect, c.AllowMsgTTL, c.AllowAtomicPublish = true, true, true
	if c.MaxConsumers <= 0 {
		c.MaxConsumers = maxConsumers
	}
	if p.replicas != 0 {
		c.Replicas = p.replicas
	}
	return c
}

// takeOver lists in the marker the stores that agents still follow.
func (p *Publisher) takeOver(ctx context.Context) error {
	return p.retry(ctx, func(ctx context.Context) error {
		info, err := p.status.info(ctx, "", 0)
		if err != nil {
			return err
		}
		if err := sleep(ctx, min(reportingTime-info.TimeStamp.Sub(info.Created), reportingTime)); err != nil {
			return err
		}
		agents, err := p.Agents(ctx)
		if err != nil {
			return err
		}
		tx, m, err := p.begin(ctx)
		if err != nil {
			return err
		}
		before := len(m.Replaces)
		for _, a := range agents {
			if isID(a.Store) && a.Store != m.ID && !slices.Contains(m.Replaces, a.Store) {
				m.Replaces = append(m.Replaces, a.Store)
			}
		}
		if len(m.Replaces) > before && !tx.empty {
			_, err = p.desired.replace(ctx, write{markerKey, encode(m)}, tx.revision(markerKey))
		}
		return err
	})
}
