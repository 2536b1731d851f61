package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// declaration is the flags that say what is to be stored. Apply and diff share them.
type declaration struct {
	files         []string
	prune         bool
	selector      string
	keepPlacement bool
}

func addDeclarationFlags(cmd *cobra.Command, d *declaration) {
	addFileFlag(cmd, &d.files)
	cmd.Flags().BoolVar(&d.prune, "prune", false, "also delete the stored resources that -l matches and the files lack")
	addSelectorFlag(cmd, &d.selector, "the `labels` of what --prune may delete, such as app=shop")
	cmd.Flags().BoolVar(&d.keepPlacement, "keep-placement", false, "leave host and migrating_to of the ports that exist as they are stored")
}

func (d declaration) check(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) > 0:
		return usageErrorf("give each file with -f, as in: ovsagentd %s -f %s", cmd.Name(), args[0])
	case len(d.files) == 0:
		return usageErrorf("give the resources with -f FILE, or -f - for standard input")
	case d.prune && d.selector == "":
		return usageErrorf("--prune needs the labels of what it may delete, as in: --prune -l app=shop")
	case !d.prune && d.selector != "":
		return usageErrorf("-l chooses what --prune deletes; add --prune")
	case !d.prune:
		return nil
	}
	if _, err := api.ParsePrune(d.selector); err != nil {
		return usageErrorf("-l: %w", err)
	}
	return nil
}

type applyFlags struct {
	declaration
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
		Short: "Create or replace the resources in a file or a directory",
		Long: "Apply creates the resources in FILE, or replaces those that exist. Other resources stay, unless --prune is given.\n" +
			"It checks all of them first, and stores nothing if one is wrong.",
		Example: "  ovsagentd apply -f examples/resources.yaml\n  ovsagentd apply -f networks.yaml -f ports.yaml --wait\n" +
			"  ovsagentd apply -f shop/ --prune -l app=shop",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch err := f.check(cmd, args); {
			case err != nil:
				return err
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
	addDeclarationFlags(cmd, &f.declaration)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "check the resources and show what would change, but store nothing")
	cmd.Flags().BoolVar(&f.wait, "wait", false, "return once the file's bound and enabled ports are up, and the change is in force")
	cmd.Flags().DurationVar(&f.timeout, "timeout", api.DefaultTimeout, "how long --wait waits")
	cmd.Flags().BoolVar(&f.takeover, "takeover", false, "afterwards, tell hosts whose store was lost to follow this one")
	f.out = addOutputFlag(cmd)
	return cmd
}

func (a *app) apply(ctx context.Context, f applyFlags) error {
	req := api.ApplyRequest{DryRun: f.dryRun, Takeover: f.takeover}
	return a.submit(ctx, f.declaration, req, func(c *cloud, declared natskv.Resources, reply api.ApplyReply) error {
		if err := a.printChanges(f.out, reply.Changes, f.dryRun); err != nil || !f.wait {
			return err
		}
		up, err := c.await(ctx, api.WaitRequest{AffectedBy: append([]natskv.Ref{}, declared.Refs()...)}, f.timeout)
		if err != nil {
			return fmt.Errorf("the resources are stored, but %w", err)
		}
		if f.out.isJSON() {
			return nil
		}
		return a.printPortsUp(up)
	})
}

// submit completes req from the files and sends it. It shows each fault and warning at its line, and then calls done.
func (a *app) submit(ctx context.Context, d declaration, req api.ApplyRequest, done func(*cloud, natskv.Resources, api.ApplyReply) error) error {
	set, err := a.readResources(d.files)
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
	req.Resources, req.Prune, req.DryRun = &set.Resources, d.selector, req.DryRun || faults != nil
	req.KeepPlacement = d.keepPlacement
	reply, err := c.Apply(ctx, req)
	if refusal, ok := errors.AsType[*api.Error](err); ok && len(api.FieldErrors(refusal.Faults)) > 0 {
		return nothingStored(set.Explain(&natskv.ValidationError{Fields: api.FieldErrors(refusal.Faults)}))
	}
	if faults != nil {
		return nothingStored(faults)
	}
	if err != nil {
		return err
	}
	for _, w := range set.Locate(append(api.FieldErrors(reply.Warnings), d.unprunable(set)...)) {
		a.warnf("%v", w)
	}
	return done(c, set.Resources, reply)
}

// unprunable remarks on the first resource that would outlive its removal from the files.
func (d declaration) unprunable(set *resource.Set) []natskv.FieldError {
	selector, err := natskv.ParseSelector(d.selector)
	if err != nil { // Nothing is pruned.
		return nil
	}
	matched, places := map[natskv.Ref]bool{}, map[natskv.Kind]int{}
	for _, ref := range set.Resources.Select(selector).Refs() {
		matched[ref] = true
	}
	all := set.Resources.Refs()
	for _, ref := range all {
		if !matched[ref] {
			return []natskv.FieldError{{Kind: ref.Kind, Index: places[ref.Kind], ID: ref.ID, Field: "labels", Cause: fmt.Sprintf(
				"do not match %s, so --prune will never delete %s; %d of %d resources are like it", selector, ref, len(all)-len(matched), len(all))}}
		}
		places[ref.Kind]++
	}
	return nil
}

func nothingStored(faults error) error {
	return fmt.Errorf("nothing was stored; correct this and apply again:\n%w", faults)
}
