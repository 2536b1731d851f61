package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func (a *app) getCommand() *cobra.Command {
	kinds := api.GettableKinds()
	var req api.GetRequest
	cmd := &cobra.Command{
		Use:   "get [KIND [ID...]]",
		Short: "Show resources, port states, agents and tunnels, cloud-wide",
		Long: "Get shows what is stored, and what the hosts report. Its YAML and JSON can be applied again.\n" +
			"KIND is one of " + strings.Join(api.KindNames(kinds), ", ") + ".",
		Example: "  ovsagentd get ports --on h1 --watch\n  ovsagentd get -l app=shop\n  ovsagentd get security-group web\n" +
			"  ovsagentd get tunnels --on h1\n  ovsagentd get -o yaml > backup.yaml",
		ValidArgsFunction: completeKind(api.KindNames(kinds)...),
	}
	addSelectorFlag(cmd, &req.Selector, "show only what has these `labels`, such as app=shop,tier!=db")
	cmd.Flags().StringVar(&req.On, "on", "", "show only what is on this `host`")
	cmd.Flags().StringVar(&req.Network, "network", "", "show only what is on this `network`")
	out, watch := addOutputFlag(cmd, formatYAML), addWatchFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && args[0] != "all" || len(args) > 1 {
			if strings.TrimSuffix(args[0], "s") == "gateway" {
				return usageErrorf("the store does not know which gateways are active; run 'ovsagentd gateways'")
			}
			kind, err := parseKind(args[0], kinds)
			if err != nil {
				return err
			}
			req.Kind, req.IDs = string(kind), args[1:]
		}
		if err := req.Check(); err != nil {
			return usageErrorf("--%w", err) // Each field that can be wrong here has a flag of its name.
		}
		if req.On == "" && slices.ContainsFunc(a.sources.Flags, func(f config.Flag) bool { return f.Name == "--host" }) {
			a.warnf("--host is this machine's own name, and selects nothing; for what is on a host, use --on HOST")
		}
		// YAML is for keeping and editing, so it has status only when that is what was asked for.
		req.NoStatus, req.Unverified = out.format == formatYAML, out.format == formatTable
		return a.get(cmd.Context(), out, req, *watch)
	}
	return cmd
}

func (a *app) get(ctx context.Context, out *output, req api.GetRequest, watch bool) error {
	c, err := a.openCloud(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	if watch {
		return a.watchCloud(ctx, c, out, req)
	}
	view, err := c.Get(ctx, req)
	if err != nil {
		return adviseOnLookup(err, natskv.Kind(req.Kind))
	}
	return errors.Join(a.printView(out, req, view), incomplete(view))
}

func (a *app) printView(out *output, req api.GetRequest, view api.View) error {
	view.Unreadable = nil
	if out.format != formatYAML {
		return a.print(out, view, func(t *table) { fillView(t, req, view) })
	}
	text, err := yamldoc.Marshal(view)
	if err != nil {
		return err
	}
	return a.write([]byte(safeLines(string(text)) + "\n"))
}

// incomplete names the resources that the view lacks, so that it is not taken for a full backup.
func incomplete(v api.View) error {
	var errs []error
	for _, f := range v.Unreadable {
		errs = append(errs, errors.New(safeText(fmt.Sprintf("%s is left out because it cannot be read: %s; apply it again or delete it",
			natskv.Ref{Kind: f.Kind, ID: f.ID}, f.Cause))))
	}
	return errors.Join(errs...)
}
