package reconcile

import (
	"context"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	guardfeature "github.com/ovsagentd/ovsagentd/internal/feature/guard"
	"github.com/ovsagentd/ovsagentd/internal/guard"
)

// guardService keeps the eBPF guard in step with the flows. It implements drive.Service.
type guardService struct {
	cfg     Guard
	log     zerolog.Logger
	feature *guardfeature.Feature
	// program is nil if the guard is off or cannot load, and then state says so.
	program *guard.Guard
	state   string
}

func (s *guardService) Start(d *drive.Driver) func(context.Context) {
	idle := func(context.Context) {}
	if !s.cfg.Enabled {
		return idle
	}
	program, err := guard.New(guard.Config{
		PinPath: s.cfg.PinPath, MaxPacketsPerSecond: s.cfg.MaxPacketsPerSecond, OnFirstPacket: d.FirstPacket,
	}, s.log)
	if err != nil {
		s.log.Warn().Err(err).Msg("running without the eBPF guard; OpenFlow still enforces everything")
		s.state = "unavailable: " + err.Error()
		return idle
	}
	s.program, s.state = program, "on"
	return func(ctx context.Context) {
		if err := program.Run(ctx); err != nil && ctx.Err() == nil {
			s.log.Error().Err(err).Msg("the eBPF guard has stopped; OpenFlow still enforces everything")
		}
	}
}

// Update runs before the flows are sent, so the guard never drops what they allow.
func (s *guardService) Update() {
	changes := s.feature.TakeChanges()
	if s.program == nil {
		return
	}
	for device, senders := range changes {
		if len(senders) == 0 {
			s.program.Remove(device)
			continue
		}
		var sources []guard.Source
		for _, p := range senders {
			for _, mac := range p.MACs {
				sources = append(sources, guard.Source{VLAN: p.Tag, MAC: mac, AnyMAC: !p.Secured})
			}
		}
		s.program.Set(device, fmt.Sprint(senders[0].Plug), sources)
	}
}

// InSync removes the guards that an earlier run left on devices which no longer need one.
func (s *guardService) InSync() {
	if s.program != nil {
		s.program.Sweep()
	}
}
