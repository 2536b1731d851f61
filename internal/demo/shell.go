package demo

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

const shellHelp = `The cloud is up until you exit this shell. Each host and VM is a command that runs another inside it:

  h1 ovsagentd ports
  h1 ovsagentd explain blue-web
  h2 ovsagentd get ports
  h1 ovs-ofctl -O OpenFlow14 dump-flows br-int
  blue-client ping -c 3 10.0.0.11
  outside ping -c 3 203.0.113.20

Hosts: %s. VMs: %s. On its own, ovsagentd runs on h1.

`

// Shell runs an interactive shell beside the cloud that Run built, and returns when the user leaves it.
func (d *Demo) Shell(stdin io.Reader, stdout, stderr io.Writer) error {
	bin := filepath.Dir(d.cloud.Binary)
	var errs []error
	launcher := func(n *lab.Namespace, env ...string) {
		script := fmt.Sprintf("#!/bin/sh\nexec nsenter --net=/run/netns/%s -- env %s \"${@:-sh}\"\n", n.Netns, strings.Join(env, " "))
		errs = append(errs, os.WriteFile(filepath.Join(bin, n.Name), []byte(script), 0o700)) //nolint:gosec // It is a script.
	}
	for _, h := range d.hosts {
		launcher(h.Namespace, append(h.Env, "OVSAGENTD_CONFIG_FILE="+h.ConfigFiles[0], `PATH="`+bin+`:$PATH"`)...)
	}
	for _, vm := range d.vms {
		launcher(vm.Namespace)
	}
	// Outside a host, ovsagentd would look for the machine's own daemon.
	front := filepath.Join(bin, "shell")
	errs = append(errs, os.MkdirAll(front, 0o700),
		os.WriteFile(filepath.Join(front, "ovsagentd"), []byte("#!/bin/sh\nexec h1 ovsagentd \"$@\"\n"), 0o700)) //nolint:gosec // It is a script.
	if err := errors.Join(errs...); err != nil {
		return err
	}

	// The user's own start-up files could reset PATH.
	cmd := exec.Command("sh")
	if bash, err := exec.LookPath("bash"); err == nil {
		cmd = exec.Command(bash, "--norc")
	}
	cmd.Env = append(lab.Environ(), "PATH="+front+":"+bin+":"+os.Getenv("PATH"), "PS1=demo$ ", "HISTFILE=/dev/null", "ENV=")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	_, _ = fmt.Fprintf(stderr, shellHelp, strings.Join(hostNames(), ", "), strings.Join(slices.Sorted(maps.Keys(d.vms)), ", "))
	// The shell's status is that of the user's last command, which says nothing about the demo.
	if err := cmd.Run(); cmd.ProcessState == nil {
		return fmt.Errorf("start a shell: %w", err)
	}
	return nil
}
