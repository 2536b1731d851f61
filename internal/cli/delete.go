package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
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
			"Deleting an agent forgets a host that is gone for good: other hosts stop accepting its tunnelled frames.\n" +
			"KIND is one of " + strings.Join(api.KindNames(api.DeletableKinds()), ", ") + ".",
		Example:           "  ovsagentd delete port web-1 web-2\n  ovsagentd delete -f examples/resources.yaml",
		ValidArgsFunction: completeKind(api.KindNames(api.DeletableKinds())...),
		RunE: func(cmd *cobra.Command, args []string) error {
			req, err := a.deleteRequest(f.files, args)
			if err != nil {
				return err
			}
			return a.deleteResources(cmd.Context(), f, req)
		},
	}
	addFileFlag(cmd, &f.files)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "show what would be removed, but remove nothing")
	cmd.Flags().BoolVar(&f.ignoreMissing, "ignore-missing", false, "succeed if a named resource does not exist, as -f always does")
	f.out = addOutputFlag(cmd)
	return cmd
}

func (a *app) deleteRequest(files, args []string) (req api.DeleteRequest, err error) {
	switch {
	case len(files) > 0 && len(args) > 0:
		return req, usageErrorf("give either -f FILE or KIND ID..., not both")
	case len(files) > 0:
		set, err := a.readResources(files)
		if err != nil {
			return req, err
		}
		if err := set.Err(); err != nil {
			return req, fmt.Errorf("nothing was deleted; correct this and delete again:\n%w", err)
		}
		return api.DeleteRequest{Refs: append([]natskv.Ref{}, set.Resources.Refs()...)}, nil
	case len(args) < 2:
		return req, usageErrorf("say what to delete, as in 'ovsagentd delete port web-1' or 'ovsagentd delete -f FILE'")
	}
	kind, err := parseKind(args[0], api.DeletableKinds())
	return api.DeleteRequest{Kind: string(kind), IDs: args[1:]}, err
}

func (a *app) deleteResources(ctx context.Context, f deleteFlags, req api.DeleteRequest) error {
	c, err := a.openCloud(ctx)
	if err != nil {
		return err
	}
	defer c.close()

	req.DryRun = f.dryRun
	reply, err := c.Delete(ctx, req)
	if err != nil {
		return err
	}
	errs := []error{a.printChanges(f.out, reply.Changes, f.dryRun)}
	// A mistyped id must not pass for success, while a file may be deleted again after an interruption.
	for _, change := range reply.Changes {
		if change.Action == natskv.Absent && len(f.files) == 0 && !f.ignoreMissing {
			errs = append(errs, fmt.Errorf("%s not found; list them with 'ovsagentd get %s', or add --ignore-missing",
				change.Ref, api.KindName(change.Kind)))
		}
	}
	return errors.Join(errs...)
}
