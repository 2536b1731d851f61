package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

type deleteFlags struct {
	files         []string
	dryRun        bool
	ignoreMissing bool
	out           *output
}

func deletableKinds() []natskv.Kind { return append(natskv.Kinds(), kindAgent) }

func (a *app) deleteCommand() *cobra.Command {
	var f deleteFlags
	cmd := &cobra.Command{
		Use:   "delete {-f FILE | KIND ID...}",
		Short: "Remove resources",
		Long: "Delete removes the resources in FILE, or those named. It removes nothing if one is still in use.\n" +
			"Deleting an agent forgets a host that is gone for good: other hosts stop accepting its tunnelled frames.\n" +
			"KIND is one of " + strings.Join(kindNames(deletableKinds()), ", ") + ".",
		Example:           "  ovsagentd delete port web-1 web-2\n  ovsagentd delete -f examples/resources.yaml",
		ValidArgsFunction: completeKind(kindNames(deletableKinds())...),
		RunE: func(cmd *cobra.Command, args []string) error {
			refs, err := a.refsToDelete(f.files, args)
			if err != nil {
				return err
			}
			return a.deleteResources(cmd.Context(), f, refs)
		},
	}
	addFileFlag(cmd, &f.files)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "show what would be removed, but remove nothing")
	cmd.Flags().BoolVar(&f.ignoreMissing, "ignore-missing", false, "succeed if a named resource does not exist, as -f always does")
	f.out = addOutputFlag(cmd)
	return cmd
}

func (a *app) refsToDelete(files, args []string) ([]natskv.Ref, error) {
	switch {
	case len(files) > 0 && len(args) > 0:
		return nil, usageErrorf("give either -f FILE or KIND ID..., not both")
	case len(files) > 0:
		set, err := a.readResources(files)
		if err != nil {
			return nil, err
		}
		if err := set.Err(); err != nil {
			return nil, fmt.Errorf("nothing was deleted; correct this and delete again:\n%w", err)
		}
		return set.Resources.Refs(), nil
	case len(args) < 2:
		return nil, usageErrorf("say what to delete, as in 'ovsagentd delete port web-1' or 'ovsagentd delete -f FILE'")
	}
	kind, err := parseKind(args[0], deletableKinds())
	return refsOf(kind, distinctIDs(args[1:])), err
}

func (a *app) deleteResources(ctx context.Context, f deleteFlags, refs []natskv.Ref) error {
	c, err := a.openCloud(ctx)
	if err != nil {
		return err
	}
	defer c.close()

	var changes []natskv.Change
	if len(refs) > 0 && refs[0].Kind == kindAgent {
		changes, err = c.forgetAgents(ctx, refs, f.dryRun)
	} else {
		changes, err = c.writing(ctx, f.dryRun, func(ctx context.Context) ([]natskv.Change, error) {
			return c.Delete(ctx, refs, natskv.DeleteOptions{DryRun: f.dryRun})
		})
	}
	if err != nil {
		return adviseOnStore(err)
	}
	errs := []error{a.printChanges(f.out, changes, f.dryRun)}
	// A mistyped id must not pass for success, while a file may be deleted again after an interruption.
	for _, change := range changes {
		if change.Action == natskv.Absent && len(f.files) == 0 && !f.ignoreMissing {
			errs = append(errs, fmt.Errorf("%s not found; list them with 'ovsagentd get %s', or add --ignore-missing",
				change.Ref, kindName(change.Kind)))
		}
	}
	return errors.Join(errs...)
}

// forgetAgents removes what hosts have reported.
func (c *cloud) forgetAgents(ctx context.Context, refs []natskv.Ref, dryRun bool) ([]natskv.Change, error) {
	agents, err := c.Agents(ctx)
	if err != nil {
		return nil, err
	}
	changes, err := planForgetting(agents, refs)
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		if change.Action == natskv.Deleted && !dryRun {
			if err := c.ForgetAgent(ctx, change.ID); err != nil {
				return nil, err
			}
		}
	}
	return changes, nil
}

// planForgetting refuses an agent that is alive, since that would cut its host's tunnels until the next heartbeat.
func planForgetting(agents []natskv.Agent, refs []natskv.Ref) ([]natskv.Change, error) {
	changes := make([]natskv.Change, len(refs))
	for i, ref := range refs {
		changes[i] = natskv.Change{Ref: ref, Action: natskv.Deleted}
		switch found := slices.IndexFunc(agents, func(a natskv.Agent) bool { return a.Host == ref.ID }); {
		case found < 0:
			changes[i].Action = natskv.Absent
		case agents[found].Alive:
			return nil, fmt.Errorf("%s is alive; stop it, and wait until 'ovsagentd get agents' no longer shows it alive", ref)
		}
	}
	return changes, nil
}
