package daemon

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/admin"
)

func TestWatchdogIsFedOnlyWhileTheLoopAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stalled atomic.Bool
		messages, synced := make(chan string, 1000), make(chan struct{})
		n := notifier{
			synced: synced, watchdog: 6 * time.Second, send: func(m string) { messages <- m },
			status: func(ctx context.Context) (admin.Status, error) {
				if stalled.Load() {
					<-ctx.Done()
				}
				return admin.Status{Health: admin.Stale, Reason: "the broker said\nMAINPID=1"}, ctx.Err()
			},
		}
		after := func(d time.Duration) (heard string) {
			time.Sleep(d)
			for synctest.Wait(); len(messages) > 0; {
				heard += <-messages + "\n"
			}
			return heard
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go n.run(ctx)

		if heard := after(time.Minute); strings.Contains(heard, "READY") || strings.Contains(heard, "\nMAINPID") ||
			strings.Count(heard, "EXTEND_TIMEOUT_USEC=") < 2 {
			t.Errorf("while starting:\n%s", heard)
		}
		close(synced)
		if heard := after(n.watchdog); strings.Count(heard, "READY=1") != 1 || strings.Count(heard, "WATCHDOG=1") < 3 {
			t.Errorf("once synced:\n%s", heard)
		}
		stalled.Store(true)
		if heard := after(time.Hour); heard != "" {
			t.Errorf("while stalled:\n%s", heard)
		}
		stop()
		if heard := after(0); !strings.HasPrefix(heard, "STOPPING=1") {
			t.Errorf("on stopping:\n%s", heard)
		}
	})
}

func TestReadyWaitsBrieflyForAConnectedControlPlane(t *testing.T) {
	for name, c := range map[string]struct {
		connected        bool
		freshAt, readyAt time.Duration
	}{
		"fresh already":  {connected: true},
		"fresh soon":     {connected: true, freshAt: 5 * freshInterval, readyAt: 5 * freshInterval},
		"it stays stale": {connected: true, freshAt: time.Hour, readyAt: freshGrace},
		"it is away":     {freshAt: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, synced, ready := time.Now(), make(chan struct{}), make(chan time.Duration, 1)
				close(synced)
				go notifier{
					synced: synced,
					send: func(m string) {
						if strings.Contains(m, "READY=1") {
							ready <- time.Since(start)
						}
					},
					status: func(context.Context) (admin.Status, error) {
						return admin.Status{ControlPlane: admin.ControlPlane{Connected: c.connected, Fresh: time.Since(start) >= c.freshAt}}, nil
					},
				}.run(t.Context())
				if at := <-ready; at != c.readyAt {
					t.Errorf("ready after %s, want %s", at, c.readyAt)
				}
			})
		})
	}
}
