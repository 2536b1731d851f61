// Package neutron is the transport for an unmodified neutron-server, which it talks to as neutron-openvswitch-agent
// does: by oslo.messaging over RabbitMQ.
//
//	pushes, casts --> cache --> views --> Watch           Report --> reports --> update_device_list
//	                   ^  |                                             ^
//	bulk_pull ---------+  +---------- the server's statuses ------------+
//
// A scope is a view over the answers to queries. An answer is pulled when a view first reads it and again after any
// gap in the messages, and pushes keep it current in between. All of that is in model, which does no I/O. Transport
// feeds it events under one lock and makes the calls that it asks for.
package neutron

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/oslo"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Transport connects one host to neutron-server. Nothing is delivered or reported unless Run is running.
type Transport struct {
	cfg    *config.Config
	client *oslo.Client
	server server
	log    zerolog.Logger
	// sampledLog is for what a broken peer could cause without end.
	sampledLog zerolog.Logger
	// instance tells this run's messages from an earlier one's.
	instance string

	skipped atomic.Uint64
	// wakeDispatcher wakes the dispatcher, beat the heartbeat and learned the subscriber.
	wakeDispatcher, wakeHeartbeat, wakeSubscriber chan struct{}

	mu       sync.Mutex
	model    *model
	versions versions
	host     transport.HostStatus
	// starting says that the server has yet to hear of the switch's latest start.
	starting bool
	// hostConfirmed says that the server binds a port to this host, or that the agent has taken the switch all the same.
	hostConfirmed bool
	// callErr is the failure of the last pull or heartbeat, and silent says that the last heartbeat got no answer.
	callErr         error
	heartbeatFailed bool
	fresh           bool
	since           time.Time
}

var _ transport.Transport = (*Transport)(nil)

// New returns a transport that is not yet connected.
func New(cfg *config.Config, log zerolog.Logger) (*Transport, error) {
	if cfg.Host == "" {
		return nil, errors.New("host is empty; set it to the name that Neutron binds this host's ports to")
	}
	client, err := oslo.New(brokerConfig(cfg), log)
	if err != nil {
		return nil, err
	}
	const logBurst = 20
	return &Transport{
		cfg: cfg, client: client, server: server{client: client, cfg: cfg}, log: log,
		sampledLog:     log.Sample(&zerolog.BurstSampler{Burst: logBurst, Period: time.Minute}),
		instance:       newUUID(),
		wakeDispatcher: make(chan struct{}, 1), wakeHeartbeat: make(chan struct{}, 1), wakeSubscriber: make(chan struct{}, 1),
		model: newModel(settingsOf(cfg)), versions: versions{}, starting: true, since: time.Now(),
	}, nil
}

// brokerConfig names the queues after the host option, in which agents that share a machine differ.
func brokerConfig(cfg *config.Config) oslo.Config {
	c := cfg.Rabbit
	c.Hostname = cmp.Or(c.Hostname, cfg.Host)
	return c
}

// Run talks to the server until ctx ends, and outlives any failure of it or of the broker. It may be called once.
func (t *Transport) Run(ctx context.Context) error {
	listening := map[string]bool{}
	listeners, err := t.listen(listening)
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return t.client.Run(ctx) })
	g.Go(func() error {
		// A pull that began before the subscriptions were in place could miss a change for good.
		if !awaitListeners(ctx, listeners) {
			return nil
		}
		g.Go(func() error { t.dispatch(ctx); return nil })
		g.Go(func() error { t.heartbeat(ctx); return nil })
		g.Go(func() error { return t.followVersions(ctx, listening) })
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-t.client.Gaps():
				t.resync("messages may have been lost")
				wake(t.wakeHeartbeat)
			}
		}
	})
	return g.Wait()
}

func awaitListeners(ctx context.Context, listeners []*oslo.Listener) bool {
	for _, l := range listeners {
		if l.Wait(ctx) != nil {
			return false
		}
	}
	return true
}

// Watch implements transport.Transport.
func (t *Transport) Watch(s transport.Scope, deliver func(transport.Update)) (stop func()) {
	var unwatch func()
	t.update(func(m *model) { unwatch = m.watch(s, deliver) })
	return func() { t.update(func(*model) { unwatch() }) }
}

// Report implements transport.Transport. It queues s and returns at once: the transport keeps the order of each
// port's changes and does its own retries, so that one slow call delays no other port.
func (t *Transport) Report(_ context.Context, s transport.Status) (retry []string, err error) {
	t.update(func(m *model) {
		t.setHost(s.Host)
		for _, p := range s.Ports {
			m.setStatus(p)
		}
		for _, trunk := range s.Trunks {
			m.setTrunkStatus(trunk)
		}
	})
	return nil, nil
}

// Health is the state of the conversation with the server.
type Health struct {
	// Connected says that RabbitMQ is connected and every subscription is in place.
	Connected bool
	// Fresh says that the server answers, and that all records have been pulled since messages were last lost.
	Fresh bool
	// Since is when Fresh last changed.
	Since time.Time
	// Broker is the host:port of the current or last broker.
	Broker string
	// Reason says why the records are not fresh.
	Reason string
	// Skipped counts the messages that could not be understood.
	Skipped uint64
}

// Health returns the present state.
func (t *Transport) Health() Health {
	broker := t.client.Health()
	t.mu.Lock()
	defer t.mu.Unlock()
	h := Health{
		Connected: broker.Connected, Fresh: broker.Connected && t.fresh, Since: t.since,
		Broker: broker.Broker, Skipped: broker.Skipped + t.skipped.Load(),
	}
	switch {
	case !broker.Connected:
		if h.Reason = "not connected to RabbitMQ"; broker.Err != nil {
			h.Reason += ": " + broker.Err.Error()
		}
		if t.fresh {
			h.Since = broker.Since
		}
	case h.Fresh:
	case broker.Blocked:
		h.Reason = "RabbitMQ accepts no messages, being short of memory or disk"
	case t.callErr != nil:
		h.Reason = fmt.Sprintf("waiting for neutron-server: %v", t.callErr)
	default:
		h.Reason = "waiting for neutron-server"
	}
	return h
}

// update applies an event to the model and delivers what follows from it.
func (t *Transport) update(event func(*model)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	event(t.model)
	t.model.flush()
	if fresh := t.model.fresh() && !t.heartbeatFailed; fresh != t.fresh {
		t.fresh, t.since = fresh, time.Now()
	}
	wake(t.wakeDispatcher)
}

func (t *Transport) resync(why string) {
	t.log.Info().Str("reason", why).Msg("Pulling everything from neutron-server again")
	t.update((*model).resync)
}

// dispatch begins each call as soon as the model has one ready. The model bounds how many are in flight.
func (t *Transport) dispatch(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for ctx.Err() == nil {
		clock := timer{now: time.Now()}
		t.mu.Lock()
		for _, call := range t.model.nextStatusCalls(&clock) {
			calls.Go(func() { t.sendStatus(ctx, call) })
		}
		for _, call := range t.model.nextTrunkCalls(&clock) {
			calls.Go(func() { t.sendTrunk(ctx, call) })
		}
		t.model.scheduleAudits(&clock, rand.Float64)
		for _, p := range t.model.nextPulls(&clock) { // Last, since the others may ask for pulls.
			calls.Go(func() { t.pull(ctx, p) })
		}
		t.mu.Unlock()

		var retry <-chan time.Time
		if !clock.wakeAt.IsZero() {
			retry = time.After(time.Until(clock.wakeAt))
		}
		select {
		case <-ctx.Done():
		case <-t.wakeDispatcher:
		case <-retry:
		}
	}
}

func (t *Transport) pull(ctx context.Context, p *pull) {
	objects, err := t.server.pull(ctx, p)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		t.sampledLog.Warn().Err(err).Stringer("what", p.kind).Int("count", len(p.ids)).Strs("ids", p.ids[:min(len(p.ids), 3)]).
			Msg("A pull failed and will be retried; the switch stays as it is")
	}
	for _, o := range objects {
		if h := o.metadata(); h.problem != "" {
			t.sampledLog.Warn().Str("type", string(h.resource)).Str("id", h.id).Str("problem", h.problem).
				Msg("neutron-server has an object that cannot be used as it is")
		}
	}
	t.update(func(m *model) {
		if t.callErr = err; err != nil {
			m.pullFailed(p, failureOf(err))
			return
		}
		m.pullSucceeded(p, objects)
		if t.versions.learn(objects) {
			wake(t.wakeSubscriber)
		}
	})
}

func (t *Transport) sendStatus(ctx context.Context, call *statusCall) {
	failed, err := t.server.updateDevices(ctx, call)
	if err == nil && call.refresh != "" {
		if err = t.server.castMarker(ctx, marker{Instance: t.instance, Network: call.refresh, Began: call.began}); err != nil {
			failed = call.up
		}
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		t.sampledLog.Warn().Err(err).Strs("ports", failed).Msg("Port statuses will be reported again")
	}
	t.update(func(m *model) { m.statusCallEnded(call, failed, failureOf(err)) })
}

func (t *Transport) sendTrunk(ctx context.Context, call *trunkCall) {
	err := t.server.updateTrunk(ctx, call)
	if ctx.Err() != nil {
		return
	}
	var f *failure
	if err != nil {
		t.sampledLog.Warn().Err(err).Str("trunk", call.trunk).Msg("A trunk's call failed and will be retried")
		f = new(failureOf(err))
	}
	t.update(func(m *model) { m.trunkCallEnded(call, f) })
}

func failureOf(err error) failure {
	return failure{at: time.Now(), jitter: rand.Float64(), timedOut: errors.Is(err, oslo.ErrTimeout)} //nolint:gosec // Jitter is no secret.
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
