package ask

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

// These keep questions from taking the agent or its switch away from their work.
const (
	perSecond  = 50
	burst      = 100
	atOnce     = 8
	maxRequest = 16 << 10
)

// Server answers the questions for one host. Its zero value knows none.
type Server struct {
	handlers map[string]func(context.Context, []byte) ([]byte, error)
}

// Answer has s answer the question with answer, which must change nothing. Call it before Run.
func (q Question[Request, Answer]) Answer(s *Server, answer func(context.Context, Request) (Answer, error)) {
	if s.handlers == nil {
		s.handlers = map[string]func(context.Context, []byte) ([]byte, error){}
	}
	s.handlers[string(q)] = func(ctx context.Context, body []byte) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, fmt.Errorf("read the question: %w", err)
		}
		value, err := answer(ctx, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(value)
	}
}

// Run answers until ctx ends.
func (s *Server) Run(ctx context.Context, conn *nats.Conn, host string) error {
	questions := make(chan *nats.Msg, 2*burst)
	sub, err := conn.ChanSubscribe(prefix(host)+"*", questions)
	if err != nil {
		return fmt.Errorf("subscribe to this host's questions: %w", err)
	}
	var answering errgroup.Group
	answering.SetLimit(atOnce)
	limit := rate.NewLimiter(perSecond, burst)
	for {
		select {
		case <-ctx.Done():
			_ = sub.Unsubscribe() // It fails only if the connection is closed.
			return answering.Wait()
		case msg := <-questions:
			if !isInbox(msg.Reply) {
				continue
			}
			started := limit.Allow() && answering.TryGo(func() error {
				respond(conn, msg, s.answer(ctx, strings.TrimPrefix(msg.Subject, prefix(host)), msg.Data))
				return nil
			})
			if !started {
				respond(conn, msg, reply{Busy: true})
			}
		}
	}
}

// isInbox keeps an asker from having the host write, under the host's permissions, to the store or to a service.
func isInbox(subject string) bool {
	return subject != "" && !strings.HasPrefix(subject, "$") && !strings.HasPrefix(subject, "ovsagentd.")
}

func (s *Server) answer(ctx context.Context, name string, body []byte) reply {
	handler, known := s.handlers[name]
	switch {
	case !known:
		return reply{Error: fmt.Sprintf("its agent does not know the question %.64q; upgrade it", name)}
	case len(body) > maxRequest:
		return reply{Error: fmt.Sprintf("the question has %d bytes, and the limit is %d", len(body), maxRequest)}
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	answer, err := handler(ctx, body)
	if err != nil {
		return reply{Error: err.Error()}
	}
	return reply{Answer: answer}
}

func respond(conn *nats.Conn, msg *nats.Msg, r reply) {
	body, _ := json.Marshal(r) // Its answer is JSON already.
	if limit := conn.MaxPayload(); int64(len(body)) > limit {
		body, _ = json.Marshal(reply{Error: fmt.Sprintf("the answer has %d bytes, and the server's max_payload is %d", len(body), limit)})
	}
	_ = msg.Respond(body) // An answer that is lost shows at the asker as silence.
}
