// Package neutron is the transport for an unmodified neutron-server, which it talks to as neutron-openvswitch-agent
// does: by oslo.messaging over RabbitMQ.
//
//	pushes, casts --> cache --> views --> Watch           Report --> reports --> update_device_list
//	                   ^  |                                             ^
//	bulk_pull ---------+  +---------- the server's statuses ------------+
//
// A query names a set of the server's objects, such as the ports of one network, and its answer holds them. An answer
// is pulled when it is first read, pushes keep it current, and a resync pulls it again when pushes may have been
// lost. A view computes one watched scope's records from answers. All of that is in model, which does no I/O.
// Transport feeds it events under one lock and makes the calls that it asks for.
package neutron

import (
	"cmp"
	"context"
	"errors"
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
	// sampledLog is for messages that a broken peer could cause without end.
	sampledLog zerolog.Logger
	// instance tells this run's messages from an earlier one's.
	instance string

	skipped                                       atomic.Uint64
	wakeDispatcher, wakeHeartbeat, wakeSubscriber chan struct{}

	mu       sync.Mutex
	model    *model
	versions versions
	host     transport.HostStatus
	// starting says that the server has yet to hear of the switch's latest start.
	starting bool
	// hostConfirmed says that the host's name is right: the server binds a port to it, or the agent has taken the
	// switch all the same.
	hostConfirmed bool
	// callErr is the failure of the last pull or heartbeat.
	callErr         error
	heartbeatFailed bool
	// fresh is Health.Fresh, apart from the broker's state, and since is when it last changed.
	fresh bool
	since time.Time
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

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
