package client

import (
	"cmp"
	"context"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// portionBytes is about how much of the store a host takes in in 50 ms. No change reaches the agent meanwhile.
const portionBytes = 256 << 10

// readNewFeeds takes in a portion of the feeds that are unknown, smallest first, and asks for another turn if any are
// left. So one tenant's large records do not keep another's port from closing.
func (s *session) readNewFeeds(ctx context.Context) error {
	unread := s.view.unread(s.side)
	// The size of a feed is known only if it has been left for later before.
	feeds := portionOf(unread, s.sizes)
	if len(feeds) == 0 {
		return nil
	}
	snap, err := s.fetch(ctx, feeds, s.floor, false)
	if err != nil {
		return err
	}
	sizes := map[string]int{}
	for _, f := range unread {
		sizes[f] = s.sizes[f]
	}
	for _, f := range feeds {
		sizes[f] = 0
	}
	for k, e := range snap.Entries {
		sizes[feedOf(k)] += len(e.Value)
	}
	feeds, s.sizes = portionOf(feeds, sizes), sizes
	if len(feeds) < len(unread) {
		kv.Signal(s.view.changed[s.side])
	}
	c := newChange()
	c.load(feeds, snap)
	return s.commit(ctx, c)
}

// portionOf returns the smallest feeds that together fit portionBytes, and at least one.
func portionOf(feeds []string, sizes map[string]int) []string {
	feeds = slices.SortedFunc(slices.Values(feeds), func(a, b string) int { return cmp.Compare(sizes[a], sizes[b]) })
	total := 0
	for i, f := range feeds {
		total += sizes[f]
		if total > portionBytes && i > 0 {
			return feeds[:i]
		}
	}
	return feeds
}
