package drive

import (
	"context"

	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// subscriber starts and stops watches in a goroutine of its own, so that the loop never waits for the transport.
type subscriber struct {
	transport transport.Transport
	inbox     *Inbox
	wake      chan struct{}
	wanted    *events.Bus[*wish.Watch, struct{}]
}

func newSubscriber(t transport.Transport, inbox *Inbox) subscriber {
	wake := make(chan struct{}, 1)
	return subscriber{t, inbox, wake, events.NewBus[*wish.Watch, struct{}](wake)}
}

func (s subscriber) subscribe(w *wish.Watch) (stop func()) {
	s.wanted.Put(w, struct{}{})
	return func() { s.wanted.Publish(events.Delta[*wish.Watch, struct{}]{Delete: []*wish.Watch{w}}) }
}

func (s subscriber) run(ctx context.Context) {
	stops := map[*wish.Watch]func(){}
	for {
		select {
		case <-ctx.Done():
			for _, stop := range stops {
				stop()
			}
			return
		case <-s.wake:
		}
		// Starting first lets a transport keep what a scope had, if it is dropped and wanted again at once.
		d := s.wanted.Take()
		for w := range d.Put {
			stops[w] = s.transport.Watch(w.Scope, func(u transport.Update) { s.inbox.Deliver(w, u) })
		}
		for _, w := range d.Delete {
			if stop := stops[w]; stop != nil {
				delete(stops, w)
				stop()
			}
		}
	}
}
