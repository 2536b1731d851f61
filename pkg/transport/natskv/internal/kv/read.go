package kv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Snapshot is the result of a read. It has every change up to seq, and none after until.
type Snapshot struct {
	Entries    map[string]Entry
	Seq, Until uint64
}

// Read returns the latest entries, tombstones too, of the keys that match filters, as of floor or later.
func (b Bucket) Read(ctx context.Context, filters []string, floor uint64) (Snapshot, error) {
	s := Snapshot{Entries: make(map[string]Entry, len(filters)), Seq: ^uint64(0)}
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
	var keys []string
	for more := true; more; {
		info, err := b.Info(ctx, filter, len(keys))
		if err != nil {
			return err
		}
		if info.State.LastSeq < floor {
			return errBehind
		}
		floor = info.State.LastSeq
		s.Seq = min(s.Seq, floor)
		for subject := range info.State.Subjects {
			keys = append(keys, b.keyOf(subject))
		}
		more = len(keys) < info.Total && len(info.State.Subjects) > 0
	}
	slices.Sort(keys)
	return b.readInto(ctx, s, keys, floor)
}

// readCurrent asks until a replica answers that has reached floor. Any replica may answer a direct read.
func (b Bucket) readCurrent(ctx context.Context, s *Snapshot, filters []string, floor uint64) error {
	for pauses := Doubling(time.Millisecond/4, b.Timeout, 0); ; {
		entries, seq, err := b.readOnce(ctx, filters)
		if err == nil && seq >= floor {
			maps.Copy(s.Entries, entries)
			s.Seq, s.Until = min(s.Seq, seq), max(s.Until, seq)
			return nil
		}
		pause := pauses.NextBackOff()
		switch {
		case err != nil && !errors.Is(err, ErrNoStore):
			return err
		case err != nil && (floor == 0 || pause > 32*time.Millisecond): // A replica may not have the anchor yet.
			return err
		case pause > b.Timeout/2:
			return errBehind
		}
		if err := Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (b Bucket) readOnce(ctx context.Context, filters []string) (map[string]Entry, uint64, error) {
	subjects := []string{b.Subject(b.Anchor)}
	for _, f := range filters {
		subjects = append(subjects, b.Subject(f))
	}
	// A subscription of its own keeps the late answers of an abandoned read out of this one.
	answers := make(chan *nats.Msg, 1024+2)
	sub, err := b.Conn.ChanSubscribe(b.Conn.NewInbox(), answers)
	if err != nil {
		return nil, 0, b.explain(ctx, err)
	}
	defer Unsubscribe(sub)
	err = b.Conn.PublishRequest("$JS.API.DIRECT.GET."+b.Stream(), sub.Subject, Encode(struct {
		Subjects []string `json:"multi_last"`
		MaxBytes int      `json:"max_bytes"`
	}{subjects, maxReadBytes}))
	if err != nil {
		return nil, 0, b.explain(ctx, err)
	}
	return b.collect(ctx, answers)
}

// collect gathers the answers to one read. Each names the one before, so that a loss is noticed.
func (b Bucket) collect(ctx context.Context, answers <-chan *nats.Msg) (map[string]Entry, uint64, error) {
	entries := map[string]Entry{}
	silence := time.NewTimer(b.Timeout)
	defer silence.Stop()
	for last := uint64(0); ; silence.Reset(b.Timeout) {
		var msg *nats.Msg
		select {
		case msg = <-answers:
		case <-silence.C:
			return nil, 0, b.explain(ctx, context.DeadlineExceeded)
		case <-ctx.Done():
			return nil, 0, context.Cause(ctx)
		}
		var status string
		if msg.Header.Get("Nats-Subject") == "" { // A stored value can have any header.
			status = msg.Header.Get(headerStatus)
		}
		if status != "" && status != "204" {
			return nil, 0, b.refusal(ctx, msg.Header)
		}
		if headerUint(msg.Header, "Nats-Last-Sequence") != last {
			return nil, 0, fmt.Errorf("%w: part of an answer was lost", ErrNoAnswer)
		}
		if status != "" {
			if headerUint(msg.Header, "Nats-Num-Pending") > 0 {
				return nil, 0, errTooMany
			}
			return entries, headerUint(msg.Header, "Nats-UpTo-Sequence"), nil
		}
		last = headerUint(msg.Header, "Nats-Sequence")
		key := strings.Clone(b.keyOf(msg.Header.Get("Nats-Subject"))) // Or it would keep all the headers in memory.
		e := Entry{Key: key, Value: msg.Data, Seq: last, Deleted: isTombstone(msg.Header)}
		e.Written, _ = time.Parse(time.RFC3339Nano, msg.Header.Get("Nats-Time-Stamp")) // Zero reads as long ago.
		entries[e.Key] = e
	}
}

func (b Bucket) refusal(ctx context.Context, h nats.Header) error {
	switch status, description := h.Get(headerStatus), h.Get("Description"); {
	case status == "404" && description == "No Results":
		return ErrNoStore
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
