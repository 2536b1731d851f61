package service

import (
	"context"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/migration"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// Arrivals brings the news that a migrating guest has sent a frame to the loop.
type Arrivals struct {
	Host    *wish.Host
	Feature *migration.Feature

	heard *events.Bus[string, uint64]
}

// Start implements drive.Service.
func (s *Arrivals) Start(d *drive.Driver) func(context.Context) {
	s.heard = events.NewBus[string, uint64](d.Wake())
	s.Feature.Notify = s.heard.Put
	return func(context.Context) {}
}

// Update implements drive.Service.
func (s *Arrivals) Update() {
	for port := range s.Feature.Expected.TakeChanged() {
		s.Host.Arrivals.Apply(events.Delta[string, uint64]{Delete: []string{port}})
	}
	for port, move := range s.heard.Take().Put {
		if expected, _ := s.Feature.Expected.One(port); expected == move {
			s.Host.Arrivals.Set(port, move)
		}
	}
}

// InSync implements drive.Service.
func (*Arrivals) InSync() {}
