package cli

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// logPatience is how long an entry waits for the log's destinations.
const logPatience = time.Second

// stallGuard keeps a destination that has stopped reading from stopping the daemon. Firewall records can fill a pipe at a
// tenant's will. Entries are written before their call returns, until one has waited too long. From then on they are
// skipped, until that one is through.
type stallGuard struct {
	out      zerolog.LevelWriter
	patience time.Duration
	// turn is full while an entry is being written.
	turn    chan struct{}
	stalled atomic.Bool
	skipped atomic.Uint64
}

func newStallGuard(out zerolog.LevelWriter, patience time.Duration) *stallGuard {
	return &stallGuard{out: out, patience: patience, turn: make(chan struct{}, 1)}
}

func (g *stallGuard) Write(entry []byte) (int, error) { return g.WriteLevel(zerolog.NoLevel, entry) }

// WriteLevel implements zerolog.LevelWriter.
func (g *stallGuard) WriteLevel(level zerolog.Level, entry []byte) (int, error) {
	if g.stalled.Load() && len(g.turn) > 0 {
		g.skipped.Add(1)
		return len(entry), nil
	}
	limit := time.NewTimer(g.patience)
	defer limit.Stop()
	select {
	case g.turn <- struct{}{}:
		g.stalled.Store(false)
	case <-limit.C:
		g.skipped.Add(1)
		return len(entry), nil
	}
	done, kept := make(chan error, 1), slices.Clone(entry)
	go func() {
		err := g.write(level, kept)
		<-g.turn
		done <- err
	}()
	select {
	case err := <-done:
		return len(entry), err
	case <-limit.C:
		g.stalled.Store(true)
		return len(entry), nil
	}
}

func (g *stallGuard) write(level zerolog.Level, entry []byte) error {
	if n := g.skipped.Swap(0); n > 0 {
		const notice = `{"level":"warn","entries":%d,"time":%q,"message":"left out log entries while the log took none"}` + "\n"
		_, _ = g.out.WriteLevel(zerolog.WarnLevel, fmt.Appendf(nil, notice, n, time.Now().Format(time.RFC3339Nano))) // The entry's own error tells.
	}
	_, err := g.out.WriteLevel(level, entry)
	return err
}
