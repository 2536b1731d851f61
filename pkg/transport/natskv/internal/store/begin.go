package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// surveyLifetime is how long a survey is believed. It spares a busy writer two requests in four.
const surveyLifetime = time.Second

// survey is what the buckets' leaders said about them.
type survey struct {
	at time.Time
	// setUp says that Ensure has nothing to do.
	setUp, replicated bool
}

// BeginAtOnce is Begin and a Load of keys in one round trip. The price is that the result may be Doubtful.
func (s *Store) BeginAtOnce(ctx context.Context, keys []string) (*Txn, schema.Marker, error) {
	if err := kv.CheckServer(s.Desired.Conn); err != nil {
		return nil, schema.Marker{}, err
	}
	known := s.surveyed.Load()
	due := known == nil || !known.setUp || time.Since(known.at) > surveyLifetime
	var desired, status kv.StreamInfo
	var read kv.Snapshot
	g, asking := errgroup.WithContext(ctx)
	if due || known.replicated {
		g.Go(func() (err error) {
			desired, err = s.Desired.Info(asking, "", 0)
			return err
		})
	}
	if due {
		g.Go(func() (err error) {
			status, err = s.Status.Info(asking, schema.MarkerKey, 0)
			return kv.IgnoreNoStore(err)
		})
	}
	g.Go(func() (err error) {
		read, err = s.Desired.Read(asking, append(keys[:len(keys):len(keys)], schema.MarkerKey), 0)
		return err
	})
	if err := g.Wait(); err != nil || !read.Entries[schema.MarkerKey].Live() {
		s.surveyed.Store(nil)
		if err != nil && !errors.Is(err, kv.ErrNoStore) && (errors.Is(err, kv.ErrLate) || !kv.IsTransient(err)) {
			return nil, schema.Marker{}, err
		}
		return s.BeginWith(ctx, keys) // The leader can tell a store that is missing from one that is away.
	}
	if due {
		known = &survey{
			at: time.Now(), replicated: desired.Config.Replicas > 1,
			setUp: s.isSetUp(desired) && s.isSetUp(status) && len(status.State.Subjects) > 0,
		}
		s.surveyed.Store(known)
	}
	tx := s.newTxn(s.Desired, read.Seq)
	for _, k := range keys {
		tx.Entries[k] = kv.Entry{}
	}
	maps.Copy(tx.Entries, read.Entries)
	tx.SetUp, tx.Inconsistent = known.setUp, read.Until > read.Seq
	tx.Doubtful = known.replicated && read.Seq < desired.State.LastSeq
	m, err := schema.DecodeMarker(tx.Entries[schema.MarkerKey])
	return tx, m, err
}

// BeginWith is Begin and a Load of keys.
func (s *Store) BeginWith(ctx context.Context, keys []string) (*Txn, schema.Marker, error) {
	tx, m, err := s.Begin(ctx)
	if err == nil {
		err = tx.Load(ctx, keys)
	}
	return tx, m, err
}

// ViewOf is View for an operation that starts by loading keys.
func (s *Store) ViewOf(ctx context.Context, keys []string, op func(*Txn, schema.Marker) error) error {
	return kv.Retry(ctx, func(ctx context.Context) error {
		tx, m, err := s.BeginAtOnce(ctx, keys)
		if err == nil && tx.Doubtful {
			tx, m, err = s.BeginWith(ctx, keys)
		}
		if err != nil {
			return err
		}
		return op(tx, m)
	})
}

func (s *Store) isSetUp(info kv.StreamInfo) bool {
	return !discardsOld(info.Config) && slices.Equal(kv.Encode(info.Config), kv.Encode(s.withNeeds(info.Config)))
}
