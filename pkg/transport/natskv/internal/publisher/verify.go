package publisher

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// verify lets each target's descriptor check it against the other resources.
func (p planner) verify(ctx context.Context) error {
	var faults schema.Checker
	for _, t := range p.window() {
		if t.want == nil {
			continue
		}
		env := &planning{planner: p, ctx: ctx, target: t, faults: &faults}
		if t.want.Verify(env, p.tx.Stored(t.ref).Resource); env.err != nil {
			return env.err
		}
	}
	return faults.Err()
}

func (e *planning) Fail(field, format string, args ...any) {
	e.faults.At(e.target.ref, e.target.index)
	e.faults.Fail(field, format, args...)
}

// read makes keys part of the transaction, unless the store has already failed.
func (e *planning) read(keys ...string) {
	for _, k := range keys {
		if entry, ahead := e.readAhead[k]; ahead {
			e.tx.Entries[k] = entry
		}
	}
	if e.err == nil {
		e.err = e.tx.Load(e.ctx, keys)
	}
}

func (e *planning) Final(ref schema.Ref) schema.Resource {
	if _, pending := e.pending(ref); !pending {
		e.read(e.catalog.ResourceKeys(ref)...)
	}
	return e.final(ref)
}

func (e *planning) Holder(kind schema.Kind, claimKey string) schema.Resource {
	ref, claimed := e.claimants[claimKey]
	if !claimed {
		e.read(claimKey)
		if ref, claimed = e.tx.Holder(kind, claimKey); !claimed {
			return nil
		}
	}
	holder := e.Final(ref)
	if holder == nil || !slices.ContainsFunc(holder.Claims(), func(c schema.Claim) bool { return c.Key == claimKey }) {
		return nil
	}
	return holder
}

func (e *planning) Naming(used schema.Ref, kind schema.Kind) []schema.Resource {
	e.searched = true
	uses, err := e.tx.Scan(e.ctx, schema.UseKey(used, schema.Ref{Kind: kind, ID: "*"}))
	e.err = cmp.Or(e.err, err)
	var refs []schema.Ref
	for _, use := range uses {
		_, user, _ := schema.ParseUseKey(use.Key) // It matched a filter of that form.
		refs = append(refs, user)
	}
	e.err = cmp.Or(e.err, e.tx.LoadRecords(e.ctx, refs))
	for _, t := range e.targets[e.done:] {
		if t.ref.Kind == kind {
			refs = append(refs, t.ref)
		}
	}
	slices.SortFunc(refs, func(a, b schema.Ref) int { return strings.Compare(a.ID, b.ID) })
	var users []schema.Resource
	for _, ref := range slices.Compact(refs) {
		user := e.final(ref)
		if user != nil && slices.ContainsFunc(user.References(), func(u schema.Reference) bool { return u.To == used }) {
			users = append(users, user)
		}
	}
	return users
}
