package demo_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/demo"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

// command prepares the demo in an empty directory. Its standard error is in the builder.
func command(t *testing.T, args ...string) (*exec.Cmd, *strings.Builder) {
	t.Helper()
	labtest.Require(t)
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", append([]string{"demo"}, args...)...)
	cmd.Args[0], cmd.Dir = "ovsagentd", t.TempDir()
	stderr := new(strings.Builder)
	cmd.Stderr = stderr
	return cmd, stderr
}

func wantReport(t *testing.T, cmd *exec.Cmd, stderr *strings.Builder) {
	t.Helper()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, stderr)
	}
	var report demo.Report
	labtest.Must(t, json.Unmarshal(out, &report))
	var shown []string
	for _, check := range report.Checks {
		shown = append(shown, check.Name)
	}
	want := []string{"host", "bind", "dhcp", "ping", "tenant", "isolation", "firewall", "attach", "router", "floating-ip"}
	if diff := cmp.Diff(want, slices.Compact(shown)); diff != "" {
		t.Error(diff)
	}
	if l := report.Latency; l.Samples == 0 || l.Floor.MedianMS <= 0 || l.Installed.MedianMS <= 0 {
		t.Errorf("latency: %+v", l)
	}
}

func TestDemoWithoutRoot(t *testing.T) {
	cmd, stderr := command(t, "-o", "json")
	// In a sandbox that an ordinary user started there is only one user, and the demo has no real privilege as it is.
	if uids := labtest.Get(os.ReadFile("/proc/self/uid_map"))(t); strings.Fields(string(uids))[2] != "1" {
		const nobody = 65534
		cmd.Path, cmd.Dir = "/run/tmp/ovsagentd", "/"
		labtest.Must(t, os.WriteFile(cmd.Path, labtest.Get(os.ReadFile("/proc/self/exe"))(t), 0o755))
		t.Cleanup(func() { _ = os.Remove(cmd.Path) })
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	wantReport(t, cmd, stderr)
}

func TestShellReachesHostsAndVMs(t *testing.T) {
	cmd, stderr := command(t, "--shell")
	cmd.Env = append(os.Environ(), "OVSAGENTD_HOST=the-users-own-setting")
	cmd.Stdin = strings.NewReader("h1 ovsagentd wait port blue-web\nh2 ovs-vsctl list-br\nblue-client ping -c 1 10.0.0.11\n" +
		"outside ping -c 2 -i 0.2 203.0.113.20\novsagentd wait port red-web\nfalse\n")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s%s", err, out, stderr)
	}
	for _, want := range []string{
		"(the floor)", "port blue-web is up", "port red-web is up", "br-tun", "bytes from 10.0.0.11", "bytes from 203.0.113.20", "Cleaned up.",
	} {
		if !strings.Contains(string(out), want) {
			t.Errorf("no %q in:\n%s%s", want, out, stderr)
		}
	}
	labtest.Must(t, nothingLeft())
}

func TestInterruptedDemoLeavesNothing(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		cmd, stderr := command(t)
		lines := bufio.NewScanner(labtest.Get(cmd.StdoutPipe())(t))
		labtest.Must(t, cmd.Start())
		for lines.Scan() && !strings.HasPrefix(lines.Text(), "Plugging") {
			t.Log(lines.Text())
		}
		running := nothingLeft() != nil
		labtest.Must(t, cmd.Process.Signal(signal))
		if err := cmd.Wait(); err == nil || !running {
			t.Errorf("%s: the demo was not caught running: %v\n%s", signal, err, stderr)
		}
		labtest.Eventually(t, nothingLeft)
	}
}

// nothingLeft looks at the test's own sandbox, which plays the user's machine.
func nothingLeft() error {
	if files, _ := filepath.Glob("/run/[ln]*/*"); len(files) > 0 {
		return fmt.Errorf("files are left: %v", files)
	}
	processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range processes {
		// An orphan that has ended has no command line.
		if line, _ := os.ReadFile(path); len(line) > 0 && path != "/proc/1/cmdline" {
			return fmt.Errorf("%q is running", line)
		}
	}
	return nil
}
