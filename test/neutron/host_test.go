//go:build neutron

package neutron_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// slowStart bounds the first pass of one of Neutron's agents, which takes minutes on a busy machine.
const slowStart = 5 * lab.Patience

// host is a rig's host whose L2 agent can be exchanged.
type host struct {
	*neutronrig.Host
	cloud *cloud
	// owner is the test that the host and its agents end with.
	owner *testing.T
	agent *lab.Process
	// python says that agent is Neutron's. Its part of the log begins at logStart.
	python   bool
	logStart int
}

func (c *cloud) addHost(t *testing.T, settings ...string) *host {
	t.Helper()
	h := &host{Host: c.AddHost(t, settings...), cloud: c, owner: t}
	t.Cleanup(func() {
		log, _ := os.ReadFile(h.logFile(c.binary)) // A host on which ovsagentd never ran has none.
		if at := regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`).FindIndex(log); at != nil {
			t.Errorf("ovsagentd on %s:\n%.8000s", h.Name, log[at[0]:])
		}
	})
	return h
}

func (h *host) logFile(program string) string {
	return filepath.Join(h.cloud.Lab.Dir, h.Name+"."+filepath.Base(program)+".log")
}

// launch starts an L2 agent, and does not wait for it.
func (h *host) launch(t *testing.T, program string) {
	t.Helper()
	earlier, _ := os.ReadFile(h.logFile(program)) // There is none before the first run.
	h.python, h.logStart = program == neutronrig.PythonAgent, len(earlier)
	h.agent = h.LaunchAgent(h.owner, program)
}

// stop ends the L2 agent by SIGTERM, as a service manager would.
func (h *host) stop(t *testing.T) {
	t.Helper()
	if err := h.agent.Stop(); err != nil && !h.python {
		t.Fatalf("ovsagentd on %s, on SIGTERM: %v", h.Name, err)
	}
}

// waitLog waits until the present agent has logged text.
func (h *host) waitLog(t *testing.T, text string) {
	t.Helper()
	for deadline := time.Now().Add(slowStart); ; time.Sleep(100 * time.Millisecond) {
		running, log := h.agent.Running(), h.agent.Log()[h.logStart:]
		if strings.Contains(log, text) {
			return
		}
		if !running || time.Now().After(deadline) {
			t.Fatalf("the agent of %s has not logged %q:\n%s", h.Name, text, lab.Tail(log, 20))
		}
	}
}

// waitInSync waits until the agent is registered, and has removed what another agent had left in force.
func (h *host) waitInSync(t *testing.T) {
	t.Helper()
	// ovsagentd enters its pipeline at priorities 999 and 1000, and Neutron's agent has flows in each of these tables.
	done, foreign := "the host is in sync", `table=(1|22|23|60),`
	if h.python {
		done, foreign = "iteration:0 completed", `priority=(999|1000)\b`
	}
	h.waitLog(t, done)
	isForeign := regexp.MustCompile(foreign).MatchString
	neutronrig.Eventually(t, func() error {
		flows := h.flows(t)
		if i := slices.IndexFunc(flows, isForeign); i >= 0 {
			return fmt.Errorf("%s still has the other agent's flow %s", h.Name, flows[i])
		}
		_, err := h.Agent(t, neutronrig.L2AgentType)
		return err
	})
}

// plug makes a port, binds it and plugs its VM, and does not wait for it.
func (h *host) plug(t *testing.T, p neutronrig.Port) *lab.VM {
	t.Helper()
	vm := h.Prepare(t, p)
	labtest.Must(t, vm.Plug())
	return vm
}

func (h *host) vsctl(t *testing.T, args ...string) string {
	t.Helper()
	return labtest.Get(h.Vsctl(args...))(t)
}

func agentBridges() []string { return []string{lab.IntegrationBridge, "br-tun", lab.ProviderBridge} }

// flows returns the flows of the agent's bridges, apart from the learned ones.
func (h *host) flows(t *testing.T) []string {
	t.Helper()
	var all []string
	for _, bridge := range agentBridges() {
		for _, flow := range labtest.Get(h.Flows(bridge))(t) {
			if !isLearned(flow) {
				all = append(all, bridge+" "+flow)
			}
		}
	}
	return all
}

func isLearned(flow string) bool {
	match, _, _ := strings.Cut(flow, "actions=")
	return strings.Contains(match, "_timeout=")
}

// watchWrites returns a function that fails the test if a flow or the switch's database has been written since.
func (h *host) watchWrites(t *testing.T) (wantNone func()) {
	t.Helper()
	database := func() []byte { return labtest.Get(os.ReadFile(filepath.Join(h.Dir, "conf.db")))(t) }
	flows, rows, since := h.flows(t), database(), time.Now()
	return func() {
		t.Helper()
		if now := database(); !bytes.Equal(now, rows) {
			t.Errorf("the database of %s was written:\n%.4000s", h.Name, bytes.TrimPrefix(now, rows))
		}
		if now := h.flows(t); !slices.Equal(now, flows) {
			t.Errorf("the flows of %s changed:\ngone: %q\nnew: %q", h.Name, without(flows, now), without(now, flows))
		}
		elapsed, duration := time.Since(since), regexp.MustCompile(`duration=([0-9.]+s)`)
		for _, bridge := range agentBridges() {
			for flow := range strings.Lines(labtest.Get(h.Ofctl("dump-flows", bridge))(t)) {
				m := duration.FindStringSubmatch(flow)
				if m != nil && !isLearned(flow) && labtest.Get(time.ParseDuration(m[1]))(t) < elapsed {
					t.Fatalf("a flow of %s on %s was written again: %s", bridge, h.Name, flow)
				}
			}
		}
	}
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(some, s) })
}

// command runs ovsagentd with the host's configuration, whatever its exit status.
func (h *host) command(t *testing.T, args ...string) cloudtest.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	cmd := h.Command(ctx, h.cloud.binary, append(h.ConfigArgs(), args...)...)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("ovsagentd %q on %s: %v\n%s", args, h.Name, errors.Join(err, ctx.Err()), &stderr)
	}
	return cloudtest.Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}

// wantCommand fails the test unless a command ends with this status and prints each of texts.
func (h *host) wantCommand(t *testing.T, args []string, status int, texts ...string) {
	t.Helper()
	r := h.command(t, args...)
	missing := slices.DeleteFunc(texts, func(text string) bool { return strings.Contains(r.Stdout+r.Stderr, text) })
	if r.Status != status || len(missing) > 0 {
		t.Errorf("ovsagentd %q on %s: status %d, want %d; missing %q:\n%s%s",
			args, h.Name, r.Status, status, missing, r.Stdout, r.Stderr)
	}
}

// describe logs the host's state now, before later subtests change it.
func (h *host) describe(t *testing.T) {
	t.Helper()
	t.Logf("--- log of %s\n%s", h.Name, lab.Tail(h.agent.Log(), 25))
	for _, bridge := range agentBridges() {
		flows, _ := h.Ofctl("--timeout=5", "--names", "dump-flows", bridge)
		unused := func(flow string) bool { return strings.Contains(flow, "n_packets=0,") }
		t.Logf("--- used flows of %s on %s\n%s", bridge, h.Name,
			strings.Join(slices.DeleteFunc(strings.Split(flows, "\n"), unused), "\n"))
	}
}
