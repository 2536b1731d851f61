package events_test

import (
	"maps"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/ovsagentd/ovsagentd/pkg/events"
)

func apply(state map[int]int, d events.Delta[int, int]) {
	if d.Snapshot {
		clear(state)
	}
	for _, key := range d.Delete {
		delete(state, key)
	}
	maps.Copy(state, d.Put)
}

func TestMergedDeltasHaveTheEffectOfTheOriginals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bus, key := events.NewBus[int, int](nil), rapid.IntRange(0, 5)
		want, got := map[int]int{}, map[int]int{}
		t.Repeat(map[string]func(*rapid.T){
			"publish": func(t *rapid.T) {
				d := events.Delta[int, int]{
					Snapshot: rapid.IntRange(0, 5).Draw(t, "snapshot") == 0,
					Put:      rapid.MapOf(key, rapid.Int()).Draw(t, "put"),
					Delete:   rapid.SliceOf(key).Draw(t, "delete"),
				}
				apply(want, d)
				bus.Publish(d)
			},
			"take": func(t *rapid.T) {
				d := bus.Take()
				for _, key := range d.Delete {
					if _, both := d.Put[key]; both {
						t.Fatalf("key %d is both put and deleted", key)
					}
				}
				apply(got, d)
				if !maps.Equal(got, want) {
					t.Fatalf("got %v, want %v", got, want)
				}
			},
		})
	})
}

func TestAConsumerThatWaitsForWakeSeesEveryFinalValue(t *testing.T) {
	const producers, last = 8, 1000
	wake := make(chan struct{}, 1)
	bus := events.NewBus[int, int](wake)
	var running sync.WaitGroup
	defer running.Wait()
	want, got := map[int]int{}, map[int]int{}
	for key := range producers {
		want[key] = last
		running.Go(func() {
			for value := range last + 1 {
				bus.Put(key, value)
			}
		})
	}
	for !maps.Equal(got, want) {
		<-wake
		apply(got, bus.Take())
	}
	if d := bus.Take(); !d.Empty() {
		t.Errorf("left over: %+v", d)
	}
}
