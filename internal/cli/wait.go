package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	defaultWaitTimeout = 30 * time.Second
	// lastLookTimeout is the extra time that a wait gets if its own ran out before the store first answered.
	lastLookTimeout = 5 * time.Second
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
	timeout := cmd.Flags().Duration("timeout", defaultWaitTimeout, "how long to wait; 0 looks once")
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
		return a.waitForPorts(cmd.Context(), out, distinctIDs(args[1:]), *timeout)
	}
	return cmd
}

func (a *app) waitForPorts(ctx context.Context, out *output, ids []string, timeout time.Duration) error {
	c, err := a.openCloud(ctx)
	if err != nil {
		return err
	}
	defer c.close()

	err = c.awaitPorts(ctx, ids, timeout)
	if notUp, ok := errors.AsType[*natskv.NotUpError](err); ok && out.isJSON() {
		return errors.Join(err, a.printJSON(notUp.Ports))
	}
	if err != nil {
		return err
	}
	if !out.isJSON() {
		return a.printPortsUp(ids)
	}
	states, err := c.PortStates(ctx, ids...)
	if err != nil {
		return adviseOnLookup(err, natskv.KindPort)
	}
	return a.printJSON(states)
}

func (a *app) printPortsUp(ids []string) error {
	return a.printTable(func(t *table) {
		for _, id := range ids {
			t.linef("port %s is up", id)
		}
	})
}

// awaitPorts returns nil once the ports are up at their current revisions. It looks at least once, however short the
// timeout.
func (c *cloud) awaitPorts(ctx context.Context, ids []string, timeout time.Duration) error {
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := c.Wait(waitCtx, ids...)
	if err != nil && waitCtx.Err() != nil && !errors.As(err, new(*natskv.NotUpError)) {
		err = c.checkPortsUp(ctx, ids)
	}
	notUp, ok := errors.AsType[*natskv.NotUpError](err)
	if !ok {
		return adviseOnLookup(err, natskv.KindPort)
	}
	when := "after " + timeout.String()
	if ctx.Err() != nil {
		when = "when interrupted"
	}
	return fmt.Errorf("%d of %d ports not up %s:\n%w\nSee 'ovsagentd get agents', and 'ovsagentd explain PORT' on the port's host",
		len(notUp.Ports), len(ids), when, notUp)
}

func (c *cloud) checkPortsUp(ctx context.Context, ids []string) error {
	ctx, cancel := context.WithTimeout(ctx, lastLookTimeout)
	defer cancel()
	states, err := c.PortStates(ctx, ids...)
	if err != nil {
		return err
	}
	states = slices.DeleteFunc(states, func(s natskv.PortState) bool { return s.State == transport.Up && s.Current })
	if len(states) > 0 {
		return &natskv.NotUpError{Ports: states}
	}
	return nil
}
