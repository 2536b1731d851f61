package kv

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// directGet asks for the latest messages of Subjects, or for the first message that matches Next. It leaves out
// those before From, and all but the first Batch.
type directGet struct {
	Subjects []string `json:"multi_last,omitempty"`
	Next     string   `json:"next_by_subj,omitempty"`
	From     uint64   `json:"seq,omitempty"`
	Batch    int      `json:"batch,omitempty"`
	MaxBytes int      `json:"max_bytes,omitempty"`
}

// answer is what one replica had between two writes. It never has only a part of an atomic batch.
type answer struct {
	// entries are in the order of their sequences, and pending counts those that did not fit.
	entries []Entry
	pending uint64
	// upTo is the replica's last sequence.
	upTo uint64
}

// get reads the latest messages of some subjects.
func (b Bucket) get(ctx context.Context, req directGet) (answer, error) {
	ctx, done := b.bePatient(ctx)
	defer done()
	// A subscription of its own keeps the late answers of an abandoned read out of this one.
	answers := make(chan *nats.Msg, 1024+2)
	sub, err := b.Conn.ChanSubscribe(b.Conn.NewInbox(), answers)
	if err != nil {
		return answer{}, b.explain(ctx, err)
	}
	defer Unsubscribe(sub)
	req.MaxBytes = maxReadBytes
	if err = b.Conn.PublishRequest("$JS.API.DIRECT.GET."+b.Stream(), sub.Subject, Encode(req)); errors.Is(err, nats.ErrMaxPayload) {
		return answer{}, errTooMany
	} else if err != nil {
		return answer{}, b.explain(ctx, err)
	}
	return b.collect(ctx, answers)
}

// collect gathers the answers to one read. Each names the one before, so that a loss is noticed.
func (b Bucket) collect(ctx context.Context, answers <-chan *nats.Msg) (answer, error) {
	var a answer
	sent, silence := time.Now(), time.NewTimer(b.Timeout)
	defer silence.Stop()
	for last := uint64(0); ; {
		msg, err := b.await(ctx, answers, silence)
		if err != nil {
			return a, err
		}
		status := statusOf(msg)
		if status != "" && status != "204" {
			return a, b.refusal(ctx, msg.Header)
		}
		if headerUint(msg.Header, "Nats-Last-Sequence") != last {
			return a, fmt.Errorf("%w: part of an answer was lost", ErrNoAnswer)
		}
		if status != "" {
			b.Pace.answered(sent)
			a.pending, a.upTo = headerUint(msg.Header, "Nats-Num-Pending"), headerUint(msg.Header, "Nats-UpTo-Sequence")
			return a, nil
		}
		e := b.entryOf(msg)
		a.entries, last = append(a.entries, e), e.Seq
	}
}

// await returns the next answer, unless the server stays silent for too long.
func (b Bucket) await(ctx context.Context, answers <-chan *nats.Msg, silence *time.Timer) (*nats.Msg, error) {
	select {
	case msg := <-answers:
		silence.Reset(b.Timeout)
		return msg, nil
	case <-silence.C:
		// Other requests also go unanswered during an election. A read needs no leader, so it is probably in a queue.
		b.Pace.Expect(2 * b.Timeout)
		return nil, b.explain(ctx, context.DeadlineExceeded)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// statusOf returns the status of an answer that is not a stored value, which could have any header.
func statusOf(msg *nats.Msg) string {
	if msg.Header.Get("Nats-Subject") != "" {
		return ""
	}
	return msg.Header.Get(headerStatus)
}

func (b Bucket) entryOf(msg *nats.Msg) Entry {
	seq := headerUint(msg.Header, "Nats-Sequence")
	key := strings.Clone(b.keyOf(msg.Header.Get("Nats-Subject"))) // Or it would keep all the headers in memory.
	e := Entry{Key: key, Value: msg.Data, Seq: seq, Deleted: isTombstone(msg.Header), Batched: msg.Header.Get("Nats-Batch-Id") != ""}
	e.Written, _ = time.Parse(time.RFC3339Nano, msg.Header.Get("Nats-Time-Stamp")) // Zero reads as long ago.
	return e
}

func (b Bucket) refusal(ctx context.Context, h nats.Header) error {
	switch status, description := h.Get(headerStatus), h.Get("Description"); {
	case status == "404" && description == "No Results":
		return ErrNoStore
	case status == "404":
		return errNoMessage
	case status == "413":
		return errTooMany
	case status == "503":
		return b.explain(ctx, nats.ErrNoResponders)
	case status == "408":
		return errOldServer(b.Conn)
	default:
		return fmt.Errorf("%w: bucket %s answered %.3s %.80q", ErrNoAnswer, b.Name, status, description)
	}
}
