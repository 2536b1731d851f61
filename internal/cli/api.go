package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/daemon"
)

func (a *app) apiCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "api",
		Short: "Answer apply, delete, get and wait requests on NATS",
		Long: "API serves the JSON requests on ovsagentd.v1.* until SIGTERM or SIGINT. It keeps no state and needs no switch,\n" +
			"so run one or several, anywhere. The daemon serves them itself on its embedded server.",
		Example: "  ovsagentd api --transport-url nats://192.0.2.1:4222",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			if cfg.Kind() == config.KindNeutron {
				return errNeutron
			}
			return a.serve(cmd.Context(), cfg, func(ctx context.Context, o daemon.Options) error { return daemon.RunAPI(ctx, cfg, o) })
		},
	}
}
