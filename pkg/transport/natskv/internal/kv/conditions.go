package kv

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Conditions has, by key, the sequence that the key's latest message must still have: zero if it must have none. A
// wildcard stands for the latest of all the keys that it matches.
//
// A replicated bucket also refuses a condition while a write of that key, or another commit with a condition on it, is
// on its way to the replicas. It does not do so for a wildcard.
type Conditions map[string]uint64

// CarrierKey is deleted once for each condition that no write can carry, since a message has room for only one.
const CarrierKey = "condition"

// Messages returns how many messages CommitIf would send.
func (c Conditions) Messages(writes []Write) int { return max(len(c), len(writes)) }

// CommitIf stores all of writes or none, and only if the conditions hold. Writers of other keys do not disturb it.
func (b Bucket) CommitIf(ctx context.Context, writes []Write, conditions Conditions) error {
	const resends = 8
	// Writers that share a condition have to take turns. With shorter pauses, their refusals slow the one that commits.
	pauses := Doubling(4*time.Millisecond, 100*time.Millisecond, 1)
	for sent := 0; ; sent++ {
		_, err := b.storeAll(ctx, b.conditional(writes, conditions))
		if !errors.Is(err, errInFlight) || sent == resends {
			return err
		}
		if err := Sleep(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
	}
}

// conditional gives each write the condition on its own key, which the server refuses on any later message. The other
// conditions go to the writes that have none.
func (b Bucket) conditional(writes []Write, conditions Conditions) []*nats.Msg {
	others := maps.Clone(conditions)
	for _, w := range writes {
		delete(others, w.Key)
	}
	waiting := slices.Sorted(maps.Keys(others))
	carriers := slices.Repeat([]Write{{Key: CarrierKey}}, conditions.Messages(writes)-len(writes))
	var msgs []*nats.Msg
	for _, w := range slices.Concat(carriers, writes) {
		msg := b.message(w)
		seq, has := conditions[w.Key]
		if !has && len(waiting) > 0 {
			msg.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, b.Subject(waiting[0]))
			seq, has, waiting = conditions[waiting[0]], true, waiting[1:]
		}
		if has {
			msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
		}
		msgs = append(msgs, msg)
	}
	return msgs
}
