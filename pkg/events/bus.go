// Package events carries changes of keyed state from any number of producers to one consumer.
//
// A Bus keeps only the latest value or tombstone of each key. It therefore never blocks a producer, never grows
// beyond the number of keys, and never loses a final state. It does lose the states in between, so an edge that
// matters, such as a re-plug, must be visible in the value.
package events

import "sync"

// Delta is a change to a set of keyed values.
type Delta[K comparable, V any] struct {
	// Snapshot says that Put is the whole set: every other key is gone.
	Snapshot bool
	// Put holds new and changed values.
	Put map[K]V
	// Delete holds the keys that are gone. It is applied before Put.
	Delete []K
}

// Empty reports whether d changes nothing.
func (d Delta[K, V]) Empty() bool { return !d.Snapshot && len(d.Put) == 0 && len(d.Delete) == 0 }

// Bus merges deltas until they are taken. Its methods may be called concurrently.
type Bus[K comparable, V any] struct {
	wake chan<- struct{}

	mu       sync.Mutex
	snapshot bool
	put      map[K]V
	deleted  map[K]struct{}
}

// NewBus returns a Bus that signals on wake, without blocking, after each change. The channel needs a capacity of
// one, and may be nil. A consumer of several buses gives them the same channel.
func NewBus[K comparable, V any](wake chan<- struct{}) *Bus[K, V] { return &Bus[K, V]{wake: wake} }

// Put publishes one value.
func (b *Bus[K, V]) Put(key K, value V) {
	b.mu.Lock()
	b.set(key, value)
	b.mu.Unlock()
	b.signal()
}

// Publish adds d as a whole: no Take returns a part of it.
func (b *Bus[K, V]) Publish(d Delta[K, V]) {
	if d.Empty() {
		return
	}
	b.mu.Lock()
	if d.Snapshot {
		b.snapshot, b.put, b.deleted = true, nil, nil
	}
	for _, key := range d.Delete {
		delete(b.put, key)
		if b.snapshot {
			continue
		}
		if b.deleted == nil {
			b.deleted = map[K]struct{}{}
		}
		b.deleted[key] = struct{}{}
	}
	for key, value := range d.Put {
		b.set(key, value)
	}
	b.mu.Unlock()
	b.signal()
}

// Take returns one delta with the effect of all that were published since the last Take. No key is in both its Put
// and its Delete.
func (b *Bus[K, V]) Take() Delta[K, V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := Delta[K, V]{Snapshot: b.snapshot, Put: b.put}
	for key := range b.deleted {
		d.Delete = append(d.Delete, key)
	}
	b.snapshot, b.put, b.deleted = false, nil, nil
	return d
}

func (b *Bus[K, V]) set(key K, value V) {
	if b.put == nil {
		b.put = map[K]V{}
	}
	b.put[key] = value
	delete(b.deleted, key)
}

func (b *Bus[K, V]) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}
