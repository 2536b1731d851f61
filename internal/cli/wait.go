package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func (a *app) waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait port ID...",
		Short: "Wait until ports are up",
		Long: "Wait exits 0 once each port is up at its current revision: its host's switch has acknowledged the port\n" +
			"as it is stored now. When the time runs out it says why each of the others is not, and exits 1.",
		Example:           "  ovsagentd wait port web-1 web-2 --timeout 10s",
		ValidArgsFunction: completeKind("port"),
	}
	timeout := cmd.Flags().Duration("timeout", api.DefaultTimeout, "how long to wait; 0 looks once")
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) < 2 {
			return usageErrorf("name the ports, as in: ovsagentd wait port web-1")
		}
		if _, err := parseKind(args[0], []natskv.Kind{natskv.KindPort}); err != nil {
			return usageErrorf("only ports can be waited for, as in: ovsagentd wait port web-1")
		}
		if *timeout < 0 {
			return usageErrorf("--timeout cannot be negative")
		}
		return a.waitForPorts(cmd.Context(), out, args[1:], *timeout)
	}
	return cmd
}

func (a *app) waitForPorts(ctx context.Context, out *output, ids []string, timeout time.Duration) error {
	c, err := a.openCloud(ctx)
	if err != nil {
		return err
	}
	defer c.close()

	up, err := c.await(ctx, api.WaitRequest{Ports: ids}, timeout)
	switch failure, failed := errors.AsType[*api.Error](err); {
	case failed && failure.Code == api.Timeout && out.isJSON():
		return errors.Join(err, a.printJSON(failure.PortStates))
	case err != nil:
		return err
	case out.isJSON():
		return a.printJSON(up)
	}
	return a.printPortsUp(up)
}

func (a *app) printPortsUp(states []natskv.PortState) error {
	return a.printTable(func(t *table) {
		for _, s := range states {
			t.linef("port %s is up", s.ID)
		}
	})
}

// await returns the states of the ports once they are up at their current revisions.
func (c *cloud) await(ctx context.Context, req api.WaitRequest, timeout time.Duration) ([]natskv.PortState, error) {
	req.Timeout = new(api.Duration(timeout))
	reply, err := c.Wait(ctx, req)
	if api.HasCode(err, api.Timeout) {
		return nil, fmt.Errorf("%w\nSee 'ovsagentd get agents', and 'ovsagentd explain PORT' on the port's host", err)
	}
	return reply.PortStates, adviseOnLookup(err, natskv.KindPort)
}
