package pool

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	// maxShared is the most ports in one write. The store plans a larger one more slowly.
	maxShared = 16
	// sharedTime bounds a write that several requests wait for.
	sharedTime = time.Second
)

// writes lets the attaches that arrive during one write share the next. Allocation would make them take turns anyway.
type writes struct {
	turn chan struct{}

	mu      sync.Mutex
	waiting []*write
}

// newPort is a port as it was stored.
type newPort struct {
	natskv.Port
	// firstUse says that its addresses were nobody's before.
	firstUse bool
}

// write is one port's part. Once done is closed, stored says whether port is now as the store has it.
type write struct {
	port   newPort
	stored bool
	// late says that the write ran out of time, so that its outcome is unknown.
	late bool
	done chan struct{}
}

func portRef(id string) natskv.Ref { return natskv.Ref{Kind: natskv.KindPort, ID: id} }

// create stores all of the ports or none, and never replaces one.
func (p *Pool) create(ctx context.Context, ports ...natskv.Port) ([]newPort, error) {
	absent := map[natskv.Ref]uint64{}
	for _, port := range ports {
		absent[portRef(port.ID)] = 0
	}
	applied, err := p.options.Publisher.Submit(ctx, natskv.Resources{Ports: ports}, natskv.ApplyOptions{IfRevisions: absent})
	stored := make([]newPort, len(applied.Resources.Ports))
	for i, port := range applied.Resources.Ports {
		stored[i] = newPort{port, slices.Contains(applied.FirstUse, portRef(port.ID))}
	}
	return stored, err
}

// store creates a port, and returns it with what was allocated. unique says that the pool has made up its id or its MAC,
// so that no earlier port can have had both.
func (p *Pool) store(ctx context.Context, port natskv.Port, unique bool) (newPort, error) {
	w := p.storeWithOthers(ctx, port)
	if w.stored {
		return w.port, nil
	}
	// The failure may have been another port's.
	stored, err := p.create(ctx, port)
	if errors.Is(err, natskv.ErrConflict) && w.late && unique {
		// The shared write may have gone through. The agent may then have opened the device by that record.
		found, _ := p.options.Publisher.Get(ctx, portRef(port.ID)) // Without it, the port is made anew below.
		if len(found.Ports) == 1 && found.Ports[0].MAC == port.MAC && found.Ports[0].Labels == port.Labels {
			return newPort{Port: found.Ports[0]}, nil
		}
	}
	if errors.Is(err, natskv.ErrConflict) {
		var deleted bool
		if deleted, err = p.deleteStored(ctx, port.ID, false); deleted { // It was left by an earlier attempt.
			stored, err = p.create(ctx, port)
		} else if err == nil {
			err = failure(api.Conflict, "port %s exists already; choose another id, or use 'ovsagentd plug' for a declared port", port.ID)
		}
	}
	if err != nil {
		return newPort{}, err
	}
	return stored[0], nil
}

// storeWithOthers waits for its write even if ctx ends, so that an undo cannot overtake it.
func (p *Pool) storeWithOthers(ctx context.Context, port natskv.Port) *write {
	q, own := p.writes, &write{port: newPort{Port: port}, done: make(chan struct{})}
	q.mu.Lock()
	q.waiting = append(q.waiting, own)
	q.mu.Unlock()
	for {
		select {
		case <-own.done:
			return own
		case q.turn <- struct{}{}:
		}
		select {
		case <-own.done:
		default:
			p.writeShared(ctx, q.next())
		}
		<-q.turn
	}
}

func (q *writes) next() []*write {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := min(len(q.waiting), maxShared)
	taken := slices.Clone(q.waiting[:n])
	q.waiting = slices.Delete(q.waiting, 0, n)
	return taken
}

func (p *Pool) writeShared(ctx context.Context, shared []*write) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sharedTime)
	defer cancel()
	ports := make([]natskv.Port, len(shared))
	for i, w := range shared {
		ports[i] = w.port.Port
	}
	stored, err := p.create(ctx, ports...)
	for _, w := range shared {
		if i := slices.IndexFunc(stored, func(s newPort) bool { return s.ID == w.port.ID }); err == nil && i >= 0 {
			w.port, w.stored = stored[i], true
		}
		w.late = ctx.Err() != nil
		close(w.done)
	}
}
