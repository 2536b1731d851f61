package service

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/tunnel"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// A probe on request waits roundOnRequest for each round's answers, and gives up after roundsOnRequest.
	roundOnRequest, roundsOnRequest = 400 * time.Millisecond, 10
	// reportPausePerPath spaces the reports of a host with many peers, as each lists them all.
	reportPausePerPath = 5 * time.Millisecond
	lookUpTimeout      = 2 * time.Second
)

// Tunnels probes this host's peers. The answers come on br-tun's own connection, where no tenant's frame does.
type Tunnels struct {
	Feature *tunnel.Feature
	Bridge  string
	// Report, if set, is told the verdicts when some have changed, and FindPeer names the agent that answers probes at an address.
	Report   func([]transport.Tunnel)
	FindPeer func(context.Context, netip.Addr) (host string, err error)
	Log      zerolog.Logger

	driver *drive.Driver
	outlet outlet
	paths  *events.Bus[tunnel.Path, tunnel.Shared]
	news   chan struct{}
	// onRequest is the budget of the probes that Probe sends.
	onRequest *rate.Limiter

	// mu guards the rest. The goroutine that reads an answer also takes it in, so that a calm round wakes no other.
	mu      sync.Mutex
	monitor *tunnel.Monitor
	// requests has what hears the answers for each call of Probe, by token.
	requests map[uint64]func(tunnel.Echo)
	// timer fires at due, for the next round. The last began at roundAt.
	timer        *time.Timer
	due, roundAt time.Time
	// unreported says that the verdicts have changed since reportedAt. Nothing is reported until inSync.
	unreported, inSync bool
	reportedAt         time.Time
	sent, answered     uint64
}

// NewTunnels completes s, so that it can be asked before it has started.
func NewTunnels(s *Tunnels) *Tunnels {
	s.news, s.requests, s.timer = make(chan struct{}, 1), map[uint64]func(tunnel.Echo){}, time.NewTimer(time.Hour)
	s.timer.Stop()
	s.paths, s.onRequest = events.NewBus[tunnel.Path, tunnel.Shared](s.news), rate.NewLimiter(tunnel.Budget, tunnel.Budget)
	s.monitor = tunnel.NewMonitor(newToken())
	s.monitor.OnChange = s.changed
	return s
}

func newToken() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return binary.BigEndian.Uint64(b[:])
}

// Start implements drive.Service.
func (s *Tunnels) Start(d *drive.Driver) func(context.Context) {
	s.driver = d
	d.ListenOnSide(s.Bridge, s.hear)
	return s.run
}

// Update implements drive.Service.
func (s *Tunnels) Update() {
	s.outlet.sw.Store(s.driver.SideConnection(s.Bridge))
	if d, changed := s.Feature.TakePaths(); changed {
		s.driver.WhenWritten(func() { s.paths.Publish(d) })
	}
}

// InSync implements drive.Service. The first report tells other hosts that this one answers probes.
func (s *Tunnels) InSync() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inSync, s.unreported = true, true
	offer(s.news, struct{}{})
}

func (s *Tunnels) run(ctx context.Context) {
	var lookingUp sync.WaitGroup
	defer lookingUp.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.news:
		case <-s.timer.C:
			for _, path := range s.round() {
				lookingUp.Go(func() { s.lookUp(ctx, s.monitor, path) })
			}
		}
		s.catchUp()
	}
}

// round ends one round and begins the next. It returns the paths to look up.
func (s *Tunnels) round() []tunnel.Path {
	s.mu.Lock()
	s.roundAt, s.due = time.Now(), time.Time{}
	s.monitor.Settle(s.roundAt)
	probes, doubtful := s.monitor.Round(), s.monitor.ToLookUp(s.roundAt)
	s.sent += uint64(s.monitor.OnWire())
	s.mu.Unlock()
	s.outlet.inject(probes)
	return doubtful
}

// catchUp takes in the changed paths, reports, and sets the timer.
func (s *Tunnels) catchUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	each(s.paths.Take(), func(path tunnel.Path, shared tunnel.Shared, wanted bool) {
		s.monitor.Set(path, shared, wanted)
		s.unreported = true
	})
	if s.unreported && s.inSync && time.Since(s.reportedAt) >= time.Duration(s.monitor.Len())*reportPausePerPath {
		s.unreported, s.reportedAt = false, time.Now()
		if s.Report != nil {
			s.Report(s.monitor.Tunnels())
		}
	}
	s.schedule()
}

// schedule needs mu. A host without peers has no timer.
func (s *Tunnels) schedule() {
	due := s.roundAt.Add(tunnel.IdlePause)
	if s.unreported && s.inSync || !s.monitor.IsCalm() {
		due = s.roundAt.Add(tunnel.BriefPause)
	}
	if s.monitor.Len() == 0 {
		s.due = time.Time{}
		s.timer.Stop()
	} else if !due.Equal(s.due) {
		s.due = due
		s.timer.Reset(max(time.Until(due), 0))
	}
}

func (s *Tunnels) hear(p flows.PacketIn) {
	echo, ok := tunnel.ParseEcho(p.Frame)
	if !ok {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if hear := s.requests[echo.Token]; hear != nil {
		hear(echo)
	} else if s.monitor.Hear(echo, time.Now()) {
		s.answered++
		s.schedule()
	}
}

// lookUp tells m who a path's peer is. It must be called without mu.
func (s *Tunnels) lookUp(ctx context.Context, m *tunnel.Monitor, path tunnel.Path) {
	if s.FindPeer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	host, err := s.FindPeer(ctx, path.Peer)
	if err != nil { // What was known of the peer stands.
		s.Log.Debug().Err(err).Stringer("peer", path.Peer).Msg("cannot look up a peer")
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m.Identify(path, host, time.Now())
}

// changed is called with mu.
func (s *Tunnels) changed(before, now transport.Tunnel) {
	s.unreported = true
	offer(s.news, struct{}{})
	about := func(e *zerolog.Event) *zerolog.Event {
		return e.Stringer("peer", now.Address).Str("peer_host", now.To).Str("type", string(now.Type))
	}
	switch {
	case now.Faulty() && now.Reason != before.Reason:
		about(s.Log.Warn()).Str("reason", now.Reason).Msg("a tunnel loses packets")
	case before.Faulty() && !now.Faulty() && now.State == transport.TunnelUp:
		about(s.Log.Info()).Msg("a tunnel works again")
	}
}

// Verdicts returns the state of every tunnel, and how many probes have been sent and answered in the regular rounds.
func (s *Tunnels) Verdicts() (all []transport.Tunnel, sent, answered uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.monitor.Tunnels(), s.sent, s.answered
}

// Probe probes those paths now that this host has, in rounds of its own, and returns their state.
func (s *Tunnels) Probe(ctx context.Context, paths []tunnel.Path) ([]transport.Tunnel, error) {
	token, complete := newToken(), make(chan struct{}, 1)
	s.mu.Lock()
	m := s.monitor.Afresh(token, paths...)
	s.requests[token] = func(e tunnel.Echo) {
		if m.Hear(e, time.Now()) && m.OnWire() == 0 {
			offer(complete, struct{}{})
		}
	}
	// mu is held except while waiting.
	defer s.mu.Unlock()
	defer delete(s.requests, token)
	for round := 0; round < roundsOnRequest && m.Len() > 0 && (round == 0 || !m.IsCalm()); round++ {
		probes, cost := m.Round(), m.OnWire()
		s.mu.Unlock()
		err := s.onRequest.WaitN(ctx, cost)
		if err == nil {
			s.outlet.inject(probes)
			select {
			case <-ctx.Done():
				err = ctx.Err()
			case <-complete:
			case <-time.After(roundOnRequest):
			}
		}
		s.mu.Lock()
		if err != nil {
			return nil, err
		}
		m.Settle(time.Now())
	}
	// After a start, or among many peers, the regular rounds may not yet have found out whether this one's silence counts.
	for _, t := range m.Tunnels() {
		if t.State == transport.TunnelUnknown {
			s.mu.Unlock()
			s.lookUp(ctx, m, tunnel.Path{Peer: t.Address, Type: t.Type})
			s.mu.Lock()
		}
	}
	return m.Tunnels(), nil
}
