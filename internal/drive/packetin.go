package drive

import (
	"context"
	"errors"
	"sync"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// PacketCounts are the totals of the frames that one table has sent to the agent.
type PacketCounts struct{ Answered, Dropped uint64 }

// dispatcher gives each packet-in to the responder of its table and port. It works away from the loop's goroutine, so
// that tenants cannot slow a plug.
type dispatcher struct {
	log   zerolog.Logger
	queue chan packetIn

	// listeners get all frames of their tables. It does not change once the dispatcher runs.
	listeners map[pipeline.Table]func(flows.PacketIn)
	// interceptors are the same, but take no room in the queue.
	interceptors map[pipeline.Table]func(flows.PacketIn)

	mu         sync.Mutex
	responders map[wish.Request]wish.Responder
	counts     map[pipeline.Table]PacketCounts
}

type packetIn struct {
	flows.PacketIn
	from *flows.Switch
}

func newDispatcher(log zerolog.Logger) *dispatcher {
	return &dispatcher{
		log: log, queue: make(chan packetIn, 1024), listeners: map[pipeline.Table]func(flows.PacketIn){},
		interceptors: map[pipeline.Table]func(flows.PacketIn){},
		responders:   map[wish.Request]wish.Responder{}, counts: map[pipeline.Table]PacketCounts{},
	}
}

// update takes in the responders that have changed.
func (d *dispatcher) update(offered *graph.Offers[wish.Request, wish.Responder]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for request := range offered.TakeChanged() {
		if r, ok := offered.One(request); ok {
			d.responders[request] = r
		} else {
			delete(d.responders, request)
		}
	}
}

func (d *dispatcher) submit(p packetIn) {
	if intercept := d.interceptors[pipeline.Table(p.Table)]; intercept != nil {
		intercept(p.PacketIn)
		return
	}
	select {
	case d.queue <- p:
	default:
		d.count(p, PacketCounts{Dropped: 1})
	}
}

func (d *dispatcher) count(p packetIn, more PacketCounts) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.counts[pipeline.Table(p.Table)]
	d.counts[pipeline.Table(p.Table)] = PacketCounts{c.Answered + more.Answered, c.Dropped + more.Dropped}
}

func (d *dispatcher) countsOf(t pipeline.Table) PacketCounts {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.counts[t]
}

func (d *dispatcher) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case p := <-d.queue:
			d.answer(p)
		}
	}
}

func (d *dispatcher) answer(p packetIn) {
	table, port := pipeline.Table(p.Table), pipeline.Key(p.Value(pipeline.RegPort))
	if listen := d.listeners[table]; listen != nil {
		listen(p.PacketIn)
		return
	}
	d.mu.Lock()
	r, ok := d.responders[wish.Request{Table: table, Port: port}]
	if !ok {
		r, ok = d.responders[wish.Request{Table: table, Port: pipeline.Sender(pipeline.VLAN(p.Value(pipeline.RegVLAN)), port)}]
	}
	d.mu.Unlock()
	if !ok {
		return
	}
	reply, err := r.Answerer.Answer(p.Frame)
	if errors.Is(err, wish.ErrNotOurs) {
		err = p.from.Send(p.Frame, r.PassOn)
	} else if err == nil && reply != nil {
		err = p.from.Send(reply, r.Plug.Output())
	}
	switch {
	case err != nil:
		d.count(p, PacketCounts{Dropped: 1})
		d.log.Debug().Err(err).Msg("dropped a request")
	case reply != nil:
		d.count(p, PacketCounts{Answered: 1})
	}
}
