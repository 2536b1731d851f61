package cli

import (
	"context"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/pool/local"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// poolSlack is what the pool gets beyond a request's own time, to take back a failure and say so.
const poolSlack = 10 * time.Second

func (a *app) attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach --network NETWORK [--group GROUP]... (--netns | --tap)",
		Short: "Make a port with a namespace or a tap, from this host's pool",
		Long: "Attach makes a port on this host and a device for it, and returns once the port works. It needs 'ovsagentd pool'.\n" +
			"A failure leaves nothing behind. With --id it is safe to repeat.",
		Example: "  ovsagentd attach --network front --group web --netns\n  ovsagentd attach --network front --tap --id vm-7 -o json",
		Args:    cobra.NoArgs,
	}
	var port natskv.Port
	flags := cmd.Flags()
	flags.StringVar(&port.Network, "network", "", "the port's `network`")
	flags.StringArrayVar(&port.SecurityGroups, "group", nil, "a security `group` of the port (repeatable); without one it is allowed nothing")
	flags.StringVar(&port.ID, "id", "", "the port's `id` (default: a random one)")
	ips := flags.StringArray("ip", nil, "an `address` of the port (repeatable; default: a free one of each family)")
	netns := flags.Bool("netns", false, "make a network namespace, with the port's settings on eth0")
	tap := flags.Bool("tap", false, "make a tap, for a VM to open by name")
	timeout := flags.Duration("timeout", api.DefaultTimeout, "how long to wait for the port to work")
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *netns == *tap:
			return usageErrorf("give either --netns or --tap")
		case port.Network == "":
			return usageErrorf("give --network")
		case *timeout <= 0:
			return usageErrorf("--timeout must be above zero")
		}
		for _, text := range *ips {
			ip, err := netip.ParseAddr(text)
			if err != nil {
				return usageErrorf("--ip: %.64q is not an address", text)
			}
			port.IPs = append(port.IPs, ip)
		}
		req := api.AttachRequest{Into: api.IntoNetns, Port: &port, Timeout: new(api.Duration(*timeout))}
		if *tap {
			req.Into = api.IntoTap
		}
		reply, err := a.askPool(cmd.Context(), *timeout, local.Request{Attach: &local.Attach{AttachRequest: req}})
		if err != nil {
			return err
		}
		got := reply.Attached.AttachReply
		return a.print(out, got, func(t *table) {
			where := got.Device
			if got.Netns != "" {
				where += " in namespace " + got.Netns
			}
			t.linef("port %s attached as %s, with MAC %s and addresses %s", got.Port.ID, where, got.Port.MAC, cell.List(got.Port.IPs))
		})
	}
	return cmd
}

func (a *app) releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release PORT",
		Short: "Delete a port that 'attach' made, and take its device back",
		Long:  "Release cuts the port's namespace or tap off, deletes the port, and frees its addresses. It is safe to repeat.",
		Args:  onePort,
	}
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		reply, err := a.askPool(cmd.Context(), api.DefaultTimeout, local.Request{Release: &api.ReleaseRequest{Port: args[0]}})
		if err != nil {
			return err
		}
		return a.printChanges(out, reply.Changes, false)
	}
	return cmd
}

func (a *app) askPool(ctx context.Context, timeout time.Duration, req local.Request) (local.Reply, error) {
	cfg, err := a.loadNATSConfig()
	if err != nil {
		return local.Reply{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout+poolSlack)
	defer cancel()
	return whileStarting(ctx, local.ErrNotRunning, func() (local.Reply, error) { return local.Ask(ctx, cfg.StatePath, req) })
}
