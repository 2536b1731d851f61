package kv

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Snapshot is the result of a read. It has every change up to Seq, and none after Until.
type Snapshot struct {
	Entries    map[string]Entry
	Seq, Until uint64
	// after is the sequence up to which entries are left out.
	after uint64
}

// Read returns the latest entries, tombstones too, of the keys that match filters, as of floor or later.
func (b Bucket) Read(ctx context.Context, filters []string, floor uint64) (Snapshot, error) {
	return b.ReadAfter(ctx, filters, 0, floor)
}

// ReadAfter is Read for only the entries that were written after a sequence. The server still visits every key.
func (b Bucket) ReadAfter(ctx context.Context, filters []string, after, floor uint64) (Snapshot, error) {
	s := Snapshot{Entries: make(map[string]Entry, len(filters)), Seq: ^uint64(0), after: after}
	err := b.readInto(ctx, &s, filters, floor)
	return s, err
}

func (b Bucket) readInto(ctx context.Context, s *Snapshot, filters []string, floor uint64) error {
	for part := range slices.Chunk(filters, maxReadKeys) {
		err := b.readCurrent(ctx, s, part, floor)
		if errors.Is(err, errTooMany) && len(part) == 1 {
			err = b.readListed(ctx, s, part[0], floor)
		} else if errors.Is(err, errTooMany) {
			if err = b.readInto(ctx, s, part[:len(part)/2], floor); err == nil {
				err = b.readInto(ctx, s, part[len(part)/2:], floor)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readListed reads a wildcard that matches more keys than one answer holds, by naming them.
func (b Bucket) readListed(ctx context.Context, s *Snapshot, filter string, floor uint64) error {
	if !strings.ContainsAny(filter, "*>") {
		return fmt.Errorf("key %s: %w", filter, errTooMany)
	}
	b.Timeout *= 4 // The server sorts the whole list before it says anything.
	keys, first, last, err := b.list(ctx, filter, floor)
	if err != nil {
		return err
	}
	s.Seq = min(s.Seq, first)
	return b.readInto(ctx, s, keys, last)
}

// list returns the sorted keys that match filter, and the bucket's sequences at the start and the end of the listing.
func (b Bucket) list(ctx context.Context, filter string, floor uint64) (keys []string, first, last uint64, err error) {
	first, last = math.MaxUint64, floor
	for more := true; more; {
		info, err := b.Info(ctx, filter, len(keys))
		if err != nil {
			return nil, 0, 0, err
		}
		if info.State.LastSeq < last {
			return nil, 0, 0, errBehind
		}
		first, last = min(first, info.State.LastSeq), info.State.LastSeq
		for subject := range info.State.Subjects {
			keys = append(keys, b.keyOf(subject))
		}
		more = len(keys) < info.Total && len(info.State.Subjects) > 0
	}
	slices.Sort(keys)
	return keys, first, last, nil
}

// readCurrent asks until a replica answers that has reached floor. Any replica may answer a direct read.
func (b Bucket) readCurrent(ctx context.Context, s *Snapshot, filters []string, floor uint64) error {
	req := directGet{Subjects: []string{b.Subject(b.Anchor)}}
	for _, f := range filters {
		req.Subjects = append(req.Subjects, b.Subject(f))
	}
	if s.after > 0 {
		req.From = s.after + 1
	}
	for pauses := Doubling(time.Millisecond/4, b.Timeout, 0); ; {
		a, err := b.get(ctx, req)
		if err == nil && a.pending > 0 {
			return errTooMany
		}
		if err == nil && a.upTo >= floor {
			for _, e := range a.entries {
				s.Entries[e.Key] = e
			}
			s.Seq, s.Until = min(s.Seq, a.upTo), max(s.Until, a.upTo)
			return nil
		}
		pause := pauses.NextBackOff()
		switch {
		case errors.Is(err, errNoMessage): // The key is in the index. Unless it has only just expired, it is unloadable.
			if pause > replicaLag {
				return fmt.Errorf("%w: the server cannot load a message of bucket %s; %s", ErrDamaged, b.Name, RecoveryAdvice)
			}
		case err != nil && !errors.Is(err, ErrNoStore):
			return err
		case err != nil && (floor == 0 || pause > replicaLag): // A replica may not have the anchor yet.
			return err
		case pause > b.Timeout/2:
			return errBehind
		}
		if err := Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
