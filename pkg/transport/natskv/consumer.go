package natskv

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

// maxFamilyFilters is the most resources of one kind that a consumer names one by one.
const maxFamilyFilters = 256

var errGap = errors.New("a change was lost on the way from NATS")

// consumer pushes the changes of some keys, in order. It never recovers by itself: the client's own ordered consumer
// stays deaf for up to 20 seconds after a restart, and for ever after the bucket is replaced.
type consumer struct {
	bucket  bucket
	name    string
	filters map[string]bool
	sub     *nats.Subscription
	msgs    chan *nats.Msg
	closed  chan struct{}
	// delivered counts its messages, so that a gap shows.
	delivered uint64
	// position is the sequence up to which every change has been received.
	position uint64
	// caughtUp says that it has delivered all that was stored before it was made.
	caughtUp bool
}

// consume starts a consumer of the changes after seq. The server sends a pulse whenever it has been idle that long.
func (b bucket) consume(ctx context.Context, filters []string, seq uint64, pulse time.Duration) (*consumer, error) {
	c := &consumer{
		bucket: b, name: rand.Text(), filters: map[string]bool{}, position: seq,
		msgs: make(chan *nats.Msg, 256), closed: make(chan struct{}),
	}
	subjects := make([]string, len(filters))
	for i, f := range filters {
		c.filters[f], subjects[i] = true, b.subject(f)
	}
	var err error
	c.sub, err = b.nc.Subscribe(b.nc.NewInbox(), func(msg *nats.Msg) {
		select {
		case c.msgs <- msg:
		case <-c.closed:
		}
	})
	if err != nil {
		return nil, b.explain(ctx, err)
	}
	made, err := request[consumerInfo](ctx, b, &nats.Msg{
		Subject: "$JS.API.CONSUMER.CREATE." + b.stream() + "." + c.name,
		Data: encode(consumerRequest{Stream: b.stream(), Config: consumerConfig{
			Name: c.name, DeliverSubject: c.sub.Subject, DeliverPolicy: "by_start_sequence", StartSeq: seq + 1,
			AckPolicy: "none", Filters: subjects, FlowControl: true, Pulse: pulse, Lifetime: consumerLifetime,
			Replicas: 1, InMemory: true,
		}}),
	})
	if err != nil {
		c.close()
		return nil, fmt.Errorf("watch bucket %s: %w", b.name, err)
	}
	c.caughtUp = made.Pending == 0 && made.Delivered.Count == 0
	return c, nil
}

// covers reports whether the consumer delivers the changes of a feed.
func (c *consumer) covers(feed string) bool { return c.filters[feed] || c.filters[familyOf(feed)] }

// familyOf returns the filter that matches a feed and those of all other resources of its kind.
func familyOf(feed string) string {
	switch tokens := strings.Split(feed, "."); {
	case len(tokens) == 3:
		return key(tokens[1], "*")
	case len(tokens) == 6 && tokens[1] == "use":
		return key("use", tokens[2], "*", tokens[4], "*")
	}
	return feed
}

// coarsen replaces a family's feeds by the family if there are very many, because the server's cost of making a
// consumer is quadratic in its filters. The host then drops the changes that it does not need.
func coarsen(feeds []string) []string {
	families := map[string][]string{}
	for _, f := range feeds {
		families[familyOf(f)] = append(families[familyOf(f)], f)
	}
	var filters []string
	for family, members := range families {
		if len(members) > maxFamilyFilters {
			members = []string{family}
		}
		filters = append(filters, members...)
	}
	return filters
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
	Pulse          time.Duration `json:"idle_heartbeat"`
	Lifetime       time.Duration `json:"inactive_threshold"`
	Replicas       int           `json:"num_replicas"`
	InMemory       bool          `json:"mem_storage"`
}

// close asks the server to delete the consumer. If the request is lost, the consumer expires.
func (c *consumer) close() {
	close(c.closed)
	unsubscribe(c.sub)
	_ = c.bucket.nc.PublishRequest("$JS.API.CONSUMER.DELETE."+c.bucket.stream()+"."+c.name, c.sub.Subject, nil)
}

// receive interprets one message. The entry is zero for a message that carries no change.
func (c *consumer) receive(msg *nats.Msg) (entry, error) {
	if status := msg.Header.Get(headerStatus); status != "" && !strings.HasPrefix(msg.Subject, "$KV.") {
		return entry{}, c.control(msg, status)
	}
	meta, err := msg.Metadata()
	if err != nil {
		return entry{}, fmt.Errorf("read a change: %w", err)
	}
	if c.delivered++; meta.Sequence.Consumer != c.delivered {
		return entry{}, errGap
	}
	c.position, c.caughtUp = meta.Sequence.Stream, c.caughtUp || meta.NumPending == 0
	return entry{key: c.bucket.keyOf(msg.Subject), value: msg.Data, seq: c.position, deleted: isTombstone(msg.Header)}, nil
}

func (c *consumer) control(msg *nats.Msg, status string) error {
	if status != "100" {
		return fmt.Errorf("the server ended the watch: %.3s %.80q", status, msg.Header.Get("Description"))
	}
	if msg.Reply != "" { // Flow control.
		return msg.Respond(nil)
	}
	if msg.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(c.delivered, 10) {
		return errGap
	}
	c.position = max(c.position, headerUint(msg.Header, "Nats-Last-Stream"))
	if stalled := msg.Header.Get("Nats-Consumer-Stalled"); stalled != "" {
		return c.bucket.nc.Publish(stalled, nil)
	}
	c.caughtUp = true
	return nil
}
