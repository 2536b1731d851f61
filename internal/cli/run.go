package cli

import (
	"context"
	"errors"
	"sync"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/config"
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
			return a.logUnreadable(err)
		}
		warnings, refusal := cfg.Check()
		err = a.serve(cmd.Context(), cfg, func(ctx context.Context, o daemon.Options) error {
			if refusal != nil {
				return refusal
			}
			for _, w := range warnings {
				o.Log.Warn().Msg(w)
			}
			o.Takeover = *takeover
			return daemon.Run(ctx, cfg, o)
		})
		if refusal != nil && !errors.Is(err, refusal) { // The log could not be opened either.
			return errors.Join(refusal, err)
		}
		return err
	}
	return cmd
}

// logUnreadable returns an error of loadConfig, after writing it to the daemon's log if that can be found and opened.
func (a *app) logUnreadable(err error) error {
	if unreadable, ok := errors.AsType[*config.UnreadableError](err); ok {
		if log, failure := a.openDaemonLog(&config.Config{Log: unreadable.Log}); failure == nil {
			return log.closeAfter(err)
		}
	}
	return err
}

// serve runs a long-lived command with the log that cfg names.
func (a *app) serve(ctx context.Context, cfg *config.Config, run func(context.Context, daemon.Options) error) error {
	log, err := a.openDaemonLog(cfg)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var reloading sync.WaitGroup
	reloading.Go(func() { _ = log.Run(ctx) })
	err = run(ctx, daemon.Options{Version: readBuild().Version, Log: log.Logger, FirewallLog: log.firewall})
	cancel()
	reloading.Wait()
	return log.closeAfter(err)
}
