package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

const (
	maxReplicas = 5
	// maxConsumers replaces the server's default of 1,000. A host has one on each bucket, and two while it swaps them.
	maxConsumers = 1_000_000
)

// Init is Ensure, repeated until the server answers.
func (s *Store) Init(ctx context.Context) error { return kv.Retry(ctx, s.Ensure) }

// Ensure creates the buckets and their format markers if they are missing, and sets their replica count.
func (s *Store) Ensure(ctx context.Context) error {
	if s.replicas < 0 || s.replicas > maxReplicas {
		return fmt.Errorf("%d replicas is out of range; use 1 to %d", s.replicas, maxReplicas)
	}
	// The status bucket comes first, so that a host which finds the store can report.
	for _, b := range []kv.Bucket{s.Status, s.Desired} {
		if err := s.ensureBucket(ctx, b); err != nil {
			return fmt.Errorf("set up bucket %s: %w", b.Name, err)
		}
	}
	return nil
}

func (s *Store) ensureBucket(ctx context.Context, b kv.Bucket) error {
	if err := kv.CheckServer(s.Desired.Conn); err != nil {
		return err
	}
	info, err := b.Info(ctx, "", 0)
	switch have := info.Config; {
	case errors.Is(err, kv.ErrNoStore):
		err = b.Configure(ctx, "CREATE", s.withNeeds(newBucketConfig(b)))
	case err != nil:
	case discardsOld(have):
		err = errors.New("it is set to discard old values, which would close ports; remove its TTL or delete it")
	case !s.isSetUp(info):
		err = s.update(ctx, b, have)
	}
	if err != nil {
		return err
	}
	read, err := b.Read(ctx, []string{schema.MarkerKey}, info.State.LastSeq)
	if old := read.Entries[schema.MarkerKey]; errors.Is(err, kv.ErrNoStore) || err == nil && !old.Live() {
		_, err = b.Replace(ctx, kv.Write{Key: schema.MarkerKey, Value: kv.Encode(schema.Marker{Version: schema.FormatVersion, ID: rand.Text()})}, old.Seq)
	}
	return err
}

// update turns on what this package relies on. NATS 2.12.0 cannot change the limit on consumers, which stays as it is.
func (s *Store) update(ctx context.Context, b kv.Bucket, have jetstream.StreamConfig) error {
	const invalidConfig jetstream.ErrorCode = 10052
	want := s.withNeeds(have)
	err := b.Configure(ctx, "UPDATE", want)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == invalidConfig && want.MaxConsumers != have.MaxConsumers {
		want.MaxConsumers = have.MaxConsumers
		return b.Configure(ctx, "UPDATE", want)
	}
	return err
}

func discardsOld(c jetstream.StreamConfig) bool {
	return c.MaxAge != 0 || c.Discard != jetstream.DiscardNew
}

// newBucketConfig is that of a key-value bucket with a history of one.
func newBucketConfig(b kv.Bucket) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: b.Stream(), Subjects: []string{b.Subject(">")}, Storage: jetstream.FileStorage, Replicas: 1,
		MaxMsgsPerSubject: 1, MaxConsumers: maxConsumers, Discard: jetstream.DiscardNew,
		// A rollup header would let a host erase the status of others.
		AllowRollup: b.Name != schema.StatusBucket, DenyDelete: true,
	}
}

// withNeeds turns on what this package relies on, also in a bucket that an operator made.
func (s *Store) withNeeds(c jetstream.StreamConfig) jetstream.StreamConfig {
	c.AllowDirect, c.AllowMsgTTL, c.AllowAtomicPublish = true, true, true
	if c.MaxConsumers <= 0 {
		c.MaxConsumers = maxConsumers
	}
	if s.replicas != 0 {
		c.Replicas = s.replicas
	}
	return c
}
