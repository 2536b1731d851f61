package drive

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// session is the connections to one incarnation of a bridge, one after another.
type session struct {
	// row is the UUID of the Bridge row that it serves.
	row       string
	stop      context.CancelFunc
	sw        atomic.Pointer[flows.Switch]
	disturbed atomic.Bool
	// failure is what ended the last connection, or kept it from being made.
	failure atomic.Pointer[error]
	ports   *events.Bus[flows.OFPort, OpenPort]
}

// news returns what has happened since it was last called.
func (s *session) news() BridgeNews {
	var news BridgeNews
	// The switch is read before the ports, whose snapshot is published before it.
	if sw := s.sw.Load(); sw != nil && !sw.Closed() {
		news.Switch = sw
	}
	news.Disturbed = s.disturbed.Swap(false)
	news.Ports = s.ports.Take()
	return news
}

// Reconnection starts almost at once, since a bridge's socket follows its row by a moment. The ceiling bounds how
// long a restarted switch stays without flows.
const firstRedial, lastRedial = 2 * time.Millisecond, 100 * time.Millisecond

// redial calls connect until ctx ends. connect calls its argument once it has succeeded, and report is given the
// first error of each outage: at once if it was connected before, or else when it has lasted.
func redial(ctx context.Context, connect func(connected func()) error, report func(error)) {
	delays, quietFor := newBackOff(firstRedial, lastRedial), 25
	for {
		var worked atomic.Bool
		err := connect(func() { worked.Store(true) })
		if worked.Load() {
			delays.Reset()
			quietFor = 0
		}
		if ctx.Err() == nil && quietFor == 0 {
			report(err)
		}
		if !pause(ctx, delays.NextBackOff()) {
			return
		}
		quietFor = max(quietFor-1, -1)
	}
}

// followBridge starts a session for a bridge's present row, and tells the planner its news.
func (d *Driver) followBridge(ctx context.Context, b *wish.Bridge, now time.Time) {
	s, row := d.sessions[b.Name], d.Host.BridgeRows.Peek()[b.Name].UUID
	if s != nil && s.row != row {
		s.stop()
		delete(d.sessions, b.Name)
		s = nil
	}
	if row == "" {
		return
	}
	if s == nil {
		s = d.connect(ctx, b, row)
		d.sessions[b.Name] = s
	}
	d.SetBridge(b.Name, s.news(), now)
}

// connect keeps a connection to a bridge until the session is stopped.
func (d *Driver) connect(ctx context.Context, b *wish.Bridge, row string) *session {
	ctx, stop := context.WithCancel(ctx)
	s := &session{row: row, stop: stop, ports: events.NewBus[flows.OFPort, OpenPort](d.wake)}
	log := d.log.With().Str("bridge", b.Name).Logger()
	names := map[flows.OFPort]string{}
	isIntegration, listen := b.Role == pipeline.IntegrationRole, d.sideListeners[b.Name]
	bridge := flows.Bridge{
		Socket: d.config.Socket(b.Name), Timeout: d.config.RequestTimeout, Probe: d.config.OVSDB.Timeout,
		MatchFragments: isIntegration,
		Ports:          func(delta events.Delta[flows.OFPort, string]) { s.ports.Publish(arrivals(names, delta, &d.arrivals)) },
		Disturbed: func() {
			s.disturbed.Store(true)
			notify(d.wake)
		},
		PacketIn: func(p flows.PacketIn) {
			if sw := s.sw.Load(); sw != nil && isIntegration {
				d.dispatcher.submit(packetIn{p, sw})
			} else if listen != nil {
				listen(p)
			}
		},
	}
	d.running.Go(func() {
		redial(ctx, func(connected func()) error {
			bridge.Ready = func(sw *flows.Switch) {
				connected()
				log.Info().Msg("connected to the bridge")
				s.sw.Store(sw)
				notify(d.wake)
			}
			defer notify(d.wake)
			defer s.sw.Store(nil)
			err := bridge.Run(ctx)
			s.failure.Store(&err)
			return err
		}, func(err error) { log.Warn().Err(err).Msg("no connection to the bridge; is ovs-vswitchd running?") })
	})
	return s
}

// arrivals numbers the ports that a bridge announces, and leaves out the mere changes of state. It keeps known up to date.
func arrivals(known map[flows.OFPort]string, d events.Delta[flows.OFPort, string], count *atomic.Uint64,
) events.Delta[flows.OFPort, OpenPort] {
	out := events.Delta[flows.OFPort, OpenPort]{Snapshot: d.Snapshot, Delete: d.Delete, Put: map[flows.OFPort]OpenPort{}}
	for _, number := range graph.Gone(known, d) {
		delete(known, number)
	}
	for number, name := range d.Put {
		switch {
		case d.Snapshot:
			out.Put[number] = OpenPort{Name: name}
		case known[number] != name:
			out.Put[number] = OpenPort{name, count.Add(1)}
		}
		known[number] = name
	}
	return out
}

// database is the news of OVSDB.
type database struct {
	interfaces *events.Bus[string, monitor.Interface]
	bridges    *events.Bus[string, monitor.Bridge]
	system     *events.Bus[struct{}, monitor.System]
	connected  atomic.Bool
}

func newDatabase(wake chan<- struct{}) *database {
	return &database{
		interfaces: events.NewBus[string, monitor.Interface](wake),
		bridges:    events.NewBus[string, monitor.Bridge](wake),
		system:     events.NewBus[struct{}, monitor.System](wake),
	}
}

func (db *database) publish(u monitor.Update) {
	// take reads these in the opposite order, so it never has a bridge without its interfaces.
	db.interfaces.Publish(u.Interfaces)
	db.bridges.Publish(u.Bridges)
	if u.System != nil {
		db.system.Put(struct{}{}, *u.System)
	}
}

// take returns what has changed. With first, it takes nothing until the first snapshot is whole, and reports whether
// it is.
func (db *database) take(first bool) (u monitor.Update, ok bool) {
	if system, changed := db.system.Take().Put[struct{}{}]; changed {
		u.System = &system
	} else if first {
		return u, false
	}
	u.Bridges = db.bridges.Take()
	u.Interfaces = db.interfaces.Take()
	return u, true
}

// followDatabase publishes what OVSDB says. It sends the verdict on the first snapshot to admitted before it publishes
// anything.
func (d *Driver) followDatabase(ctx context.Context, admitted chan<- error) {
	checked, refused := false, false
	redial(ctx, func(connected func()) error {
		defer notify(d.wake)
		defer d.database.connected.Store(false)
		return d.config.OVSDB.Run(ctx, func(u monitor.Update) {
			if !checked {
				err := d.config.Admit(ctx, u)
				checked, refused = true, err != nil
				admitted <- err
			}
			if refused {
				return
			}
			if u.Interfaces.Snapshot {
				connected()
				d.database.connected.Store(true)
				d.log.Info().Str("endpoint", d.config.OVSDB.Endpoint).Msg("connected to ovsdb-server")
			}
			d.database.publish(u)
		})
	}, func(err error) {
		d.log.Warn().Err(err).Msg("no connection to ovsdb-server; is it running, and is ovs.ovsdb_connection right?")
	})
}
