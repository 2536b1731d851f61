package daemon

import (
	"context"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/internal/neutron"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// controlPlane is a transport that is ready to run.
type controlPlane struct {
	transport.Transport
	run    func(context.Context) error
	health func() admin.ControlPlane
	close  func()
}

func openControlPlane(ctx context.Context, cfg *config.Config, o Options) (controlPlane, error) {
	if cfg.Kind() != config.KindNeutron {
		return openNATS(cfg, o)
	}
	cfg.Placement = cfg.ResolvePlacement(ctx)
	t, err := neutron.New(cfg, o.Log)
	if err != nil {
		return controlPlane{}, err
	}
	return controlPlane{Transport: t, run: t.Run, close: func() {}, health: func() admin.ControlPlane {
		h := t.Health()
		return admin.ControlPlane{Connected: h.Connected, Fresh: h.Fresh, Since: h.Since, Reason: h.Reason, Undecodable: h.Skipped}
	}}, nil
}

func openNATS(cfg *config.Config, o Options) (plane controlPlane, err error) {
	stopServer := func() {}
	if cfg.Kind() == config.KindEmbedded {
		server, err := natsembed.Start(natsembed.ServerOptions{StateDir: cfg.StatePath, Log: o.Log})
		if err != nil {
			return plane, err
		}
		stopServer = func() {
			if err := server.Close(); err != nil {
				o.Log.Error().Err(err).Msg("the embedded NATS server did not stop cleanly")
			}
		}
	}
	options := NATSOptions(cfg)
	options.Name, options.KeepTrying, options.Log = "ovsagentd on "+cfg.Host, true, o.Log
	conn, err := natsembed.Connect(options)
	if err != nil {
		stopServer()
		return plane, err
	}
	plane.close = func() {
		conn.Close()
		stopServer()
	}
	var tunnelIP netip.Addr
	if len(cfg.Agent.TunnelTypes) > 0 {
		tunnelIP = cfg.OVS.LocalIP
	}
	t, err := natskv.New(conn, natskv.Options{
		Host: cfg.Host, TunnelIP: tunnelIP, StateDir: cfg.StatePath, AdoptStore: o.Takeover,
		Replicas: cfg.NATS.Replicas, Version: o.Version, Log: o.Log,
	})
	if err != nil {
		plane.close()
		return plane, err
	}
	plane.Transport, plane.run = t, t.Run
	plane.health = func() admin.ControlPlane {
		h := t.Health()
		return admin.ControlPlane{
			Connected: h.Connected, Fresh: h.Fresh, Since: h.Since, Reason: h.Reason, Undecodable: uint64(max(h.Undecodable, 0)),
		}
	}
	return plane, nil
}
