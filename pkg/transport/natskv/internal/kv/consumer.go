package kv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// consumerLifetime is how long the server keeps the consumer of a host that has gone.
const consumerLifetime = 10 * time.Second

var errGap = errors.New("a change was lost on the way from NATS")

// Consumer pushes the changes of some keys, in order. It never recovers by itself: the client's own ordered consumer
// stays deaf for up to 20 seconds after a restart, and for ever after the bucket is replaced.
type Consumer struct {
	bucket  Bucket
	name    string
	Filters map[string]bool
	sub     *nats.Subscription
	Msgs    chan *nats.Msg
	closed  chan struct{}
	// delivered counts its messages, so that a gap shows.
	delivered uint64
	// Position is the sequence up to which every change has been received.
	Position uint64
	// CaughtUp says that it has delivered all that was stored before it was made.
	CaughtUp bool
	// MidChange says that the last change may belong with some that are yet to come: it is not the end of its atomic
	// batch, or it may have been stored together with a value that a later write has replaced.
	MidChange bool
}

// Consume starts a consumer of the changes after seq. The server sends a heartbeat whenever it has been idle that long.
func (b Bucket) Consume(ctx context.Context, filters []string, seq uint64, idleHeartbeat time.Duration) (*Consumer, error) {
	c := &Consumer{
		bucket: b, name: rand.Text(), Filters: map[string]bool{}, Position: seq,
		Msgs: make(chan *nats.Msg, 256), closed: make(chan struct{}),
	}
	subjects := make([]string, len(filters))
	for i, f := range filters {
		c.Filters[f], subjects[i] = true, b.Subject(f)
	}
	var err error
	c.sub, err = b.Conn.Subscribe(b.Conn.NewInbox(), func(msg *nats.Msg) {
		select {
		case c.Msgs <- msg:
		case <-c.closed:
		}
	})
	if err != nil {
		return nil, b.explain(ctx, err)
	}
	made, err := request[consumerInfo](ctx, b, &nats.Msg{
		Subject: "$JS.API.CONSUMER.CREATE." + b.Stream() + "." + c.name,
		Data: Encode(consumerRequest{Stream: b.Stream(), Config: consumerConfig{
			Name: c.name, DeliverSubject: c.sub.Subject, DeliverPolicy: "by_start_sequence", StartSeq: seq + 1,
			AckPolicy: "none", Filters: subjects, FlowControl: true, IdleHeartbeat: idleHeartbeat, Lifetime: consumerLifetime,
			Replicas: 1, InMemory: true,
		}}),
	})
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("watch bucket %s: %w", b.Name, err)
	}
	c.CaughtUp = made.Pending == 0 && made.Delivered.Count == 0
	return c, nil
}

type consumerRequest struct {
	Stream string         `json:"stream_name"`
	Config consumerConfig `json:"config"`
}

type consumerInfo struct {
	Pending   uint64 `json:"num_pending"`
	Delivered struct {
		Count uint64 `json:"consumer_seq"`
	} `json:"delivered"`
}

type consumerConfig struct {
	Name           string        `json:"name"`
	DeliverSubject string        `json:"deliver_subject"`
	DeliverPolicy  string        `json:"deliver_policy"`
	StartSeq       uint64        `json:"opt_start_seq"`
	AckPolicy      string        `json:"ack_policy"`
	Filters        []string      `json:"filter_subjects"`
	FlowControl    bool          `json:"flow_control"`
	IdleHeartbeat  time.Duration `json:"idle_heartbeat"`
	Lifetime       time.Duration `json:"inactive_threshold"`
	Replicas       int           `json:"num_replicas"`
	InMemory       bool          `json:"mem_storage"`
}

// Close asks the server to delete the consumer. If the request is lost, the consumer expires.
func (c *Consumer) Close() {
	close(c.closed)
	Unsubscribe(c.sub)
	_ = c.bucket.Conn.PublishRequest("$JS.API.CONSUMER.DELETE."+c.bucket.Stream()+"."+c.name, c.sub.Subject, nil)
}

// Receive interprets one message. The entry is zero for a message that carries no change.
func (c *Consumer) Receive(msg *nats.Msg) (Entry, error) {
	if status := msg.Header.Get(headerStatus); status != "" && !strings.HasPrefix(msg.Subject, "$KV.") {
		return Entry{}, c.control(msg, status)
	}
	meta, err := msg.Metadata()
	if err != nil {
		return Entry{}, fmt.Errorf("read a change: %w", err)
	}
	if c.delivered++; meta.Sequence.Consumer != c.delivered {
		return Entry{}, errGap
	}
	c.Position, c.CaughtUp = meta.Sequence.Stream, c.CaughtUp || meta.NumPending == 0
	c.MidChange = meta.NumPending > 0 || isMidBatch(msg.Header)
	return Entry{
		Key: c.bucket.keyOf(msg.Subject), Value: msg.Data, Seq: c.Position, Deleted: isTombstone(msg.Header), Written: meta.Timestamp,
	}, nil
}

func (c *Consumer) control(msg *nats.Msg, status string) error {
	if status != "100" {
		return fmt.Errorf("the server ended the watch: %.3s %.80q", status, msg.Header.Get("Description"))
	}
	if msg.Reply != "" { // Flow control.
		return msg.Respond(nil)
	}
	if msg.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(c.delivered, 10) {
		return errGap
	}
	c.Position = max(c.Position, headerUint(msg.Header, "Nats-Last-Stream"))
	if stalled := msg.Header.Get("Nats-Consumer-Stalled"); stalled != "" {
		return c.bucket.Conn.Publish(stalled, nil)
	}
	c.CaughtUp = true
	return nil
}
