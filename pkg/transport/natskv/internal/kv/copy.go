package kv

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// Copy is what a filter matched at some time, tombstones included.
type Copy struct {
	// Through is the sequence up to which it has every change.
	Through uint64
	Entries []Entry
}

// errUnlike says that a copy cannot be shown to be of the bucket as it is now.
var errUnlike = errors.New("the copy does not match the bucket")

// ReadBeyond has the result of Read, but fetches only what is newer than the copies, which are keyed by filter and need
// one of the anchor among them. No copy is trusted, whatever its age: what does not match the bucket is read whole.
func (b Bucket) ReadBeyond(ctx context.Context, filters []string, copies map[string]Copy, floor uint64) (Snapshot, error) {
	s := Snapshot{Entries: map[string]Entry{}, Seq: ^uint64(0)}
	parts, whole := groupCopies(filters, copies, b.Anchor)
	for _, part := range parts {
		err := b.readChanges(ctx, &s, part, copies, floor)
		if ctx.Err() != nil || errors.Is(err, ErrLate) {
			return s, cmp.Or(err, context.Cause(ctx))
		} else if err != nil { // The whole read meets any lasting fault again, and explains it.
			whole = append(whole, part...)
		}
	}
	return s, b.readInto(ctx, &s, whole, floor)
}

// groupCopies sorts filters into parts that each fit one answer, and those for which a copy is no help.
func groupCopies(filters []string, copies map[string]Copy, anchor string) (parts [][]string, whole []string) {
	// A part leaves room for new keys, and a very small one would save less than its second request costs.
	const mostKeys, fewestKeys = maxReadKeys * 9 / 10, 32
	var part []string
	var keys int
	finish := func() {
		if keys >= fewestKeys {
			parts = append(parts, part)
		} else {
			whole = append(whole, part...)
		}
		part, keys = nil, 0
	}
	for _, f := range filters {
		c, ok := copies[f]
		if !ok || len(c.Entries) > maxReadKeys || len(copies[anchor].Entries) == 0 {
			whole = append(whole, f)
			continue
		}
		if keys+len(c.Entries) > mostKeys || len(part) == maxReadKeys {
			finish()
		}
		part, keys = append(part, f), keys+len(c.Entries)
	}
	finish()
	return parts, whole
}

// readChanges adds to s the entries of some filters, if two answers of a few messages prove their copies right.
//
// The first has the newest entries. One of those that the copies have too shows that the bucket has had the same history
// up to there. The second counts the keys, which shows a deletion whose tombstone has gone, and any other loss.
func (b Bucket) readChanges(ctx context.Context, s *Snapshot, filters []string, copies map[string]Copy, floor uint64) error {
	req, had := directGet{From: ^uint64(0)}, map[string]Entry{}
	for _, f := range append(slices.Clip(filters), b.Anchor) {
		req.Subjects, req.From = append(req.Subjects, b.Subject(f)), min(req.From, copies[f].Through+1)
		for _, e := range copies[f].Entries {
			had[e.Key] = e
		}
	}
	req.From = min(req.From, firstToFetch(had))

	counted, err := b.get(ctx, directGet{Subjects: req.Subjects, Batch: 1})
	if err != nil {
		return err
	}
	newest, err := b.get(ctx, req)
	if err != nil {
		return err
	}
	sameHistory, now := false, make(map[string]Entry, len(had))
	for k, e := range had {
		if e.Seq < req.From {
			now[k] = e
		}
	}
	for _, e := range newest.entries {
		if e.Seq > counted.upTo { // The count may have been taken without it.
			return errUnlike
		}
		now[e.Key], sameHistory = e, sameHistory || had[e.Key].Seq == e.Seq && had[e.Key].Written.Equal(e.Written)
	}
	if !sameHistory || newest.pending > 0 || newest.upTo < floor || counted.upTo < floor || 1+counted.pending != uint64(len(now)) {
		return errUnlike
	}
	for k, e := range now {
		s.Entries[k] = e
	}
	s.Seq, s.Until = min(s.Seq, counted.upTo, newest.upTo), max(s.Until, newest.upTo)
	return nil
}

// firstToFetch returns a sequence from which on there are a few live entries, since some may have changed, and all
// tombstones, since those may have expired.
func firstToFetch(entries map[string]Entry) uint64 {
	const witnesses = 4
	first, live := ^uint64(0), []uint64{}
	for _, e := range entries {
		if e.Deleted {
			first = min(first, e.Seq)
		} else {
			live = append(live, e.Seq)
		}
	}
	slices.Sort(live)
	if len(live) == 0 {
		return first
	}
	return min(first, live[max(0, len(live)-witnesses)])
}
