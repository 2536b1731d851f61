package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

type applyFlags struct {
	files    []string
	dryRun   bool
	takeover bool
	wait     bool
	timeout  time.Duration
	out      *output
}

func (a *app) applyCommand() *cobra.Command {
	var f applyFlags
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or replace the resources in a file",
		Long: "Apply creates the resources in FILE, or replaces those that exist. Other resources stay.\n" +
			"It checks all of them first, and stores nothing if one is wrong.",
		Example: "  ovsagentd apply -f examples/resources.yaml\n  ovsagentd apply -f networks.yaml -f ports.yaml --wait",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 0:
				return usageErrorf("give each file with -f, as in: ovsagentd apply -f %s", args[0])
			case len(f.files) == 0:
				return usageErrorf("give the resources with -f FILE, or -f - for standard input")
			case f.wait && f.dryRun:
				return usageErrorf("--dry-run stores nothing to wait for; give either --dry-run or --wait")
			case cmd.Flags().Changed("timeout") && !f.wait:
				return usageErrorf("--timeout bounds --wait; add --wait")
			case f.timeout < 0:
				return usageErrorf("--timeout cannot be negative")
			}
			return a.apply(cmd.Context(), f)
		},
	}
	addFileFlag(cmd, &f.files)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "check the resources and show what would change, but store nothing")
	cmd.Flags().BoolVar(&f.wait, "wait", false, "return once the file's bound and enabled ports are up, and the change is in force")
	cmd.Flags().DurationVar(&f.timeout, "timeout", defaultWaitTimeout, "how long --wait waits")
	cmd.Flags().BoolVar(&f.takeover, "takeover", false, "afterwards, tell hosts whose store was lost to follow this one")
	f.out = addOutputFlag(cmd)
	return cmd
}

func (a *app) apply(ctx context.Context, f applyFlags) error {
	set, err := a.readResources(f.files)
	if err != nil {
		return err
	}
	faults := set.Err()
	if faults != nil && !set.Checkable() {
		return nothingStored(faults)
	}
	c, err := a.openCloud(ctx)
	if err != nil {
		return errors.Join(faults, err)
	}
	defer c.close()

	// With faults in the file, a dry run finds the rest of them.
	options := natskv.ApplyOptions{DryRun: f.dryRun || faults != nil, Takeover: f.takeover}
	changes, err := c.writing(ctx, options.DryRun, func(ctx context.Context) ([]natskv.Change, error) {
		return c.Apply(ctx, set.Resources, options)
	})
	// A refusal that comes wrapped came part of the way through, and says so itself.
	if faults != nil || errors.As(err, new(*natskv.ValidationError)) && errors.Unwrap(err) == nil {
		return nothingStored(set.Explain(err))
	}
	if err != nil {
		return adviseOnStore(err)
	}
	if err := a.printChanges(f.out, changes, f.dryRun); err != nil || !f.wait {
		return err
	}
	return a.awaitApplied(ctx, c, f, changes)
}

func nothingStored(faults error) error {
	return fmt.Errorf("nothing was stored; correct this and apply again:\n%w", faults)
}

// awaitApplied waits for the applied ports that can come up, and for the ports that are up and use something else
// that was applied.
func (a *app) awaitApplied(ctx context.Context, c *cloud, f applyFlags, changes []natskv.Change) error {
	ids, err := c.portsToAwait(ctx, changes)
	if err == nil && len(ids) > 0 {
		err = c.awaitPorts(ctx, ids, f.timeout)
	}
	if err != nil {
		return fmt.Errorf("the resources are stored, but %w", err)
	}
	if f.out.isJSON() {
		return nil
	}
	return a.printPortsUp(ids)
}

func (c *cloud) portsToAwait(ctx context.Context, changes []natskv.Change) ([]string, error) {
	stored, err := c.List(ctx, natskv.KindNetwork, natskv.KindPort, natskv.KindTrunk)
	if err != nil {
		return nil, fmt.Errorf("their ports cannot be listed: %w", adviseOnStore(err))
	}
	applied := make([]natskv.Ref, len(changes))
	for i, change := range changes {
		applied[i] = change.Ref
	}
	ids, users := resource.Affected(stored.Resources, applied)
	if len(users) == 0 {
		return ids, nil
	}
	states, err := c.PortStates(ctx, users...)
	if err != nil {
		return nil, fmt.Errorf("the states of their ports cannot be read: %w", adviseOnStore(err))
	}
	for _, s := range states {
		if s.State == transport.Up {
			ids = append(ids, s.ID)
		}
	}
	return ids, nil
}
