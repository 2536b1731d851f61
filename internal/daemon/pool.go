package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/internal/pool"
	"github.com/ovsagentd/ovsagentd/internal/pool/local"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// OpenPool connects to the store and the switch of cfg, and takes over the pool. The caller closes both results.
func OpenPool(ctx context.Context, cfg *config.Config, size pool.Size, log zerolog.Logger) (*pool.Pool, *nats.Conn, error) {
	tlsConfig, err := cfg.OVS.TLS()
	if err != nil {
		return nil, nil, err
	}
	options := NATSOptions(cfg)
	options.Name, options.KeepTrying, options.Log = "ovsagentd pool on "+cfg.Host, true, log
	conn, err := natsembed.Connect(options)
	if err != nil {
		return nil, nil, err
	}
	publisher, store := OpenStore(cfg, conn)
	p, err := pool.Open(ctx, pool.Options{
		Host: cfg.Host, Bridge: cfg.OVS.IntegrationBridge, Size: size, Log: log, Publisher: publisher, Store: store,
		OVSDB: monitor.Monitor{Endpoint: cfg.OVS.OVSDBConnection, TLS: tlsConfig, Timeout: cfg.OVS.OVSDBTimeout},
		Agent: admin.Client{StateDir: cfg.StatePath},
	})
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return p, conn, nil
}

// RunPool keeps the pool and answers its requests until ctx ends. It leaves every device and port as it is.
func RunPool(ctx context.Context, cfg *config.Config, size pool.Size, o Options) error {
	p, conn, err := awaitPool(ctx, cfg, size, o.Log)
	if err != nil || p == nil {
		return err
	}
	defer conn.Close()
	defer p.Close()
	if err := os.MkdirAll(cfg.StatePath, 0o750); err != nil {
		return fmt.Errorf("%w; set state_path to a directory that this user can write", err)
	}
	socket, err := admin.ListenAt(ctx, local.SocketPath(cfg.StatePath))
	if err != nil {
		return err
	}
	defer socket.Close()
	_, store := OpenStore(cfg, conn)
	relay := api.Relay{Conn: conn, Cloud: store, Local: p, Host: cfg.Host}
	subscribed, full := make(chan struct{}), make(chan struct{})
	g, running := errgroup.WithContext(ctx)
	g.Go(func() error {
		return api.ServePool(running, relay, api.ServiceOptions{Version: o.Version, Log: o.Log, Ready: func() { close(subscribed) }})
	})
	g.Go(func() error { p.Serve(running, socket, relay); return nil })
	g.Go(func() error { p.Run(running, func() { close(full) }); return nil })
	if cfg.Kind() == config.KindEmbedded {
		g.Go(func() error { return watchEmbedded(running, cfg, conn) })
	}
	g.Go(func() error {
		for _, step := range []chan struct{}{subscribed, full} {
			select {
			case <-step:
			case <-running.Done():
				return nil
			}
		}
		o.Log.Info().Str("version", o.Version).Int("namespaces", size.Namespaces).Int("taps", size.Taps).Int("open_taps", size.OpenTaps).
			Msg("the pool is ready")
		if _, err := systemd.SdNotify(false, systemd.SdNotifyReady); err != nil {
			o.Log.Warn().Err(err).Msg("cannot notify systemd")
		}
		return nil
	})
	return g.Wait()
}

// watchEmbedded fails if the embedded server has come back at another address, where conn will never find it.
func watchEmbedded(ctx context.Context, cfg *config.Config, conn *nats.Conn) error {
	for tick, answered := time.Tick(2*time.Second), false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		if conn.IsConnected() {
			answered = false
		} else if answered {
			return errors.New("the embedded NATS server has a new address; start the pool again")
		} else if other, err := natsembed.Connect(NATSOptions(cfg)); err == nil {
			other.Close()
			answered = true
		}
	}
}

// awaitPool is OpenPool, which waits for ovsdb-server, for an embedded server's first start, and for a CNI plugin that
// has the pool for one request. It returns nothing if ctx ends.
func awaitPool(ctx context.Context, cfg *config.Config, size pool.Size, log zerolog.Logger) (*pool.Pool, *nats.Conn, error) {
	for said := false; ; said = true {
		p, conn, err := OpenPool(ctx, cfg, size, log)
		if errors.Is(err, pool.ErrInUse) {
			if _, silent := local.Ask(ctx, cfg.StatePath, local.Request{}); errors.As(silent, new(*api.Error)) {
				return nil, nil, fmt.Errorf("another pool answers on %s; stop it first", local.SocketPath(cfg.StatePath))
			}
		} else if !errors.Is(err, pool.ErrNoDatabase) && !errors.Is(err, natsembed.ErrNotRunning) {
			return p, conn, err
		}
		if !said {
			log.Warn().Err(err).Msg("waiting to start the pool")
		}
		select {
		case <-ctx.Done():
			return nil, nil, nil
		case <-time.After(100 * time.Millisecond):
		}
	}
}
