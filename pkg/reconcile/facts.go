package reconcile

import (
	"fmt"
	"reflect"

	"github.com/ovsagentd/ovsagentd/internal/small"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// cells keeps a cell for each key that somebody reads, whether or not the key has a value.
type cells[K comparable] struct{ small.Map[K, *cell] }

func (cs *cells[K]) read(v *view, key K) {
	c := cs.At(key)
	if c == nil {
		c = &cell{release: func() { cs.Delete(key) }}
		cs.Set(key, c)
	}
	v.read(c)
}

// A table holds facts that come from outside.
type table[K comparable, V any] struct {
	g         *graph
	values    map[K]V
	cells     cells[K]
	followers map[*follower[K, V]]struct{}
}

func newTable[K comparable, V any](g *graph) *table[K, V] {
	return &table[K, V]{g: g, values: map[K]V{}}
}

func (t *table[K, V]) get(v *view, key K) (V, bool) {
	t.cells.read(v, key)
	value, ok := t.values[key]
	return value, ok
}

// at is get for facts whose zero value means none.
func (t *table[K, V]) at(v *view, key K) V {
	value, _ := t.get(v, key)
	return value
}

func (t *table[K, V]) set(key K, value V) {
	if old, ok := t.values[key]; !ok || !reflect.DeepEqual(old, value) {
		t.values[key] = value
		t.changed(key)
	}
}

func (t *table[K, V]) remove(key K) {
	if _, ok := t.values[key]; ok {
		delete(t.values, key)
		t.changed(key)
	}
}

func (t *table[K, V]) changed(key K) {
	t.g.touch(t.cells.At(key))
	for f := range t.followers {
		f.follow(key)
	}
}

func (t *table[K, V]) apply(d events.Delta[K, V]) {
	for _, key := range gone(t.values, d) {
		t.remove(key)
	}
	for key, value := range d.Put {
		t.set(key, value)
	}
}

// gone returns the keys that d takes from have.
func gone[K comparable, V, W any](have map[K]W, d events.Delta[K, V]) []K {
	if !d.Snapshot {
		return d.Delete
	}
	var keys []K
	for key := range have {
		if _, stays := d.Put[key]; !stays {
			keys = append(keys, key)
		}
	}
	return keys
}

// forEach gives each value of t an owner of its own, for as long as v's owner asks. A change to one value runs that
// one owner. Running v's owner again runs them all, so it should read little else.
func (t *table[K, V]) forEach(v *view, kind string, reconcile func(*view, V)) {
	f := &follower[K, V]{table: t, kind: kind, reconcile: reconcile, children: map[K]*owner{}}
	if t.followers == nil {
		t.followers = map[*follower[K, V]]struct{}{}
	}
	t.followers[f] = struct{}{}
	v.keep(f)
	for key := range t.values {
		f.follow(key)
	}
}

type follower[K comparable, V any] struct {
	table     *table[K, V]
	kind      string
	reconcile func(*view, V)
	children  map[K]*owner
}

func (f *follower[K, V]) follow(key K) {
	g, child := f.table.g, f.children[key]
	switch _, exists := f.table.values[key]; {
	case !exists:
		delete(f.children, key)
		g.retire(child)
	case child == nil:
		f.children[key] = g.start(f.kind, fmt.Sprint(key), func(v *view) { f.reconcile(v, f.table.values[key]) })
	default:
		g.refresh(child)
	}
}

func (f *follower[K, V]) withdraw(*owner) {
	delete(f.table.followers, f)
	for _, child := range f.children {
		f.table.g.retire(child)
	}
}

// derived holds the owners of one kind. Each lives while another reads its result.
type derived[K comparable, V any] struct {
	g    *graph
	kind string
	// reconcile is also given its own last result, or the zero value.
	reconcile func(v *view, key K, last V) V
	nodes     map[K]*node[V]
}

type node[V any] struct {
	owner
	cell
	value V
}

func newDerived[K comparable, V any](g *graph, kind string, reconcile func(*view, K, V) V) *derived[K, V] {
	return &derived[K, V]{g: g, kind: kind, reconcile: reconcile, nodes: map[K]*node[V]{}}
}

func (d *derived[K, V]) get(v *view, key K) V {
	n := d.nodes[key]
	if n == nil {
		n = &node[V]{owner: owner{kind: d.kind, id: fmt.Sprint(key), queued: true}}
		n.reconcile = func(v *view) {
			last := n.value
			if n.value = d.reconcile(v, key, last); n.readers.Len() > 0 && !reflect.DeepEqual(last, n.value) {
				d.g.touch(&n.cell)
			}
		}
		n.source = &n.owner
		n.release = func() {
			delete(d.nodes, key)
			d.g.retire(&n.owner)
		}
		d.nodes[key] = n
	}
	if n.queued {
		d.g.run(&n.owner)
	}
	v.read(&n.cell)
	return n.value
}

// offers holds facts that owners state for each other, or for the engine: any number of values under one key.
type offers[K comparable, V any] struct {
	g      *graph
	values map[K]small.Map[*owner, V]
	cells  cells[K]
	// dirty, if not nil, collects the keys that changed.
	dirty map[K]struct{}
}

func newOffers[K comparable, V any](g *graph) *offers[K, V] {
	return &offers[K, V]{g: g, values: map[K]small.Map[*owner, V]{}}
}

// tracked makes o remember its changes for takeDirty.
func (o *offers[K, V]) tracked() *offers[K, V] {
	o.dirty = map[K]struct{}{}
	return o
}

func (o *offers[K, V]) takeDirty() map[K]struct{} {
	if len(o.dirty) == 0 {
		return nil
	}
	dirty := o.dirty
	o.dirty = map[K]struct{}{}
	return dirty
}

func (o *offers[K, V]) offer(v *view, key K, value V) {
	values := o.values[key]
	if !v.keep(offered[K, V]{o, key}) && reflect.DeepEqual(values.At(v.owner), value) {
		return
	}
	values.Set(v.owner, value)
	o.values[key] = values
	o.changed(key)
}

// all returns the values under key, in no order.
func (o *offers[K, V]) all(v *view, key K) []V {
	o.cells.read(v, key)
	return o.values[key].Values()
}

// one returns a value of a key that has at most one, without recording a read.
func (o *offers[K, V]) one(key K) (value V, ok bool) {
	for _, value = range o.values[key].All() {
		return value, true
	}
	return value, false
}

func (o *offers[K, V]) changed(key K) {
	o.g.touch(o.cells.At(key))
	if o.dirty != nil {
		o.dirty[key] = struct{}{}
	}
}

type offered[K comparable, V any] struct {
	offers *offers[K, V]
	key    K
}

func (h offered[K, V]) withdraw(o *owner) {
	values := h.offers.values[h.key]
	if values.Delete(o); values.Len() == 0 {
		delete(h.offers.values, h.key)
	} else {
		h.offers.values[h.key] = values
	}
	h.offers.changed(h.key)
}
