package drive

import (
	"sync"

	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Inbox brings the control plane's updates from any goroutine to the one that runs the graph. It merges the updates
// of each watch, and gives out only whole changes.
type Inbox struct {
	wake chan<- struct{}

	mu sync.Mutex
	// partial holds the updates of a change whose last update has not come yet.
	partial []delivery
	ready   map[*wish.Watch]*scopeNews
}

type delivery struct {
	watch *wish.Watch
	transport.Update
}

type scopeNews struct {
	records    *events.Bus[string, transport.Record]
	unreadable bool
	problem    string
}

// NewInbox returns an inbox that signals on wake, which may be nil, when it has something.
func NewInbox(wake chan<- struct{}) *Inbox { return &Inbox{wake: wake} }

// Deliver adds an update of w.
func (in *Inbox) Deliver(w *wish.Watch, u transport.Update) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.partial = append(in.partial, delivery{w, u})
	if u.More {
		return
	}
	for _, d := range in.partial {
		in.merge(d)
	}
	in.partial = nil
	notify(in.wake)
}

func (in *Inbox) merge(d delivery) {
	news := in.ready[d.watch]
	if news == nil {
		news = &scopeNews{records: events.NewBus[string, transport.Record](nil)}
		put(&in.ready, d.watch, news)
	}
	records := make(map[string]transport.Record, len(d.Put))
	for _, r := range d.Put {
		records[r.Key()] = r
	}
	news.records.Publish(events.Delta[string, transport.Record]{Snapshot: d.Snapshot, Put: records, Delete: d.Delete})
	if d.Unreadable {
		news.unreadable, news.problem = true, d.Problem
	}
}

// Apply gives scopes what has arrived, and reports whether there was anything.
func (in *Inbox) Apply(scopes *wish.Scopes) bool {
	in.mu.Lock()
	ready := in.ready
	in.ready = nil
	in.mu.Unlock()
	for w, news := range ready {
		scopes.Apply(w, wish.News{Delta: news.records.Take(), Unreadable: news.unreadable, Problem: news.problem})
	}
	return len(ready) > 0
}
