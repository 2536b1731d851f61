package drive

import (
	"reflect"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// PortState is a port's acknowledged state, and the story of its last bind.
type PortState struct {
	wish.PortReport
	Timeline Timeline
	// working is the plug that was last up, unless the port has been closed since.
	working wish.PlugID
}

// Timeline is the story of a port's last bind. The fields are those of reconcile.Timeline.
type Timeline struct{ Seen, OFPort, Acknowledged, Reported, FirstPacket time.Time }

// Ports returns the ports that are bound or plugged here, by id. The caller must not change them.
func (p *Planner) Ports() map[string]*PortState { return p.ports }

// PortCounts returns how many ports are in each state. The caller must not change the map.
func (p *Planner) PortCounts() map[transport.State]int { return p.states }

// record enters a state that the switch has acknowledged, and passes it on.
func (p *Planner) record(r wish.PortReport, now time.Time) {
	s := r.Status
	port := p.ports[s.ID]
	if port == nil {
		port = &PortState{}
		p.ports[s.ID] = port
	} else {
		p.states[port.Status.State]--
	}
	// Waiting on the same plug, as for a switch that restarts, is not an end.
	closed := s.State == transport.Down || s.State == transport.Failed
	ended := port.working != wish.PlugID{} && (closed || port.working != r.PlugID)
	if ended {
		port.working = wish.PlugID{}
	}
	began := s.State == transport.Up && port.working != r.PlugID
	if began {
		port.working = r.PlugID
	}
	p.stamp(&port.Timeline, r, began, now)
	if ended || s.State != port.Status.State || s.Reason != port.Status.Reason {
		p.log.WithLevel(levelOf(s.State, began || ended)).Str("port", s.ID).Str("state", string(s.State)).
			Str("reason", s.Reason).Str("device", r.Device).Msg("port changed")
	}
	if ended || !reflect.DeepEqual(s, port.Status) {
		p.publisher.Port(s, ended)
	}
	port.PortReport = r
	if s.Gone {
		delete(p.ports, s.ID)
	} else {
		p.states[s.State]++
	}
}

func levelOf(s transport.State, beganOrEnded bool) zerolog.Level {
	switch {
	case s == transport.Failed:
		return zerolog.WarnLevel
	case beganOrEnded:
		return zerolog.InfoLevel
	}
	return zerolog.DebugLevel
}

// stamp enters a report's times in a timeline. began says that its plug has just come up.
func (p *Planner) stamp(t *Timeline, r wish.PortReport, began bool, now time.Time) {
	if !t.Seen.Equal(r.Times.Seen) {
		*t = Timeline{Seen: r.Times.Seen}
	}
	t.OFPort = r.Times.Numbered
	if began && t.Acknowledged.IsZero() {
		t.Acknowledged = now
		if !r.WasWorking && p.options.OnBind != nil {
			p.options.OnBind(now.Sub(r.Times.Seen))
		}
	}
}

// stampReported enters when the control plane was told that a port is up.
func (p *Planner) stampReported(id string, at time.Time) {
	if port := p.ports[id]; port != nil && port.Timeline.Reported.IsZero() && !port.Timeline.Acknowledged.IsZero() {
		port.Timeline.Reported = at
	}
}

// stampFirstPacket enters when the guard passed a device's first frame.
func (p *Planner) stampFirstPacket(device string, at time.Time) {
	if port := p.ports[p.host.Devices.Peek()[device].PortID()]; port != nil && port.Timeline.FirstPacket.IsZero() {
		port.Timeline.FirstPacket = at
	}
}
