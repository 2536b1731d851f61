package cloudtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// Host is a host with an agent. It has every method of lab.Host, which return errors.
type Host struct {
	*cloud.Host

	cloud *Cloud
	// wanted says that the agent should be running.
	wanted bool
}

// Configure adds YAML that overrides the configuration from the agent's next start on.
func (h *Host) Configure(yaml string) {
	h.cloud.t.Helper()
	labtest.Must(h.cloud.t, h.Host.Configure(yaml))
}

// LaunchAgent starts `ovsagentd run` with any further arguments, and returns at once.
func (h *Host) LaunchAgent(args ...string) {
	h.cloud.t.Helper()
	labtest.Must(h.cloud.t, h.Launch(args...))
	h.wanted = true
}

// StartAgent is LaunchAgent, and then WaitReady if NATS is running.
func (h *Host) StartAgent(args ...string) {
	h.cloud.t.Helper()
	h.LaunchAgent(args...)
	if h.cloud.cloud.NATSRunning() {
		h.WaitReady()
	}
}

// WaitReady waits until the present agent has told NATS that its switch is in sync.
func (h *Host) WaitReady() {
	h.cloud.t.Helper()
	labtest.Must(h.cloud.t, h.AwaitReady(h.cloud.t.Context()))
}

// StopAgent sends SIGTERM and requires a clean exit.
func (h *Host) StopAgent() {
	h.cloud.t.Helper()
	labtest.Must(h.cloud.t, h.stop())
}

func (h *Host) stop() error {
	h.wanted = false
	if !h.Agent.Running() {
		return errors.Join(fmt.Errorf("the agent of %s ended by itself", h.Name), h.Agent.Wait())
	}
	_ = h.Agent.Signal(syscall.SIGCONT) // The test may have stalled it.
	err := h.Agent.Stop()
	// An agent that was only just launched has no signal handler yet.
	if exit, ok := errors.AsType[*exec.ExitError](err); err == nil || ok && exit.Sys() == syscall.WaitStatus(syscall.SIGTERM) {
		return nil
	}
	return fmt.Errorf("the agent of %s, on SIGTERM: %w", h.Name, err)
}

// KillAgent sends SIGKILL.
func (h *Host) KillAgent() {
	h.wanted = false
	h.Agent.Kill()
}

// WaitLog waits until the log of this host's agents, past and present, contains text.
func (h *Host) WaitLog(text string) {
	h.cloud.t.Helper()
	labtest.Must(h.cloud.t, h.Agent.Await(func() error {
		if !strings.Contains(h.Agent.Log(), text) {
			return fmt.Errorf("the agent of %s has not logged %q", h.Name, text)
		}
		return nil
	}))
}

func (h *Host) finish() {
	if h.Agent == nil {
		return
	}
	if h.wanted {
		if err := h.stop(); err != nil {
			h.cloud.t.Error(err)
		}
	}
	h.checkForCrash("the agent", h.Agent.Log())
}

func (h *Host) checkForCrash(who, log string) {
	crash := regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)
	if at := crash.FindStringIndex(log); at != nil {
		h.cloud.t.Errorf("%s on %s:\n%.8000s", who, h.Name, log[at[0]:])
	}
}

// Result is the outcome of a command.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Try runs an ovsagentd command on the host, with its configuration, whatever its exit status. It also serves to
// start an agent that should refuse to run.
func (h *Host) Try(args ...string) Result {
	h.cloud.t.Helper()
	return h.TryWithInput("", args...)
}

// TryWithInput is Try with standard input.
func (h *Host) TryWithInput(stdin string, args ...string) Result {
	t := h.cloud.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*lab.Patience)
	defer cancel()
	cmd := h.Command(ctx, h.Binary, h.Args(args...)...)
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("ovsagentd %s on %s: %v\n%s", strings.Join(args, " "), h.Name, errors.Join(err, ctx.Err()), &stderr)
	}
	h.checkForCrash("ovsagentd "+strings.Join(args, " "), stderr.String())
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}

// CLI runs an ovsagentd command that must succeed, and returns its standard output.
func (h *Host) CLI(args ...string) string {
	h.cloud.t.Helper()
	r := h.Try(args...)
	if r.Status != 0 {
		h.cloud.t.Fatalf("ovsagentd %s on %s: exit status %d\n%s%s", strings.Join(args, " "), h.Name, r.Status, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// JSON runs an ovsagentd command with -o json, and decodes what it prints.
func JSON[T any](h *Host, args ...string) (value T) {
	h.cloud.t.Helper()
	labtest.Must(h.cloud.t, json.Unmarshal([]byte(h.CLI(append(args, "-o", "json")...)), &value))
	return value
}

// WaitHealth waits until `ovsagentd status` gives that health.
func (h *Host) WaitHealth(want string) {
	h.cloud.t.Helper()
	labtest.Eventually(h.cloud.t, func() error {
		var status struct {
			Health string `json:"health"`
		}
		if r := h.Try("status", "-o", "json"); json.Unmarshal([]byte(r.Stdout), &status) != nil || status.Health != want {
			return fmt.Errorf("want health %s on %s, and status says %+v", want, h.Name, r)
		}
		return nil
	})
}

// Apply stores resources with the host's own `ovsagentd apply` and any further flags, such as --wait.
func (h *Host) Apply(yaml string, flags ...string) string {
	h.cloud.t.Helper()
	r := h.TryWithInput(yaml, append([]string{"apply", "-f", "-"}, flags...)...)
	if r.Status != 0 {
		h.cloud.t.Fatalf("ovsagentd apply on %s: exit status %d\n%s%s", h.Name, r.Status, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// Installed reports whether the VM's Interface on this host has external_ids:ovsagentd-installed=true.
func (h *Host) Installed(vm *lab.VM) bool {
	h.cloud.t.Helper()
	out, err := h.Vsctl("--if-exists", "get", "Interface", vm.Device, "external_ids:ovsagentd-installed")
	labtest.Must(h.cloud.t, err)
	return strings.Trim(out, `"`) == "true"
}

// WaitInstalled waits until Installed is as wanted. It needs no control plane, and works for a deleted port.
func (h *Host) WaitInstalled(vm *lab.VM, want bool) {
	h.cloud.t.Helper()
	labtest.Eventually(h.cloud.t, func() error {
		if h.Installed(vm) != want {
			return fmt.Errorf("%s on %s: ovsagentd-installed is not %t", vm.Name, h.Name, want)
		}
		return nil
	})
}

// StartPool starts `ovsagentd pool` with any further arguments, and waits until it is full. When the test ends, a pool
// that has crashed or will not stop cleanly fails it.
func (h *Host) StartPool(args ...string) *lab.Process {
	t := h.cloud.t
	t.Helper()
	p := labtest.Get(h.Host.StartPool(args...))(t)
	t.Cleanup(func() {
		if p.Running() {
			if err := p.Stop(); err != nil {
				t.Errorf("the pool of %s, on SIGTERM: %v", h.Name, err)
			}
		}
		h.checkForCrash("the pool", p.Log())
	})
	return p
}
