package natskv

import (
	"context"
	"sync"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

// Follow calls look at once, and again whenever a resource or a host's report may have changed. It returns when look is
// done or fails, or ctx ends. Changes that come close together lead to one call.
func (p *Publisher) Follow(ctx context.Context, look func() (done bool, err error)) error {
	// Pausing for a multiple of the last look keeps a follower of a large and busy store from reading it all the time.
	const pausePerLook = 4
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	changed := make(chan struct{}, 1)
	watch := func(b kv.Bucket) {
		w := b.Watch([]string{schema.Key(">")})
		defer w.Close()
		for w.Await(ctx, func(string) bool { return true }) == nil {
			kv.Signal(changed)
		}
	}
	for first := true; ; first = false {
		start := time.Now()
		if done, err := look(); done || err != nil {
			return err
		}
		if first {
			watching.Go(func() { watch(p.store.Desired) })
			watching.Go(func() { watch(p.store.Status) })
		}
		if err := kv.Sleep(ctx, pausePerLook*time.Since(start)); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Dependents returns the stored resources among refs, the ports that a change to those can reach, and the networks, trunks
// and parent ports through which it does. Its cost does not depend on the rest of the store.
func (p *Publisher) Dependents(ctx context.Context, refs ...Ref) (Listing, error) {
	var l Listing
	for _, ref := range refs {
		if err := p.store.Catalog.CheckRef(ref.internal()); err != nil {
			return l, err
		}
	}
	err := p.store.View(ctx, func(tx *store.Txn, _ schema.Marker) (err error) {
		var all []schema.Ref
		seen := map[schema.Ref]bool{}
		for next := convert(refs, Ref.internal); len(next) > 0; {
			if err := tx.LoadRecords(ctx, next); err != nil {
				return err
			}
			known := len(all)
			for _, ref := range next {
				if !seen[ref] && tx.Has(ref) {
					all, seen[ref] = append(all, ref), true
				}
			}
			if next, err = p.nextDependents(ctx, tx, all[known:]); err != nil {
				return err
			}
		}
		l = listing(tx, all)
		return nil
	})
	return l, err
}

// nextDependents returns the ports and networks that name the loaded refs, their followers, and what they follow.
// It adds the networks of a router and the port of a floating IP, which do not name them.
func (p *Publisher) nextDependents(ctx context.Context, tx *store.Txn, refs []schema.Ref) (next []schema.Ref, err error) {
	var filters []string
	followerKinds := map[string]schema.Kind{}
	for _, ref := range refs {
		for _, u := range schema.Followed(tx.Stored(ref).Resource) {
			next = append(next, u.To)
		}
		if r, ok := schema.As[Router](tx.Stored(ref).Resource); ok {
			next = append(next, convert(r.Networks, networkRef)...)
		} else if f, ok := schema.As[FloatingIP](tx.Stored(ref).Resource); ok && f.Port != "" {
			next = append(next, schema.Ref{Kind: schema.KindPort, ID: f.Port})
		}
		for _, kind := range p.store.Catalog.Followers(ref.Kind) {
			claim := schema.FollowerKey(kind, ref.ID)
			filters, followerKinds[claim] = append(filters, claim), kind
		}
		if !p.store.Catalog.IsBound(ref.Kind) {
			filters = append(filters, schema.UseKey(ref, schema.Ref{Kind: "*", ID: "*"}))
		}
	}
	found, err := tx.Scan(ctx, filters...)
	for _, e := range found {
		if _, user, isUse := schema.ParseUseKey(e.Key); user.Kind == schema.KindPort || user.Kind == schema.KindNetwork {
			next = append(next, user)
		} else if follower, held := tx.Holder(followerKinds[e.Key], e.Key); held && !isUse {
			next = append(next, follower)
		}
	}
	return next, err
}
