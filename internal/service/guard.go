package service

import (
	"context"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	guardfeature "github.com/ovsagentd/ovsagentd/internal/feature/guard"
	"github.com/ovsagentd/ovsagentd/internal/guard"
)

// Guard keeps the eBPF guard in step with the flows.
type Guard struct {
	// Config is nil if the guard is off.
	Config  *guard.Config
	Log     zerolog.Logger
	Feature *guardfeature.Feature
	// Program is nil if the guard is off or cannot load, and then State says so. Start sets both.
	Program *guard.Guard
	State   string
}

// Start implements drive.Service.
func (s *Guard) Start(d *drive.Driver) func(context.Context) {
	idle := func(context.Context) {}
	if s.Config == nil {
		s.State = "off"
		return idle
	}
	s.Config.OnFirstPacket = d.FirstPacket
	program, err := guard.New(*s.Config, s.Log)
	if errors.Is(err, guard.ErrWouldCopy) {
		s.Log.Info().Str("reason", err.Error()).Msg("running without the eBPF guard")
		s.State = "off"
		return idle
	}
	if err != nil {
		s.Log.Warn().Err(err).Msg("running without the eBPF guard; OpenFlow still enforces everything")
		s.State = "unavailable: " + err.Error()
		return idle
	}
	s.Program, s.State = program, "on"
	return func(ctx context.Context) {
		if err := program.Run(ctx); err != nil && ctx.Err() == nil {
			s.Log.Error().Err(err).Msg("the eBPF guard has stopped; OpenFlow still enforces everything")
		}
	}
}

// Update runs before the flows are sent, so the guard never drops what they allow.
func (s *Guard) Update() {
	changes := s.Feature.TakeChanges()
	if s.Program == nil {
		return
	}
	for device, senders := range changes {
		if len(senders) == 0 {
			s.Program.Remove(device)
			continue
		}
		var sources []guard.Source
		for _, p := range senders {
			for _, mac := range p.MACs {
				sources = append(sources, guard.Source{VLAN: p.Tag, MAC: mac, AnyMAC: !p.Secured})
			}
		}
		s.Program.Set(device, fmt.Sprint(senders[0].Plug), sources)
	}
}

// InSync removes the guards that an earlier run left on devices which no longer need one.
func (s *Guard) InSync() {
	if s.Program != nil {
		s.Program.Sweep()
	}
}
