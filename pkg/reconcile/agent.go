// Package reconcile keeps an Open vSwitch host equal to what its control plane wants.
//
// One goroutine turns the current facts into the wanted state of the switch, and writers close the gap. A restart, a
// takeover from Neutron's agent and a repair are the same operation: read the flows, and commit the difference.
package reconcile

import (
	"context"
	"errors"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Agent wires the ports of one host. Its methods may be called concurrently.
type Agent struct {
	engine  *engine
	queries chan func()
	synced  chan struct{}
	stopped chan struct{}
}

// New returns an Agent that takes its ports from t. It contacts nothing.
func New(cfg Config, t transport.Transport) (*Agent, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return &Agent{
		engine: newEngine(cfg, t), queries: make(chan func()), synced: make(chan struct{}), stopped: make(chan struct{}),
	}, nil
}

// Run works until ctx ends, and then returns nil and leaves the switch forwarding. It outlives any failure of the
// switch or the control plane. It returns an error, having closed no port, if the configuration does not fit the
// ports that are working. Call it once.
func (a *Agent) Run(ctx context.Context) error {
	defer close(a.stopped)
	return a.engine.run(ctx, a.queries, a.synced)
}

// Synced is closed when every bridge has first been brought up to date.
func (a *Agent) Synced() <-chan struct{} { return a.synced }

// Check reads the switch's database and returns each reason why Run would refuse the host. It changes nothing.
func Check(ctx context.Context, cfg Config) ([]error, error) {
	cfg = cfg.withDefaults()
	db, err := cfg.OVSDB.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return cfg.obstacles(db), nil
}

// ask runs read on the engine's goroutine, between two of its turns.
func ask[T any](ctx context.Context, a *Agent, read func(*engine) T) (T, error) {
	var none T
	answer := make(chan T, 1)
	select {
	case a.queries <- func() { answer <- read(a.engine) }:
		return <-answer, nil
	case <-a.stopped:
		return none, errors.New("the agent has stopped")
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
