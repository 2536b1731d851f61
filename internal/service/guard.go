package service

import (
	"context"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	guardfeature "github.com/ovsagentd/ovsagentd/internal/feature/guard"
	"github.com/ovsagentd/ovsagentd/internal/guard"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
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
	// WhyOff goes with the State "off".
	WhyOff string

	// users has the port whose frames each guarded device counts.
	users map[string]pipeline.Key
}

// Start implements drive.Service.
func (s *Guard) Start(d *drive.Driver) func(context.Context) {
	idle := func(context.Context) {}
	if s.Config == nil {
		s.State, s.WhyOff = "off", "guard.enabled is false"
		return idle
	}
	s.Config.OnFirstPacket = d.FirstPacket
	program, err := guard.New(*s.Config, s.Log)
	if errors.Is(err, guard.ErrWouldCopy) {
		s.Log.Info().Str("reason", err.Error()).Msg("running without the eBPF guard")
		s.State, s.WhyOff = "off", err.Error()
		return idle
	}
	if err != nil {
		s.Log.Warn().Err(err).Msg("running without the eBPF guard; OpenFlow still enforces everything")
		s.State = "unavailable: " + err.Error()
		return idle
	}
	s.Program, s.State, s.users = program, "on", map[string]pipeline.Key{}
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
			delete(s.users, device)
			continue
		}
		var sources []guard.Source
		for _, p := range senders {
			if p.Tag == 0 {
				s.handOver(device, p.Port)
			}
			for _, mac := range p.MACs {
				sources = append(sources, guard.Source{VLAN: p.Tag, MAC: mac, AnyMAC: !p.Secured})
			}
		}
		s.Program.Set(device, fmt.Sprint(senders[0].Plug), sources)
	}
}

// handOver keeps a device's counts from passing to its next port.
func (s *Guard) handOver(device string, to pipeline.Key) {
	if last, used := s.users[device]; used && last != to {
		s.Program.Remove(device)
	}
	s.users[device] = to
}

// InSync removes the guards that an earlier run left on devices which no longer need one.
func (s *Guard) InSync() {
	if s.Program != nil {
		s.Program.Sweep()
	}
}
