package publisher

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// rewrite takes one resource from the keys that it has to those that it should have.
type rewrite struct {
	ref  schema.Ref
	have []string
	want []kv.Write
}

func (p planner) rewrite(ctx context.Context, ref schema.Ref, want schema.Resource) (rewrite, error) {
	r := rewrite{ref: ref}
	r.have = p.catalog.ExtensionKeys(ref) // A writer that knows no extensions may have left some behind.
	if want != nil {
		r.want = p.place(want).Keys()
	}
	old := p.tx.Stored(ref)
	if old.Err != nil { // An unreadable record does not say where its copies are.
		filters := []string{schema.Key("use", "*", "*", string(ref.Kind), ref.ID), schema.NoteKey("*", "*", ref)}
		if t, _ := p.catalog.Lookup(ref.Kind); t.Bound && t.Follows == "" {
			filters = append(filters, schema.BoundKey("*", ref.Kind, ref.ID), schema.MoveKey("*", ref.Kind, ref.ID),
				schema.TargetUseKey(schema.Ref{Kind: schema.KindNetwork, ID: "*"}, ref))
		}
		copies, err := p.tx.Scan(ctx, filters...)
		for _, e := range copies {
			r.have = append(r.have, e.Key)
		}
		r.have = append(r.have, schema.RecordKey(ref))
		return r, err
	}
	if old.Resource == nil && slices.ContainsFunc(r.have, func(k string) bool { return p.tx.Revision(k) != 0 }) {
		// That writer has left the notes too, which would tell a successor's guest what was meant for another.
		notes, err := p.tx.Scan(ctx, schema.NoteKey("*", "*", ref))
		for _, e := range notes {
			r.have = append(r.have, e.Key)
		}
		return r, err
	}
	if old.Resource != nil {
		for _, w := range old.Keys() {
			if !schema.IsExtensionKey(w.Key) {
				r.have = append(r.have, w.Key)
			}
		}
	}
	return r, nil
}

// writes compares key by key, so that it also repairs a copy that is missing or wrong. Removals come first.
func (p planner) writes(r rewrite) []kv.Write {
	var out []kv.Write
	for _, k := range r.have {
		if p.tx.Revision(k) == 0 || slices.ContainsFunc(r.want, func(w kv.Write) bool { return w.Key == k }) {
			continue
		}
		if strings.HasPrefix(k, schema.ClaimKey()) {
			if holder, _ := p.tx.Holder(r.ref.Kind, k); holder != r.ref || p.inWindow(p.claimants[k]) {
				continue
			}
		}
		out = append(out, kv.Write{Key: k})
	}
	for _, w := range r.want {
		// The record's revision stands for its extensions too.
		extended := w.Key == schema.RecordKey(r.ref) && slices.ContainsFunc(out, func(o kv.Write) bool { return schema.IsExtensionKey(o.Key) })
		if e := p.tx.Entries[w.Key]; !e.Live() || !bytes.Equal(e.Value, w.Value) || extended {
			out = append(out, w)
		}
	}
	return out
}

// rewrites returns those of the window's targets and of their dependents, with all their keys loaded.
func (p planner) rewrites(ctx context.Context) (targets, dependents []rewrite, err error) {
	for _, t := range p.window() {
		r, err := p.rewrite(ctx, t.ref, t.want)
		if err != nil {
			return nil, nil, err
		}
		targets = append(targets, r)
	}
	for _, ref := range p.dependents() {
		if res := p.tx.Stored(ref).Resource; res != nil {
			r, err := p.rewrite(ctx, ref, res)
			if err != nil {
				return nil, nil, err
			}
			dependents = append(dependents, r)
		}
	}
	var keys []string
	for _, r := range slices.Concat(targets, dependents) {
		keys = append(keys, r.have...)
		for _, w := range r.want {
			keys = append(keys, w.Key)
		}
	}
	return targets, dependents, p.tx.Load(ctx, keys)
}

// steps puts the dependents before the first target that is bound to a host: once that is stored, nothing
// would tell a second attempt that a resource is no longer carried along.
func (p planner) steps(ctx context.Context) ([]step, error) {
	targets, dependents, err := p.rewrites(ctx)
	if err != nil {
		return nil, err
	}
	var steps []step
	found, outcomes := map[schema.Ref][]byte{}, map[schema.Ref]Outcome{}
	for i, t := range p.window() {
		if p.catalog.IsBound(t.ref.Kind) {
			for _, r := range dependents {
				steps = append(steps, step{p.writes(r), p.done + i})
			}
			dependents = nil
		}
		if !t.sameBatch || i == 0 {
			steps = append(steps, step{})
		}
		writes, last := p.writes(targets[i]), &steps[len(steps)-1]
		last.writes, last.done = append(last.writes, writes...), p.done+i+1
		if len(last.writes) > kv.MaxBatchWrites {
			var c schema.Checker
			c.At(t.ref, t.index)
			c.Fail("", "exchanges addresses or ids with too many others for one atomic write; release them in one apply and take them in the next")
			return nil, c.Err()
		}
		found[t.ref] = p.storedContent(t.ref)
		// A writer that knows no notes leaves them out, and supplying them changes nothing that was declared.
		differs := slices.ContainsFunc(writes, func(w kv.Write) bool { return !schema.IsNoteKey(w.Key) })
		outcomes[t.ref] = Outcome{Ref: t.ref, Action: actionOf(p.tx.Has(t.ref), t.want != nil, differs), Before: p.tx.Stored(t.ref).Resource}
	}
	if p.firstSeen == nil {
		p.firstSeen, p.outcomes = found, outcomes
	}
	histories, err := p.poolWrites(ctx)
	for _, w := range histories {
		steps = append(steps, step{[]kv.Write{w}, p.end})
	}
	return steps, err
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
