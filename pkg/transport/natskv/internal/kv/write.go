package kv

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Write sets a key, or deletes it if value is nil.
type Write struct {
	Key   string
	Value []byte
	// KeepTombstone makes a deletion visible for good, and not only for TombstoneTTL.
	KeepTombstone bool
	// Lifetime, if set, is the time after which the server removes the key.
	Lifetime time.Duration
}

// errInFlight is the refusal of a condition that cannot be judged until another write has reached the replicas.
var errInFlight = fmt.Errorf("%w", ErrRaced)

func (b Bucket) message(w Write) *nats.Msg {
	msg := &nats.Msg{Subject: b.Subject(w.Key), Data: w.Value, Header: nats.Header{}}
	if w.Value == nil {
		msg.Header.Set(headerOperation, "DEL")
	}
	if w.Value == nil && !w.KeepTombstone {
		msg.Header.Set("Nats-TTL", TombstoneTTL.String())
	} else if w.Lifetime > 0 {
		msg.Header.Set("Nats-TTL", w.Lifetime.String())
	}
	return msg
}

// Commit stores all of writes or none, and only if nothing was written since seq. It returns the new sequence.
func (b Bucket) Commit(ctx context.Context, writes []Write, seq uint64) (uint64, error) {
	if len(writes) == 0 {
		return seq, nil
	}
	msgs := make([]*nats.Msg, len(writes))
	for i, w := range writes {
		msgs[i] = b.message(w)
	}
	msgs[0].Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(seq, 10))
	return b.storeAll(ctx, msgs)
}

// storeAll stores one or more messages atomically, and returns the sequence of the last.
func (b Bucket) storeAll(ctx context.Context, msgs []*nats.Msg) (uint64, error) {
	last := msgs[len(msgs)-1]
	if len(msgs) == 1 { // A single server stages a batch on disk, which takes milliseconds.
		return b.store(ctx, last)
	}
	id := rand.Text()[:12] // It is stored with every value.
	for i, msg := range msgs {
		msg.Header.Set("Nats-Batch-Id", id)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
	}
	for _, msg := range msgs[:len(msgs)-1] {
		if err := b.Conn.PublishMsg(msg); err != nil {
			return 0, b.explain(ctx, err)
		}
	}
	last.Header.Set("Nats-Batch-Commit", "1")
	return b.store(ctx, last)
}

// Replace stores one key, if its latest message is still that of seq.
func (b Bucket) Replace(ctx context.Context, w Write, seq uint64) (uint64, error) {
	msg := b.message(w)
	msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
	return b.store(ctx, msg)
}

func (b Bucket) store(ctx context.Context, msg *nats.Msg) (uint64, error) {
	const wrongSequenceInFlight, incompleteBatch, tooManyBatches = 10164, 10176, 10210
	ack, err := request[jetstream.PubAck](ctx, b, msg)
	switch {
	case hasCode(err, wrongSequenceInFlight):
		return 0, errInFlight
	case hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, tooManyBatches):
		return 0, ErrRaced
	case hasCode(err, incompleteBatch):
		return 0, fmt.Errorf("%w: %w", ErrNoAnswer, err)
	}
	return ack.Sequence, err
}

// PutAll stores independent keys without waiting for each.
func (b Bucket) PutAll(ctx context.Context, writes []Write) error {
	const window = 256
	for part := range slices.Chunk(writes, window) {
		if err := b.putWindow(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

func (b Bucket) putWindow(ctx context.Context, writes []Write) error {
	ctx, done := b.bePatient(ctx)
	defer done()
	sub, err := b.Conn.SubscribeSync(b.Conn.NewInbox())
	if err != nil {
		return b.explain(ctx, err)
	}
	defer Unsubscribe(sub)
	for _, w := range writes {
		msg := b.message(w)
		msg.Reply = sub.Subject
		if err := b.Conn.PublishMsg(msg); err != nil {
			return b.explain(ctx, err)
		}
	}
	limited, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	for range writes {
		msg, err := sub.NextMsgWithContext(limited)
		if err != nil {
			return b.explain(ctx, err)
		}
		var r reply
		if err := json.Unmarshal(msg.Data, &r); err != nil {
			return fmt.Errorf("bucket %s: read an acknowledgement: %w", b.Name, err)
		}
		if r.Error != nil {
			return fmt.Errorf("bucket %s: %w", b.Name, r.Error)
		}
	}
	return nil
}
