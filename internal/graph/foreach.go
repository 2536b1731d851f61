package graph

import (
	"fmt"
	"iter"
	"maps"

	"github.com/ovsagentd/ovsagentd/internal/small"
)

// ForEach gives each value of t an owner of its own, a child, for as long as v's owner asks. A change to one value
// runs that one child. The children outlive a rerun of v's owner and keep the reconcile that they began with, so it
// must not capture anything that differs from run to run.
func (t *Table[K, V]) ForEach(v *View, kind string, reconcile func(*View, V)) {
	if f := t.followers.At(v.owner); f != nil {
		v.claim(f)
		return
	}
	f := &follower[K, V]{children: children{parent: v.owner}, table: t, kind: kind, reconcile: reconcile, byKey: map[K]*Owner{}}
	t.followers.Set(v.owner, f)
	v.claim(f)
	for key := range t.values {
		f.follow(key)
	}
}

// children is what the owners of one ForEach have in common.
type children struct {
	// parent is nil in a Lane that nobody asks for any more.
	parent *Owner
	// essential says that their fatal problems are fatal for the parent too.
	essential bool
	// troubled holds those that have a problem.
	troubled small.Map[*Owner, struct{}]
}

// family is a follower of any table.
type family interface {
	members() *children
	owners() (iter.Seq[*Owner], int)
}

// following is what a table tells of each key that changes.
type following[K comparable] interface {
	claim
	follow(K)
}

// follower keeps one child for each key of a table.
type follower[K comparable, V any] struct {
	children
	table     *Table[K, V]
	kind      string
	reconcile func(*View, V)
	byKey     map[K]*Owner
}

func (f *follower[K, V]) members() *children { return &f.children }

func (f *follower[K, V]) owners() (iter.Seq[*Owner], int) { return maps.Values(f.byKey), len(f.byKey) }

func (f *follower[K, V]) follow(key K) {
	g, child := f.table.g, f.byKey[key]
	switch _, exists := f.table.values[key]; {
	case !exists:
		delete(f.byKey, key)
		g.Retire(child)
	case child == nil:
		child = g.Start(f.kind, fmt.Sprint(key), func(v *View) { f.reconcile(v, f.table.values[key]) })
		child.siblings, f.byKey[key] = &f.children, child
	default:
		g.Retry(child)
	}
}

func (f *follower[K, V]) withdraw(parent *Owner) {
	f.table.followers.Delete(parent)
	for _, child := range f.byKey {
		f.table.g.Retire(child)
	}
}
