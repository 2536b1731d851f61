package labtest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

// Pace is an interval between frames at which a starved userspace switch can queue what it cannot yet forward.
const Pace = 10 * time.Millisecond

// Repeat sends a frame at Pace, for five minutes at most. The function that it returns stops it and counts the frames.
func Repeat(t testing.TB, vm *lab.VM, frame lab.Frame) (stop func() int) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	var running sync.WaitGroup
	sent := 0
	running.Go(func() {
		for tick := time.Tick(Pace); ctx.Err() == nil; <-tick {
			if vm.Send(frame) == nil {
				sent++
			}
		}
	})
	stop = func() int {
		cancel()
		running.Wait()
		return sent
	}
	t.Cleanup(func() { stop() })
	return stop
}

// Shout is a broadcast that passes any port's filter, and carries text.
func Shout(vm *lab.VM, text string) lab.Frame {
	return append(lab.ARPRequest(vm.MAC, vm.IPv4(), vm.IPv4()), text...)
}

// Listen captures the frames that reach a VM and carry text.
func Listen(t testing.TB, vm *lab.VM, text string) *lab.Capture {
	t.Helper()
	return Get(vm.Capture(lab.Containing(text)))(t)
}

// WantSilence ends a capture, and fails the test with the message what if it has any frame.
func WantSilence(t testing.TB, what string, c *lab.Capture) {
	t.Helper()
	if frames := c.Stop(); len(frames) > 0 {
		t.Errorf("%s: %d frames, the first being %v", what, len(frames), frames[0])
	}
}
