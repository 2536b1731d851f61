package graph

import (
	"fmt"
	"iter"
	"reflect"
)

// Derived holds the owners of one reconciler, by key. Each starts when its result is first read, and is retired when
// nobody reads it any more.
type Derived[K comparable, V any] struct {
	g         *Graph
	kind      string
	reconcile func(v *View, key K, last V) V
	nodes     map[K]*node[V]
	optional  bool
}

type node[V any] struct {
	owner Owner
	cell  Cell
	value V
}

// NewDerived returns the owners of reconcile, which is also given its own last result, or the zero value. An owner is
// named by kind followed by its key.
func NewDerived[K comparable, V any](g *Graph, kind string, reconcile func(v *View, key K, last V) V) *Derived[K, V] {
	return &Derived[K, V]{g: g, kind: kind, reconcile: reconcile, nodes: map[K]*node[V]{}}
}

// Optional says that d's readers can do without it: its problems reach them, but are not fatal.
func (d *Derived[K, V]) Optional() *Derived[K, V] {
	d.optional = true
	return d
}

// Get returns the result for key. The reader takes on its Problem.
func (d *Derived[K, V]) Get(v *View, key K) V {
	n := d.read(v, key)
	p := n.owner.problem()
	p.Fatal = p.Fatal && !d.optional
	v.problem = v.problem.or(p)
	return n.value
}

// Keep is Get for a reader that does not depend on the result being sound: it takes on no Problem.
func (d *Derived[K, V]) Keep(v *View, key K) V { return d.read(v, key).value }

func (d *Derived[K, V]) read(v *View, key K) *node[V] {
	n := d.nodes[key]
	if n == nil {
		n = d.add(key)
	}
	if n.owner.queued {
		d.g.run(&n.owner)
	}
	v.Read(&n.cell)
	return n
}

func (d *Derived[K, V]) add(key K) *node[V] {
	n := &node[V]{owner: Owner{kind: d.kind, id: fmt.Sprint(key), queued: true}}
	n.owner.result, n.cell.source = &n.cell, &n.owner
	n.owner.reconcile = func(v *View) {
		last := n.value
		n.value = d.reconcile(v, key, last)
		if n.cell.readers.Len() > 0 && !reflect.DeepEqual(last, n.value) {
			d.g.Touch(&n.cell)
		}
	}
	n.cell.Release = func() {
		delete(d.nodes, key)
		d.g.Retire(&n.owner)
	}
	d.nodes[key] = n
	return n
}

// Peek returns the result for key, or the zero value if nobody reads it. It records no read and starts no owner.
func (d *Derived[K, V]) Peek(key K) (value V) {
	if n := d.nodes[key]; n != nil {
		value = n.value
	}
	return value
}

// Current is Peek, after running the owner if it is due.
func (d *Derived[K, V]) Current(key K) V {
	if n := d.nodes[key]; n != nil && n.owner.queued {
		d.g.run(&n.owner)
	}
	return d.Peek(key)
}

// Owner returns the owner of key, or nil.
func (d *Derived[K, V]) Owner(key K) *Owner {
	if n := d.nodes[key]; n != nil {
		return &n.owner
	}
	return nil
}

// All yields every result, without recording a read.
func (d *Derived[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for key, n := range d.nodes {
			if !yield(key, n.value) {
				return
			}
		}
	}
}
