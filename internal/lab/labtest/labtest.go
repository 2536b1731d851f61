// Package labtest runs tests in a sandbox and gives each a lab of its own.
//
//	func TestMain(m *testing.M) { labtest.Main(m) }
//
//	func TestPing(t *testing.T) {
//		l := labtest.New(t)
//		h := labtest.Host(t, l, lab.HostConfig{Name: "h1"})
//		labtest.Must(t, h.AddBridge("br-int"))
//		a, b := labtest.VM(t, h, "a", "10.0.0.1/24"), labtest.VM(t, h, "b", "10.0.0.2/24")
//		labtest.WantReach(t, a, lab.Ping(b), lab.TCP(b, 80))
//	}
package labtest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

// Silence is how long WantBlocked listens for an answer.
const Silence = 300 * time.Millisecond

// unavailableVariable carries from Main to Require the reason why there is no sandbox.
const unavailableVariable = "LAB_UNAVAILABLE"

// Main runs a package's tests in a sandbox, checks that they leave no goroutine behind, and exits. If there can be
// no sandbox the tests run without one, and those that need it skip, or fail when CI is true.
func Main(m *testing.M, leaks ...goleak.Option) {
	if lab.Sandboxed() {
		if err := lab.Prepare(); err != nil {
			_ = os.Setenv(unavailableVariable, err.Error())
		}
	} else if !fuzzing() {
		status, err := lab.Sandbox()
		if err == nil {
			os.Exit(status)
		}
		_ = os.Setenv(unavailableVariable, err.Error())
	}
	goleak.VerifyTestMain(m, leaks...)
}

// fuzzing reports whether this is a fuzz worker, which talks over descriptors that a sandbox would not get.
func fuzzing() bool { return len(os.Args) > 1 && os.Args[1] == "-test.fuzzworker" }

// Unavailable skips the test for want of a prerequisite, or fails it when CI is true.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Require ends the test, as Unavailable does, unless labs can run here.
func Require(t testing.TB) {
	t.Helper()
	if reason := os.Getenv(unavailableVariable); reason != "" {
		Unavailable(t, reason)
	}
	if err := lab.Check(); err != nil {
		Unavailable(t, err.Error())
	}
}

// New returns a lab that closes with the test. If the test fails, its logs and flows are printed.
func New(t testing.TB) *lab.Lab {
	t.Helper()
	Require(t)
	l, err := lab.New(lab.Options{})
	Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			describe(t, l)
		}
		if err := l.Close(); err != nil {
			t.Errorf("close the lab: %v", err)
		}
	})
	return l
}

func describe(t testing.TB, l *lab.Lab) {
	logs, _ := filepath.Glob(filepath.Join(l.Dir, "*.log"))
	for _, path := range logs {
		lines := 100
		if strings.Contains(path, ".ovs-vswitchd.") || strings.Contains(path, ".ovsdb-server.") {
			lines = 12
		}
		text, _ := os.ReadFile(path)
		t.Logf("--- end of %s\n%s", filepath.Base(path), lab.Tail(string(text), lines))
	}
	for _, h := range l.Hosts() {
		bridges, _ := h.Vsctl("--timeout=5", "list-br")
		for bridge := range strings.FieldsSeq(bridges) {
			if bridge == lab.UnderlayBridge {
				continue
			}
			flows, err := h.Ofctl("--timeout=5", "--names", "dump-flows", bridge)
			if err != nil {
				flows = err.Error()
			}
			t.Logf("--- flows of %s on %s\n%s", bridge, h.Name, lab.Tail(flows, 300))
		}
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Get turns a call's two results into one that ends the test on an error: labtest.Get(h.Vsctl("show"))(t).
func Get[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Must(t, err)
		return value
	}
}

// Eventually waits until try returns nil.
func Eventually(t testing.TB, try func() error) {
	t.Helper()
	Must(t, lab.Until(lab.Patience, try))
}

// Host adds a host.
func Host(t testing.TB, l *lab.Lab, c lab.HostConfig) *lab.Host {
	t.Helper()
	return Get(l.AddHost(c))(t)
}

// VM adds a VM with addresses such as "10.0.0.1/24", and plugs it into br-int with its name as the port's id.
func VM(t testing.TB, h *lab.Host, name string, addrs ...string) *lab.VM {
	t.Helper()
	vm := Get(h.AddVM(lab.VMConfig{Name: name, Addrs: lab.Prefixes(addrs...)}))(t)
	Must(t, vm.Plug())
	return vm
}

// WantReach ends the test unless each probe is answered. A probe keeps trying unless it says Once.
func WantReach(t testing.TB, from *lab.VM, probes ...lab.Probe) {
	t.Helper()
	Must(t, together(probes, func(p lab.Probe) error {
		_, err := from.Probe(p)
		return err
	}))
}

// WantBlocked ends the test unless each probe meets silence. A slow machine is silent too, so pair it with WantReach.
func WantBlocked(t testing.TB, from *lab.VM, probes ...lab.Probe) {
	t.Helper()
	Must(t, together(probes, func(p lab.Probe) error { return blocked(from, p) }))
}

// WaitBlocked is WantBlocked for a change that may not be in force yet.
func WaitBlocked(t testing.TB, from *lab.VM, probes ...lab.Probe) {
	t.Helper()
	Must(t, together(probes, func(p lab.Probe) error {
		return lab.Until(lab.Patience, func() error { return blocked(from, p) })
	}))
}

func blocked(from *lab.VM, p lab.Probe) error {
	switch _, err := from.Probe(p.Within(cmp.Or(p.Wait, Silence))); {
	case err == nil:
		return fmt.Errorf("%s from %s was answered, but should be blocked", p, from.Name)
	case !errors.Is(err, lab.ErrNoAnswer):
		return fmt.Errorf("wanted silence, but: %w", err)
	}
	return nil
}

func together(probes []lab.Probe, try func(lab.Probe) error) error {
	errs := make([]error, len(probes))
	var running sync.WaitGroup
	for i, p := range probes {
		running.Go(func() { errs[i] = try(p) })
	}
	running.Wait()
	return errors.Join(errs...)
}
