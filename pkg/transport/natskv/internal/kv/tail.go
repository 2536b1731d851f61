package kv

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// firstWindow holds the rest of an apply of one port, and the answer that nothing follows it.
	firstWindow = 6
	maxWindow   = 384
)

// next is the answer to a request for the first message from a sequence on. Its entry is zero if there is none.
type next struct {
	Entry
	midBatch bool
}

func isMidBatch(h nats.Header) bool {
	return h.Get("Nats-Batch-Id") != "" && h.Get("Nats-Batch-Commit") == ""
}

// Tail returns the entries of all keys that were written after a sequence, up to a moment at which the bucket had
// reached the message with sequence reach and was not within an atomic batch. A key can occur twice; the later wins.
// It gives up, with false, if there are many more than limit, or if it finds no such moment.
//
// It asks for each message by itself, a window of them at a time. One request could return them all, but that kind of
// request deadlocks NATS 2.12.0 when a write arrives meanwhile.
func (b Bucket) Tail(ctx context.Context, after, reach, limit uint64) (entries []Entry, ok bool, err error) {
	from, window := min(after+1, reach), uint64(firstWindow)
	tooFar := from + limit + firstWindow
	var last next
	for pauses := Doubling(time.Millisecond/4, b.Timeout, 0); ; {
		var seqs []uint64
		for i := range window {
			seqs = append(seqs, from+i)
		}
		if window > firstWindow {
			seqs = append(seqs, tooFar)
		}
		answers, err := b.nextOfEach(ctx, seqs)
		if err != nil || window > firstWindow && answers[window].Seq != 0 {
			return nil, false, err
		}
		ended := false
		for i, a := range answers[:window] {
			if ended || seqs[i] < from { // The answer before was that of this sequence too.
				continue
			}
			if ended = a.Seq == 0; !ended {
				entries, last, from = append(entries, a.Entry), a, a.Seq+1
			}
		}
		switch {
		case !ended:
			window = min(8*window, maxWindow)
			continue
		case last.Seq >= reach && !last.midBatch:
			return entries, true, nil
		}
		pause := pauses.NextBackOff() // The replica that had no more is behind.
		if pause > replicaLag {
			return nil, false, nil
		}
		if err := Sleep(ctx, pause); err != nil {
			return nil, false, err
		}
	}
}

// nextOfEach asks, in one round trip, for the first message from each of the sequences on.
func (b Bucket) nextOfEach(ctx context.Context, seqs []uint64) ([]next, error) {
	ctx, done := b.bePatient(ctx)
	defer done()
	inbox := b.Conn.NewInbox() + "."
	replies := make(chan *nats.Msg, len(seqs))
	sub, err := b.Conn.ChanSubscribe(inbox+"*", replies)
	if err != nil {
		return nil, b.explain(ctx, err)
	}
	defer Unsubscribe(sub)
	index := map[string]int{}
	for i, seq := range seqs {
		reply := inbox + strconv.Itoa(i)
		index[reply] = i
		if err := b.Conn.PublishRequest("$JS.API.DIRECT.GET."+b.Stream(), reply, Encode(directGet{Next: b.Subject(">"), From: seq})); err != nil {
			return nil, b.explain(ctx, err)
		}
	}
	answers := make([]next, len(seqs))
	silence := time.NewTimer(b.Timeout)
	defer silence.Stop()
	for range seqs {
		msg, err := b.await(ctx, replies, silence)
		if err != nil {
			return nil, err
		}
		if statusOf(msg) == "" {
			answers[index[msg.Subject]] = next{b.entryOf(msg), isMidBatch(msg.Header)}
		} else if err := b.refusal(ctx, msg.Header); !errors.Is(err, errNoMessage) {
			return nil, err
		}
	}
	return answers, nil
}
