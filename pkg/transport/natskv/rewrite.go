package natskv

import (
	"bytes"
	"context"
	"slices"
	"strings"
)

// rewrite takes one resource from the keys that it has to those that it should have.
type rewrite struct {
	ref  Ref
	have []string
	want []write
}

func (p planner) rewrite(ctx context.Context, ref Ref, want resource) (rewrite, error) {
	r := rewrite{ref: ref}
	if want != nil {
		r.want = p.place(want).keys()
	}
	old := p.tx.stored(ref)
	if old.err != nil { // An unreadable record does not say where its copies are.
		filters := []string{key("use", "*", "*", string(ref.Kind), ref.ID)}
		if ref.Kind == KindPort {
			filters = append(filters, boundKey("*", KindPort, ref.ID))
		}
		copies, err := p.tx.scan(ctx, filters...)
		for _, e := range copies {
			r.have = append(r.have, e.key)
		}
		r.have = append(r.have, recordKey(ref))
		return r, err
	}
	if old.resource != nil {
		for _, w := range old.keys() {
			r.have = append(r.have, w.key)
		}
	}
	return r, nil
}

// writes compares key by key, so that it also repairs a copy that is missing or wrong. Removals come first.
func (p planner) writes(r rewrite) []write {
	var out []write
	for _, k := range r.have {
		if p.tx.revision(k) == 0 || slices.ContainsFunc(r.want, func(w write) bool { return w.key == k }) {
			continue
		}
		if strings.HasPrefix(k, key("claim")) {
			if holder, _ := p.tx.holder(r.ref.Kind, k); holder != r.ref || p.inWindow(p.claimants[k]) {
				continue
			}
		}
		out = append(out, write{key: k})
	}
	for _, w := range r.want {
		if e := p.tx.entries[w.key]; !e.live() || !bytes.Equal(e.value, w.value) {
			out = append(out, w)
		}
	}
	return out
}

// rewrites returns those of the window's targets and of their followers, with all their keys loaded.
func (p planner) rewrites(ctx context.Context) (targets, followers []rewrite, err error) {
	for _, t := range p.window() {
		r, err := p.rewrite(ctx, t.ref, t.want)
		if err != nil {
			return nil, nil, err
		}
		targets = append(targets, r)
	}
	for _, ref := range p.followers() {
		if res := p.tx.stored(ref).resource; res != nil {
			r, err := p.rewrite(ctx, ref, res)
			if err != nil {
				return nil, nil, err
			}
			followers = append(followers, r)
		}
	}
	var keys []string
	for _, r := range slices.Concat(targets, followers) {
		keys = append(keys, r.have...)
		for _, w := range r.want {
			keys = append(keys, w.key)
		}
	}
	return targets, followers, p.tx.load(ctx, keys)
}

// steps puts the followers before the first port or trunk: once those are stored, nothing would tell a second
// attempt that a port has left a trunk.
func (p planner) steps(ctx context.Context) ([]step, error) {
	targets, followers, err := p.rewrites(ctx)
	if err != nil {
		return nil, err
	}
	var steps []step
	found, actions := map[Ref][]byte{}, map[Ref]Action{}
	for i, t := range p.window() {
		if t.ref.Kind == KindPort || t.ref.Kind == KindTrunk {
			for _, r := range followers {
				steps = append(steps, step{p.writes(r), p.done + i})
			}
			followers = nil
		}
		if !t.glued || i == 0 {
			steps = append(steps, step{})
		}
		writes, last := p.writes(targets[i]), &steps[len(steps)-1]
		last.writes, last.done = append(last.writes, writes...), p.done+i+1
		if len(last.writes) > maxBatchWrites {
			return nil, &ValidationError{[]FieldError{{t.ref.Kind, t.index, t.ref.ID, "",
				"exchanges addresses or ids with too many others for one atomic write; release them in one apply and take them in the next"}}}
		}
		found[t.ref], actions[t.ref] = p.content(t.ref), actionOf(p.tx.has(t.ref), t.want != nil, len(writes) > 0)
	}
	if p.found == nil {
		p.found, p.actions = found, actions
	}
	return steps, nil
}

func actionOf(exists, wanted, differs bool) Action {
	switch {
	case !wanted && exists:
		return Deleted
	case !wanted:
		return Absent
	case !exists:
		return Created
	case differs:
		return Updated
	}
	return Unchanged
}
