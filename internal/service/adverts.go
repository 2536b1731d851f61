package service

import (
	"context"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/advert"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// A port whose advertisement is new is sent it this often, a second apart, since its guest may not be listening yet.
const firstAdverts = 3

// Adverts sends the router advertisements that nobody has asked for.
type Adverts struct {
	Feature *advert.Feature

	driver    *drive.Driver
	outlet    outlet
	news      chan struct{}
	listeners *events.Bus[pipeline.Key, advert.Listener]
}

// Start implements drive.Service.
func (s *Adverts) Start(d *drive.Driver) func(context.Context) {
	s.driver, s.news = d, make(chan struct{}, 1)
	s.listeners = events.NewBus[pipeline.Key, advert.Listener](s.news)
	return func(ctx context.Context) { s.run(ctx, s.outlet.send) }
}

// Update implements drive.Service.
func (s *Adverts) Update() {
	s.outlet.follow(s.driver)
	forwardWhenWritten(s.driver, s.Feature.Listeners, s.listeners)
}

// InSync implements drive.Service.
func (*Adverts) InSync() {}

func (s *Adverts) run(ctx context.Context, send func(caller, ...[]byte)) {
	listeners, owed := map[pipeline.Key]advert.Listener{}, map[pipeline.Key]int{}
	pay := func(port pipeline.Key) {
		if l, open := listeners[port]; open {
			send(caller{port, l.Plug}, l.Unasked())
		}
		if owed[port]--; owed[port] <= 0 {
			delete(owed, port)
		}
	}
	var soon, period pulse
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.news:
			each(s.listeners.Take(), func(port pipeline.Key, l advert.Listener, open bool) {
				setIn(listeners)(port, l, open)
				owed[port] = firstAdverts
				pay(port)
			})
		case <-soon.C:
			soon.fired()
			for port := range owed {
				pay(port)
			}
		case <-period.C:
			period.fired()
			for port, l := range listeners {
				send(caller{port, l.Plug}, l.Unasked())
			}
		}
		soon.keep(len(owed) > 0, time.Second)
		period.keep(len(listeners) > 0, advert.Period)
	}
}
