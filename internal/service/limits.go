package service

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/conntrack"
	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/limits"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

const (
	// limitsInterval is how often the limits are compared unasked. That mends a change by hand, and a failed attempt.
	limitsInterval = 30 * time.Second
	// limitsDelay lets the switch take a new network's flows before it is asked for anything else.
	limitsDelay = 20 * time.Millisecond
)

// Limits keeps the limits of connection tracking on the switch.
type Limits struct {
	Feature  *limits.Feature
	Datapath conntrack.Datapath
	// PerZone is how many connections one network may hold, or zero.
	PerZone int
	// FragmentPool says that the datapath has a pool of fragments to look after.
	FragmentPool bool
	// Timeout bounds each request to the switch.
	Timeout time.Duration
	Log     zerolog.Logger

	// zones tells of the zones that come into use and go out of it, and restarts of each new connection to br-int.
	zones    *events.Bus[pipeline.VLAN, bool]
	restarts []chan struct{}
	policies *events.Bus[struct{}, limits.FragmentPolicy]

	usage atomic.Pointer[map[pipeline.VLAN]conntrack.Usage]

	driver *drive.Driver
	// connection is the one to br-int at the last Update.
	connection drive.Switch
}

// Start implements drive.Service.
func (s *Limits) Start(d *drive.Driver) func(context.Context) {
	zoneNews, poolNews := make(chan struct{}, 1), make(chan struct{}, 1)
	s.driver, s.restarts = d, []chan struct{}{zoneNews, poolNews}
	s.zones, s.policies = events.NewBus[pipeline.VLAN, bool](zoneNews), events.NewBus[struct{}, limits.FragmentPolicy](d.Wake())
	return func(ctx context.Context) {
		var running sync.WaitGroup
		if s.FragmentPool {
			running.Go(func() { s.keepPool(ctx, poolNews) })
		}
		s.keepZones(ctx, zoneNews)
		running.Wait()
	}
}

// attempt runs work within the time that a request may take, and logs its failure.
func (s *Limits) attempt(ctx context.Context, log zerolog.Logger, work func(context.Context) error) {
	bounded, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	if err := work(bounded); err != nil && ctx.Err() == nil {
		log.Warn().Err(err).Msg("cannot set the limits of connection tracking, so one network may use up what all share")
	}
}

func (s *Limits) hourlyLog() zerolog.Logger {
	return s.Log.Sample(&zerolog.BurstSampler{Burst: 2, Period: time.Hour})
}

func (s *Limits) keepZones(ctx context.Context, news <-chan struct{}) {
	zones, log := conntrack.Zones{Datapath: s.Datapath, PerZone: s.PerZone}, s.hourlyLog()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(limitsInterval):
		case <-news:
			time.Sleep(limitsDelay)
		}
		zones.Apply(s.zones.Take())
		s.attempt(ctx, log, zones.Sync)
		s.usage.Store(new(zones.Found))
	}
}

// Usage returns the connections of each limited zone, as of the last comparison. The caller must not change the map.
func (s *Limits) Usage() map[pipeline.VLAN]conntrack.Usage {
	if usage := s.usage.Load(); usage != nil {
		return *usage
	}
	return nil
}

func (s *Limits) keepPool(ctx context.Context, restarted <-chan struct{}) {
	fragments, log := conntrack.Fragments{
		Datapath: s.Datapath, Log: s.Log, Publish: func(p limits.FragmentPolicy) { s.policies.Put(struct{}{}, p) },
	}, s.hourlyLog()
	for again := time.Duration(0); ; {
		noticed := s.Feature.Fragmenting
		if again != 0 {
			noticed = nil // The flows go on telling for a moment, and for as long as br-int is held.
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(cmp.Or(again, limitsInterval)):
		case <-restarted:
		case <-noticed:
			fragments.Notice()
		}
		s.attempt(ctx, log, func(ctx context.Context) (err error) {
			again, err = fragments.Look(ctx)
			return err
		})
		if again != 0 {
			select {
			case <-s.Feature.Fragmenting: // It has been acted on.
			default:
			}
		}
	}
}

// Update implements drive.Service.
func (s *Limits) Update() {
	for zone := range s.Feature.Zones.TakeChanged() {
		_, inUse := s.Feature.Zones.One(zone)
		s.zones.Put(zone, inUse)
	}
	s.Feature.Fragments.Apply(s.policies.Take())
	if now := s.driver.Connection(); now != s.connection {
		if s.connection = now; now == nil {
			return
		}
		for _, restarted := range s.restarts {
			select {
			case restarted <- struct{}{}:
			default:
			}
		}
	}
}

// InSync implements drive.Service.
func (*Limits) InSync() {}
