package kv

import (
	"context"
	"errors"
	"time"
)

// firstPage holds the rest of a usual apply. It is all that a reader receives of a tail that turns out too long.
const firstPage = 64

// Tail returns the entries of all keys that were written after a sequence, up to a moment at which the bucket had
// reached the message with sequence reach and was not within an atomic batch. A key can occur twice; the later wins.
//
// It gives up, with false, if there are more than limit, or if it finds no message from reach on.
func (b Bucket) Tail(ctx context.Context, after, reach, limit uint64) (entries []Entry, ok bool, err error) {
	req := directGet{Next: b.Subject(">"), From: min(after+1, reach), Count: firstPage}
	for pauses := Doubling(time.Millisecond/4, b.Timeout, 0); ; {
		a, err := b.get(ctx, req)
		if err != nil && !errors.Is(err, errNoMessage) {
			return nil, false, err
		}
		if len(a.entries) > 0 {
			entries = append(entries, a.entries...)
			req.From = entries[len(entries)-1].Seq + 1
			switch {
			case a.pending == 0 && req.From > reach:
				return entries, true, nil
			case a.pending > 0 && uint64(len(entries))+a.pending > limit:
				return nil, false, nil
			case a.pending > 0:
				req.Count = maxReadKeys
				continue
			}
		}
		pause := pauses.NextBackOff() // The replica that answered may be behind.
		if pause > replicaLag {
			return nil, false, nil
		}
		if err := Sleep(ctx, pause); err != nil {
			return nil, false, err
		}
	}
}
