package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"
)

// step is a piece of the run that can fail alone. It has as much of testing.TB as the lab's harnesses use, and like
// a test it belongs to one goroutine.
type step struct {
	testing.TB
	*bench
	name     string
	cleanups []func()
	// problem is why the step itself ended early. A failure within it only sets broken.
	problem string
	broken  bool
}

// run runs fn as a step within t, saves the results so far, and reports whether all went well.
func (t *step) run(name string, fn func(*step)) bool {
	child := &step{bench: t.bench, name: strings.TrimPrefix(t.name+" / "+name, " / ")}
	t.say("%s", child.name)
	delete(t.results.Problems, child.name)
	child.isolate(func() { fn(child) })
	for _, cleanup := range slices.Backward(child.cleanups) {
		child.isolate(cleanup)
	}
	if child.problem != "" {
		t.results.Problems[child.name], _, _ = strings.Cut(child.problem, "\n")
	}
	if err := t.results.save(t.out); err != nil {
		t.say("cannot save the results: %v", err)
	}
	t.broken = t.broken || child.broken
	return child.problem == "" && !child.broken
}

// isolate runs fn to its end, its call of Fatal or Skip, or its panic.
func (t *step) isolate(fn func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			if cause := recover(); cause != nil {
				t.Errorf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		fn()
	}()
	<-done
}

func (t *step) Helper()                  {}
func (t *step) Name() string             { return t.name }
func (t *step) Context() context.Context { return context.Background() }
func (t *step) Cleanup(fn func())        { t.cleanups = append(t.cleanups, fn) }
func (t *step) Failed() bool             { return t.broken }
func (t *step) Fatal(args ...any)        { t.Fatalf("%s", fmt.Sprint(args...)) }

func (t *step) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}

func (t *step) Errorf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	t.say("%s FAILED: %s", t.name, text)
	t.Logf("%s", text)
	if t.broken = true; t.problem == "" {
		t.problem = "failed: " + text
		t.failed = append(t.failed, t.name)
	}
}

func (t *step) Skip(args ...any) {
	t.problem = "skipped: " + fmt.Sprint(args...)
	t.say("%s %s", t.name, t.problem)
	runtime.Goexit()
}

func (t *step) Logf(format string, args ...any) {
	file, err := os.OpenFile(filepath.Join(t.out, logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		t.say("cannot keep a log: %v", err)
		return
	}
	defer file.Close()
	fmt.Fprintf(file, "%s %s: %s\n", time.Now().Format(time.DateTime), t.name, fmt.Sprintf(format, args...))
}

// record stores samples in the measure's unit, in place of any earlier ones.
func (t *step) record(m measureID, ports int, s subject, samples ...float64) {
	if len(samples) == 0 {
		return
	}
	all := newSeries(m, ports, s, samples)
	if s == ovsagentd || s == unguarded {
		all.Version, all.Profiled = t.version, t.profileDir != ""
	}
	t.results.put(all)
	t.say("    %s, %s: %s", m.describe().heading(ports), s.title(), all)
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
