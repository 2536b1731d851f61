package natskv

import (
	"reflect"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/small"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// recordSet is the union of what several sources contribute. A record stays until its last source drops it. Where
// sources disagree about one key, the least source wins, so that the result does not depend on the order of changes.
// The zero value is empty.
type recordSet struct {
	keysOf small.Map[string, []string]
	offers small.Map[string, []offer]
	// before has the value, or nil, that each key touched since the last call to changes had then.
	before map[string]transport.Record
}

type offer struct {
	source string
	record transport.Record
}

// set replaces the contribution of source.
func (s *recordSet) set(source string, records []transport.Record) {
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

func (s *recordSet) get(k string) transport.Record {
	if offers := s.offers.At(k); len(offers) > 0 {
		return offers[0].record
	}
	return nil
}

func (s *recordSet) remember(k string) {
	if s.before == nil {
		s.before = map[string]transport.Record{}
	}
	if _, touched := s.before[k]; !touched {
		s.before[k] = s.get(k)
	}
}

// changes returns what is different since the last call.
func (s *recordSet) changes() transport.Update {
	var u transport.Update
	for k, old := range s.before {
		switch now := s.get(k); {
		case reflect.DeepEqual(now, old):
		case now == nil:
			u.Delete = append(u.Delete, k)
		default:
			u.Put = append(u.Put, now)
		}
	}
	s.before = nil
	return u
}

func (s *recordSet) snapshot() transport.Update {
	u := transport.Update{Snapshot: true}
	for _, offers := range s.offers.All() {
		u.Put = append(u.Put, offers[0].record)
	}
	return u
}
