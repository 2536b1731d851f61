package graph

import (
	"fmt"
	"iter"
	"reflect"
)

// Gradually is ForEach for a table that may be huge: its children start and retire in a Lane. No two owners may use one
// kind at the same time. When v's owner stops asking, the children retire gradually too, and those that are left pass
// to the next owner that asks for that kind.
//
// A value that the table has from the start is not held back by a pause, unless isNew, which may be nil, says that the
// world outside has never had it.
func (t *Table[K, V]) Gradually(v *View, kind string, reconcile func(*View, V), isNew func(V) bool) *Lane {
	g := t.g
	if g.lanes == nil {
		g.lanes, g.busy = map[string]*Lane{}, map[*Lane]struct{}{}
	}
	l := g.lanes[kind]
	if l == nil {
		l = &Lane{g: g, name: kind}
		l.work = &gradual[K, V]{Lane: l, byKey: map[K]*child[V]{}, stage: map[K]stage{}}
		g.lanes[kind] = l
	}
	w := l.work.(*gradual[K, V])
	v.claim(w)
	if w.table == t && l.parent == v.owner {
		return l
	}
	if w.table != nil {
		w.table.followers.Delete(l.parent)
	}
	l.parent, w.table, w.reconcile, w.isNew = v.owner, t, reconcile, isNew
	t.followers.Set(v.owner, w)
	for key := range w.byKey {
		w.compare(key, filling)
	}
	for key := range t.values {
		w.compare(key, filling)
	}
	l.update()
	return l
}

// HasLane reports whether a kind is in use by Gradually, or still has children that are retiring.
func (g *Graph) HasLane(kind string) bool { return g.lanes[kind] != nil }

// gradual implements laneWork.
type gradual[K comparable, V any] struct {
	*Lane
	// table is nil once the parent has stopped asking.
	table     *Table[K, V]
	reconcile func(*View, V)
	isNew     func(V) bool
	byKey     map[K]*child[V]

	// stage has the keys that are not done. stacks lists them by stage, among others that have left it since.
	stage  map[K]stage
	stacks [stages][]queued[K]
	counts [stages]int
}

// child is the owner of one value. That may be older than the table's.
type child[V any] struct {
	owner *Owner
	value V
}

type queued[K comparable] struct {
	key   K
	round uint64
}

func (w *gradual[K, V]) members() *children { return &w.children }

func (w *gradual[K, V]) owners() (iter.Seq[*Owner], int) {
	return func(yield func(*Owner) bool) {
		for _, c := range w.byKey {
			if !yield(c.owner) {
				return
			}
		}
	}, len(w.byKey)
}

func (w *gradual[K, V]) follow(key K) {
	if w.stage[key] == filling {
		w.compare(key, filling)
	} else {
		w.compare(key, adding)
	}
	w.update()
}

// compare queues what a key's child needs. missing is the stage for a child that is absent or has an older value.
func (w *gradual[K, V]) compare(key K, missing stage) {
	value, wanted := w.table.values[key]
	switch c := w.byKey[key]; {
	case !wanted && c != nil:
		w.queue(key, removing)
	case !wanted, c != nil && reflect.DeepEqual(c.value, value):
		w.queue(key, done)
	default:
		w.queue(key, missing)
	}
}

func (w *gradual[K, V]) queue(key K, next stage) {
	last := w.stage[key]
	if last == next {
		return
	}
	if last != done {
		delete(w.stage, key)
		if w.counts[last]--; w.counts[last] == 0 {
			w.stacks[last] = nil
		}
	}
	if next != done {
		w.stage[key] = next
		w.counts[next]++
		w.stacks[next] = append(w.stacks[next], queued[K]{key, w.g.round})
	}
}

// top returns the key of a stage that was queued last. There must be one.
func (w *gradual[K, V]) top(s stage) queued[K] {
	for ; ; w.stacks[s] = w.stacks[s][:len(w.stacks[s])-1] {
		if q := w.stacks[s][len(w.stacks[s])-1]; w.stage[q.key] == s {
			return q
		}
	}
}

func (w *gradual[K, V]) pending(s stage) int   { return w.counts[s] }
func (w *gradual[K, V]) latest(s stage) uint64 { return w.top(s).round }
func (w *gradual[K, V]) size() int             { return len(w.byKey) }

func (w *gradual[K, V]) step(s stage) {
	key := w.top(s).key
	w.queue(key, done)
	switch c := w.byKey[key]; {
	case s == removing:
		delete(w.byKey, key)
		w.g.Retire(c.owner)
	case s == filling && w.pauses > 0 && w.isNew != nil && w.isNew(w.table.values[key]):
		w.queue(key, adding)
	case c != nil:
		c.value = w.table.values[key]
		w.g.Retry(c.owner)
	default:
		c = &child[V]{value: w.table.values[key]}
		c.owner = w.g.Start(w.name, fmt.Sprint(key), func(v *View) { w.reconcile(v, c.value) })
		c.owner.siblings, w.byKey[key] = &w.children, c
	}
}

func (w *gradual[K, V]) refill() {
	for key, c := range w.byKey {
		if w.stage[key] == removing {
			w.queue(key, done)
		} else {
			w.queue(key, filling)
		}
		w.g.Retire(c.owner)
	}
	clear(w.byKey)
}

func (w *gradual[K, V]) withdraw(parent *Owner) {
	if w.parent != parent {
		return // It has passed to another already.
	}
	w.table.followers.Delete(parent)
	w.table, w.parent = nil, nil
	for key := range w.stage {
		w.queue(key, done)
	}
	for key := range w.byKey {
		w.queue(key, removing)
	}
	w.update()
}
