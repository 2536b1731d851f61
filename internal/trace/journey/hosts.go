package journey

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/ask"
	"github.com/ovsagentd/ovsagentd/internal/trace"
)

// Sources is whom a trace can ask.
type Sources struct {
	// Store and Conn are nil if only the local daemon can be asked. WhyAlone then says why, as a clause.
	Store    api.Cloud
	Conn     *nats.Conn
	WhyAlone string
	// Local need not be running.
	Local admin.Client
}

// errNotAsked is wrapped by the error for a host that this command has no means of asking.
var errNotAsked = errors.New("was not asked")

func isUnanswered(err error) bool {
	return errors.Is(err, ask.ErrSilent) || errors.Is(err, errNotAsked)
}

// hosts puts questions to agents. It is safe for concurrent use.
type hosts struct {
	Sources
	// permitted ends, with the reason as its cause, once it is known that no host can be asked over NATS.
	permitted context.Context //nolint:containedctx // It is a signal, and belongs to no call.

	mu sync.Mutex
	// silent spares a host that has not answered once the wait for each further question.
	silent map[string]error
}

func newHosts(s Sources) *hosts {
	h := &hosts{Sources: s, silent: map[string]error{}}
	if s.Conn == nil {
		never, refuse := context.WithCancelCause(context.Background())
		refuse(errors.New(s.WhyAlone))
		h.permitted = never
	} else {
		h.permitted = ask.WhilePermitted(context.Background(), s.Conn)
	}
	return h
}

// ask uses NATS, and failing that the local daemon if it is the host's.
func (h *hosts) ask(ctx context.Context, host string, q trace.Question) (trace.Answer, error) {
	a, err := h.askOverNATS(ctx, host, q)
	if !isUnanswered(err) {
		return a, err
	}
	if status, localErr := h.Local.Status(ctx); localErr != nil || status.Host != host {
		return a, err
	}
	return h.Local.TracePart(ctx, q)
}

func (h *hosts) askOverNATS(ctx context.Context, host string, q trace.Question) (a trace.Answer, err error) {
	h.mu.Lock()
	err = h.silent[host]
	h.mu.Unlock()
	if err == nil && h.permitted.Err() == nil {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(h.permitted, cancel)()
		if a, err = admin.AskTrace.Ask(ctx, h.Conn, host, q); err == nil {
			return a, nil
		}
	}
	if h.permitted.Err() != nil {
		return a, fmt.Errorf("host %s %w, because %w", host, errNotAsked, context.Cause(h.permitted))
	}
	if errors.Is(err, ask.ErrSilent) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.silent[host] = err
	}
	return a, err
}
