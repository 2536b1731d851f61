// Package daemon assembles the running agent from a configuration.
package daemon

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/disk"
	"github.com/ovsagentd/ovsagentd/internal/guard"
	"github.com/ovsagentd/ovsagentd/internal/metrics"
	"github.com/ovsagentd/ovsagentd/internal/takeover"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

// Options is what the command line adds to the configuration.
type Options struct {
	// Takeover accepts a host whose ports were bound under another configuration.
	Takeover bool
	Version  string
	Log      zerolog.Logger
	// FirewallLog, if set, gets the firewall records in place of Log.
	FirewallLog io.Writer
}

// Run is the daemon. It returns nil when ctx ends, and leaves the switch forwarding.
func Run(ctx context.Context, cfg *config.Config, o Options) error {
	settings, err := agentConfig(cfg)
	if err != nil {
		return err
	}
	settings.Takeover, settings.Log = o.Takeover, o.Log
	unlock, err := lockSwitch(cfg.OVS.RunDir)
	if err != nil {
		return err
	}
	defer unlock()
	db, err := preflight(ctx, cfg, o)
	if err != nil {
		return err
	}
	if cfg.Kind() == config.KindNeutron {
		settings.IGMP.Flood, settings.IGMP.FloodUnregistered = takeover.Flooding(cfg, db)
	}
	if err := os.MkdirAll(cfg.StatePath, 0o750); err != nil {
		return fmt.Errorf("%w; set state_path to a directory that this user can write", err)
	}
	socket, err := admin.Listen(ctx, cfg.StatePath)
	if err != nil {
		return err
	}
	defer socket.Close()
	var scrapes net.Listener
	if cfg.Metrics.Listen != "" {
		if scrapes, err = new(net.ListenConfig).Listen(ctx, "tcp", cfg.Metrics.Listen); err != nil {
			return fmt.Errorf("metrics.listen (from %s): %w; choose a free address of this host", cfg.Origin("metrics.listen"), err)
		}
		defer scrapes.Close()
	}
	if !cfg.Guard.Enabled {
		if err := guard.Purge(cfg.Guard.PinPath); err != nil {
			o.Log.Debug().Err(err).Msg("could not remove the pinned guard")
		}
	}

	plane, err := openControlPlane(ctx, cfg, o)
	if err != nil {
		return err
	}
	defer plane.close()
	histograms, trim := metrics.New(), newTrimmer()
	settings.OnBind, settings.OnBatch = histograms.OnBind, func(flows int, took time.Duration) {
		histograms.OnBatch(flows, took)
		trim.busy()
		plane.inForce()
	}
	if plane.store != nil {
		settings.OnTunnels, settings.FindPeer = plane.store.ReportTunnels, plane.store.FindPeer
	}
	settings.FirewallLog.File = o.FirewallLog
	if plane.conn != nil {
		settings.FirewallLog.Publish = newRecordPublisher(plane.conn, cfg.Host, o.Log).publish
	}
	agent, err := reconcile.New(settings, plane)
	if err != nil {
		return err
	}
	if cfg.Metrics.PerPort {
		histograms.CountPorts(agent.CountPorts)
	}
	o.Log.Info().Str("version", o.Version).Str("host", cfg.Host).Str("control_plane", string(cfg.Kind())).Msg("starting")
	g, running := errgroup.WithContext(ctx)
	g.Go(func() error { return plane.run(running) })
	g.Go(func() error { return agent.Run(running) })
	g.Go(func() error {
		ensureListener(running, cfg, o.Log)
		return nil
	})
	status := statusOf(cfg, o, agent, plane)
	g.Go(func() error { return admin.Serve(running, socket, admin.Handler(agent, status), o.Log) })
	if plane.conn != nil {
		g.Go(func() error { return questions(agent, status).Run(running, plane.conn, cfg.Host) })
	}
	if scrapes != nil {
		g.Go(func() error {
			return admin.Serve(running, scrapes, histograms.Handler(status, cfg.Metrics.PProf), o.Log)
		})
	}
	g.Go(func() error {
		trim.run(running)
		return nil
	})
	g.Go(func() error {
		notifySystemd(running, status, agent.Synced(), o.Log)
		return nil
	})
	if err := g.Wait(); ctx.Err() == nil {
		return err
	}
	o.Log.Info().Msg("stopped; the flows stay in place")
	return nil
}

// statusOf returns the source of everything that the daemon says about its health.
func statusOf(cfg *config.Config, o Options, agent *reconcile.Agent, plane controlPlane) admin.StatusFunc {
	fixed := admin.Status{Host: cfg.Host, Version: o.Version, PID: os.Getpid(), Started: time.Now()}
	kind := string(cfg.Kind())
	return func(ctx context.Context) (s admin.Status, err error) {
		s = fixed
		if s.Status, err = agent.Status(ctx); err != nil {
			return s, err
		}
		s.ControlPlane = plane.health()
		s.ControlPlane.Kind = kind
		if err := disk.CheckRoom(cfg.StatePath); err != nil {
			s.DiskProblem = err.Error()
		}
		return s.Judged(), nil
	}
}
