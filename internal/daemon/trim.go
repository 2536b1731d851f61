package daemon

import (
	"context"
	"os"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"time"
)

const (
	// gcPercent lets the heap grow by half between collections, where Go's default lets it double.
	gcPercent = 50
	// trimDelay outlasts the work that the agent defers after a change.
	trimDelay = 2 * time.Second
	// trimAfter is how many bytes must have been allocated for a trim to be worth its collection.
	trimAfter = 8 << 20
)

// trimmer gives the memory that a burst of work took back to the system. Go by itself keeps it for the next burst,
// which on a hypervisor may be weeks away.
type trimmer struct{ quiet *time.Timer }

func newTrimmer() trimmer {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	return trimmer{time.NewTimer(trimDelay)}
}

// busy puts off the next trim.
func (t trimmer) busy() { t.quiet.Reset(trimDelay) }

func (t trimmer) run(ctx context.Context) {
	allocated := []runtimemetrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for trimmedAt := uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-t.quiet.C:
		}
		runtimemetrics.Read(allocated)
		if allocated[0].Value.Uint64()-trimmedAt >= trimAfter {
			trimmedAt = allocated[0].Value.Uint64()
			debug.FreeOSMemory()
		}
	}
}
