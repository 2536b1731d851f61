package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/daemon"
	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func (a *app) plugCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plug PORT (--device DEV | --netns NAME)",
		Short: "Attach a device or a network namespace to this host's switch as a port",
		Long: "Plug does what Nova does for a VM. --device attaches an existing device, such as a tap. --netns makes a veth\n" +
			"into a namespace, and gives it the port's MAC, addresses, MTU and routes.\n" +
			"A port whose device or namespace is gone, as after a container's restart, can be plugged again without 'unplug'.\n" +
			"It is safe to repeat, and leaves nothing behind if it fails. 'ovsagentd wait port PORT' waits for the port to work.",
		Example: "  ovsagentd plug web-1 --device tap0\n  ovsagentd plug web-2 --netns web && ip netns exec web ping 10.0.0.11",
		Args:    onePort,
	}
	flags := cmd.Flags()
	device := flags.String("device", "", "the existing `device` to attach")
	netns := flags.String("netns", "", "the namespace to attach: a `name`, created if need be, or a path such as /proc/PID/ns/net")
	mac := flags.String("mac", "", "with --device, the port's `MAC`, so that the control plane is not asked")
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (*device == "") == (*netns == "") {
			return usageErrorf("give either --device or --netns")
		}
		cfg, err := a.loadConfig()
		if err != nil {
			return err
		}
		nic := plug.NIC{Port: args[0]}
		switch {
		case *mac == "":
			if nic, err = a.lookUpNIC(cmd.Context(), cfg, nic.Port); err != nil {
				return err
			}
		case *netns != "":
			return usageErrorf("--mac goes with --device; --netns takes every setting from the stored port")
		default:
			if nic.MAC, err = transport.ParseMAC(*mac); err != nil {
				return usageErrorf("--mac: %w", err)
			}
			if nic.MAC.IsZero() || nic.MAC.IsMulticast() {
				return usageErrorf("--mac: %s is not a unicast address", nic.MAC)
			}
		}
		result, err := changeSwitch(cmd.Context(), cfg, func(ctx context.Context, s plug.Switch) (plug.Result, error) {
			if *netns != "" {
				return s.Netns(ctx, nic, *netns)
			}
			return s.Device(ctx, nic.Port, nic.MAC, *device)
		})
		if err != nil {
			return err
		}
		return a.print(out, result, func(t *table) {
			verb, where := "plugged", result.Device
			if !result.Changed {
				verb = "already plugged"
			}
			if result.Netns != "" {
				where = result.NIC + " in namespace " + result.Netns
			}
			t.linef("port %s %s as %s", result.Port, verb, where)
		})
	}
	return cmd
}

func (a *app) unplugCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unplug PORT",
		Short: "Detach a port that 'plug' attached",
		Long: "Unplug takes the port off this host's switch, and removes the veth and the namespace if 'plug' made them.\n" +
			"It is safe to repeat and needs no control plane. The stored port stays; 'ovsagentd delete' removes it.",
		Args: onePort,
	}
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := a.loadConfig()
		if err != nil {
			return err
		}
		result, err := changeSwitch(cmd.Context(), cfg, func(ctx context.Context, s plug.Switch) (plug.Result, error) {
			return s.Unplug(ctx, args[0])
		})
		if err != nil {
			return err
		}
		return a.print(out, result, func(t *table) {
			if result.Changed {
				t.linef("port %s unplugged", result.Port)
			} else {
				t.linef("port %s is not plugged on this host", result.Port)
			}
		})
	}
	return cmd
}

func onePort(_ *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return usageErrorf("name one port")
	}
	return nil
}

// lookUpNIC reads a port's settings from the store, and warns if the port will not come up on this host.
func (a *app) lookUpNIC(ctx context.Context, cfg *config.Config, id string) (plug.NIC, error) {
	if cfg.Kind() == config.KindNeutron {
		return plug.NIC{}, errors.New("plug cannot read a port from Neutron; attach a device of your own with --device and --mac")
	}
	c, err := a.openCloud(ctx)
	if err != nil {
		return plug.NIC{}, err
	}
	defer c.close()
	ctx, cancel := context.WithTimeout(ctx, api.DefaultTimeout)
	defer cancel()
	port, nic, err := plug.Lookup(ctx, c, id)
	if api.HasCode(err, api.NotFound) {
		return nic, fmt.Errorf("%w; declare it first with 'ovsagentd apply'", err)
	}
	if err == nil && port.Host != cfg.Host && port.MigratingTo != cfg.Host {
		_, _ = fmt.Fprintln(a.stderr, safeText(fmt.Sprintf(
			"ovsagentd: port %s stays closed until it is applied with 'host: %s'; it now has 'host: %s'", id, cfg.Host, cmp.Or(port.Host, `""`))))
	}
	return nic, err
}

// changeSwitch runs change on the integration bridge, within ovs.ovsdb_timeout.
func changeSwitch(ctx context.Context, cfg *config.Config, change func(context.Context, plug.Switch) (plug.Result, error)) (plug.Result, error) {
	tlsConfig, err := cfg.OVS.TLS()
	if err != nil {
		return plug.Result{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, cfg.OVS.OVSDBTimeout)
	defer cancel()
	db, err := ovsdb.Dial(ctx, cfg.OVS.OVSDBConnection, tlsConfig)
	if err != nil {
		return plug.Result{}, fmt.Errorf("cannot reach ovsdb-server at %s: %w; check that Open vSwitch is running, "+
			"that you are root, and ovs.ovsdb_connection", cfg.OVS.OVSDBConnection, daemon.DialCause(err))
	}
	defer db.Close()
	result, err := whileStarting(ctx, plug.ErrNoBridge, func() (plug.Result, error) {
		return change(ctx, plug.Switch{DB: db, Bridge: cfg.OVS.IntegrationBridge})
	})
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; run this as root", err)
	}
	return result, err
}
