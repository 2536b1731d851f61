package cli

import (
	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/admin"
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
		return show(cmd.Context(), a, out, *watch, admin.Client.Ports, fillPorts)
	}
	return cmd
}

func fillPorts(t *table, ports []reconcile.Port) {
	if len(ports) == 0 {
		t.linef("No port is bound or plugged on this host.")
		return
	}
	t.row("PORT", "STATE", "NETWORK", "IPS", "DEVICE", "REASON")
	for _, p := range ports {
		t.row(p.ID, p.State, p.Network, listCell(p.IPs), p.Device, p.Reason)
	}
}
