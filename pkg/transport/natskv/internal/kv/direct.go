package kv

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// directGet asks for the latest messages of Subjects, or for the next Count messages that match Next.
type directGet struct {
	Subjects []string `json:"multi_last,omitempty"`
	Next     string   `json:"next_by_subj,omitempty"`
	Count    int      `json:"batch,omitempty"`
	From     uint64   `json:"seq,omitempty"`
	MaxBytes int      `json:"max_bytes"`
}

// answer is what one replica had between two writes. It never has only a part of an atomic batch.
type answer struct {
	// entries are in the order of their sequences, and pending counts those that did not fit.
	entries []Entry
	pending uint64
	// upTo is the replica's last sequence. Only an answer for Subjects has it.
	upTo uint64
}

func (b Bucket) get(ctx context.Context, req directGet) (answer, error) {
	// A subscription of its own keeps the late answers of an abandoned read out of this one.
	answers := make(chan *nats.Msg, cmp.Or(req.Count, 1024)+2)
	sub, err := b.Conn.ChanSubscribe(b.Conn.NewInbox(), answers)
	if err != nil {
		return answer{}, b.explain(ctx, err)
	}
	defer Unsubscribe(sub)
	req.MaxBytes = maxReadBytes
	if err = b.Conn.PublishRequest("$JS.API.DIRECT.GET."+b.Stream(), sub.Subject, Encode(req)); err != nil {
		return answer{}, b.explain(ctx, err)
	}
	return b.collect(ctx, answers)
}

// collect gathers the answers to one read. Each names the one before, so that a loss is noticed.
func (b Bucket) collect(ctx context.Context, answers <-chan *nats.Msg) (answer, error) {
	var a answer
	silence := time.NewTimer(b.Timeout)
	defer silence.Stop()
	for last := uint64(0); ; silence.Reset(b.Timeout) {
		var msg *nats.Msg
		select {
		case msg = <-answers:
		case <-silence.C:
			return a, b.explain(ctx, context.DeadlineExceeded)
		case <-ctx.Done():
			return a, context.Cause(ctx)
		}
		var status string
		if msg.Header.Get("Nats-Subject") == "" { // A stored value can have any header.
			status = msg.Header.Get(headerStatus)
		}
		if status != "" && status != "204" {
			return a, b.refusal(ctx, msg.Header)
		}
		if headerUint(msg.Header, "Nats-Last-Sequence") != last {
			return a, fmt.Errorf("%w: part of an answer was lost", ErrNoAnswer)
		}
		if status != "" {
			a.pending, a.upTo = headerUint(msg.Header, "Nats-Num-Pending"), headerUint(msg.Header, "Nats-UpTo-Sequence")
			return a, nil
		}
		last = headerUint(msg.Header, "Nats-Sequence")
		key := strings.Clone(b.keyOf(msg.Header.Get("Nats-Subject"))) // Or it would keep all the headers in memory.
		e := Entry{Key: key, Value: msg.Data, Seq: last, Deleted: isTombstone(msg.Header)}
		e.Written, _ = time.Parse(time.RFC3339Nano, msg.Header.Get("Nats-Time-Stamp")) // Zero reads as long ago.
		a.entries = append(a.entries, e)
	}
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
