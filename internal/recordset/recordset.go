// Package recordset merges the records that several sources contribute to one scope, and tells what changed.
package recordset

import (
	"reflect"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/small"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Set is the union of what several sources contribute. A record stays until its last source drops it. Where sources
// disagree about one key, the source whose name sorts first wins, so that the result does not depend on the order of
// changes. The zero value is empty.
type Set struct {
	keysOf small.Map[string, []string] // by source
	offers small.Map[string, []offer]  // by record key, sorted by source
	// before has, for each key touched since the last call to Changes, the record that it had then, or nil.
	before map[string]transport.Record
}

type offer struct {
	source string
	record transport.Record
}

// Replace sets the contribution of source. With no records, the source is forgotten.
func (s *Set) Replace(source string, records []transport.Record) {
	for _, k := range s.keysOf.At(source) {
		s.remember(k)
		if rest := slices.DeleteFunc(s.offers.At(k), func(o offer) bool { return o.source == source }); len(rest) > 0 {
			s.offers.Set(k, rest)
		} else {
			s.offers.Delete(k)
		}
	}
	s.keysOf.Delete(source)
	for _, r := range records {
		k := r.Key()
		s.remember(k)
		offers := s.offers.At(k)
		at := slices.IndexFunc(offers, func(o offer) bool { return o.source > source })
		if at < 0 {
			at = len(offers)
		}
		s.offers.Set(k, slices.Insert(offers, at, offer{source, r}))
		s.keysOf.Set(source, append(s.keysOf.At(source), k))
	}
}

// Get returns the record with that key, or nil.
func (s *Set) Get(key string) transport.Record {
	if offers := s.offers.At(key); len(offers) > 0 {
		return offers[0].record
	}
	return nil
}

// Sources returns the names of the sources that contribute a record, in no order.
func (s *Set) Sources() []string {
	var names []string
	for name := range s.keysOf.All() {
		names = append(names, name)
	}
	return names
}

func (s *Set) remember(key string) {
	if s.before == nil {
		s.before = map[string]transport.Record{}
	}
	if _, touched := s.before[key]; !touched {
		s.before[key] = s.Get(key)
	}
}

// Changes returns what is different since the last call.
func (s *Set) Changes() transport.Update {
	var u transport.Update
	for k, old := range s.before {
		switch now := s.Get(k); {
		case reflect.DeepEqual(now, old):
		case now == nil:
			u.Delete = append(u.Delete, k)
		default:
			u.Put = append(u.Put, now)
		}
	}
	s.before = nil // A cleared map would keep the size of the largest change.
	return u
}

// Snapshot returns all records, in no order.
func (s *Set) Snapshot() transport.Update {
	u := transport.Update{Snapshot: true}
	for _, offers := range s.offers.All() {
		u.Put = append(u.Put, offers[0].record)
	}
	return u
}
