package publisher

import (
	"context"
	"hash/crc32"
	"slices"
)

// locks keeps the jobs of one Publisher from racing each other for a key. Keys share the locks, whose number also keeps
// the Publisher below the 50 batches that a server lets a bucket have open.
type locks [47]chan struct{}

func newLocks() *locks {
	var l locks
	for i := range l {
		l[i] = make(chan struct{}, 1)
	}
	return &l
}

// take waits for the locks of all keys. It takes them in one order, so that two jobs cannot wait for each other.
func (l *locks) take(ctx context.Context, keys []string) (release func(), err error) {
	wanted := make([]int, len(keys))
	for i, k := range keys {
		wanted[i] = int(crc32.ChecksumIEEE([]byte(k))) % len(l)
	}
	slices.Sort(wanted)
	var held []int
	release = func() {
		for _, i := range held {
			<-l[i]
		}
	}
	for _, i := range slices.Compact(wanted) {
		select {
		case l[i] <- struct{}{}:
			held = append(held, i)
		case <-ctx.Done():
			release()
			return nil, context.Cause(ctx)
		}
	}
	return release, nil
}
