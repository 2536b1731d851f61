package natskv

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// txn is the part of a bucket that one operation has read. If a commit at seq succeeds, all of it was current.
type txn struct {
	bucket bucket
	seq    uint64
	// empty says that there is no store, so that every key is absent.
	empty bool
	// torn says that a read saw writes after seq, so that the entries may not fit together.
	torn    bool
	entries map[string]entry
	records map[Ref]decoded
}

type decoded struct {
	record
	err error
}

func newTxn(b bucket, seq uint64) *txn {
	return &txn{bucket: b, seq: seq, entries: map[string]entry{}, records: map[Ref]decoded{}}
}

// load reads the keys that it has not read yet. A key may be a wildcard.
func (tx *txn) load(ctx context.Context, keys []string) error {
	var unread []string
	for _, k := range keys {
		if _, read := tx.entries[k]; !read {
			tx.entries[k] = entry{}
			unread = append(unread, k)
		}
	}
	if tx.empty || len(unread) == 0 {
		return nil
	}
	s, err := tx.bucket.read(ctx, unread, tx.seq)
	tx.torn = tx.torn || s.until > tx.seq
	maps.Copy(tx.entries, s.entries)
	return err
}

// scan returns the live entries that match filters, sorted by key.
func (tx *txn) scan(ctx context.Context, filters ...string) ([]entry, error) {
	if tx.empty {
		return nil, nil
	}
	s, err := tx.bucket.read(ctx, filters, tx.seq)
	if err != nil {
		return nil, err
	}
	tx.torn = tx.torn || s.until > tx.seq
	delete(s.entries, markerKey)
	maps.Copy(tx.entries, s.entries)
	found := slices.DeleteFunc(slices.Collect(maps.Values(s.entries)), func(e entry) bool { return !e.live() })
	slices.SortFunc(found, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	return found, nil
}

func (tx *txn) loadRecords(ctx context.Context, refs []Ref) error {
	keys := make([]string, len(refs))
	for i, ref := range refs {
		keys[i] = recordKey(ref)
	}
	return tx.load(ctx, keys)
}

// revision returns that of a loaded key, or zero if it is absent.
func (tx *txn) revision(key string) uint64 {
	if e := tx.entries[key]; e.live() {
		return e.seq
	}
	return 0
}

func (tx *txn) has(ref Ref) bool { return tx.revision(recordKey(ref)) != 0 }

// stored returns a loaded record. Its resource is nil if it is absent, or if err says that it is unreadable.
func (tx *txn) stored(ref Ref) decoded {
	d, known := tx.records[ref]
	if known {
		return d
	}
	if e := tx.entries[recordKey(ref)]; e.live() {
		d.record, d.err = decodeRecord(ref, e.value)
		tx.records[ref] = d
	}
	return d
}

// holder returns the resource that a loaded claim names.
func (tx *txn) holder(kind Kind, claimKey string) (Ref, bool) {
	var o owner
	e := tx.entries[claimKey]
	if !e.live() || json.Unmarshal(e.value, &o) != nil {
		return Ref{}, false
	}
	ref := Ref{kind, o.ID}
	return ref, ref.isValid()
}

// isValid reports whether r could name a stored resource.
func (r Ref) isValid() bool {
	if r.Kind == KindHost {
		return isHostName(r.ID)
	}
	return isID(r.ID) && slices.Contains(Kinds(), r.Kind)
}
