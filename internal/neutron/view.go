package neutron

import (
	"maps"
	"reflect"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// view turns answers into the records of one watched scope.
//
// Its records come from sources. The view as a whole is one source, computed again when any answer that it read
// changes. A scope that grows with the cloud also has a list, each of whose ports is a source of its own, so that a
// change to one port costs only that port.
type view struct {
	scope    transport.Scope
	watchers map[*watcher]struct{}

	// reads says of each answer that the view has read whether it must be known before anything is delivered.
	reads map[*answer]bool
	ports *answer
	// unlocated has the ports that only l2population can place. The first snapshot waits for its table.
	unlocated map[ref]struct{}
	// refetchedForSegment is the last segment for whose sake a port's network was pulled again.
	refetchedForSegment string

	dirty      bool
	dirtyPorts map[ref]struct{}

	sources map[ref][]transport.Record
	records map[string]sharedRecord
	// before has what watchers last saw under each key that has been touched since, or nil for nothing.
	before map[string]transport.Record
}

// sharedRecord stays until the last of its sources withdraws it.
type sharedRecord struct {
	record  transport.Record
	sources int
}

type watcher struct {
	deliver     func(transport.Update)
	hasSnapshot bool
}

func newView(s transport.Scope) *view {
	return &view{
		scope: s, dirty: true, unlocated: map[ref]struct{}{},
		watchers: map[*watcher]struct{}{}, reads: map[*answer]bool{}, dirtyPorts: map[ref]struct{}{},
		sources: map[ref][]transport.Record{}, records: map[string]sharedRecord{}, before: map[string]transport.Record{},
	}
}

// set replaces the records of one source.
func (v *view) set(source ref, records []transport.Record) {
	for _, r := range v.sources[source] {
		key := r.Key()
		shared := v.touch(key)
		if shared.sources--; shared.sources == 0 {
			delete(v.records, key)
		} else {
			v.records[key] = shared
		}
	}
	for _, r := range records {
		key := r.Key()
		v.records[key] = sharedRecord{record: r, sources: v.touch(key).sources + 1}
	}
	if len(records) == 0 {
		delete(v.sources, source)
	} else {
		v.sources[source] = records
	}
}

func (v *view) touch(key string) sharedRecord {
	shared := v.records[key]
	if _, touched := v.before[key]; !touched {
		v.before[key] = shared.record
	}
	return shared
}

func (v *view) complete() bool {
	for a, required := range v.reads {
		if required && !a.known {
			return false
		}
	}
	return true
}

// publish sends a snapshot to each new watcher and the net change to the others, unless something is unknown.
func (v *view) publish() {
	if !v.complete() {
		return
	}
	change := v.takeChange()
	for w := range v.watchers {
		switch {
		case !w.hasSnapshot && len(v.unlocated) == 0:
			w.hasSnapshot = true
			w.deliver(v.snapshot())
		case w.hasSnapshot && len(change.Put)+len(change.Delete) > 0:
			w.deliver(change)
		}
	}
}

func (v *view) takeChange() transport.Update {
	var u transport.Update
	for key, old := range v.before {
		switch now := v.records[key].record; {
		case now == nil && old != nil:
			u.Delete = append(u.Delete, key)
		case now != nil && !reflect.DeepEqual(now, old):
			u.Put = append(u.Put, now)
		}
	}
	v.before = map[string]transport.Record{} // A cleared map would keep the size, and cost, of the largest change.
	return u
}

func (v *view) snapshot() transport.Update {
	u := transport.Update{Snapshot: true}
	for _, key := range slices.Sorted(maps.Keys(v.records)) {
		u.Put = append(u.Put, v.records[key].record)
	}
	return u
}
