package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// cloudView is what get prints. Apply reads it too, and ignores the status.
type cloudView struct {
	natskv.Resources
	PortStates []natskv.PortState `json:"port_states,omitzero"`
	Agents     []natskv.Agent     `json:"agents,omitzero"`

	// unreadable holds the stored resources that are left out because they cannot be decoded.
	unreadable map[natskv.Ref]error
}

// cloudQuery selects part of the cloud. The zero value selects all of it.
type cloudQuery struct {
	kind natskv.Kind
	ids  []string
}

func (a *app) getCommand() *cobra.Command {
	kinds := append(natskv.Kinds(), kindPortState, kindAgent)
	cmd := &cobra.Command{
		Use:   "get [KIND [ID...]]",
		Short: "Show resources, port states and agents, cloud-wide",
		Long: "Get shows what is stored, and what the hosts report. Its YAML and JSON can be applied again.\n" +
			"KIND is one of " + strings.Join(kindNames(kinds), ", ") + ".",
		Example:           "  ovsagentd get ports\n  ovsagentd get security-group web\n  ovsagentd get -o yaml > backup.yaml",
		ValidArgsFunction: completeKind(kindNames(kinds)...),
	}
	out := addOutputFlag(cmd, formatYAML)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var q cloudQuery
		if len(args) > 0 && args[0] != "all" || len(args) > 1 {
			kind, err := parseKind(args[0], kinds)
			if err != nil {
				return err
			}
			q = cloudQuery{kind: kind, ids: distinctIDs(args[1:])}
		}
		return a.get(cmd.Context(), out, q)
	}
	return cmd
}

func (a *app) get(ctx context.Context, out *output, q cloudQuery) error {
	c, err := a.openCloud(ctx)
	if err != nil {
		return err
	}
	defer c.close()

	// What a program reads may be kept as a backup, so it must not come from a store that has lost resources.
	if out.format != formatTable && q.kind != kindAgent && q.kind != kindPortState && len(q.ids) == 0 {
		if err := c.Verify(ctx); err != nil {
			return adviseOnStore(err)
		}
	}
	// YAML is for keeping and editing, so it has status only when that is what was asked for.
	view, err := c.view(ctx, q, out.format != formatYAML)
	if err != nil {
		return adviseOnLookup(err, q.kind)
	}
	return errors.Join(a.printCloudView(out, q, view), view.incomplete())
}

func (a *app) printCloudView(out *output, q cloudQuery, view cloudView) error {
	if out.format != formatYAML {
		return a.print(out, view, func(t *table) { view.fill(t, q) })
	}
	text, err := yamldoc.Marshal(view)
	if err != nil {
		return err
	}
	return a.write([]byte(safeLines(string(text)) + "\n"))
}

func (c *cloud) view(ctx context.Context, q cloudQuery, withStatus bool) (cloudView, error) {
	var v cloudView
	if q.kind != kindPortState && q.kind != kindAgent {
		listing, err := c.listing(ctx, q)
		if err != nil {
			return v, err
		}
		v.Resources, v.unreadable = listing.Resources, listing.Unreadable
	}
	if q.kind == kindPortState || withStatus && (q.kind == "" || q.kind == natskv.KindPort) {
		states, err := c.PortStates(ctx, q.ids...)
		if err != nil {
			return v, err
		}
		v.PortStates = append([]natskv.PortState{}, states...)
	}
	if q.kind == kindAgent || withStatus && q.kind == "" {
		agents, err := c.agentsNamed(ctx, q.ids)
		if err != nil {
			return v, err
		}
		v.Agents = append([]natskv.Agent{}, agents...)
	}
	return v, nil
}

func (c *cloud) listing(ctx context.Context, q cloudQuery) (natskv.Listing, error) {
	switch {
	case q.kind == "":
		return c.List(ctx)
	case len(q.ids) == 0:
		return c.List(ctx, q.kind)
	}
	return c.Get(ctx, refsOf(q.kind, q.ids)...)
}

// agentsNamed returns the agents of hosts, or all if none is named.
func (c *cloud) agentsNamed(ctx context.Context, hosts []string) ([]natskv.Agent, error) {
	all, err := c.Agents(ctx)
	if err != nil || len(hosts) == 0 {
		return all, err
	}
	var agents []natskv.Agent
	for _, host := range hosts {
		i := slices.IndexFunc(all, func(a natskv.Agent) bool { return a.Host == host })
		if i < 0 {
			return nil, fmt.Errorf("%s: %w", natskv.Ref{Kind: kindAgent, ID: host}, natskv.ErrNotFound)
		}
		agents = append(agents, all[i])
	}
	return agents, nil
}

// incomplete names the resources that the view lacks, so that it is not taken for a full backup.
func (v cloudView) incomplete() error {
	var lines []string
	for ref, err := range v.unreadable {
		lines = append(lines, safeText(fmt.Sprintf("%s is left out because it cannot be read: %v; apply it again or delete it", ref, err)))
	}
	if len(lines) == 0 {
		return nil
	}
	slices.Sort(lines)
	return errors.New(strings.Join(lines, "\n"))
}
