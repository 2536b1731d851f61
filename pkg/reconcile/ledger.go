package reconcile

import (
	"reflect"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// entry is a port's acknowledged state, and the story of its last bind.
type entry struct {
	portReport
	// working is the plug that was last up, unless the port has been closed since.
	working  plugID
	timeline Timeline
}

// record enters a state that the switch has acknowledged, and passes it on.
func (e *engine) record(r portReport, now time.Time) {
	s := r.status
	p := e.ledger[s.ID]
	if p == nil {
		p = &entry{}
		e.ledger[s.ID] = p
	} else {
		e.states[p.status.State]--
	}
	// Waiting on the same plug, as for a switch that restarts, is not an end.
	closed := s.State == transport.Down || s.State == transport.Failed
	ended := p.working != plugID{} && (closed || p.working != r.plug)
	if ended {
		p.working = plugID{}
	}
	if !p.timeline.Seen.Equal(r.times.seen) {
		p.timeline = Timeline{Seen: r.times.seen}
	}
	p.timeline.OFPort = r.times.numbered
	level := zerolog.DebugLevel
	switch {
	case s.State == transport.Up && p.working != r.plug:
		level = zerolog.InfoLevel
		if p.working = r.plug; p.timeline.Acknowledged.IsZero() {
			p.timeline.Acknowledged = now
			if took := now.Sub(r.times.seen); !r.inherited && e.cfg.OnBind != nil {
				e.cfg.OnBind(took)
			}
		}
	case s.State == transport.Failed:
		level = zerolog.WarnLevel
	case ended:
		level = zerolog.InfoLevel
	}
	if ended || s.State != p.status.State || s.Reason != p.status.Reason {
		e.log.WithLevel(level).Str("port", s.ID).Str("state", string(s.State)).Str("reason", s.Reason).
			Str("device", r.device).Msg("port changed")
	}
	if ended || !reflect.DeepEqual(s, p.status) {
		e.reporter.port(s, ended)
	}
	if p.portReport = r; s.Gone {
		delete(e.ledger, s.ID)
	} else {
		e.states[s.State]++
	}
}

// stampTimelines enters what other goroutines have seen.
func (e *engine) stampTimelines() {
	for id, at := range e.reporter.delivered.Take().Put {
		if p := e.ledger[id]; p != nil && p.timeline.Reported.IsZero() && !p.timeline.Acknowledged.IsZero() {
			p.timeline.Reported = at
		}
	}
	for name, at := range e.shield.firstPackets.Take().Put {
		if p := e.ledger[e.devices.values[name].portID()]; p != nil && p.timeline.FirstPacket.IsZero() {
			p.timeline.FirstPacket = at
		}
	}
}
