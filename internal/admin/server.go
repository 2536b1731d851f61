package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

// answerTimeout bounds the work on one request.
const answerTimeout = 20 * time.Second

// Handler answers the Client's requests.
func Handler(agent *reconcile.Agent, status StatusFunc) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /v1/status", answer(func(ctx context.Context, _ *http.Request) (Status, error) { return status(ctx) }))
	mux.Handle("GET /v1/ports", answer(func(ctx context.Context, _ *http.Request) ([]reconcile.Port, error) {
		return agent.Ports(ctx)
	}))
	mux.Handle("GET /v1/connections", connectionsHandler(agent))
	mux.Handle("GET /v1/explain", answer(func(ctx context.Context, r *http.Request) (reconcile.Explanation, error) {
		return agent.Explain(ctx, r.FormValue("port"))
	}))
	mux.Handle("GET /v1/trace", answer(func(ctx context.Context, r *http.Request) (reconcile.Trace, error) {
		var p reconcile.Packet
		if err := json.Unmarshal([]byte(r.FormValue("packet")), &p); err != nil {
			return reconcile.Trace{}, fmt.Errorf("read the packet: %w", err)
		}
		return agent.Trace(ctx, p)
	}))
	mux.Handle("GET /v1/trace-part", answer(func(ctx context.Context, r *http.Request) (reconcile.TraceAnswer, error) {
		var q reconcile.TraceQuestion
		if err := json.Unmarshal([]byte(r.FormValue("question")), &q); err != nil {
			return reconcile.TraceAnswer{}, fmt.Errorf("read the question: %w", err)
		}
		return agent.TracePart(ctx, q)
	}))
	return mux
}

// answer serves a value as JSON, or an error as text for the user.
func answer[T any](get func(context.Context, *http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
		defer cancel()
		value, err := get(ctx, r)
		if err != nil {
			if ctx.Err() != nil {
				err = fmt.Errorf("the daemon had no answer after %s (%w); see its log", answerTimeout, err)
			}
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // It fails only if the client has left.
	})
}

// Serve answers on l until ctx ends, and closes it.
func Serve(ctx context.Context, l net.Listener, h http.Handler, log zerolog.Logger) error {
	server := &http.Server{
		Handler: h, ReadTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		// A CPU profile extends this by its own length.
		WriteTimeout: 2 * answerTimeout,
		BaseContext:  func(net.Listener) context.Context { return ctx },
		ErrorLog:     stdlog.New(log, "", 0),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve on %s: %w", l.Addr(), err)
	}
	return nil
}
