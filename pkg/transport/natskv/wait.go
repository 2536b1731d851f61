package natskv

import (
	"context"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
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
	_, err := p.WaitStates(ctx, ids...)
	return err
}

// WaitStates is Wait, and returns the states in which it saw the ports, in the order of ids.
func (p *Publisher) WaitStates(ctx context.Context, ids ...string) ([]PortState, error) {
	for _, ref := range portRefs(ids) {
		if err := p.store.Catalog.CheckRef(ref); err != nil {
			return nil, err
		}
	}
	reports := p.store.Status.Watch(reportFilters(ids))
	defer reports.Close()
	seen := map[string]PortState{}
	var notUp []PortState
	for waiting := ids; len(waiting) > 0; {
		states, err := p.statesOf(ctx, portRefs(waiting))
		if err != nil && ctx.Err() != nil && notUp != nil {
			return nil, &NotUpError{notUp, context.Cause(ctx)}
		} else if err != nil {
			return nil, err
		}
		for _, s := range states {
			seen[s.ID] = s
		}
		notUp = slices.DeleteFunc(states, func(s PortState) bool { return s.State == transport.Up && s.Current })
		waiting = convert(notUp, func(s PortState) string { return s.ID })
		if len(waiting) > 0 && reports.Await(ctx, concerns(notUp)) != nil {
			return nil, &NotUpError{notUp, context.Cause(ctx)}
		}
	}
	return convert(ids, func(id string) PortState { return seen[id] }), nil
}

func (p *Publisher) statesOf(ctx context.Context, refs []schema.Ref) (states []PortState, err error) {
	err = p.store.ViewOf(ctx, slices.Concat(convert(refs, p.store.Catalog.ResourceKeys)...), func(tx *store.Txn, m schema.Marker) (err error) {
		states, err = p.portStates(ctx, tx, m, refs)
		return err
	})
	return states, err
}

// reportFilters names the keys of the status bucket whose change can bring the ports up. A change of the desired state
// cannot do so by itself, since the host has to report its revision.
func reportFilters(ids []string) []string {
	const few = 64 // The server's cost of making a consumer is quadratic in its filters.
	if ids = slices.Compact(slices.Sorted(slices.Values(ids))); len(ids) > few {
		ids = []string{"*"}
	}
	filters := convert(ids, func(id string) string { return schema.PortStatusKey("*", id) })
	return append(filters, schema.AgentKey("*"), schema.GroupStatusKey("*", "*"))
}

// concerns returns a test for the keys that the ports' states depend on: their own, and those of their hosts.
func concerns(ports []PortState) func(key string) bool {
	filters := map[string]bool{}
	for _, s := range ports {
		filters[schema.PortStatusKey("*", s.ID)], filters[schema.AgentKey(s.Host)], filters[schema.GroupStatusKey(s.Host, "*")] = true, true, true
	}
	return func(key string) bool {
		t := strings.Split(key, ".")
		return filters[key] || len(t) == 4 && (filters[schema.Key(t[1], "*", t[3])] || filters[schema.Key(t[1], t[2], "*")])
	}
}
