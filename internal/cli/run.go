package cli

import (
	"context"
	"errors"
	"sync"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/daemon"
)

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon",
		Long: "Wire this host's ports until SIGTERM or SIGINT, which leave every flow in place.\n" +
			"With no configuration, the daemon runs its own NATS server, and the other commands find it.",
		Args: cobra.NoArgs,
	}
	takeover := cmd.Flags().Bool("takeover", false,
		"start although this configuration lacks something that the host has now, and close the ports that it cannot serve")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := a.loadConfig()
		if err != nil {
			return err
		}
		warnings, refusal := cfg.Check()
		log, err := a.openDaemonLog(cfg)
		if err != nil {
			return errors.Join(refusal, err)
		}
		if refusal != nil {
			return log.closeAfter(refusal)
		}
		for _, w := range warnings {
			log.Logger.Warn().Msg(w)
		}
		ctx, cancel := context.WithCancel(cmd.Context())
		var reloading sync.WaitGroup
		reloading.Go(func() { _ = log.Run(ctx) })
		err = daemon.Run(ctx, cfg, daemon.Options{Takeover: *takeover, Version: readBuild().Version, Log: log.Logger})
		cancel()
		reloading.Wait()
		return log.closeAfter(err)
	}
	return cmd
}
