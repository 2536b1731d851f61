package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

func (a *app) portsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ports",
		Short: "Show the state of each port on this host",
		Long: "Ports lists every port that is bound or plugged here, with its state (waiting, up, down or failed) and the\n" +
			"reason. It asks this host's daemon, so it works on either control plane, and while that is away.",
		Args: cobra.NoArgs,
	}
	out, watch := addOutputFlag(cmd), addWatchFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := show(cmd.Context(), a, out, *watch, admin.Client.Ports, fillPorts); err != nil || *watch {
			return err
		}
		a.warnIfStarting(cmd.Context())
		return nil
	}
	return cmd
}

// warnIfStarting says why a daemon that has not had its first sync may lack ports.
func (a *app) warnIfStarting(ctx context.Context) {
	client, err := a.daemonClient()
	if err != nil {
		return
	}
	if s, err := client.Status(ctx); err == nil && !s.Synced {
		_, _ = fmt.Fprintln(a.stderr, safeText("ovsagentd: ports may be missing, because the daemon is still starting: "+s.Reason))
	}
}

func fillPorts(t *table, ports []reconcile.Port) {
	if len(ports) == 0 {
		t.linef("No port is bound or plugged on this host.")
		return
	}
	t.row("PORT", "STATE", "NETWORK", "IPS", "DEVICE", "REASON")
	for _, p := range ports {
		t.row(p.ID, p.State, p.Network, cell.List(p.IPs), p.Device, p.Reason)
	}
}
