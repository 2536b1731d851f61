package graph

import (
	"iter"
	"maps"
	"reflect"

	"github.com/ovsagentd/ovsagentd/internal/small"
)

// Offers holds facts that owners state for each other, or for the world outside. A key has one value from each owner
// that offers it.
type Offers[K comparable, V any] struct {
	g      *Graph
	values map[K]small.Map[*Owner, V]
	cells  cells[K]
	// changed, if not nil, collects the keys that changed.
	changed map[K]struct{}
}

// NewOffers returns an empty set of offers.
func NewOffers[K comparable, V any](g *Graph) *Offers[K, V] {
	return &Offers[K, V]{g: g, values: map[K]small.Map[*Owner, V]{}}
}

// Tracked makes o remember its changes for TakeChanged.
func (o *Offers[K, V]) Tracked() *Offers[K, V] {
	o.changed = map[K]struct{}{}
	return o
}

// TakeChanged returns the keys whose values changed since it was last called.
func (o *Offers[K, V]) TakeChanged() map[K]struct{} {
	if len(o.changed) == 0 {
		return nil
	}
	changed := o.changed
	o.changed = map[K]struct{}{}
	return changed
}

// Offer states value under key, until a run of the same owner no longer does.
func (o *Offers[K, V]) Offer(v *View, key K, value V) {
	values := o.values[key]
	if !v.claim(offer[K, V]{o, key}) && reflect.DeepEqual(values.At(v.owner), value) {
		return
	}
	values.Set(v.owner, value)
	o.values[key] = values
	o.touch(key)
}

// All returns the values under key, in no order.
func (o *Offers[K, V]) All(v *View, key K) []V {
	o.cells.read(v, key)
	return o.values[key].Values()
}

// Count returns how many values key has.
func (o *Offers[K, V]) Count(v *View, key K) int {
	o.cells.read(v, key)
	return o.values[key].Len()
}

// Has reports whether key has a value.
func (o *Offers[K, V]) Has(v *View, key K) bool { return o.Count(v, key) > 0 }

// Sustain is Has, and also keeps the owners of the values alive if they belong to a Derived.
func (o *Offers[K, V]) Sustain(v *View, key K) bool {
	for owner := range o.values[key].All() {
		if owner.result != nil {
			v.Read(owner.result)
		}
	}
	return o.Has(v, key)
}

// Peek returns the values under key by owner, without recording a read.
func (o *Offers[K, V]) Peek(key K) small.Map[*Owner, V] { return o.values[key] }

// One returns a value of a key that has at most one, without recording a read.
func (o *Offers[K, V]) One(key K) (value V, ok bool) {
	for _, value = range o.values[key].All() {
		return value, true
	}
	return value, false
}

// Keys yields the keys that have a value, without recording a read.
func (o *Offers[K, V]) Keys() iter.Seq[K] { return maps.Keys(o.values) }

// Len returns how many keys have a value.
func (o *Offers[K, V]) Len() int { return len(o.values) }

func (o *Offers[K, V]) touch(key K) {
	o.g.Touch(o.cells.At(key))
	if o.changed != nil {
		o.changed[key] = struct{}{}
	}
}

// offer is an owner's claim to a value under one key.
type offer[K comparable, V any] struct {
	offers *Offers[K, V]
	key    K
}

func (c offer[K, V]) withdraw(o *Owner) {
	values := c.offers.values[c.key]
	values.Delete(o)
	if values.Len() == 0 {
		delete(c.offers.values, c.key)
	} else {
		c.offers.values[c.key] = values
	}
	c.offers.touch(c.key)
}
