package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netns"

	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
)

// Namespace is a network namespace of a Lab.
type Namespace struct {
	Name string
	// Netns is the name that `ip netns` knows it by.
	Netns string
	// Env is added to the environment of its commands.
	Env []string

	lab    *Lab
	handle netns.NsHandle
}

// AddNamespace makes a namespace that has only loopback.
func (l *Lab) AddNamespace(name string) (*Namespace, error) {
	n := &Namespace{Name: name, Netns: l.prefix + name, lab: l}
	err := netif.Visit(func() (err error) {
		if n.handle, err = netns.NewNamed(n.Netns); err != nil {
			return err
		}
		l.onClose(func() error { return errors.Join(n.handle.Close(), netns.DeleteNamed(n.Netns)) })
		return setUp("lo")
	})
	if err != nil {
		return nil, fmt.Errorf("add namespace %s: %w", name, err)
	}
	return n, nil
}

// Do runs fn inside the namespace. Sockets that fn opens stay there, but goroutines that it starts do not.
func (n *Namespace) Do(fn func() error) error {
	if err := netif.In(n.handle, fn); err != nil {
		return fmt.Errorf("%s: %w", n.Name, err)
	}
	return nil
}

// Command prepares a program to run inside the namespace.
func (n *Namespace) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--net=/run/netns/" + n.Netns, "--", program}, args...)...)
	cmd.Env = append(Environ(), n.Env...)
	return cmd
}

// Environ returns this process's environment without the settings of an agent, which could point outside the sandbox.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "OVSAGENTD_") || strings.HasPrefix(entry, "OS_") || strings.HasPrefix(entry, "NOTIFY_SOCKET=")
	})
}

// Exec runs a program inside the namespace and returns its standard output, trimmed. An error has its standard error.
func (n *Namespace) Exec(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := n.Command(ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %s %s: %w: %s", n.Name, program, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), err
}

// Process is a program that runs until it is stopped or its lab closes.
type Process struct {
	// LogFile has its standard output and error, after those of earlier runs of the program in its namespace.
	LogFile string

	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Start runs a program in the background.
func (n *Namespace) Start(program string, args ...string) (*Process, error) {
	p := &Process{
		LogFile: filepath.Join(n.lab.Dir, n.Name+"."+filepath.Base(program)+".log"),
		cmd:     n.Command(context.Background(), program, args...),
		done:    make(chan struct{}),
	}
	log, err := os.OpenFile(p.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	// A session of its own keeps the terminal's Ctrl-C away from it.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("%s: start %s: %w", n.Name, program, err)
	}
	go func() {
		p.err = p.cmd.Wait()
		close(p.done)
	}()
	n.lab.onClose(func() error { p.Kill(); return nil })
	return p, nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal sends s. SIGSTOP and SIGCONT imitate a stall.
func (p *Process) Signal(s os.Signal) error { return p.cmd.Process.Signal(s) }

// Wait returns nil if the process ends with status 0. It kills one that is still running after Patience.
func (p *Process) Wait() error {
	select {
	case <-p.done:
		return p.err
	case <-time.After(Patience):
		p.Kill()
		return fmt.Errorf("still running after %v", Patience)
	}
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() error {
	_ = p.Signal(syscall.SIGTERM) // It fails only if the process has ended, and Wait says how.
	return p.Wait()
}

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// Log returns the contents of LogFile.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.LogFile)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Await waits until ready returns nil, and gives up at once, quoting the log, if the process ends.
func (p *Process) Await(ready func() error) error {
	ended := false
	err := Until(Patience, func() error {
		if ended = !p.Running(); ended {
			return nil
		}
		return ready()
	})
	if ended {
		err = fmt.Errorf("it ended (%s)", p.cmd.ProcessState)
	}
	if err != nil {
		return fmt.Errorf("%w; %s ends:\n%s", err, filepath.Base(p.LogFile), Tail(p.Log(), 20))
	}
	return nil
}

// Tail returns the last lines of text.
func Tail(text string, lines int) string {
	all := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
