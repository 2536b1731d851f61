package drive

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Config is how a Driver reaches the switch.
type Config struct {
	Options
	OVSDB monitor.Monitor
	// RunDir holds the bridges' management sockets, and RequestTimeout bounds each request on them.
	RunDir         string
	RequestTimeout time.Duration
	// Admit is shown the first snapshot of OVSDB. If it returns an error, so does Run, having changed nothing.
	Admit func(context.Context, monitor.Update) error
	// Services run once the host is admitted.
	Services []Service
}

// Socket returns the path of a bridge's management socket.
func (c Config) Socket(bridge string) string { return filepath.Join(c.RunDir, bridge+".mgmt") }

// Service is I/O that a feature needs besides flows, meters, OVSDB and packet-ins. Its methods are called on the
// loop's goroutine, and must not wait.
type Service interface {
	// Start returns what to run in a goroutine of the service's own.
	Start(d *Driver) (run func(context.Context))
	// Update is called after each turn while br-int is owned, before the flows of that turn are written.
	Update()
	// InSync is called once, when every bridge has first been brought up to date.
	InSync()
}

// Driver is the loop: it takes in events, gives the planner its turns, and hands the batches to the writers. Apart
// from Run, Synced, Ask, Wake and FirstPacket, it may be used only on the loop's goroutine.
type Driver struct {
	*Planner
	Host *wish.Host

	config  Config
	wake    chan struct{}
	running sync.WaitGroup
	queries chan func()
	synced  chan struct{}
	stopped chan struct{}

	database *database
	sessions map[string]*session
	arrivals atomic.Uint64
	inbox    *Inbox

	batches, results chan *Batch
	dbWriter         *dbWriter
	reporter         *reporter
	dispatcher       *dispatcher
	sideListeners    map[string]func(flows.PacketIn)
	firstPackets     *events.Bus[string, time.Time]
}

// publisher sends edits to OVSDB, and states to the control plane.
type publisher struct {
	*dbWriter
	*reporter
}

// New returns the driver of a host whose features have been registered. It contacts nothing.
func New(h *wish.Host, cfg Config, t transport.Transport) *Driver {
	wake := make(chan struct{}, 1)
	d := &Driver{
		Host: h, config: cfg, wake: wake,
		queries: make(chan func()), synced: make(chan struct{}), stopped: make(chan struct{}),
		database: newDatabase(wake), sessions: map[string]*session{}, inbox: NewInbox(wake),
		batches: make(chan *Batch, 1), results: make(chan *Batch, 1),
		dbWriter: newDBWriter(cfg.OVSDB, cfg.Log, wake), reporter: newReporter(t, cfg.Log, wake),
		dispatcher: newDispatcher(cfg.Log), sideListeners: map[string]func(flows.PacketIn){},
		firstPackets: events.NewBus[string, time.Time](wake),
	}
	d.Planner = NewPlanner(h, cfg.Options, publisher{d.dbWriter, d.reporter})
	return d
}

// Synced is closed when every bridge has first been brought up to date.
func (d *Driver) Synced() <-chan struct{} { return d.synced }

// Wake returns the channel on which a service's events.Bus signals, so that the loop takes a turn.
func (d *Driver) Wake() chan<- struct{} { return d.wake }

// Listen gives fn, which must not wait, every frame that a table sends to the agent. A service calls it from its Start.
func (d *Driver) Listen(t pipeline.Table, fn func(flows.PacketIn)) { d.dispatcher.listeners[t] = fn }

// ListenOnSide is Listen for all frames that a side bridge sends to the agent. They do not queue behind br-int's.
func (d *Driver) ListenOnSide(bridge string, fn func(flows.PacketIn)) { d.sideListeners[bridge] = fn }

// SideConnection returns the present connection to a side bridge, or nil.
func (d *Driver) SideConnection(bridge string) *flows.Switch {
	if s := d.sessions[bridge]; s != nil {
		return s.sw.Load()
	}
	return nil
}

// Intercept is Listen for frames that must not crowd out others. fn runs on the goroutine that reads from the switch.
func (d *Driver) Intercept(t pipeline.Table, fn func(flows.PacketIn)) {
	d.dispatcher.interceptors[t] = fn
}

// WhenWritten calls fn on the loop's goroutine once the switch has all flows that are wanted now.
func (d *Driver) WhenWritten(fn func()) {
	d.next.callbacks = append(d.next.callbacks, fn)
	notify(d.wake)
}

// FirstPacket notes when a device's first frame was seen.
func (d *Driver) FirstPacket(device string, at time.Time) { d.firstPackets.Put(device, at) }

// Ask runs read on the loop's goroutine, between two turns.
func (d *Driver) Ask(ctx context.Context, read func()) error {
	done := make(chan struct{})
	select {
	case d.queries <- func() { read(); close(done) }:
		<-done
		return nil
	case <-d.stopped:
		return errors.New("the agent has stopped")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Run returns when ctx ends or the host must not be touched. It removes nothing from the switch. Call it once.
func (d *Driver) Run(ctx context.Context) error {
	defer close(d.stopped)
	ctx, cancel := context.WithCancel(ctx)
	defer d.running.Wait()
	defer cancel()

	watches := newSubscriber(d.reporter.transport, d.inbox)
	d.Host.Scopes.Subscribe = watches.subscribe
	d.running.Go(func() { watches.run(ctx) })
	admitted := make(chan error, 1)
	d.running.Go(func() { d.followDatabase(ctx, admitted) })

	alarm := time.NewTimer(time.Hour)
	alarm.Stop()
	for started := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-admitted:
			if err != nil {
				return err
			}
			d.startWriters(ctx)
			started = true
		case query := <-d.queries:
			query()
			continue
		case b := <-d.results:
			d.Finish(b, time.Now())
		case <-d.wake:
		case <-alarm.C:
		}
		if !started {
			continue
		}
		now := time.Now()
		if err := d.turn(ctx, now); err != nil {
			return err
		}
		if due := d.Due(now); !due.IsZero() {
			alarm.Reset(time.Until(due))
		}
	}
}

func (d *Driver) startWriters(ctx context.Context) {
	all := []func(context.Context){d.writeFlows, d.dbWriter.run, d.reporter.run, d.dispatcher.run}
	for _, s := range d.config.Services {
		all = append(all, s.Start(d))
	}
	for _, run := range all {
		d.running.Go(func() { run(ctx) })
	}
}

func (d *Driver) writeFlows(ctx context.Context) {
	var w FlowWriter
	for {
		select {
		case <-ctx.Done():
			return
		case b := <-d.batches:
			start := time.Now()
			w.Write(b)
			b.Took = time.Since(start)
			d.results <- b
		}
	}
}

// turn takes in all news, and starts the next batch. An idle writer starts at once: there is no timer on the way to a
// working port.
func (d *Driver) turn(ctx context.Context, now time.Time) error {
	update, ok := d.database.take(len(d.Host.System.Peek()) == 0)
	if !ok {
		return nil
	}
	d.SetDatabase(update, now)
	for _, b := range d.bridges {
		d.followBridge(ctx, b.Bridge, now)
	}
	d.takeOtherNews()

	wasInSync := d.InSync()
	batch, err := d.Turn(now)
	if err != nil {
		return err
	}
	d.dispatcher.update(d.Host.Responders)
	for _, s := range d.config.Services {
		if d.integration.phase == owned {
			s.Update()
		}
	}
	if batch != nil {
		d.batches <- batch
	}
	if d.InSync() && !wasInSync {
		for _, s := range d.config.Services {
			s.InSync()
		}
		close(d.synced)
	}
	status := d.HostStatus()
	status.SwitchUp = status.SwitchUp && d.DatabaseConnected()
	d.reporter.setHost(status)
	return nil
}

func (d *Driver) takeOtherNews() {
	d.inbox.Apply(d.Host.Scopes)
	for o := range d.dbWriter.reviews.Take().Put {
		d.Host.Graph.Rerun(o)
	}
	for id, at := range d.reporter.delivered.Take().Put {
		d.stampReported(id, at)
	}
	for device, at := range d.firstPackets.Take().Put {
		d.stampFirstPacket(device, at)
	}
}

// DatabaseConnected reports whether the agent is following OVSDB.
func (d *Driver) DatabaseConnected() bool { return d.database.connected.Load() }

// DatabaseWrites returns how many transactions the agent has committed.
func (d *Driver) DatabaseWrites() uint64 { return d.dbWriter.commits.Load() }

// PacketCounts returns the totals of the frames that a table of br-int has sent to the agent.
func (d *Driver) PacketCounts(t pipeline.Table) PacketCounts { return d.dispatcher.countsOf(t) }

// Bridges returns the state of each managed bridge, br-int first.
func (d *Driver) Bridges() []BridgeStatus {
	var all []BridgeStatus
	for _, b := range d.Host.Bridges() {
		status := d.BridgeStatus(b.Name)
		if s := d.sessions[b.Name]; s != nil && status.State == Disconnected {
			if err := s.failure.Load(); err != nil {
				status.Problem = fmt.Sprintf("%v; see ovs-vswitchd's log", *err)
			}
		}
		all = append(all, status)
	}
	return all
}

func notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// pause waits for d, and reports whether ctx is still going.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
