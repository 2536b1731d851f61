package kv

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ReadAll returns every entry that the server can load, in the order in which they were written. whole is false if the
// server lists a key that it cannot load.
func (b Bucket) ReadAll(ctx context.Context) (entries []Entry, whole bool, err error) {
	b.Timeout *= 4
	keys, _, floor, err := b.list(ctx, ">", 0)
	if err != nil {
		return nil, false, err
	}
	s := Snapshot{Entries: map[string]Entry{}}
	for part := range slices.Chunk(keys, maxReadKeys) {
		if err := b.readLoadable(ctx, &s, part, floor); err != nil {
			return nil, false, err
		}
	}
	missed := slices.DeleteFunc(keys, func(k string) bool { return s.Entries[k].Seq != 0 })
	if len(missed) > 0 { // Some may be tombstones that have just expired.
		if keys, _, _, err = b.list(ctx, ">", floor); err != nil {
			return nil, false, err
		}
		if err := b.readLoadable(ctx, &s, missed, floor); err != nil {
			return nil, false, err
		}
	}
	whole = !slices.ContainsFunc(missed, func(k string) bool {
		_, listed := slices.BinarySearch(keys, k)
		return listed && s.Entries[k].Seq == 0
	})
	return slices.SortedFunc(maps.Values(s.Entries), func(x, y Entry) int { return cmp.Compare(x.Seq, y.Seq) }), whole, nil
}

// readLoadable halves the keys until those that spoil a read stand alone, and leaves these out.
func (b Bucket) readLoadable(ctx context.Context, s *Snapshot, keys []string, floor uint64) error {
	b.Anchor = keys[0] // The usual one may be what is damaged.
	err := b.readInto(ctx, s, keys, floor)
	switch {
	case !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNoStore):
		return err
	case len(keys) == 1 || errors.Is(err, ErrNoStore):
		return nil
	}
	if err := b.readLoadable(ctx, s, keys[:len(keys)/2], floor); err != nil {
		return err
	}
	return b.readLoadable(ctx, s, keys[len(keys)/2:], floor)
}

// Delete removes the bucket, if it is there.
func (b Bucket) Delete(ctx context.Context) error {
	_, err := request[reply](ctx, b, &nats.Msg{Subject: "$JS.API.STREAM.DELETE." + b.Stream()})
	if hasCode(err, jetstream.JSErrCodeStreamNotFound) {
		return nil
	}
	return err
}
