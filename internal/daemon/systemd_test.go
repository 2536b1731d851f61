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
