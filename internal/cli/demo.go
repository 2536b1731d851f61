package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/demo"
	"github.com/ovsagentd/ovsagentd/internal/lab"
)

func (a *app) demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try ovsagentd on a throw-away cloud of two hosts",
		Long: "Demo starts two hosts, each with a real Open vSwitch and an agent, and a NATS server. It plugs VMs, sends packets,\n" +
			"and times the plug. It all runs in private namespaces: it needs no root, does not touch this machine's own\n" +
			"switch or configuration, and leaves nothing behind. Open vSwitch must be installed but need not be running.",
		Args: cobra.NoArgs,
	}
	shell := cmd.Flags().Bool("shell", false, "keep the cloud up afterwards, and open a shell to explore it")
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !lab.Sandboxed() {
			return enterSandbox()
		}
		// An interrupted demo is abandoned, not unwound: this is process 1, so its exit removes everything at once.
		done := make(chan error, 1)
		go func() { done <- a.runDemo(context.WithoutCancel(cmd.Context()), out, *shell) }()
		select {
		case err := <-done:
			return err
		case <-cmd.Context().Done():
			return errors.New("interrupted; nothing is left behind")
		}
	}
	return cmd
}

// enterSandbox runs this command again in a sandbox.
func enterSandbox() error {
	if err := lab.Check(); err != nil {
		return err
	}
	switch status, err := lab.Sandbox(); {
	case err != nil:
		return err
	case status == exitFailure:
		return errReported
	case status != exitOK:
		return fmt.Errorf("the demo ended with status %d", status)
	}
	return nil
}

func (a *app) runDemo(ctx context.Context, out *output, shell bool) error {
	if err := lab.Prepare(); err != nil {
		return err
	}
	progress := a.stdout
	if out.isJSON() {
		progress = io.Discard
	}
	d, err := demo.New(progress)
	if err != nil {
		return err
	}
	report, err := d.Run(ctx)
	if err == nil && out.isJSON() {
		err = a.printJSON(report)
	}
	if err == nil && shell {
		err = d.Shell(a.stdin, a.stdout, a.stderr)
	}
	if err := errors.Join(err, d.Close()); err != nil {
		return err
	}
	farewell := "Cleaned up. To explore this cloud yourself, add --shell."
	if shell {
		farewell = "Cleaned up."
	}
	_, err = fmt.Fprintln(progress, farewell)
	return err
}
