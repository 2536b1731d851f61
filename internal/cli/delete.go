package cli

import (
	"context"
	"errors"
	"fmt"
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

func (a *app) deleteCommand() *cobra.Command {
	var f deleteFlags
	cmd := &cobra.Command{
		Use:   "delete {-f FILE | KIND ID...}",
		Short: "Remove resources",
		Long: "Delete removes the resources in FILE, or those named. It removes nothing if one is still in use.\n" +
			"KIND is one of " + strings.Join(kindNames(natskv.Kinds()), ", ") + ".",
		Example:           "  ovsagentd delete port web-1 web-2\n  ovsagentd delete -f examples/resources.yaml",
		ValidArgsFunction: completeKind(kindNames(natskv.Kinds())...),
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
	kind, err := parseKind(args[0], natskv.Kinds())
	return refsOf(kind, distinctIDs(args[1:])), err
}

func (a *app) deleteResources(ctx context.Context, f deleteFlags, refs []natskv.Ref) error {
	c, err := a.openCloud()
	if err != nil {
		return err
	}
	defer c.close()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()

	changes, err := c.Delete(ctx, refs, natskv.DeleteOptions{DryRun: f.dryRun})
	if err != nil && len(changes) == 0 {
		return adviseOnStore(err)
	}
	errs := []error{adviseOnStore(err), a.printChanges(f.out, changes, f.dryRun)}
	// A mistyped id must not pass for success, while a file may be deleted again after an interruption.
	for _, change := range changes {
		if change.Action == natskv.Absent && len(f.files) == 0 && !f.ignoreMissing {
			errs = append(errs, fmt.Errorf("%s not found; list them with 'ovsagentd get %s', or add --ignore-missing",
				change.Ref, kindName(change.Kind)))
		}
	}
	return errors.Join(errs...)
}
