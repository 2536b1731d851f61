package service

import (
	"context"
	"sync/atomic"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/metadata"
	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// Metadata answers the guests' requests for their metadata.
type Metadata struct {
	Feature *metadata.Feature
	// Answered counts the responses.
	Answered atomic.Uint64

	driver *drive.Driver
	outlet outlet
	board  switchboard
}

// Start implements drive.Service.
func (s *Metadata) Start(d *drive.Driver) func(context.Context) {
	s.driver, s.board.send = d, s.outlet.send
	return func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-s.board.timer.C:
				s.board.tick()
			case call := <-s.Feature.Calls:
				s.answer(call)
			}
		}
	}
}

// Update implements drive.Service.
func (s *Metadata) Update() { s.outlet.follow(s.driver) }

// InSync implements drive.Service.
func (*Metadata) InSync() {}

func (s *Metadata) answer(call wish.Call[metadata.Instance]) {
	p, err := inet.Parse(call.Frame)
	if err != nil {
		return
	}
	from := caller{call.Port, call.Plug}
	defer s.board.flush(from)
	if conn := s.board.receive(from, p, call.MTU); conn != nil && !conn.Closing() {
		if response := call.From.Respond(conn.Received); response != nil || conn.PeerClosed {
			if response != nil {
				s.Answered.Add(1)
			}
			conn.Write(response)
			conn.Close()
		}
	}
}
