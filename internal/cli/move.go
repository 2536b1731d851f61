package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// copyTimeout is how long --wait waits by default. Copying a large and busy guest takes a while.
const copyTimeout = 24 * time.Hour

func (a *app) moveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move PORT HOST",
		Short: "Follow a guest that is being migrated to another host",
		Long: "Move sets the port's migrating_to, and returns once HOST is ready for the guest. The port goes on working where\n" +
			"it is until the guest sends a frame on HOST, which alone moves its traffic. After that, the same command\n" +
			"completes the move by making HOST the port's host. With --wait it stays until it has done so.\n" +
			"To abandon a move, move the port to the host that it is on.",
		Example: "  ovsagentd move web-1 h2\n  virsh migrate --live web-1 qemu+ssh://h2/system\n  ovsagentd move web-1 h2 --wait",
	}
	wait := cmd.Flags().Bool("wait", false, "wait until the guest is on HOST, and complete the move")
	timeout := cmd.Flags().Duration("timeout", 0, "how long to wait; the move stays as it is after that (default 30s, or 24h with --wait)")
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) != 2:
			return usageErrorf("name the port and the host, as in: ovsagentd move web-1 h2")
		case *timeout < 0:
			return usageErrorf("--timeout cannot be negative")
		case cmd.Flags().Changed("timeout"):
		case *wait:
			*timeout = copyTimeout
		default:
			*timeout = api.DefaultTimeout
		}
		return a.move(cmd.Context(), out, api.MoveRequest{Port: args[0], Host: args[1], Timeout: new(api.Duration(*timeout))}, *wait)
	}
	return cmd
}

// move says that the target is ready before it waits for the guest, since that is when the guest may be sent.
func (a *app) move(ctx context.Context, out *output, req api.MoveRequest, wait bool) error {
	c, err := a.openCloud(ctx)
	if err != nil {
		return err
	}
	defer c.close()

	end := time.Now().Add(time.Duration(*req.Timeout))
	reply, err := c.Move(ctx, req)
	for _, w := range reply.Warnings {
		a.warnf("port %s: %s", w.ID, w.Cause)
	}
	if err == nil && wait && reply.Port.MigratingTo != "" {
		if !out.isJSON() {
			err = a.printPlacement(reply.Port)
		}
		if err == nil {
			req.Wait, req.Resume, req.Timeout = true, true, new(api.Duration(max(time.Until(end), 0)))
			reply, err = c.Move(ctx, req)
		}
	}
	switch {
	case api.HasCode(err, api.Timeout):
		return fmt.Errorf("%w\nRun this again to go on, or abandon the move by moving the port to the host that it is on", err)
	case err != nil:
		return adviseOnLookup(err, natskv.KindPort)
	case out.isJSON():
		return a.printJSON(reply.Port)
	}
	return a.printPlacement(reply.Port)
}

func (a *app) printPlacement(p natskv.Port) error {
	return a.printTable(func(t *table) {
		if p.MigratingTo == "" {
			t.linef("port %s is on %s", p.ID, p.Host)
		} else {
			t.linef("port %s is migrating from %s to %s, which is ready for it", p.ID, p.Host, p.MigratingTo)
		}
	})
}
