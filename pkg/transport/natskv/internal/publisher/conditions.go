package publisher

import (
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// conditions returns what must not have changed for the plan to hold: every key that was read, but for those that only
// change together with a record which is among them. It reports false if the plan rests on a search that conditions on
// keys cannot vouch for.
func (p planner) conditions(writes []kv.Write) (kv.Conditions, bool) {
	if p.searched {
		return nil, false
	}
	conditions, lastUse := kv.Conditions{}, map[schema.Ref]uint64{}
	for k, e := range p.tx.Entries {
		if used, _, isUse := schema.ParseUseKey(k); isUse {
			lastUse[used] = max(lastUse[used], e.Seq)
		} else if !schema.IsBoundKey(k) && !schema.IsExtensionKey(k) && !schema.IsNoteKey(k) && !p.tx.IsAssumed(k) && strings.HasPrefix(k, schema.Key()) {
			conditions[k] = e.Seq
		}
	}
	for _, w := range writes {
		if !strings.HasPrefix(w.Key, schema.Key()) { // A pool's history matters only to a plan that changes it.
			conditions[w.Key] = p.tx.Entries[w.Key].Seq
		}
	}
	for _, t := range p.window() {
		stored := p.tx.Stored(t.ref)
		switch {
		case stored.Err != nil:
			return nil, false
		case stored.Resource == nil:
		case t.want != nil:
			p.dropSettledClaims(conditions, t)
		case p.catalog.IsBound(t.ref.Kind):
			// A wildcard misses a use that is on its way to the replicas. That use has a condition on the record, though,
			// which makes ours on the record fail meanwhile.
			conditions[usesOf(t.ref)] = lastUse[t.ref]
		default:
			// Writers that make all their commits conditional on the whole bucket can name this kind, and have no such condition.
			return nil, false
		}
	}
	for _, seq := range conditions {
		if seq != 0 {
			return conditions, true
		}
	}
	conditions[schema.MarkerKey] = p.tx.Revision(schema.MarkerKey) // Or they would hold in a bucket that was purged.
	return conditions, true
}

// dropSettledClaims leaves out the claims that t keeps. Nobody can take those without changing its record.
func (p planner) dropSettledClaims(conditions kv.Conditions, t target) {
	for _, c := range t.claims() {
		if holder, _ := p.tx.Holder(t.ref.Kind, c.Key); holder == t.ref && p.stillClaims(holder, c.Key) {
			delete(conditions, c.Key)
		}
	}
}

// usesOf returns the filter for the keys of all that name ref.
func usesOf(ref schema.Ref) string { return schema.UseKey(ref, schema.Ref{Kind: "*", ID: "*"}) }
