package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	sandboxVariable = "LAB_SANDBOX"
	// sbinPath holds the Open vSwitch daemons, and is not on an ordinary user's PATH.
	sbinPath = "/usr/local/sbin:/usr/sbin:/sbin"
)

// Sandboxed reports whether this process was started by Sandbox. Being process 1 shows that the variable was not
// merely inherited.
func Sandboxed() bool { return os.Getenv(sandboxVariable) == "1" && os.Getpid() == 1 }

// Check names the programs that a lab needs and this machine lacks, with the packages that have them.
func Check() error {
	var programs, packages []string
	for _, need := range []struct{ program, debian string }{
		{"ovs-vswitchd", "openvswitch-switch"},
		{"ovsdb-server", "openvswitch-switch"},
		{"ovsdb-tool", "openvswitch-switch"},
		{"ovs-vsctl", "openvswitch-switch"},
		{"ovs-ofctl", "openvswitch-switch"},
		{"nsenter", "util-linux"},
	} {
		if !installed(need.program) {
			programs = append(programs, need.program)
			packages = append(packages, need.debian)
		}
	}
	if len(programs) == 0 {
		return nil
	}
	return fmt.Errorf("%s not found; on Debian or Ubuntu run: sudo apt-get install %s",
		strings.Join(programs, ", "), strings.Join(slices.Compact(packages), " "))
}

func installed(program string) bool {
	if _, err := exec.LookPath(program); err == nil {
		return true
	}
	return slices.ContainsFunc(strings.Split(sbinPath, ":"), func(dir string) bool {
		_, err := exec.LookPath(dir + "/" + program)
		return err == nil
	})
}

// Sandbox runs this program again with the same arguments, as process 1 of new network, mount and PID namespaces
// (and a user namespace, unless it is root), and returns its exit status. The new process must call Prepare. When
// either process ends, however it ends, the kernel removes every daemon, device and file of the sandbox.
func Sandbox() (int, error) {
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: os.Args}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), sandboxVariable+"=1", "PATH="+os.Getenv("PATH")+":"+sbinPath)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}

	// The death signal follows the thread that forked, so that thread has to outlive the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGHUP)
	defer signal.Stop(signals)
	defer keepTerminal()()
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("create private namespaces: %w; %s", err, privilegeHint)
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for {
		select {
		case s := <-signals:
			_ = cmd.Process.Signal(s)
		case err := <-exited:
			if cmd.ProcessState == nil {
				return 0, fmt.Errorf("wait for the sandbox: %w", err)
			}
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}

// keepTerminal returns a function that puts this process back in the terminal's foreground, if it is there now. A
// shell in the sandbox takes the terminal and cannot give it back to a process group that it cannot see.
func keepTerminal() func() {
	group, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP)
	if err != nil || int(group) != unix.Getpgrp() {
		return func() {}
	}
	return func() {
		// Signalling an empty group fails. One with members, such as the user's own shell, keeps the terminal.
		if now, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP); err == nil && unix.Kill(-int(now), 0) != nil {
			signal.Ignore(unix.SIGTTOU)
			_ = unix.IoctlSetPointerInt(unix.Stdin, unix.TIOCSPGRP, int(group))
		}
	}
}

const privilegeHint = "run as root (in a container, a privileged one), or allow unprivileged user namespaces"

// Prepare furnishes the sandbox: an empty /run that also holds the temporary directory, its own /proc, and loopback.
func Prepare() error {
	if !Sandboxed() {
		return errNoSandbox
	}
	for _, m := range []struct {
		kind, target, options string
		flags                 uintptr
	}{
		{"", "/", "", unix.MS_REC | unix.MS_PRIVATE},
		{"tmpfs", "/run", "mode=755", 0},
		{"proc", "/proc", "", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC},
	} {
		if err := unix.Mount(m.kind, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount a private %s: %w; %s", m.target, err, privilegeHint)
		}
	}
	// This keeps pinned eBPF objects off the machine's own bpffs. Whoever may not mount one cannot load them either.
	_ = unix.Mount("bpf", "/sys/fs/bpf", "bpf", 0, "")

	for _, dir := range []string{"/run/tmp", "/run/netns", labsDir} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	// `ip netns add` would otherwise make this a mount point later, and bury the namespaces that are in it by then.
	if err := unix.Mount("tmpfs", "/run/netns", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mount a private /run/netns: %w", err)
	}
	return errors.Join(os.Chmod("/run/tmp", os.ModeSticky|0o777), os.Setenv("TMPDIR", "/run/tmp"), setUp("lo"))
}

var errNoSandbox = errors.New("a lab runs only in a sandbox: call labtest.Main from TestMain")

func setUp(dev string) error {
	link, err := netlink.LinkByName(dev)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("set %s up: %w", dev, err)
	}
	return nil
}
