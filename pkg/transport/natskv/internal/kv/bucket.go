// Package kv reads, writes and watches a JetStream key-value bucket. It knows nothing of what the keys mean.
package kv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	// MaxBatchWrites is the server's default limit for an atomic batch.
	MaxBatchWrites = 1000
	// TombstoneTTL bounds the growth of a bucket. Readers take a new snapshot after a gap of half as long.
	TombstoneTTL = 10 * time.Minute
	// replicaLag is the longest pause before a read is repeated for a message that a replica may not have yet.
	replicaLag = 32 * time.Millisecond

	// RecoveryAdvice ends every error about a store that has lost data.
	RecoveryAdvice = "apply all resources again with --takeover"

	headerStatus    = "Status"
	headerOperation = "KV-Operation"
)

var (
	// ErrNoStore says that the bucket, or its anchor, does not exist.
	ErrNoStore = errors.New("the NATS server holds no ovsagentd store yet; the first apply creates it")
	// ErrDamaged says that the store has lost some of what it held.
	ErrDamaged   = errors.New("the store on NATS is damaged")
	errNoMessage = errors.New("no such message")
	errTooMany   = errors.New("too many keys for one read")
	errBehind    = errors.New("the replicas that answered are behind the leader")
	// ErrRaced says that a conditional write was refused, and that nothing of it was stored.
	ErrRaced = errors.New("another writer wrote first")
	// ErrNoAnswer says that the server or the bucket is away.
	ErrNoAnswer     = errors.New("no answer from JetStream")
	errNotConnected = fmt.Errorf("%w: not connected to NATS", ErrNoAnswer)
	// ErrLate is the silence of a server that may have the request, and be working on it still.
	ErrLate = fmt.Errorf("%w", ErrNoAnswer)
)

// Entry is the latest message of a key. Its zero value is a key that was never written.
type Entry struct {
	Key     string
	Value   []byte
	Seq     uint64
	Deleted bool
	// Batched says that a read found the message to be part of an atomic batch.
	Batched bool
	Written time.Time
}

// Live reports whether the key has a value.
func (e Entry) Live() bool { return e.Seq != 0 && !e.Deleted }

func isTombstone(h nats.Header) bool {
	return h.Get(headerOperation) != "" || h.Get("Nats-Marker-Reason") != ""
}

func headerUint(h nats.Header, name string) uint64 {
	n, _ := strconv.ParseUint(h.Get(name), 10, 64) // A missing number is zero.
	return n
}

// Bucket reads and writes one key-value bucket. It speaks to the bucket's stream, because the key-value client can
// neither read many keys without a consumer nor write several atomically.
type Bucket struct {
	Conn *nats.Conn
	Name string
	// Anchor is a key that is read along with all others. The server says how current an answer is only if the
	// answer is not empty.
	Anchor string
	// Timeout is how long the server may stay silent. Pace, if set, lengthens that while the servers are slow, up to
	// LongestTimeout if that is set.
	Timeout, LongestTimeout time.Duration
	Pace                    *Pace
}

// Stream returns the name of the stream behind the bucket.
func (b Bucket) Stream() string { return "KV_" + b.Name }

// Subject returns the subject under which a key is stored.
func (b Bucket) Subject(key string) string { return "$KV." + b.Name + "." + key }

func (b Bucket) keyOf(subject string) string { return strings.TrimPrefix(subject, b.Subject("")) }

// reply is the part that all answers of the JetStream API share.
type reply struct {
	Error *jetstream.APIError `json:"error"`
}

// request sends msg and decodes the answer of the JetStream API.
func request[T any](ctx context.Context, b Bucket, msg *nats.Msg) (T, error) {
	var answer T
	ctx, done := b.bePatient(ctx)
	defer done()
	limited, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	sent := time.Now()
	resp, err := b.Conn.RequestMsgWithContext(limited, msg)
	if err != nil {
		return answer, b.explain(ctx, err)
	}
	b.Pace.answered(sent)
	var r reply
	if err := json.Unmarshal(resp.Data, &r); err != nil {
		return answer, fmt.Errorf("read the answer to %s: %w", msg.Subject, err)
	}
	if r.Error != nil {
		return answer, r.Error
	}
	return answer, json.Unmarshal(resp.Data, &answer)
}

// explain turns the ways of getting no answer into ErrNoAnswer, with the likely cause.
func (b Bucket) explain(ctx context.Context, err error) error {
	switch last := b.Conn.LastError(); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("%w for bucket %s: it is turned off, starting or electing a leader", ErrNoAnswer, b.Name)
	case errors.Is(err, nats.ErrReconnectBufExceeded), !b.Conn.IsConnected() && !b.Conn.IsClosed():
		return errNotConnected
	case errors.Is(err, context.DeadlineExceeded) && refusesTheStore(last):
		return fmt.Errorf("bucket %s: %w", b.Name, last)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w for bucket %s within %s", ErrLate, b.Name, b.Timeout.Round(time.Second/10))
	}
	return fmt.Errorf("bucket %s: %w", b.Name, err)
}

// refusesTheStore reports whether a connection's last error explains a request that went unanswered. A refusal of
// something that a host can do without does not.
func refusesTheStore(last error) bool {
	optional := []string{`"ovsagentd.host.`, `"ovsagentd.log.`, ".v1.copy."}
	return errors.Is(last, nats.ErrPermissionViolation) &&
		!slices.ContainsFunc(optional, func(subject string) bool { return strings.Contains(last.Error(), subject) })
}

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	var api *jetstream.APIError
	return errors.As(err, &api) && slices.Contains(codes, api.ErrorCode)
}

// StreamInfo is the state of a bucket. Total counts the keys that match the filter given to Info.
type StreamInfo struct {
	jetstream.StreamInfo
	Total int `json:"total"`
}

// Info asks the bucket's leader for its state and, unless filter is empty, for the keys that match.
func (b Bucket) Info(ctx context.Context, filter string, offset int) (StreamInfo, error) {
	msg := &nats.Msg{Subject: "$JS.API.STREAM.INFO." + b.Stream()}
	if filter != "" {
		msg.Data = Encode(struct {
			Filter string `json:"subjects_filter"`
			Offset int    `json:"offset"`
		}{b.Subject(filter), offset})
	}
	info, err := request[StreamInfo](ctx, b, msg)
	switch {
	case hasCode(err, jetstream.JSErrCodeStreamNotFound):
		return info, ErrNoStore
	case err == nil && info.Cluster != nil && info.Cluster.Leader == "":
		return info, fmt.Errorf("%w: bucket %s has no leader", ErrNoAnswer, b.Name)
	}
	return info, err
}

// Configure creates or updates the bucket's stream.
func (b Bucket) Configure(ctx context.Context, verb string, config jetstream.StreamConfig) error {
	_, err := request[reply](ctx, b, &nats.Msg{Subject: "$JS.API.STREAM." + verb + "." + b.Stream(), Data: Encode(config)})
	if hasCode(err, jetstream.JSErrCodeStreamNameInUse) {
		return ErrRaced
	}
	return err
}

// Unsubscribe can fail only on a closed connection, which has no subscriptions left.
func Unsubscribe(sub *nats.Subscription) { _ = sub.Unsubscribe() }

// Encode returns the JSON of a stored value or a request, none of which can fail to marshal.
func Encode[T any](v T) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("natskv: encode %T: %v", v, err))
	}
	return data
}
