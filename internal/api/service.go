package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
)

const (
	serviceName = "ovsagentd"
	// maxTimeout is the longest that a request may occupy an instance.
	maxTimeout = time.Hour
	// storeTime is what a request gets beyond its timeout, for the store to answer.
	storeTime = 5 * time.Second
	// stopGrace is how long a stopping instance goes on with the requests that it has.
	stopGrace = 2 * time.Second
	// Each verb has room for this many bytes of requests at once. A small request counts as minRequestCost.
	verbCapacity, minRequestCost = 64 << 20, 16 << 10
	// partsHeader in a request allows a reply of several messages, and in each of those says how many follow.
	partsHeader = "Ovsagentd-Parts"
	// headerRoom is the part of a message that is kept for headers.
	headerRoom = 1 << 10
)

var errStopping = errors.New("this API instance is stopping")

// ServiceOptions configures Serve.
type ServiceOptions struct {
	// Version is the program's, for discovery.
	Version string
	// Ready, if set, is called once requests can arrive.
	Ready func()
	Log   zerolog.Logger
}

// verb is one endpoint. Requests of one verb cannot crowd out those of another.
type verb struct {
	// subject defaults to the verb's name after subjectPrefix.
	subject string
	answer  func(context.Context, []byte) ([]byte, error)
	room    *semaphore.Weighted
	failed  atomic.Int64
}

type service struct {
	nc    *nats.Conn
	log   zerolog.Logger
	name  string
	verbs map[string]*verb
}

// Serve answers requests on nc from cloud until ctx ends. Instances keep no state, and share the requests.
func Serve(ctx context.Context, nc *nats.Conn, cloud Cloud, o ServiceOptions) error {
	s := &service{nc: nc, log: o.Log, name: serviceName, verbs: map[string]*verb{
		"apply":  newVerb(cloud.Apply, func(r ApplyRequest) *Duration { return r.Timeout }),
		"delete": newVerb(cloud.Delete, func(DeleteRequest) *Duration { return nil }),
		"get":    newVerb(cloud.Get, func(GetRequest) *Duration { return nil }),
		"move":   newVerb(cloud.Move, func(r MoveRequest) *Duration { return r.Timeout }),
		"wait":   newVerb(cloud.Wait, func(r WaitRequest) *Duration { return r.Timeout }),
		"watch":  newVerb(cloud.Watch, func(r WatchRequest) *Duration { return r.Timeout }),
	}}
	maps.Copy(s.verbs, poolVerbs(Relay{Conn: nc, Cloud: cloud}))
	return s.serve(ctx, o)
}

func (s *service) serve(ctx context.Context, o ServiceOptions) error {
	working, abandon := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abandon(nil)
	stop, err := s.subscribe(working, o.Version)
	if err != nil {
		return fmt.Errorf("serve the API: %w", err)
	}
	for ctx.Err() == nil && s.nc.FlushTimeout(time.Second) != nil {
		pause(ctx, retryPause)
	}
	if o.Ready != nil && ctx.Err() == nil {
		o.Ready()
	}
	<-ctx.Done()
	stop()
	defer time.AfterFunc(stopGrace, func() { abandon(errStopping) }).Stop()
	for _, v := range s.verbs {
		_ = v.room.Acquire(context.WithoutCancel(ctx), verbCapacity) // It returns when the last request has its answer.
	}
	_ = s.nc.FlushTimeout(time.Second) // A client whose answer is lost asks again.
	return nil
}

func (s *service) subscribe(ctx context.Context, version string) (stop func(), err error) {
	svc, err := micro.AddService(s.nc, micro.Config{
		Name: s.name, Version: "1.0.0", Description: "Networks and ports on Open vSwitch hosts",
		Metadata:     map[string]string{"program_version": version},
		StatsHandler: func(e *micro.Endpoint) any { return map[string]int64{"failed": s.verbs[e.Name].failed.Load()} },
	})
	if err != nil {
		return nil, err
	}
	var others *nats.Subscription
	if s.name == serviceName { // Every request arrives here too, since it is another queue group.
		others, err = s.nc.QueueSubscribe(subjectPrefix+">", "unknown-verbs", s.refuseUnknown)
	}
	for name, v := range s.verbs {
		handler := micro.HandlerFunc(func(r micro.Request) {
			s.start(ctx, v, &nats.Msg{Subject: r.Subject(), Reply: r.Reply(), Header: nats.Header(r.Headers()), Data: r.Data()})
		})
		err = errors.Join(err, svc.AddEndpoint(name, handler, micro.WithEndpointSubject(cmp.Or(v.subject, subjectPrefix+name))))
	}
	stop = func() { _, _ = svc.Stop(), others.Unsubscribe() } // They fail only if there is nothing to stop.
	if err != nil {
		stop()
	}
	return stop, err
}

func newVerb[Request, Reply any](do func(context.Context, Request) (Reply, error), timeoutOf func(Request) *Duration) *verb {
	return &verb{room: semaphore.NewWeighted(verbCapacity), answer: func(ctx context.Context, data []byte) ([]byte, error) {
		req, malformed := resource.ReadRequest[Request](data)
		if len(malformed) > 0 {
			faults := make([]Fault, len(malformed))
			for i, f := range malformed {
				faults[i] = Fault{Field: f.Field, Cause: f.Cause}
			}
			return nil, refuse(faults...)
		}
		timeout := timeoutOf(req).orDefault()
		if timeout > maxTimeout {
			return nil, refusef("timeout", "%s is more than the limit of %s; ask again when it has run out", timeout, maxTimeout)
		}
		ctx, cancel := context.WithTimeout(ctx, timeout+storeTime)
		defer cancel()
		reply, err := do(ctx, req)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	}}
}

// start answers a request in a goroutine of its own, since micro hands over those of a verb one at a time.
func (s *service) start(ctx context.Context, v *verb, req *nats.Msg) {
	cost := int64(min(max(len(req.Data), minRequestCost), verbCapacity))
	if !v.room.TryAcquire(cost) {
		v.failed.Add(1)
		s.fail(req, &Error{Code: Unavailable, Message: "this API instance is busy or stopping; send the request again", Retry: true})
		return
	}
	go func() {
		defer v.room.Release(cost)
		start := time.Now()
		body, err := v.answer(ctx, req.Data)
		if err == nil {
			err = s.send(req, nats.Header{}, body)
		} else if ctx.Err() != nil {
			err = &Error{Code: Unavailable, Message: errStopping.Error() + "; send the request again", Retry: true}
		}
		s.log.Debug().Str("subject", req.Subject).Dur("took", time.Since(start)).Err(err).Msg("answered a request")
		if err != nil {
			v.failed.Add(1)
			s.fail(req, asError(err))
		}
	}()
}

func (s *service) refuseUnknown(req *nats.Msg) {
	if name := strings.TrimPrefix(req.Subject, subjectPrefix); s.verbs[name] == nil {
		s.fail(req, refusef("subject", "unknown verb %.64q; use one of %s", name, strings.Join(slices.Sorted(maps.Keys(s.verbs)), ", ")))
	}
}

// fail sends an error, with less detail if all of it is too large. It does not use micro's method for this, which may
// only be called while the handler runs.
func (s *service) fail(req *nats.Msg, e *Error) {
	summary, _, _ := strings.Cut(e.Message, "\n")
	summary = fmt.Sprintf("%.200s", yamldoc.Printable(summary))
	for _, e := range []*Error{e, {Code: e.Code, Message: summary, Retry: e.Retry}} {
		body, err := json.Marshal(errorReply{e})
		if err == nil && s.send(req, nats.Header{micro.ErrorCodeHeader: {string(e.Code)}, micro.ErrorHeader: {summary}}, body) == nil {
			return
		}
	}
}

// send publishes a reply, in parts if it must and may. It fails only for a reply that is too large.
func (s *service) send(req *nats.Msg, header nats.Header, body []byte) error {
	// The client chooses the reply subject, and must not be able to make this privileged user write to the store.
	if req.Reply == "" || strings.HasPrefix(req.Reply, "$") || strings.HasPrefix(req.Reply, subjectPrefix) ||
		strings.HasPrefix(req.Reply, poolPrefix) {
		return nil
	}
	limit := max(int(s.nc.MaxPayload())-headerRoom, headerRoom)
	parts := slices.Collect(slices.Chunk(body, limit))
	if len(parts) > 1 && req.Header.Get(partsHeader) == "" {
		return &Error{Code: Exhausted, Message: fmt.Sprintf("the request was carried out, but its reply has %d bytes and the server's max_payload "+
			"allows %d; ask for less, or allow a reply in parts with the header %s", len(body), limit, partsHeader)}
	}
	for i, part := range parts {
		if len(parts) > 1 {
			header.Set(partsHeader, strconv.Itoa(len(parts)-1-i))
		}
		if err := s.nc.PublishMsg(&nats.Msg{Subject: req.Reply, Header: header, Data: part}); err != nil {
			s.log.Debug().Err(err).Msg("cannot send a reply")
			break
		}
	}
	return nil
}
