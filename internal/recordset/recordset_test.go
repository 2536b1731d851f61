package recordset_test

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ovsagentd/ovsagentd/internal/recordset"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Whatever the order of changes, a snapshot and the sum of all updates both equal the union computed afresh.
func TestSetDependsOnlyOnWhatSourcesNowContribute(t *testing.T) {
	group := rapid.Custom(func(t *rapid.T) transport.Record {
		return transport.Group{ID: rapid.StringMatching("[x-z]").Draw(t, "id"), Revision: rapid.Uint64Max(2).Draw(t, "revision")}
	})
	rapid.Check(t, func(t *rapid.T) {
		var set recordset.Set
		sources := map[string][]transport.Record{}
		followed := map[string]transport.Record{}
		t.Repeat(map[string]func(*rapid.T){
			"replace": func(t *rapid.T) {
				name := rapid.StringMatching("[a-c]").Draw(t, "source")
				sources[name] = rapid.SliceOfDistinct(group, transport.Record.Key).Draw(t, "records")
				set.Replace(name, sources[name])
			},
			"compare": func(t *rapid.T) {
				want := map[string]transport.Record{}
				for _, name := range slices.Backward(slices.Sorted(maps.Keys(sources))) {
					apply(want, transport.Update{Put: sources[name]})
				}
				snapshot := map[string]transport.Record{}
				apply(snapshot, set.Snapshot())
				apply(followed, set.Changes())
				if !reflect.DeepEqual(snapshot, want) || !reflect.DeepEqual(followed, want) {
					t.Fatalf("snapshot %v, sum of changes %v, want %v", snapshot, followed, want)
				}
			},
		})
	})
}

func TestAChangeThatIsUndoneIsNoChange(t *testing.T) {
	var set recordset.Set
	web := []transport.Record{transport.Group{ID: "web"}}
	set.Replace("a", web)
	set.Changes()
	set.Replace("a", nil)
	set.Replace("b", web)
	if u := set.Changes(); len(u.Put)+len(u.Delete) > 0 {
		t.Errorf("got %+v", u)
	}
	if got := set.Sources(); !slices.Equal(got, []string{"b"}) {
		t.Errorf("sources are %q", got)
	}
}

func apply(records map[string]transport.Record, u transport.Update) {
	for _, key := range u.Delete {
		delete(records, key)
	}
	for _, r := range u.Put {
		records[r.Key()] = r
	}
}
