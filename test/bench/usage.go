package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

// processes is a set of process ids.
type processes []int

// everyProcess returns those of the sandbox, but for this one.
func everyProcess() processes {
	entries, _ := os.ReadDir("/proc")
	var all processes
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != os.Getpid() {
			all = append(all, pid)
		}
	}
	return all
}

// family returns a process and its helpers, which share the session that the lab gave it.
func family(p *lab.Process) processes {
	return slices.DeleteFunc(everyProcess(), func(pid int) bool {
		session, err := unix.Getsid(pid)
		return err != nil || session != p.PID()
	})
}

// named returns the sandbox's processes whose name starts with prefix.
func named(prefix string) processes {
	return slices.DeleteFunc(everyProcess(), func(pid int) bool {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)) // One that has ended has no name.
		return !strings.HasPrefix(string(name), prefix)
	})
}

// cpuDuring returns the CPU time that the processes use while fn runs, by the scheduler's own clock.
func (ps processes) cpuDuring(fn func()) time.Duration {
	read := func(pid int) time.Duration {
		const schedulerClock = 2 // As in clock_getcpuclockid(3).
		var now unix.Timespec
		_ = unix.ClockGettime(int32(^pid<<3|schedulerClock), &now) // A process that has ended counts for nothing.
		return time.Duration(now.Nano())
	}
	before := make([]time.Duration, len(ps))
	for i, pid := range ps {
		before[i] = read(pid)
	}
	fn()
	var used time.Duration
	for i, pid := range ps {
		used += max(0, read(pid)-before[i])
	}
	return used
}

// load returns the share of one core that the processes use over the next window, in percent.
func (ps processes) load(window time.Duration) float64 {
	return 100 * float64(ps.cpuDuring(func() { time.Sleep(window) })) / float64(window)
}

// megabytes sums a field of a file in /proc/PID.
func (ps processes) megabytes(file, field string) float64 {
	total := 0.0
	for _, pid := range ps {
		total += procBytes(fmt.Sprintf("/proc/%d/%s", pid, file), field)
	}
	return total / 1e6
}

// awaitIdle waits for a window in which the sandbox's daemons together use less than a tenth of a core.
func awaitIdle(t *step, window, limit time.Duration) {
	all := everyProcess()
	for deadline := time.Now().Add(limit); all.load(window) >= 10; {
		if time.Now().After(deadline) {
			t.say("    the daemons are still busy after %v; going on", limit)
			return
		}
	}
}
