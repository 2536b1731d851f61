package store

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Txn is the part of a bucket that one operation has read. If a commit at Seq succeeds, all of it was current.
type Txn struct {
	catalog        schema.Catalog
	bucket, status kv.Bucket
	Seq            uint64
	// Empty says that there is no store, so that every key is absent.
	Empty bool
	// Inconsistent says that a read saw writes after Seq, so that the entries may not fit together.
	Inconsistent bool
	// Doubtful says that a replica answered which may have been behind. Only a conditional commit tells whether it was.
	Doubtful bool
	// SetUp says that the buckets were just found to need nothing from Ensure.
	SetUp   bool
	Entries map[string]kv.Entry
	records map[schema.Ref]Stored
	assumed map[string]bool
}

// Stored is a decoded record. Its Resource is nil if it is absent, or if Err says that it is unreadable.
type Stored struct {
	schema.Record
	Err error
}

func (s *Store) newTxn(b kv.Bucket, seq uint64) *Txn {
	return &Txn{
		catalog: s.Catalog, bucket: b, status: s.Status, Seq: seq,
		Entries: map[string]kv.Entry{}, records: map[schema.Ref]Stored{}, assumed: map[string]bool{},
	}
}

// Load reads the keys that it has not read yet. A key may be a wildcard.
func (tx *Txn) Load(ctx context.Context, keys []string) error {
	var unread []string
	for _, k := range keys {
		if _, read := tx.Entries[k]; !read {
			tx.Entries[k] = kv.Entry{}
			unread = append(unread, k)
		}
	}
	if tx.Empty || len(unread) == 0 {
		return nil
	}
	s, err := tx.bucket.Read(ctx, unread, tx.Seq)
	tx.Inconsistent = tx.Inconsistent || s.Until > tx.Seq
	maps.Copy(tx.Entries, s.Entries)
	return err
}

// AssumeKeys takes the keys of a loaded record that were not read to be as the record says, if it was stored in an atomic
// batch. Whoever writes that way keeps them so, and reading them would cost a round trip.
func (tx *Txn) AssumeKeys(ref schema.Ref) {
	record, stored := tx.Entries[schema.RecordKey(ref)], tx.Stored(ref)
	if !record.Batched || stored.Resource == nil {
		return
	}
	for _, w := range stored.Keys() {
		if _, read := tx.Entries[w.Key]; !read {
			tx.Entries[w.Key], tx.assumed[w.Key] = kv.Entry{Key: w.Key, Value: w.Value, Seq: record.Seq}, true
		}
	}
}

// IsAssumed reports whether the entry of key comes from AssumeKeys, so that its sequence is not its own.
func (tx *Txn) IsAssumed(key string) bool { return tx.assumed[key] }

// GuessUnwritten takes a key to have no message without reading it. Only a commit with a condition on it can tell.
func (tx *Txn) GuessUnwritten(key string) { tx.Entries[key] = kv.Entry{} }

// Peek returns the entries that match filters, tombstones too, without making them part of the transaction.
func (tx *Txn) Peek(ctx context.Context, filters ...string) (map[string]kv.Entry, error) {
	if tx.Empty {
		return map[string]kv.Entry{}, nil
	}
	s, err := tx.bucket.Read(ctx, filters, tx.Seq)
	return s.Entries, err
}

// PeekStatus is Peek for keys of the status bucket, which may be slightly out of date.
func (tx *Txn) PeekStatus(ctx context.Context, keys []string) (map[string]kv.Entry, error) {
	if !tx.SetUp { // The server does not answer a read of a bucket that is missing.
		if _, err := tx.status.Info(ctx, "", 0); err != nil {
			return nil, kv.IgnoreNoStore(err)
		}
	}
	s, err := tx.status.Read(ctx, keys, 0)
	return s.Entries, kv.IgnoreNoStore(err)
}

// Scan returns the live entries that match filters, sorted by key.
func (tx *Txn) Scan(ctx context.Context, filters ...string) ([]kv.Entry, error) {
	if tx.Empty {
		return nil, nil
	}
	s, err := tx.bucket.Read(ctx, filters, tx.Seq)
	if err != nil {
		return nil, err
	}
	tx.Inconsistent = tx.Inconsistent || s.Until > tx.Seq
	delete(s.Entries, schema.MarkerKey)
	maps.Copy(tx.Entries, s.Entries)
	found := slices.DeleteFunc(slices.Collect(maps.Values(s.Entries)), func(e kv.Entry) bool { return !e.Live() })
	slices.SortFunc(found, func(a, b kv.Entry) int { return strings.Compare(a.Key, b.Key) })
	return found, nil
}

// LoadRecords is Load for the records of refs, and their extensions.
func (tx *Txn) LoadRecords(ctx context.Context, refs []schema.Ref) error {
	var keys []string
	for _, ref := range refs {
		keys = append(keys, tx.catalog.ResourceKeys(ref)...)
	}
	return tx.Load(ctx, keys)
}

// Revision returns that of a loaded key, or zero if it is absent.
func (tx *Txn) Revision(key string) uint64 {
	if e := tx.Entries[key]; e.Live() {
		return e.Seq
	}
	return 0
}

// Has reports whether a loaded record exists, readable or not.
func (tx *Txn) Has(ref schema.Ref) bool { return tx.Revision(schema.RecordKey(ref)) != 0 }

// Stored returns a loaded record, with those of its extensions that were loaded.
func (tx *Txn) Stored(ref schema.Ref) Stored {
	d, known := tx.records[ref]
	if known {
		return d
	}
	if e := tx.Entries[schema.RecordKey(ref)]; e.Live() {
		if d.Record, d.Err = tx.catalog.DecodeRecord(ref, e.Value); d.Err == nil {
			d.Record, d.Err = tx.catalog.Extend(d.Record, tx.Entries)
		}
		tx.records[ref] = d
	}
	return d
}

// Holder returns the resource that a loaded claim names.
func (tx *Txn) Holder(kind schema.Kind, claimKey string) (schema.Ref, bool) {
	var o schema.Owner
	e := tx.Entries[claimKey]
	if !e.Live() || json.Unmarshal(e.Value, &o) != nil {
		return schema.Ref{}, false
	}
	ref := o.Ref(kind, claimKey)
	return ref, tx.catalog.CheckRef(ref) == nil
}

// Require loads the records of refs, and fails with schema.ErrNotFound unless all exist.
func (tx *Txn) Require(ctx context.Context, refs []schema.Ref) error {
	for _, ref := range refs {
		if err := tx.catalog.CheckRef(ref); err != nil {
			return err
		}
	}
	if err := tx.LoadRecords(ctx, refs); err != nil {
		return err
	}
	for _, ref := range refs {
		if !tx.Has(ref) {
			return fmt.Errorf("%s: %w", ref, schema.ErrNotFound)
		}
	}
	return nil
}

// All loads and names every resource of the given kinds, sorted by id within each kind.
func (tx *Txn) All(ctx context.Context, kinds ...schema.Kind) ([]schema.Ref, error) {
	var refs []schema.Ref
	for _, kind := range kinds {
		if _, err := tx.catalog.Lookup(kind); err != nil {
			return nil, err
		}
		found, err := tx.Scan(ctx, tx.catalog.ResourceKeys(schema.Ref{Kind: kind, ID: "*"})...)
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			if !schema.IsExtensionKey(e.Key) {
				refs = append(refs, schema.Ref{Kind: kind, ID: schema.LastToken(e.Key)})
			}
		}
	}
	return refs, nil
}
