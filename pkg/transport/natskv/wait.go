package natskv

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

// NotUpError says why a Wait ended before its ports were up.
type NotUpError struct {
	// Ports holds the ports that were not up, each with a Reason.
	Ports []PortState
	// Err is the error of the context that ended the wait.
	Err error
}

// Error implements error.
func (e *NotUpError) Error() string { return schema.FirstFew(e.Ports, "\n") }

// Unwrap returns Err.
func (e *NotUpError) Unwrap() error { return e.Err }

// Wait returns once each port has been seen up and current, as PortState defines it. A port that does not exist yet is
// waited for. If ctx ends first, the error is a *NotUpError that says why.
func (p *Publisher) Wait(ctx context.Context, ids ...string) error {
	refs := portRefs(ids)
	for _, ref := range refs {
		if err := p.store.Catalog.CheckRef(ref); err != nil {
			return err
		}
	}
	hints, stop := p.subscribeToReports(ids)
	defer stop()
	var notUp []PortState
	for pauses := kv.Doubling(time.Millisecond, 250*time.Millisecond, 0); len(refs) > 0; {
		states, err := p.notUp(ctx, refs)
		if err != nil && ctx.Err() != nil && notUp != nil {
			return &NotUpError{notUp, context.Cause(ctx)}
		}
		if err != nil || len(states) == 0 {
			return err
		}
		notUp, refs = states, refs[:0]
		for _, s := range states {
			refs = append(refs, schema.Ref{Kind: schema.KindPort, ID: s.ID})
		}
		select {
		case <-hints:
			pauses.Reset()
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
			return &NotUpError{notUp, context.Cause(ctx)}
		}
	}
	return nil
}

func (p *Publisher) notUp(ctx context.Context, refs []schema.Ref) ([]PortState, error) {
	var states []PortState
	err := p.store.View(ctx, func(tx *store.Txn, m schema.Marker) (err error) {
		if err = tx.LoadRecords(ctx, refs); err == nil {
			states, err = p.portStates(ctx, tx, m, refs)
		}
		return err
	})
	return slices.DeleteFunc(states, func(s PortState) bool { return s.State == transport.Up && s.Current }), err
}

// subscribeToReports signals when a host writes the status of one of the first few ports. That only shortens Wait's pauses, so
// it needs no consumer and may miss some.
func (p *Publisher) subscribeToReports(ids []string) (hints <-chan struct{}, stop func()) {
	const few = 32
	heard := make(chan struct{}, 1)
	var subs []*nats.Subscription
	for _, id := range ids[:min(len(ids), few)] {
		if sub, err := p.store.Status.Conn.Subscribe(p.store.Status.Subject(schema.PortStatusKey("*", id)), func(*nats.Msg) { kv.Signal(heard) }); err == nil {
			subs = append(subs, sub)
		}
	}
	return heard, func() {
		for _, sub := range subs {
			kv.Unsubscribe(sub)
		}
	}
}
