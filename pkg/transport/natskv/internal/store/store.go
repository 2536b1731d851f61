// Package store creates the two buckets, and reads them in optimistic transactions.
package store

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// timeout is how long the server may stay silent before a request is made again.
const timeout = 4 * time.Second

// Store is a control plane's access to the two buckets.
type Store struct {
	Catalog         schema.Catalog
	Desired, Status kv.Bucket
	replicas        int
	surveyed        atomic.Pointer[survey]
}

// New returns the store behind nc. It contacts nothing. With zero replicas, buckets keep the count that they have.
func New(nc *nats.Conn, catalog schema.Catalog, replicas int) *Store {
	return &Store{
		Catalog:  catalog,
		Desired:  kv.Bucket{Conn: nc, Name: schema.DesiredBucket, Anchor: schema.MarkerKey, Timeout: timeout},
		Status:   kv.Bucket{Conn: nc, Name: schema.StatusBucket, Anchor: schema.MarkerKey, Timeout: timeout},
		replicas: replicas,
	}
}

// Begin starts reading the desired state. If there is no store, the transaction is empty.
func (s *Store) Begin(ctx context.Context) (*Txn, schema.Marker, error) {
	tx, err := s.open(ctx)
	if err != nil || tx.Empty {
		return tx, schema.Marker{}, err
	}
	m, err := schema.DecodeMarker(tx.Entries[schema.MarkerKey])
	return tx, m, err
}

func (s *Store) open(ctx context.Context) (*Txn, error) {
	if err := kv.CheckServer(s.Desired.Conn); err != nil {
		return nil, err
	}
	info, err := s.Desired.Info(ctx, "", 0)
	tx := s.newTxn(s.Desired, info.State.LastSeq)
	if err == nil {
		err = tx.Load(ctx, []string{schema.MarkerKey})
	}
	if errors.Is(err, kv.ErrNoStore) || err == nil && tx.Revision(schema.MarkerKey) == 0 {
		tx.Empty = true
		return tx, nil
	}
	return tx, err
}

// View runs a read-only operation on the desired state.
func (s *Store) View(ctx context.Context, op func(*Txn, schema.Marker) error) error {
	return kv.Retry(ctx, func(ctx context.Context) error {
		tx, m, err := s.Begin(ctx)
		if err != nil {
			return err
		}
		return op(tx, m)
	})
}

// OpenStatus starts reading the status bucket, and returns the server's time.
func (s *Store) OpenStatus(ctx context.Context) (*Txn, time.Time, error) {
	info, err := s.Status.Info(ctx, "", 0)
	tx := s.newTxn(s.Status, info.State.LastSeq)
	if errors.Is(err, kv.ErrNoStore) {
		tx.Empty, err = true, nil
	}
	return tx, info.TimeStamp, err
}

// Heartbeats returns the latest heartbeat of every host, sorted by host, and the server's time.
func (s *Store) Heartbeats(ctx context.Context) ([]kv.Entry, time.Time, error) {
	tx, now, err := s.OpenStatus(ctx)
	if err != nil {
		return nil, now, err
	}
	found, err := tx.Scan(ctx, schema.AgentKey("*"))
	return found, now, kv.IgnoreNoStore(err)
}
