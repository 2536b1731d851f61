package reconcile

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/guard"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// sender is an open port's share of what its device may send.
type sender struct {
	plug    plugID
	tag     uint16
	macs    []transport.MAC
	secured bool
}

// shield keeps the XDP guard in step with the flows.
type shield struct {
	// guard is nil if it is off or cannot load, and then state says so.
	guard        *guard.Guard
	state        string
	firstPackets *events.Bus[string, time.Time]
}

func newShield(cfg Guard, wake chan<- struct{}, log zerolog.Logger) *shield {
	s := &shield{state: "off", firstPackets: events.NewBus[string, time.Time](wake)}
	if !cfg.Enabled {
		return s
	}
	g, err := guard.New(guard.Config{
		PinPath: cfg.PinPath, MaxPacketsPerSecond: cfg.MaxPacketsPerSecond, OnFirstPacket: s.firstPackets.Put,
	}, log)
	if err != nil {
		log.Warn().Err(err).Msg("running without the eBPF guard; OpenFlow still enforces everything")
		s.state = "unavailable: " + err.Error()
		return s
	}
	s.guard, s.state = g, "on"
	return s
}

func (s *shield) run(ctx context.Context) error {
	if s.guard == nil {
		return nil
	}
	return s.guard.Run(ctx)
}

// update is called before the flows are sent, so that the guard never drops what they allow.
func (s *shield) update(senders *offers[string, sender]) {
	for name := range senders.takeDirty() {
		var (
			sources []guard.Source
			plug    plugID
			secured bool
		)
		for _, p := range senders.values[name].All() {
			plug, secured = p.plug, secured || p.secured
			for _, mac := range p.macs {
				sources = append(sources, guard.Source{VLAN: p.tag, MAC: mac, AnyMAC: !p.secured})
			}
		}
		switch {
		case s.guard == nil:
		case secured:
			s.guard.Set(name, fmt.Sprint(plug), sources)
		default:
			s.guard.Remove(name)
		}
	}
}
