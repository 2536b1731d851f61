// Package small has a map for the many sets of a host that mostly hold one or two entries. Go's own map takes room
// for eight as soon as it has one.
package small

import (
	"iter"
	"slices"
)

// listed is the most entries that are searched in turn.
const listed = 8

// Map is a list that becomes a Go map when it grows. The zero value is empty. As with a slice, a change spoils
// the copies made before it.
type Map[K comparable, V any] struct {
	few  []pair[K, V]
	many map[K]V
}

type pair[K comparable, V any] struct {
	value V // First, because a last field of no size is padded.
	key   K
}

func (m Map[K, V]) index(key K) int {
	for i := range m.few {
		if m.few[i].key == key {
			return i
		}
	}
	return -1
}

// Get returns the value of key, and whether it has one.
func (m Map[K, V]) Get(key K) (V, bool) {
	if i := m.index(key); i >= 0 {
		return m.few[i].value, true
	}
	value, ok := m.many[key]
	return value, ok
}

// At returns the value of key, or the zero value.
func (m Map[K, V]) At(key K) V {
	value, _ := m.Get(key)
	return value
}

// Len returns the number of keys.
func (m Map[K, V]) Len() int { return len(m.few) + len(m.many) }

// All yields the entries in no order. The map must not change meanwhile.
func (m Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, p := range m.few {
			if !yield(p.key, p.value) {
				return
			}
		}
		for key, value := range m.many {
			if !yield(key, value) {
				return
			}
		}
	}
}

// Values returns the values in no order.
func (m Map[K, V]) Values() []V {
	values := make([]V, 0, m.Len())
	for _, value := range m.All() {
		values = append(values, value)
	}
	return values
}

// Set gives key a value.
func (m *Map[K, V]) Set(key K, value V) {
	switch i := m.index(key); {
	case i >= 0:
		m.few[i].value = value
	case m.many != nil:
		m.many[key] = value
	case len(m.few) < listed:
		m.few = append(m.few, pair[K, V]{value, key})
	default:
		m.many = map[K]V{key: value}
		for _, p := range m.few {
			m.many[p.key] = p.value
		}
		m.few = nil
	}
}

// Delete removes key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	if i := m.index(key); i >= 0 {
		m.few = slices.Delete(m.few, i, i+1)
	}
	delete(m.many, key)
	if m.Len() == 0 {
		*m = Map[K, V]{}
	}
}
