package small

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestActsLikeAGoMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m Map[int, int]
		want, keys := map[int]int{}, rapid.IntRange(0, 2*listed)
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				for key, value := range rapid.MapOf(keys, rapid.Int()).Draw(t, "entries") {
					m.Set(key, value)
					want[key] = value
				}
			},
			"delete": func(t *rapid.T) {
				for _, key := range rapid.SliceOf(keys).Draw(t, "keys") {
					m.Delete(key)
					delete(want, key)
				}
			},
			"": func(t *rapid.T) {
				if got := maps.Collect(m.All()); !maps.Equal(got, want) || m.Len() != len(want) {
					t.Fatalf("got %v of length %d, want %v", got, m.Len(), want)
				}
				if got := slices.Sorted(slices.Values(m.Values())); !slices.Equal(got, slices.Sorted(maps.Values(want))) {
					t.Fatalf("got values %v of %v", got, want)
				}
				key := keys.Draw(t, "key")
				_, wanted := want[key]
				if got, ok := m.Get(key); got != want[key] || ok != wanted || m.At(key) != got {
					t.Fatalf("got %d, %t for key %d of %v", got, ok, key, want)
				}
			},
		})
	})
}
