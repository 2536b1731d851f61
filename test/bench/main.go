// Bench measures ovsagentd beside ovn-controller, neutron-openvswitch-agent and the switch alone, on the same work,
// in a lab's sandbox. Run it as `./task bench`, and see `./task bench -- -h`.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

func main() {
	o, err := parseOptions(os.Args[1:], os.Stderr)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return
	case err != nil:
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	status := 0
	if lab.Sandboxed() {
		if err = errors.Join(lab.Prepare(), raiseFileLimit()); err == nil {
			err = run(o, os.Stdout, os.Stderr)
		}
	} else if err = errors.Join(lab.Check(), o.findPrograms()); err == nil {
		status, err = lab.Sandbox()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		status = 1
	}
	os.Exit(status)
}

// raiseFileLimit lets the daemons open as many files as they may. The switch needs one for each port, and the
// processes that a Go program starts get the usual 1,024 unless it sets the limit itself.
func raiseFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Max, 65_536)
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

// bench is one run.
type bench struct {
	options
	results  *results
	progress io.Writer
	started  time.Time
	// version is that of the ovsagentd under test.
	version string
	// failed names the steps of this run that failed.
	failed []string
}

// run measures what o selects, and prints the table of all results so far. A missed target is not an error.
func run(o options, out, progress io.Writer) error {
	if err := os.MkdirAll(o.out, 0o755); err != nil {
		return err
	}
	b := &bench{options: o, progress: progress, started: time.Now()}
	var err error
	if b.results, err = loadResults(filepath.Join(o.out, resultsFile)); err != nil {
		return err
	}
	if len(o.sections) > 0 {
		if b.version, err = agentVersion(o.binary); err != nil {
			return err
		}
		if err := b.results.adopt(describeMachine()); err != nil {
			return err
		}
		b.measure()
	}
	if err := b.results.save(o.out); err != nil {
		return err
	}
	fmt.Fprint(out, b.results.markdown())
	b.say("wrote %s, %s and %s to %s", resultsFile, tableFile, chartFile, o.out)
	if len(b.failed) > 0 {
		return fmt.Errorf("these steps failed: %q; %s has their logs", b.failed, filepath.Join(o.out, logFile))
	}
	return nil
}

func (b *bench) measure() {
	root := &step{bench: b}
	subjects := b.among(ovsagentd, ovn)
	for _, part := range []struct {
		name     string
		wanted   bool
		subjects []subject
		measure  func(*step, subject)
	}{
		{"ladder", b.wants(plugSection, frameSection, memorySection), subjects, climb},
		{"burst", b.wants(burstSection), subjects, bursts},
		{"attach", b.wants(attachSection), subjects, attaches},
		{"flows", b.wants(firewallSection), b.among(ovsagentd), flowCount},
		{"firewall", b.wants(firewallSection), b.among(ovsagentd), firewallChanges},
		{"neighbour", b.wants(neighbourSection), b.among(ovsagentd), besideNeighbour},
		{"writers", b.wants(writersSection), b.among(ovsagentd), writers},
		{"guard", b.wants(guardSection), b.among(ovsagentd), guardedFlood},
		{"taps", b.wants(guardSection), b.among(ovsagentd), throughTaps},
		{"arp", b.wants(arpSection), subjects, arpRequests},
		{"routing changes", b.wants(routingSection), subjects, routingChanges},
		{"routing flows", b.wants(routingSection), subjects, routerFlowCounts},
	} {
		for _, s := range part.subjects {
			if part.wanted {
				root.run(part.name+" "+string(s), func(t *step) { part.measure(t, s) })
			}
		}
	}
	if b.wants(throughputSection) {
		root.run("throughput", throughput)
	}
	if b.wants(routingSection) {
		root.run("routing throughput", routingThroughput)
	}
	if b.needsNeutron() {
		root.run("neutron", underNeutron)
	}
}

// among returns those of the candidates that are to be measured, in the order given.
func (o options) among(candidates ...subject) []subject {
	return slices.DeleteFunc(candidates, func(s subject) bool { return !slices.Contains(o.subjects, s) })
}

func (b *bench) say(format string, args ...any) {
	elapsed := int(time.Since(b.started).Seconds())
	fmt.Fprintf(b.progress, "[%2d:%02d] %s\n", elapsed/60, elapsed%60, fmt.Sprintf(format, args...))
}
