package graph

import (
	"reflect"

	"github.com/ovsagentd/ovsagentd/internal/small"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// cells keeps a cell for each key that somebody reads, whether or not the key has a value.
type cells[K comparable] struct{ small.Map[K, *Cell] }

func (cs *cells[K]) read(v *View, key K) {
	c := cs.At(key)
	if c == nil {
		c = &Cell{Release: func() { cs.Delete(key) }}
		cs.Set(key, c)
	}
	v.Read(c)
}

// Table holds facts that come from outside.
type Table[K comparable, V any] struct {
	g         *Graph
	values    map[K]V
	cells     cells[K]
	followers small.Map[*Owner, following[K]]
	// length stands for the number of values.
	length Cell
}

// NewTable returns an empty table.
func NewTable[K comparable, V any](g *Graph) *Table[K, V] {
	return &Table[K, V]{g: g, values: map[K]V{}}
}

// Get returns the value of key, and whether it has one. A miss is recorded too.
func (t *Table[K, V]) Get(v *View, key K) (V, bool) {
	t.cells.read(v, key)
	value, ok := t.values[key]
	return value, ok
}

// At is Get for facts whose zero value means none.
func (t *Table[K, V]) At(v *View, key K) V {
	value, _ := t.Get(v, key)
	return value
}

// Peek returns all values without recording a read. The caller must not change the map.
func (t *Table[K, V]) Peek() map[K]V { return t.values }

// Len returns how many keys have a value.
func (t *Table[K, V]) Len(v *View) int {
	v.Read(&t.length)
	return len(t.values)
}

// Watched returns how many keys have a reader.
func (t *Table[K, V]) Watched() int { return t.cells.Len() }

// Set gives key a value. An equal value runs nobody.
func (t *Table[K, V]) Set(key K, value V) {
	if old, ok := t.values[key]; !ok || !reflect.DeepEqual(old, value) {
		t.values[key] = value
		t.changed(key)
	}
}

// Remove takes key's value away, if it has one.
func (t *Table[K, V]) Remove(key K) {
	if _, ok := t.values[key]; ok {
		delete(t.values, key)
		t.changed(key)
	}
}

// Apply makes the changes of d.
func (t *Table[K, V]) Apply(d events.Delta[K, V]) {
	for _, key := range Gone(t.values, d) {
		t.Remove(key)
	}
	for key, value := range d.Put {
		t.Set(key, value)
	}
}

func (t *Table[K, V]) changed(key K) {
	t.g.Touch(t.cells.At(key))
	t.g.Touch(&t.length)
	for _, f := range t.followers.Values() {
		f.follow(key)
	}
}

// Gone returns the keys that d takes from have.
func Gone[K comparable, V, W any](have map[K]W, d events.Delta[K, V]) []K {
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
