package reconcile

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// engine is the loop: it takes in events, settles the owners, and hands the difference to the writers. Its fields
// belong to the loop's goroutine, apart from the buses and the atomics.
type engine struct {
	*reconciler
	log     zerolog.Logger
	wake    chan struct{}
	running sync.WaitGroup
	// managed lists the side bridges, and then br-int.
	managed   []*link
	inventory *inventory

	interfaceNews *events.Bus[string, monitor.Interface]
	bridgeNews    *events.Bus[string, monitor.Bridge]
	systemNews    *events.Bus[struct{}, monitor.System]
	// reviews names owners to run again, and pardons those that may try again what the switch refused.
	reviews, pardons *events.Bus[*owner, struct{}]
	dueReminders     *events.Bus[*owner, uint32]
	dbConnected      atomic.Bool
	arrivals         atomic.Uint64

	writer     *flowWriter
	dbWriter   *dbWriter
	reporter   *reporter
	dhcpServer *dhcpServer
	shield     *shield

	bridgesStarted, portsStarted, inSync bool
	flying                               bool
	next                                 outcome
	ledger                               map[string]*entry
	states                               map[transport.State]int
	counts                               Counts
}

func newEngine(cfg Config, t transport.Transport) *engine {
	wake := make(chan struct{}, 1)
	e := &engine{
		reconciler: newReconciler(cfg), log: cfg.Log, wake: wake,
		interfaceNews: events.NewBus[string, monitor.Interface](wake),
		bridgeNews:    events.NewBus[string, monitor.Bridge](wake),
		systemNews:    events.NewBus[struct{}, monitor.System](wake),
		reviews:       events.NewBus[*owner, struct{}](wake),
		pardons:       events.NewBus[*owner, struct{}](wake),
		dueReminders:  events.NewBus[*owner, uint32](wake),
		writer:        &flowWriter{batches: make(chan *batch, 1), results: make(chan *batch, 1)},
		ledger:        map[string]*entry{}, states: map[transport.State]int{},
	}
	e.managed = append(e.sides(), e.integration)
	e.inventory = newInventory(e.devices, e.managed)
	e.scopes.news = events.NewBus[*watch, struct{}](wake)
	e.dbWriter = &dbWriter{db: cfg.OVSDB, log: e.log, reviews: e.reviews, wake: make(chan struct{}, 1)}
	e.reporter = &reporter{
		transport: t, log: e.log, wake: make(chan struct{}, 1), delivered: events.NewBus[string, time.Time](wake),
	}
	e.dhcpServer = newDHCPServer(e.dhcp, e.log)
	return e
}

func (e *engine) signal() { notify(e.wake) }

// follow feeds OVSDB to the buses. It sends the verdict on the first snapshot to admitted before it publishes anything.
func (e *engine) follow(ctx context.Context, admitted chan<- error) {
	checked, refused := false, false
	redial(ctx, func(connected func()) error {
		defer e.signal()
		defer e.dbConnected.Store(false)
		return e.cfg.OVSDB.Run(ctx, func(u monitor.Update) {
			if !checked {
				err := errors.Join(e.cfg.obstacles(u)...)
				checked, refused = true, err != nil
				admitted <- err
			}
			if refused {
				return
			}
			if u.Interfaces.Snapshot {
				connected()
				e.dbConnected.Store(true)
				e.log.Info().Str("endpoint", e.cfg.OVSDB.Endpoint).Msg("connected to ovsdb-server")
			}
			// receive takes these in the opposite order, so it never has a bridge without its interfaces.
			e.interfaceNews.Publish(u.Interfaces)
			e.bridgeNews.Publish(u.Bridges)
			if u.System != nil {
				e.systemNews.Put(struct{}{}, *u.System)
			}
		})
	}, func(err error) {
		e.log.Warn().Err(err).Msg("no connection to ovsdb-server; is it running, and is ovs.ovsdb_connection right?")
	})
}

// run returns when ctx ends or the host must not be touched. It removes nothing from the switch.
func (e *engine) run(ctx context.Context, queries <-chan func(), synced chan<- struct{}) error {
	ctx, cancel := context.WithCancel(ctx)
	defer e.running.Wait()
	defer cancel()
	watches := newSubscriber(e.reporter.transport)
	e.scopes.subscribe = watches.subscribe
	e.running.Go(func() { watches.run(ctx) })
	e.shield = newShield(Guard{}, e.wake, e.log)
	admitted := make(chan error, 1)
	e.running.Go(func() { e.follow(ctx, admitted) })
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-admitted:
			if err != nil {
				return err
			}
			e.startWriters(ctx)
		case query := <-queries:
			query()
			continue
		case b := <-e.writer.results:
			e.finish(b, time.Now())
		case <-e.wake:
		}
		if !e.bridgesStarted {
			continue
		}
		if err := e.turn(ctx, time.Now()); err != nil {
			return err
		}
		if !e.inSync && e.swept && !e.flying && !slices.ContainsFunc(e.managed, e.behind) {
			e.inSync = true
			e.log.Info().Int("ports_up", e.states[transport.Up]).Msg("the host is in sync")
			if e.shield.guard != nil {
				e.shield.guard.Sweep()
			}
			close(synced)
		}
		e.reportHost()
	}
}

// behind reports whether a bridge that should exist has yet to get its flows.
func (e *engine) behind(l *link) bool {
	return !l.synced && (l.row != "" || l == e.integration || l == e.tunnel)
}

func (e *engine) startWriters(ctx context.Context) {
	e.shield = newShield(e.cfg.Guard, e.wake, e.log)
	e.running.Go(func() {
		if err := e.shield.run(ctx); err != nil && ctx.Err() == nil {
			e.log.Error().Err(err).Msg("the eBPF guard has stopped; OpenFlow still enforces everything")
		}
	})
	for _, run := range []func(context.Context){e.writer.run, e.dbWriter.run, e.reporter.run, e.dhcpServer.run} {
		e.running.Go(func() { run(ctx) })
	}
	e.startBridges()
	e.bridgesStarted = true
}

func (e *engine) turn(ctx context.Context, now time.Time) error {
	e.system.apply(e.systemNews.Take())
	if len(e.system.values) == 0 {
		return nil
	}
	e.bridges.apply(e.bridgeNews.Take())
	e.inventory.applyRows(e.interfaceNews.Take(), now)
	for _, l := range e.managed {
		e.refreshLink(ctx, l, now)
	}
	e.scopes.receive()
	for o := range e.reviews.Take().Put {
		e.enqueue(o)
	}
	for o := range e.pardons.Take().Put {
		e.refresh(o)
	}
	e.wakeReminded(e.dueReminders.Take().Put)
	e.stampTimelines()
	for again := true; again; {
		var err error
		e.settle()
		if again, err = e.release(); err != nil {
			return err
		}
	}
	if !e.flying {
		e.flush(now)
	}
	return nil
}

func (e *engine) reportHost() {
	system, known := e.system.values[struct{}{}]
	if !known {
		return
	}
	e.reporter.setHost(transport.HostStatus{
		SwitchUp: e.dbConnected.Load() && e.integration.sw != nil, Synced: e.integration.synced && !e.lacks(needPorts) || e.inSync,
		Blank:   e.portsStarted && (len(e.legacy.working) == 0 || e.legacy.flowless),
		PortsUp: e.states[transport.Up], DatapathTypes: system.DatapathTypes, InterfaceTypes: system.InterfaceTypes,
	})
}
