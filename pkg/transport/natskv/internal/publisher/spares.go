package publisher

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/alloc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Writers that allocate from one pool all want its next value, so all but one lose each race. A Publisher that keeps losing
// therefore sets some values aside in the pool's history, and its next jobs take those without touching the history.
// That is advice too: a value's claim still decides, and a rebuild finds those that were never used.

const (
	// A Publisher sets aside up to maxSpares values, and never more than one in spareShare of those that are unused.
	maxSpares, spareShare = 32, 16
	// spareLifetime is how long a Publisher remembers a contested pool that it does not use.
	spareLifetime = 10 * time.Second
)

// spares has the pools for which a Publisher has lately lost a race, each with the values that it has set aside.
type spares struct {
	mu    sync.Mutex
	pools map[schema.Pool]spareValues
}

type spareValues struct {
	values []alloc.Value
	noted  time.Time
}

func (v spareValues) index(allowed []alloc.Range) int {
	return slices.IndexFunc(v.values, func(v alloc.Value) bool {
		return slices.ContainsFunc(allowed, func(r alloc.Range) bool { return r.Contains(v) })
	})
}

// lacks reports whether a pool is contested, and has no allowed value set aside.
func (s *spares) lacks(pool schema.Pool, allowed []alloc.Range) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.pools[pool].noted) < spareLifetime && s.pools[pool].index(allowed) < 0
}

// take removes and returns the first value that was set aside and is allowed.
func (s *spares) take(pool schema.Pool, allowed []alloc.Range) (alloc.Value, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := s.pools[pool]
	i := kept.index(allowed)
	if i < 0 || time.Since(kept.noted) >= spareLifetime {
		return alloc.Value{}, false
	}
	v := kept.values[i]
	s.pools[pool] = spareValues{slices.Delete(kept.values, i, i+1), time.Now()}
	return v, true
}

// add notes that a pool is contested, and that the history now has these values as set aside.
func (s *spares) add(pool schema.Pool, values []alloc.Value) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.pools, func(_ schema.Pool, kept spareValues) bool { return time.Since(kept.noted) >= spareLifetime })
	s.pools[pool] = spareValues{append(s.pools[pool].values, values...), time.Now()}
}

// takeSpare returns a value that was set aside, on the guess that nobody has claimed it since.
func (p planner) takeSpare(from schema.Pool, allowed []alloc.Range) (alloc.Value, bool) {
	if !p.mayGuess {
		return alloc.Value{}, false
	}
	v, ok := p.spares.take(from, allowed)
	key := from.ClaimKey(v)
	if _, read := p.tx.Entries[key]; !ok || read {
		return alloc.Value{}, false
	}
	p.tx.GuessUnwritten(key)
	p.guessed, p.allocated[key], p.firstUse[key] = true, true, true
	return v, true
}

// setAside takes further unused values for later jobs, if the pool is contested.
func (p planner) setAside(from schema.Pool, allowed []alloc.Range) {
	h := p.pool(from)
	if len(p.targets) > largestGuess || h.rebuilt || !p.spares.lacks(from, allowed) || (spareValues{values: h.spare}).index(allowed) >= 0 {
		return
	}
	unused := slices.DeleteFunc(firstOf(h, allowed, maxSpares*spareShare), func(c alloc.Candidate) bool { return c.Reused })
	for _, c := range unused[:len(unused)/spareShare] {
		h.SetAside(c.Value)
		h.spare = append(h.spare, c.Value)
	}
}

// notePools is called after each commit of a plan. A history that has changed since the first has another writer.
func (w *writer) notePools(p planner, stored bool) {
	for of, h := range p.pools {
		seq := p.tx.Entries[of.Key()].Seq
		first, tried := w.historySeqs[of]
		if !tried {
			w.historySeqs[of] = seq
		}
		if stored && (len(h.spare) > 0 || tried && first != seq) {
			w.spares.add(of, h.spare)
		}
	}
	if stored {
		clear(w.historySeqs)
	}
}
