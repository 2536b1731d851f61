package natskv

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// maxReadKeys keeps a read, with its anchor, under the server's limit of 1,024 answers.
	maxReadKeys  = 1000
	maxReadBytes = 8 << 20
	// maxBatchWrites is the server's default limit for an atomic batch.
	maxBatchWrites = 1000
	// tombstoneTTL bounds the growth of a bucket. Readers take a new snapshot after a gap of half as long.
	tombstoneTTL = 10 * time.Minute

	headerStatus    = "Status"
	headerOperation = "KV-Operation"
)

var (
	errTooMany = errors.New("too many keys for one read")
	errBehind  = errors.New("the replicas that answered are behind the leader")
	errRaced   = errors.New("another writer wrote first")
	errSilent  = errors.New("no answer from JetStream")
	// errLate is the silence of a server that may have the request, and be working on it still.
	errLate = fmt.Errorf("%w", errSilent)
)

// entry is the latest message of a key. Its zero value is a key that was never written.
type entry struct {
	key     string
	value   []byte
	seq     uint64
	deleted bool
	written time.Time
}

func (e entry) live() bool { return e.seq != 0 && !e.deleted }

func isTombstone(h nats.Header) bool {
	return h.Get(headerOperation) != "" || h.Get("Nats-Marker-Reason") != ""
}

func headerUint(h nats.Header, name string) uint64 {
	n, _ := strconv.ParseUint(h.Get(name), 10, 64) // A missing number is zero.
	return n
}

// bucket reads and writes one key-value bucket. It speaks to the bucket's stream, because the key-value client can
// neither read many keys without a consumer nor write several atomically.
type bucket struct {
	nc   *nats.Conn
	name string
	// anchor is a key that is read along with all others. The server says how current an answer is only if the
	// answer is not empty.
	anchor string
	// patience is how long the server may stay silent.
	patience time.Duration
}

func (b bucket) stream() string { return "KV_" + b.name }

func (b bucket) subject(key string) string { return "$KV." + b.name + "." + key }

func (b bucket) keyOf(subject string) string { return strings.TrimPrefix(subject, b.subject("")) }

// reply is the part that all answers of the JetStream API share.
type reply struct {
	Error *jetstream.APIError `json:"error"`
}

// request sends msg and decodes the answer of the JetStream API.
func request[T any](ctx context.Context, b bucket, msg *nats.Msg) (T, error) {
	var answer T
	limited, cancel := context.WithTimeout(ctx, b.patience)
	defer cancel()
	resp, err := b.nc.RequestMsgWithContext(limited, msg)
	if err != nil {
		return answer, b.explain(ctx, err)
	}
	var r reply
	if err := json.Unmarshal(resp.Data, &r); err != nil {
		return answer, fmt.Errorf("read the answer to %s: %w", msg.Subject, err)
	}
	if r.Error != nil {
		return answer, r.Error
	}
	return answer, json.Unmarshal(resp.Data, &answer)
}

// explain turns the ways of getting no answer into errSilent, with the likely cause.
func (b bucket) explain(ctx context.Context, err error) error {
	switch last := b.nc.LastError(); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("%w for bucket %s: it is turned off, starting or electing a leader", errSilent, b.name)
	case errors.Is(err, nats.ErrReconnectBufExceeded), !b.nc.IsConnected() && !b.nc.IsClosed():
		return fmt.Errorf("%w: not connected to NATS", errSilent)
	case errors.Is(err, context.DeadlineExceeded) && errors.Is(last, nats.ErrPermissionViolation):
		return fmt.Errorf("bucket %s: %w", b.name, last)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w for bucket %s within %s", errLate, b.name, b.patience)
	}
	return fmt.Errorf("bucket %s: %w", b.name, err)
}

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	var api *jetstream.APIError
	return errors.As(err, &api) && slices.Contains(codes, api.ErrorCode)
}

type streamInfo struct {
	jetstream.StreamInfo
	Total int `json:"total"`
}

// info asks the bucket's leader for its state and, unless filter is empty, for the keys that match.
func (b bucket) info(ctx context.Context, filter string, offset int) (streamInfo, error) {
	msg := &nats.Msg{Subject: "$JS.API.STREAM.INFO." + b.stream()}
	if filter != "" {
		msg.Data = encode(struct {
			Filter string `json:"subjects_filter"`
			Offset int    `json:"offset"`
		}{b.subject(filter), offset})
	}
	info, err := request[streamInfo](ctx, b, msg)
	switch {
	case hasCode(err, jetstream.JSErrCodeStreamNotFound):
		return info, ErrNoStore
	case err == nil && info.Cluster != nil && info.Cluster.Leader == "":
		return info, fmt.Errorf("%w: bucket %s has no leader", errSilent, b.name)
	}
	return info, err
}

// configure creates or updates the bucket's stream.
func (b bucket) configure(ctx context.Context, verb string, config jetstream.StreamConfig) error {
	_, err := request[reply](ctx, b, &nats.Msg{Subject: "$JS.API.STREAM." + verb + "." + b.stream(), Data: encode(config)})
	if hasCode(err, jetstream.JSErrCodeStreamNameInUse) {
		return errRaced
	}
	return err
}

// snapshot is the result of a read. It has every change up to seq, and none after until.
type snapshot struct {
	entries    map[string]entry
	seq, until uint64
}

// read returns the latest entries, tombstones too, of the keys that match filters, as of floor or later.
func (b bucket) read(ctx context.Context, filters []string, floor uint64) (snapshot, error) {
	s := snapshot{entries: make(map[string]entry, len(filters)), seq: ^uint64(0)}
	err := b.readInto(ctx, &s, filters, floor)
	return s, err
}

func (b bucket) readInto(ctx context.Context, s *snapshot, filters []string, floor uint64) error {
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
func (b bucket) readListed(ctx context.Context, s *snapshot, filter string, floor uint64) error {
	if !strings.ContainsAny(filter, "*>") {
		return fmt.Errorf("key %s: %w", filter, errTooMany)
	}
	b.patience *= 4 // The server sorts the whole list before it says anything.
	var keys []string
	for more := true; more; {
		info, err := b.info(ctx, filter, len(keys))
		if err != nil {
			return err
		}
		if info.State.LastSeq < floor {
			return errBehind
		}
		floor = info.State.LastSeq
		s.seq = min(s.seq, floor)
		for subject := range info.State.Subjects {
			keys = append(keys, b.keyOf(subject))
		}
		more = len(keys) < info.Total && len(info.State.Subjects) > 0
	}
	slices.Sort(keys)
	return b.readInto(ctx, s, keys, floor)
}

// readCurrent asks until a replica answers that has reached floor. Any replica may answer a direct read.
func (b bucket) readCurrent(ctx context.Context, s *snapshot, filters []string, floor uint64) error {
	for pause := time.Millisecond / 4; ; pause *= 2 {
		entries, seq, err := b.readOnce(ctx, filters)
		if err == nil && seq >= floor {
			maps.Copy(s.entries, entries)
			s.seq, s.until = min(s.seq, seq), max(s.until, seq)
			return nil
		}
		switch {
		case err != nil && !errors.Is(err, ErrNoStore):
			return err
		case err != nil && (floor == 0 || pause > 32*time.Millisecond): // A replica may not have the anchor yet.
			return err
		case pause > b.patience/2:
			return errBehind
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (b bucket) readOnce(ctx context.Context, filters []string) (map[string]entry, uint64, error) {
	subjects := []string{b.subject(b.anchor)}
	for _, f := range filters {
		subjects = append(subjects, b.subject(f))
	}
	// A subscription of its own keeps the late answers of an abandoned read out of this one.
	answers := make(chan *nats.Msg, 1024+2)
	sub, err := b.nc.ChanSubscribe(b.nc.NewInbox(), answers)
	if err != nil {
		return nil, 0, b.explain(ctx, err)
	}
	defer unsubscribe(sub)
	err = b.nc.PublishRequest("$JS.API.DIRECT.GET."+b.stream(), sub.Subject, encode(struct {
		Subjects []string `json:"multi_last"`
		MaxBytes int      `json:"max_bytes"`
	}{subjects, maxReadBytes}))
	if err != nil {
		return nil, 0, b.explain(ctx, err)
	}
	return b.collect(ctx, answers)
}

// collect gathers the answers to one read. Each names the one before, so that a loss is noticed.
func (b bucket) collect(ctx context.Context, answers <-chan *nats.Msg) (map[string]entry, uint64, error) {
	entries := map[string]entry{}
	silence := time.NewTimer(b.patience)
	defer silence.Stop()
	for last := uint64(0); ; silence.Reset(b.patience) {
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
			return nil, 0, fmt.Errorf("%w: part of an answer was lost", errSilent)
		}
		if status != "" {
			if headerUint(msg.Header, "Nats-Num-Pending") > 0 {
				return nil, 0, errTooMany
			}
			return entries, headerUint(msg.Header, "Nats-UpTo-Sequence"), nil
		}
		last = headerUint(msg.Header, "Nats-Sequence")
		key := strings.Clone(b.keyOf(msg.Header.Get("Nats-Subject"))) // Or it would keep all the headers in memory.
		e := entry{key: key, value: msg.Data, seq: last, deleted: isTombstone(msg.Header)}
		e.written, _ = time.Parse(time.RFC3339Nano, msg.Header.Get("Nats-Time-Stamp")) // Zero reads as long ago.
		entries[e.key] = e
	}
}

func (b bucket) refusal(ctx context.Context, h nats.Header) error {
	switch status, description := h.Get(headerStatus), h.Get("Description"); {
	case status == "404" && description == "No Results":
		return ErrNoStore
	case status == "413":
		return errTooMany
	case status == "503":
		return b.explain(ctx, nats.ErrNoResponders)
	case status == "408":
		return errOldServer(b.nc)
	default:
		return fmt.Errorf("%w: bucket %s answered %.3s %.80q", errSilent, b.name, status, description)
	}
}

func errOldServer(nc *nats.Conn) error {
	return fmt.Errorf("the NATS server is version %.20s; ovsagentd needs 2.12 or later", nc.ConnectedServerVersion())
}

func (b bucket) message(w write) *nats.Msg {
	msg := &nats.Msg{Subject: b.subject(w.key), Data: w.value, Header: nats.Header{}}
	if w.value == nil {
		msg.Header.Set(headerOperation, "DEL")
		msg.Header.Set("Nats-TTL", tombstoneTTL.String())
	}
	return msg
}

// commit stores all of writes or none, and only if nothing was written since seq. It returns the new sequence.
func (b bucket) commit(ctx context.Context, writes []write, seq uint64) (uint64, error) {
	id := rand.Text()[:12] // It is stored with every value.
	for i, w := range writes {
		msg := b.message(w)
		if i == 0 {
			msg.Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(seq, 10))
		}
		if len(writes) == 1 { // A single server stages a batch on disk, which takes milliseconds.
			return b.store(ctx, msg)
		}
		msg.Header.Set("Nats-Batch-Id", id)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if i == len(writes)-1 {
			msg.Header.Set("Nats-Batch-Commit", "1")
			return b.store(ctx, msg)
		}
		if err := b.nc.PublishMsg(msg); err != nil {
			return 0, b.explain(ctx, err)
		}
	}
	return seq, nil
}

// replace stores one key, if its latest message is still that of seq.
func (b bucket) replace(ctx context.Context, w write, seq uint64) (uint64, error) {
	msg := b.message(w)
	msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
	return b.store(ctx, msg)
}

func (b bucket) store(ctx context.Context, msg *nats.Msg) (uint64, error) {
	const wrongSequenceInFlight, incompleteBatch, tooManyBatches = 10164, 10176, 10210
	ack, err := request[jetstream.PubAck](ctx, b, msg)
	switch {
	case hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, wrongSequenceInFlight, tooManyBatches):
		return 0, errRaced
	case hasCode(err, incompleteBatch):
		return 0, fmt.Errorf("%w: %w", errSilent, err)
	}
	return ack.Sequence, err
}

// putAll stores independent keys without waiting for each.
func (b bucket) putAll(ctx context.Context, writes []write) error {
	const window = 256
	for part := range slices.Chunk(writes, window) {
		if err := b.putWindow(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

func (b bucket) putWindow(ctx context.Context, writes []write) error {
	sub, err := b.nc.SubscribeSync(b.nc.NewInbox())
	if err != nil {
		return b.explain(ctx, err)
	}
	defer unsubscribe(sub)
	for _, w := range writes {
		msg := b.message(w)
		msg.Reply = sub.Subject
		if err := b.nc.PublishMsg(msg); err != nil {
			return b.explain(ctx, err)
		}
	}
	limited, cancel := context.WithTimeout(ctx, b.patience)
	defer cancel()
	for range writes {
		msg, err := sub.NextMsgWithContext(limited)
		if err != nil {
			return b.explain(ctx, err)
		}
		var r reply
		if err := json.Unmarshal(msg.Data, &r); err != nil {
			return fmt.Errorf("bucket %s: read an acknowledgement: %w", b.name, err)
		}
		if r.Error != nil {
			return fmt.Errorf("bucket %s: %w", b.name, r.Error)
		}
	}
	return nil
}

// unsubscribe can fail only on a closed connection, which has no subscriptions left.
func unsubscribe(sub *nats.Subscription) { _ = sub.Unsubscribe() }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
