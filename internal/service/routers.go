package service

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/outside"
	"github.com/ovsagentd/ovsagentd/internal/feature/router"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// resolverTick is how often the questions for neighbours are looked at.
const resolverTick = 50 * time.Millisecond

// Routers deals with the frames that routers punt, and holds the elections of gateways. Each has its own goroutine, so
// that no tenant's packets delay a failover.
type Routers struct {
	Router  *router.Feature
	Outside *outside.Feature
	// ProbeInterval is the length of the election's tick.
	ProbeInterval time.Duration
	Log           zerolog.Logger
	// Changes counts the times that this host has taken a router or left one.
	Changes atomic.Uint64

	// owners has each router's gateway as of the last tick, and mu guards it.
	mu     sync.Mutex
	owners map[string]transport.MAC

	driver    *drive.Driver
	outlet    outlet
	addresses *events.Bus[pipeline.Key, router.Addresses]
	seats     *events.Bus[pipeline.Key, outside.Seat]
	announced *events.Bus[outside.Address, outside.Announcement]
	// news is signalled for seats and announced, and reconnected for each new connection to br-int.
	news, reconnected chan struct{}
	// neighbours has the answers to ARP, apart from heard so that tenants' cannot push out those to probes.
	punted, heard, neighbours chan flows.PacketIn
}

func offer[T any](queue chan<- T, value T) {
	select {
	case queue <- value:
	default:
	}
}

// Start implements drive.Service.
func (s *Routers) Start(d *drive.Driver) func(context.Context) {
	s.driver, s.news, s.reconnected = d, make(chan struct{}, 1), make(chan struct{}, 1)
	s.punted, s.heard, s.neighbours = make(chan flows.PacketIn, 1024), make(chan flows.PacketIn, 1024), make(chan flows.PacketIn, 1024)
	s.addresses = events.NewBus[pipeline.Key, router.Addresses](make(chan struct{}, 1))
	s.seats, s.announced = events.NewBus[pipeline.Key, outside.Seat](s.news), events.NewBus[outside.Address, outside.Announcement](s.news)
	d.Listen(routing.Punt, func(p flows.PacketIn) { offer(s.punted, p) })
	d.Listen(routing.PuntShared, func(p flows.PacketIn) {
		if offer(s.punted, p); routing.StateOf(p.Value).Reason == routing.Resolved {
			offer(s.neighbours, p)
		}
	})
	d.Listen(outside.Heard, func(p flows.PacketIn) { offer(s.heard, p) })
	return func(ctx context.Context) {
		var running sync.WaitGroup
		running.Go(func() { s.elect(ctx) })
		s.speak(ctx)
		running.Wait()
	}
}

// Update implements drive.Service.
func (s *Routers) Update() {
	if s.outlet.follow(s.driver) {
		s.driver.WhenWritten(func() { offer(s.reconnected, struct{}{}) })
	}
	forward(s.Router.Addresses, s.addresses)
	forwardWhenWritten(s.driver, s.Outside.Seats, s.seats)
	forwardWhenWritten(s.driver, s.Outside.Announced, s.announced)
}

// InSync implements drive.Service.
func (*Routers) InSync() {}

func (s *Routers) speak(ctx context.Context) {
	speaker := router.NewSpeaker(s.Router.HostMAC)
	for timer := (pulse{}); ; timer.keep(speaker.Busy(), resolverTick) {
		select {
		case <-ctx.Done():
			return
		case p := <-s.punted:
			each(s.addresses.Take(), setIn(speaker.Routers))
			s.outlet.inject(speaker.Handle(routing.StateOf(p.Value), p.Frame, time.Now()))
		case now := <-timer.C:
			timer.fired()
			s.outlet.inject(speaker.Tick(now))
		}
	}
}

func (s *Routers) elect(ctx context.Context) {
	election := outside.NewElection(s.Outside.HostMAC)
	election.OnChange = func(router string, owns bool) {
		s.Changes.Add(1)
		s.Log.Info().Str("router", router).Bool("gateway", owns).Msg("this host's role for a router has changed")
	}
	for timer := (pulse{}); ; timer.keep(election.Busy(), s.ProbeInterval) {
		select {
		case <-ctx.Done():
			return
		case <-s.reconnected:
			election.Forget()
		case <-s.news:
			each(s.announced.Take(), func(at outside.Address, a outside.Announcement, wanted bool) {
				s.outlet.inject(election.SetAddress(at, a, wanted))
			})
			each(s.seats.Take(), func(key pipeline.Key, seat outside.Seat, wanted bool) {
				s.outlet.inject(election.SetSeat(key, seat, wanted))
			})
		case p := <-s.heard:
			s.hear(election, p)
		case p := <-s.neighbours:
			s.hear(election, p)
		case <-timer.C:
			timer.fired()
			for _, queue := range []chan flows.PacketIn{s.heard, s.neighbours} { // What has arrived was not missed.
				for range len(queue) {
					s.hear(election, <-queue)
				}
			}
			s.outlet.inject(election.Tick())
			s.publishOwners(election)
		}
	}
}

func (s *Routers) publishOwners(election *outside.Election) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owners == nil {
		s.owners = map[string]transport.MAC{}
	}
	election.Owners(s.owners)
}

// GatewayOf returns which of its hosts is the gateway of a router that this host stands for, or nothing.
func (s *Routers) GatewayOf(router string, hosts []string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, host := range hosts {
		if routing.HostMAC(host) == s.owners[router] {
			return host
		}
	}
	return ""
}

func (s *Routers) hear(election *outside.Election, p flows.PacketIn) {
	if state := routing.StateOf(p.Value); pipeline.Table(p.Table) != outside.Heard {
		election.HearNeighbour(state, p.Frame)
	} else if answer, ok := outside.ParseAnswer(state, p.Frame); ok {
		s.outlet.inject(election.Hear(answer))
	}
}
