// Package ask carries read-only questions to one host's agent over NATS, and its answers back.
package ask

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Patience is how long Ask waits for a host.
const Patience = 5 * time.Second

// ErrSilent is wrapped by the error for a host that gave no answer.
var ErrSilent = errors.New("does not answer")

var errForbidden = errors.New("this NATS user may not publish to " + root + ">")

// Question is a kind of question: the last token of its subject, with the types of its request and its answer.
type Question[Request, Answer any] string

// reply is the body of an answer.
type reply struct {
	Answer json.RawMessage `json:"answer,omitempty"`
	Error  string          `json:"error,omitempty"`
	// Busy says that the question was over the host's rate, and may be asked again.
	Busy bool `json:"busy,omitempty"`
}

const root = "ovsagentd.host.v1."

// IsRefusal reports whether an error that NATS has given a connection's handler says that its user may not ask hosts,
// or may not take questions.
func IsRefusal(err error) bool {
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), `"`+root)
}

// WhilePermitted returns a context that also ends when the server refuses to pass one of conn's questions on, which it
// says only out of band. Ask then fails at once, and names the permission.
func WhilePermitted(ctx context.Context, conn *nats.Conn) context.Context {
	ctx, refuse := context.WithCancelCause(ctx)
	others := conn.ErrorHandler()
	conn.SetErrorHandler(func(conn *nats.Conn, sub *nats.Subscription, err error) {
		if IsRefusal(err) {
			refuse(errForbidden)
		} else if others != nil {
			others(conn, sub, err)
		}
	})
	return ctx
}

// prefix returns what the subjects of a host's questions start with. Dots in its name are written as in the store's keys.
func prefix(host string) string {
	return root + strings.ReplaceAll(host, ".", "=") + "."
}

// Ask puts the question to a host, and waits at most Patience for the answer.
func (q Question[Request, Answer]) Ask(ctx context.Context, conn *nats.Conn, host string, request Request) (answer Answer, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	waiting, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	r, err := exchange(waiting, conn, prefix(host)+string(q), body)
	switch {
	case err != nil && errors.Is(context.Cause(ctx), errForbidden):
		return answer, fmt.Errorf("host %s was not asked, because %w", host, errForbidden)
	case err != nil && ctx.Err() != nil:
		return answer, ctx.Err()
	case err != nil:
		return answer, fmt.Errorf("host %s %w: %w", host, ErrSilent, err)
	case r.Error != "":
		return answer, fmt.Errorf("host %s: %s", host, r.Error)
	}
	if err := json.Unmarshal(r.Answer, &answer); err != nil {
		return answer, fmt.Errorf("read the answer of host %s: %w", host, err)
	}
	return answer, nil
}

// exchange sends body until the reply is not Busy, or ctx ends.
func exchange(ctx context.Context, conn *nats.Conn, subject string, body []byte) (reply, error) {
	for {
		var r reply
		msg, err := conn.RequestWithContext(ctx, subject, body)
		switch {
		case errors.Is(err, nats.ErrNoResponders):
			return r, errors.New("its agent is stopped, cut off from NATS, too old, or not permitted to take questions")
		case errors.Is(err, context.DeadlineExceeded):
			return r, fmt.Errorf("nothing came in %s; it is stuck or cut off, or a NATS permission is missing", Patience)
		case err != nil:
			return r, err
		}
		if err := json.Unmarshal(msg.Data, &r); err != nil || !r.Busy {
			return r, err
		}
		select {
		case <-ctx.Done():
			return r, errors.New("it is being asked too many questions")
		case <-time.After(10 * time.Second / perSecond):
		}
	}
}
