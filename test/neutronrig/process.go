package neutronrig

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

const (
	sigStop     = syscall.SIGSTOP
	sigContinue = syscall.SIGCONT
)

// signalGroup reaches a process and its workers. The lab makes each process the leader of a group of its own.
func signalGroup(p *lab.Process, s syscall.Signal) error {
	if !p.Running() {
		return os.ErrProcessDone
	}
	return syscall.Kill(-p.PID(), s)
}

func killGroup(p *lab.Process) {
	_ = signalGroup(p, syscall.SIGKILL) // It fails only if the process has ended.
	p.Kill()
}

// await waits until ready returns nil, and gives up at once, quoting the log, if the process ends.
func await(t testing.TB, p *lab.Process, ready func() error) {
	t.Helper()
	for deadline := time.Now().Add(startPatience); ; time.Sleep(200 * time.Millisecond) {
		err := ready()
		if err == nil {
			return
		}
		if !p.Running() || time.Now().After(deadline) {
			t.Fatalf("%v; %s ends:\n%s", err, p.LogFile, lab.Tail(p.Log(), 30))
		}
	}
}

func dial(network, address string) error {
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(context.Background(), network, address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func writeFile(t testing.TB, path, text string) {
	t.Helper()
	labtest.Must(t, os.WriteFile(path, []byte(text), 0o600))
}

func writeScript(t testing.TB, path, commands string) {
	t.Helper()
	// A fork in another goroutine would inherit the open file, and make running it fail with ETXTBSY.
	syscall.ForkLock.RLock()
	err := os.WriteFile(path, []byte("#!/bin/sh\nset -e\n"+commands+"\n"), 0o700) //nolint:gosec // It has to be run.
	syscall.ForkLock.RUnlock()
	labtest.Must(t, err)
}

// writeINI writes settings of the form "section.name=value", or "name=value" for DEFAULT. Later ones win.
func writeINI(t testing.TB, path string, settings []string) {
	t.Helper()
	var text strings.Builder
	current := ""
	for _, setting := range settings {
		key, value, ok := strings.Cut(setting, "=")
		if !ok {
			t.Fatalf("setting %q is not of the form section.name=value", setting)
		}
		section, name, ok := strings.Cut(key, ".")
		if !ok {
			section, name = "DEFAULT", key
		}
		if section != current {
			current = section
			fmt.Fprintf(&text, "[%s]\n", section)
		}
		fmt.Fprintf(&text, "%s = %s\n", name, value)
	}
	writeFile(t, path, text.String())
}
