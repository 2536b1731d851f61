package kv

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// watchPulse is how often the server shows an idle Watch that it is still there.
const watchPulse = 2 * time.Second

// Watch tells a reader when to read some keys again. It costs nothing until Await is first called.
type Watch struct {
	bucket   Bucket
	filters  []string
	consumer *Consumer
	pauses   *backoff.ExponentialBackOff
}

// Watch returns a Watch of the keys that match filters. The caller closes it.
func (b Bucket) Watch(filters []string) *Watch {
	return &Watch{bucket: b, filters: filters, pauses: Doubling(10*time.Millisecond, time.Second, 0.5)}
}

// Await returns nil when a key that matters has changed since Await last returned, or may have: at the first call, and
// after any trouble with the server. It fails only when ctx ends.
func (w *Watch) Await(ctx context.Context, matters func(key string) bool) error {
	if w.consumer == nil {
		return w.start(ctx)
	}
	for changed := false; !changed || len(w.consumer.Msgs) > 0; {
		select {
		case msg := <-w.consumer.Msgs:
			e, err := w.consumer.Receive(msg)
			if err != nil {
				return w.start(ctx)
			}
			w.pauses.Reset()
			changed = changed || e.Key != "" && matters(e.Key)
		case <-time.After(2 * watchPulse):
			return w.start(ctx)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// start makes a new consumer. If the bucket is missing or away it pauses instead, and the next Await tries again.
func (w *Watch) start(ctx context.Context) error {
	w.Close()
	info, err := w.bucket.Info(ctx, "", 0)
	if err == nil {
		w.consumer, err = w.bucket.Consume(ctx, w.filters, info.State.LastSeq, watchPulse)
	}
	if err != nil {
		return Sleep(ctx, w.pauses.NextBackOff())
	}
	return nil
}

// Close ends the watch.
func (w *Watch) Close() {
	if w.consumer != nil {
		w.consumer.Close()
		w.consumer = nil
	}
}
