package daemon

import (
	"context"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// OpenStore returns a control plane's access to the store of cfg.
func OpenStore(cfg *config.Config, conn *nats.Conn) (*natskv.Publisher, *api.Store) {
	publisher := natskv.NewPublisher(conn, natskv.PublisherOptions{Replicas: cfg.NATS.Replicas})
	if cfg.Kind() == config.KindEmbedded {
		return publisher, api.NewStore(publisher, cfg.StatePath)
	}
	return publisher, api.NewStore(publisher, "")
}

// RunAPI serves the API until ctx ends. It waits for a NATS server that is away.
func RunAPI(ctx context.Context, cfg *config.Config, o Options) error {
	return serveAPI(ctx, cfg, o, natsembed.Connect, func() {
		o.Log.Info().Str("version", o.Version).Msg("serving the API")
		if _, err := systemd.SdNotify(false, systemd.SdNotifyReady); err != nil {
			o.Log.Warn().Err(err).Msg("cannot notify systemd")
		}
	})
}

// serveAPI makes a connection of its own, so that a large reply does not hold up an agent's changes.
func serveAPI(ctx context.Context, cfg *config.Config, o Options, connect func(natsembed.Options) (*nats.Conn, error), ready func()) error {
	options := NATSOptions(cfg)
	options.Name, options.KeepTrying, options.Log = "ovsagentd api on "+cfg.Host, true, o.Log.With().Str("component", "api").Logger()
	conn, err := connect(options)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, store := OpenStore(cfg, conn)
	return api.Serve(ctx, conn, store, api.ServiceOptions{Version: o.Version, Ready: ready, Log: options.Log})
}
