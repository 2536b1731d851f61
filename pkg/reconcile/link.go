package reconcile

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// phase is how far the agent has come with a bridge.
type phase uint8

const (
	// unseen bridges have not had their flows read yet.
	unseen phase = iota
	// held bridges were found with flows, and are left as they are until all the data is known.
	held
	// owned bridges are kept equal to their set of flows.
	owned
)

// link is a bridge that the agent manages. The reconcilers use only its names and its flows.
type link struct {
	name string
	// near is the patch port on br-int that leads to it, and far is that port's peer.
	near, far string
	flows     flows.Set[*owner]

	// row is the UUID of the Bridge row that session serves.
	row     string
	session *session
	sw      *flows.Switch
	phase   phase
	// stale says that the bridge's flows must be read again.
	stale bool
	// problem is why the switch refused the bridge's fixed flows. They are tried again at retry.
	problem string
	retry   time.Time
	// synced says that it has been brought up to date at least once.
	synced bool
	// sweep, if set, is when the flows of the agent that was taken over from are to be removed.
	sweep time.Time
}

func (l *link) String() string { return l.name }

// linkState is what the reconcilers know of a link.
type linkState struct {
	held, ours bool
	// up says that what is wanted now will be written.
	up      bool
	problem string
}

func (l *link) state() linkState {
	return linkState{
		held: l.phase == held, ours: l.phase == owned, problem: l.problem,
		up: l.phase == owned && l.sw != nil && l.problem == "",
	}
}

// session is the connections to one incarnation of a bridge, one after another.
type session struct {
	stop      context.CancelFunc
	sw        atomic.Pointer[flows.Switch]
	disturbed atomic.Bool
	// failure is what ended the last connection, or kept it from being made.
	failure atomic.Pointer[error]
	ports   *events.Bus[flows.OFPort, openPort]
}

// Reconnection starts almost at once, since a bridge's socket follows its row by a moment. The ceiling bounds how
// long a restarted switch stays without flows.
const (
	firstRedial = 2 * time.Millisecond
	lastRedial  = 100 * time.Millisecond
)

// redial calls connect until ctx ends. connect calls its argument once it has succeeded, and report is given the
// first error of each outage: at once if it was connected before, or else when it has lasted.
func redial(ctx context.Context, connect func(connected func()) error, report func(error)) {
	delay, quietFor := firstRedial, 25
	for {
		var worked atomic.Bool
		err := connect(func() { worked.Store(true) })
		if worked.Load() {
			delay, quietFor = firstRedial, 0
		}
		if ctx.Err() == nil && quietFor == 0 {
			report(err)
		}
		if !pause(ctx, delay) {
			return
		}
		delay, quietFor = min(2*delay, lastRedial), max(quietFor-1, -1)
	}
}

// connect keeps a connection to l's bridge until the session is stopped.
func (e *engine) connect(ctx context.Context, l *link) *session {
	ctx, stop := context.WithCancel(ctx)
	s := &session{stop: stop, ports: events.NewBus[flows.OFPort, openPort](e.wake)}
	log := e.log.With().Str("bridge", l.name).Logger()
	names := map[flows.OFPort]string{}
	bridge := flows.Bridge{
		Socket: filepath.Join(e.cfg.RunDir, l.name+".mgmt"), Timeout: e.cfg.RequestTimeout, Probe: e.cfg.OVSDB.Timeout,
		MatchFragments: l == e.integration,
		Ports:          func(d events.Delta[flows.OFPort, string]) { s.ports.Publish(arrivals(names, d, &e.arrivals)) },
		Disturbed: func() {
			s.disturbed.Store(true)
			e.signal()
		},
		PacketIn: func(p flows.PacketIn) {
			if sw := s.sw.Load(); sw != nil && l == e.integration {
				e.dhcpServer.submit(dhcpRequest{p, sw})
			}
		},
	}
	e.running.Go(func() {
		redial(ctx, func(connected func()) error {
			bridge.Ready = func(sw *flows.Switch) {
				connected()
				log.Info().Msg("connected to the bridge")
				s.sw.Store(sw)
				e.signal()
			}
			defer e.signal()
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
) events.Delta[flows.OFPort, openPort] {
	out := events.Delta[flows.OFPort, openPort]{Snapshot: d.Snapshot, Delete: d.Delete, Put: map[flows.OFPort]openPort{}}
	for _, number := range gone(known, d) {
		delete(known, number)
	}
	for number, name := range d.Put {
		switch {
		case d.Snapshot:
			out.Put[number] = openPort{name: name}
		case known[number] != name:
			out.Put[number] = openPort{name, count.Add(1)}
		}
		known[number] = name
	}
	return out
}

// refreshLink takes in the news of one bridge.
func (e *engine) refreshLink(ctx context.Context, l *link, now time.Time) {
	if row := e.bridges.values[l.name].UUID; row != l.row {
		if l.session != nil {
			l.session.stop()
		}
		l.row, l.session, l.sw, l.phase, l.problem = row, nil, nil, unseen, ""
		e.inventory.applyPorts(l.name, events.Delta[flows.OFPort, openPort]{Snapshot: true}, now)
		if row != "" {
			l.session = e.connect(ctx, l)
		}
	}
	if s := l.session; s != nil {
		// The switch is read before the ports, whose snapshot is published before it.
		sw := s.sw.Load()
		if sw != nil && sw.Closed() {
			sw = nil
		}
		if disturbed := s.disturbed.Swap(false); sw != l.sw || disturbed {
			l.sw, l.stale = sw, true
		}
		e.inventory.applyPorts(l.name, s.ports.Take(), now)
	}
	e.links.set(l, l.state())
}
