package service

import (
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// changes takes what has changed among offers that have at most one value for each key.
func changes[K comparable, V any](offers *graph.Offers[K, V]) (d events.Delta[K, V], changed bool) {
	for key := range offers.TakeChanged() {
		if value, offered := offers.One(key); !offered {
			d.Delete = append(d.Delete, key)
		} else if d.Put == nil {
			d.Put = map[K]V{key: value}
		} else {
			d.Put[key] = value
		}
	}
	return d, len(d.Put)+len(d.Delete) > 0
}

// forward tells a service's goroutine of those changes.
func forward[K comparable, V any](offers *graph.Offers[K, V], to *events.Bus[K, V]) {
	if d, changed := changes(offers); changed {
		to.Publish(d)
	}
}

// forwardWhenWritten is forward for news that is true only once the switch has the flows that go with it.
func forwardWhenWritten[K comparable, V any](driver *drive.Driver, offers *graph.Offers[K, V], to *events.Bus[K, V]) {
	if d, changed := changes(offers); changed {
		driver.WhenWritten(func() { to.Publish(d) })
	}
}

// each calls set for every change, with false for a deletion.
func each[K comparable, V any](d events.Delta[K, V], set func(K, V, bool)) {
	var none V
	for _, key := range d.Delete {
		set(key, none, false)
	}
	for key, value := range d.Put {
		set(key, value, true)
	}
}

// setIn returns the argument of each that keeps a map.
func setIn[K comparable, V any](m map[K]V) func(K, V, bool) {
	return func(key K, value V, exists bool) {
		if m[key] = value; !exists {
			delete(m, key)
		}
	}
}

// outlet lets a service's goroutine send frames on the present connection to br-int.
type outlet struct{ sw atomic.Pointer[flows.Switch] }

// follow is called from Update, and reports whether the connection is a new one.
func (o *outlet) follow(d *drive.Driver) bool {
	sw, _ := d.Connection().(*flows.Switch)
	return o.sw.Swap(sw) != sw
}

// caller is one port at one plug.
type caller struct {
	port pipeline.Key
	plug pipeline.Plug
}

// send delivers frames only while the port is on that plug. An answer can be late, and the ofport another tenant's by then.
func (o *outlet) send(to caller, frames ...[]byte) {
	for _, frame := range frames {
		sendFrame(o.sw.Load(), frame, pipeline.ToPort(to.port, to.plug))
	}
}

// inject gives up on a lost connection, as sendFrame does.
func (o *outlet) inject(all []routing.Injection) {
	for _, i := range all {
		if sw := o.sw.Load(); sw != nil && i.Teaches {
			_ = sw.Teach(i.Frame, i.Action)
		} else {
			sendFrame(sw, i.Frame, i.Action)
		}
	}
}

// pulse is a timer for work that is only sometimes there.
type pulse struct {
	// C is nil while the timer is off.
	C <-chan time.Time
}

// keep starts the timer if it is wanted and off. Whoever has received from C calls fired first.
func (p *pulse) keep(wanted bool, after time.Duration) {
	if wanted && p.C == nil {
		p.C = time.After(after)
	}
}

func (p *pulse) fired() { p.C = nil }
