package publisher

import (
	"context"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/alloc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// A value is unique by its claim alone. A pool's history only says which value to try next, so writers that know no
// histories do no harm: what they took is found when it is tried, and what they freed when nothing else is left.

const (
	// bulkClaims is the number of given values from which a job notes them in their pool's history. Fewer are left to be
	// found, so that small writers have no key in common.
	bulkClaims = 16
	firstPeek  = 16
	widestPeek = 1000
)

// pool is one plan's copy of a history.
type pool struct {
	alloc.History
	// peeked has the claims of candidates, which are no conditions of the plan, and peek is how many were read last.
	peeked  map[string]kv.Entry
	peek    int
	rebuilt bool
	// spare has the values that the plan sets aside.
	spare []alloc.Value
}

// pool returns the history, which the plan will then write back.
func (p planner) pool(of schema.Pool) *pool {
	if p.pools[of] == nil {
		p.pools[of] = &pool{History: alloc.Decode(p.tx.Entries[of.Key()].Value), peeked: map[string]kv.Entry{}}
	}
	return p.pools[of]
}

// allocate returns the best free value, or false if there is none.
func (p planner) allocate(ctx context.Context, from schema.Pool, allowed []alloc.Range) (alloc.Value, bool, error) {
	if v, ok := p.takeSpare(from, allowed); ok {
		return v, true, nil
	}
	for h := p.pool(from); ; {
		best := firstOf(h, allowed, 1)
		if !h.rebuilt && (len(best) == 0 || best[0].Reused && (h.Partial || h.Spared)) {
			if err := p.rebuild(ctx, from); err != nil {
				return alloc.Value{}, false, err
			}
			continue
		}
		if len(best) == 0 {
			return alloc.Value{}, false, nil
		}
		c, key := best[0], from.ClaimKey(best[0].Value)
		claim, peeked := h.peeked[key]
		switch {
		case peeked || h.rebuilt:
		case p.mayGuess && !c.Reused && !h.Partial:
			p.guessed = true
		default:
			if err := p.peek(ctx, from, allowed); err != nil {
				return alloc.Value{}, false, err
			}
			continue
		}
		h.Take(c.Value)
		_, declared := p.claimants[key]
		switch {
		case declared || claim.Live() || p.allocated[key]:
		case claim.Deleted && !c.Reused && !h.rebuilt: // Another writer has freed it lately.
			h.Release(c.Value)
		default:
			p.tx.Entries[key], p.allocated[key] = claim, true
			p.firstUse[key] = !c.Reused && !claim.Deleted
			p.setAside(from, allowed)
			return c.Value, true, nil
		}
	}
}

func firstOf(h *pool, allowed []alloc.Range, count int) []alloc.Candidate {
	var first []alloc.Candidate
	for c := range h.Candidates(allowed) {
		if first = append(first, c); len(first) == count {
			break
		}
	}
	return first
}

// peek reads the claims of the next candidates, more of them each time.
func (p planner) peek(ctx context.Context, from schema.Pool, allowed []alloc.Range) error {
	h := p.pool(from)
	h.peek = min(max(4*h.peek, firstPeek), widestPeek)
	var keys []string
	for _, c := range firstOf(h, allowed, h.peek) {
		keys = append(keys, from.ClaimKey(c.Value))
	}
	found, err := p.tx.Peek(ctx, keys...)
	for _, k := range keys {
		h.peeked[k] = found[k]
	}
	return err
}

// rebuild reads every claim of the pool.
func (p planner) rebuild(ctx context.Context, of schema.Pool) error {
	h := p.pool(of)
	found, err := p.tx.Peek(ctx, of.Filter())
	var taken []alloc.Value
	for k, e := range found {
		if v, ok := of.Value(k); ok && e.Live() {
			taken = append(taken, v)
		}
	}
	h.Rebuild(taken)
	h.peeked, h.rebuilt = found, true
	return err
}

// claimChanges returns, by pool, the keys of the claims that the window makes and of those that it drops, in its order.
func (p planner) claimChanges() (made, dropped map[schema.Pool][]string) {
	made, dropped = map[schema.Pool][]string{}, map[schema.Pool][]string{}
	kept := map[string]bool{}
	for _, t := range p.window() {
		for _, c := range t.claims() {
			if kept[c.Key] = true; c.Pool != (schema.Pool{}) && p.tx.Revision(c.Key) == 0 {
				made[c.Pool] = append(made[c.Pool], c.Key)
			}
		}
	}
	for _, t := range p.window() {
		if stored := p.tx.Stored(t.ref).Resource; stored != nil {
			for _, c := range stored.Claims() {
				if c.Pool != (schema.Pool{}) && !kept[c.Key] {
					dropped[c.Pool] = append(dropped[c.Pool], c.Key)
				}
			}
		}
	}
	return made, dropped
}

// poolWrites returns the histories that the window changes, and removes those of the resources that it deletes.
func (p planner) poolWrites(ctx context.Context) ([]kv.Write, error) {
	made, dropped := p.claimChanges()
	var keys, gone []string
	for of := range dropped {
		keys = append(keys, of.Key())
	}
	for of, claims := range made {
		if len(claims) >= bulkClaims {
			keys = append(keys, of.Key())
		}
	}
	for _, t := range p.window() {
		if typ, _ := p.catalog.Lookup(t.ref.Kind); t.want == nil && typ.OwnPool != nil {
			gone = append(gone, typ.OwnPool(t.ref.ID).Key())
		}
	}
	if err := p.tx.Load(ctx, slices.Concat(keys, gone)); err != nil {
		return nil, err
	}
	note := func(of schema.Pool, claims []string, in func(alloc.Value)) {
		for _, k := range claims {
			v, _ := of.Value(k) // The pool made the key.
			in(v)
		}
	}
	for of, claims := range dropped {
		if p.pools[of] != nil || p.tx.Revision(of.Key()) != 0 {
			note(of, claims, p.pool(of).Release)
		}
	}
	for of, claims := range made {
		if p.pools[of] != nil || len(claims) >= bulkClaims {
			note(of, claims, p.pool(of).Take)
		}
	}
	values := map[string][]byte{}
	for of, h := range p.pools {
		var err error
		if values[of.Key()], err = h.Encode(); err != nil {
			return nil, err
		}
	}
	for _, k := range gone {
		if values[k] = nil; p.tx.Revision(k) == 0 {
			delete(values, k)
		}
	}
	var writes []kv.Write
	for _, k := range slices.Sorted(maps.Keys(values)) {
		writes = append(writes, kv.Write{Key: k, Value: values[k]})
	}
	return writes, nil
}
