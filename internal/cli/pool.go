package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/daemon"
	"github.com/ovsagentd/ovsagentd/internal/pool"
)

const (
	// maxWarm is of each kind. The switch's main loop slows with every port.
	maxWarm        = 4096
	minMTU, maxMTU = 1280, 65000
)

func (a *app) poolCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pool",
		Short: "Keep warm devices on this host, and answer attach and release",
		Long: "Pool keeps closed namespaces and taps on this host's switch, so that a new port needs no plug. It runs beside the\n" +
			"daemon, as root, with a NATS user that may write the store. SIGTERM or SIGINT leaves every port working.",
		Example: "  ovsagentd pool --namespaces 64 --taps 16",
		Args:    cobra.NoArgs,
	}
	var size pool.Size
	flags := cmd.Flags()
	flags.IntVar(&size.Namespaces, "namespaces", 16, "the `number` of devices to keep for namespaces")
	flags.IntVar(&size.Taps, "taps", 0, "the `number` of taps to keep for VMs that open them by name")
	flags.IntVar(&size.OpenTaps, "open-taps", 0, "the `number` of taps to keep open, to be handed over as descriptors")
	flags.IntVar(&size.MTU, "mtu", pool.DefaultMTU, "the MTU of warm devices, in `bytes`; a network with a larger one attaches more slowly")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for flag, n := range map[string]int{"namespaces": size.Namespaces, "taps": size.Taps, "open-taps": size.OpenTaps} {
			if n < 0 || n > maxWarm {
				return usageErrorf("--%s: %d is out of range; use 0 to %d", flag, n, maxWarm)
			}
		}
		if size.MTU < minMTU || size.MTU > maxMTU {
			return usageErrorf("--mtu: %d is out of range; use %d to %d", size.MTU, minMTU, maxMTU)
		}
		cfg, err := a.loadNATSConfig()
		if err != nil {
			return err
		}
		return a.serve(cmd.Context(), cfg, func(ctx context.Context, o daemon.Options) error { return daemon.RunPool(ctx, cfg, size, o) })
	}
	return cmd
}

// loadNATSConfig is loadConfig for a command that has no meaning under Neutron.
func (a *app) loadNATSConfig() (*config.Config, error) {
	cfg, err := a.loadConfig()
	if err == nil && cfg.Kind() == config.KindNeutron {
		return nil, errNeutron
	}
	return cfg, err
}
