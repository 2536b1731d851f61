package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/internal/neutron"
	"github.com/ovsagentd/ovsagentd/internal/savedstate"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// controlPlane is a transport that is ready to run.
type controlPlane struct {
	transport.Transport
	run    func(context.Context) error
	health func() admin.ControlPlane
	// inForce is called when changes have reached the switch. It returns at once.
	inForce func()
	close   func()
	// conn is the agent's connection to NATS, and nil under Neutron.
	conn *nats.Conn
	// store is the transport on conn, without the saved state.
	store *natskv.Transport
}

func openControlPlane(ctx context.Context, cfg *config.Config, o Options) (plane controlPlane, err error) {
	switch cfg.Kind() {
	case config.KindNeutron:
		plane, err = openNeutron(ctx, cfg, o)
	case config.KindNATS:
		plane, err = openNATS(cfg, o, natsembed.Connect)
	case config.KindEmbedded:
		plane, err = openEmbedded(cfg, o)
	}
	if err != nil {
		return plane, err
	}
	return withSavedState(plane, cfg, o), nil
}

func openNeutron(ctx context.Context, cfg *config.Config, o Options) (controlPlane, error) {
	cfg.Placement = cfg.ResolvePlacement(ctx)
	t, err := neutron.New(cfg, o.Log)
	if err != nil {
		return controlPlane{}, err
	}
	return controlPlane{Transport: t, run: t.Run, inForce: func() {}, close: func() {}, health: func() admin.ControlPlane {
		h := t.Health()
		return admin.ControlPlane{Connected: h.Connected, Fresh: h.Fresh, Since: h.Since, Reason: h.Reason, Undecodable: h.Skipped}
	}}, nil
}

func openNATS(cfg *config.Config, o Options, connect func(natsembed.Options) (*nats.Conn, error)) (controlPlane, error) {
	options := NATSOptions(cfg)
	options.Name, options.KeepTrying, options.Log = "ovsagentd on "+cfg.Host, true, o.Log
	conn, err := connect(options)
	if err != nil {
		return controlPlane{}, err
	}
	expectRefusedCreation(conn, o.Log)
	var tunnelIP netip.Addr
	if len(cfg.Agent.TunnelTypes) > 0 {
		tunnelIP = cfg.OVS.LocalIP
	}
	t, err := natskv.New(conn, natskv.Options{
		Host: cfg.Host, TunnelIP: tunnelIP, StateDir: cfg.StatePath, AdoptStore: o.Takeover,
		Replicas: cfg.NATS.Replicas, Version: o.Version, Log: o.Log, PhysicalNetworks: slices.Sorted(maps.Keys(cfg.OVS.BridgeMappings)),
	})
	if err != nil {
		conn.Close()
		return controlPlane{}, err
	}
	return controlPlane{Transport: t, run: t.Run, inForce: func() {}, close: conn.Close, conn: conn, store: t, health: func() admin.ControlPlane {
		h := t.Health()
		return admin.ControlPlane{
			Connected: h.Connected, Fresh: h.Fresh, Since: h.Since, Reason: h.Reason, Undecodable: uint64(max(h.Undecodable, 0)),
		}
	}}, nil
}

// expectRefusedCreation keeps one refusal from conn's error handler: a new host tries to create a store that is missing,
// and the manual's permissions do not let it.
func expectRefusedCreation(conn *nats.Conn, log zerolog.Logger) {
	others := conn.ErrorHandler()
	mention := sync.OnceFunc(func() { log.Info().Msg("this host's NATS user may not create the store; the first apply will") })
	conn.SetErrorHandler(func(nc *nats.Conn, sub *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "$JS.API.STREAM.CREATE.") {
			mention()
		} else if others != nil {
			others(nc, sub, err)
		}
	})
}

func openEmbedded(cfg *config.Config, o Options) (controlPlane, error) {
	server, err := natsembed.Start(natsembed.ServerOptions{StateDir: cfg.StatePath, Log: o.Log})
	if err != nil {
		return controlPlane{}, err
	}
	stopServer := func() {
		if err := server.Close(); err != nil {
			o.Log.Error().Err(err).Msg("the embedded NATS server did not stop cleanly")
		}
	}
	client, err := openNATS(cfg, o, server.Connect)
	if err != nil {
		stopServer()
		return controlPlane{}, err
	}
	runAPI := func(ctx context.Context) error { return serveAPI(ctx, cfg, o, server.Connect, nil) }
	return controlPlane{
		Transport: client.Transport, run: together(client.run, server.Run, runAPI), inForce: server.Checkpoint, conn: client.conn, store: client.store,
		health: func() admin.ControlPlane {
			h := client.health()
			if problem := server.Problem(); problem != "" && !h.Fresh {
				h.Reason = problem
			}
			return h
		},
		close: func() {
			client.close()
			stopServer()
		},
	}, nil
}

// withSavedState lets the host start from its own disk when plane is away.
func withSavedState(plane controlPlane, cfg *config.Config, o Options) controlPlane {
	saved := savedstate.New(plane.Transport, savedstate.Options{
		Dir: cfg.StatePath, MaxAge: cfg.SavedStateMaxAge, Log: o.Log,
		Origin: savedstate.Origin{Host: cfg.Host, ControlPlane: string(cfg.Kind()), Servers: cfg.Servers()},
		// Under Neutron, watching a trunk binds its subports.
		FollowTrunks: cfg.Kind() != config.KindNeutron,
		Health: func() savedstate.Health {
			h := plane.health()
			return savedstate.Health{Connected: h.Connected, Fresh: h.Fresh, Since: h.Since}
		},
	})
	return controlPlane{
		Transport: saved, run: together(plane.run, saved.Run), inForce: plane.inForce, conn: plane.conn, store: plane.store,
		health: func() admin.ControlPlane {
			h := plane.health()
			written, err := saved.LastWrite()
			if h.Saving = (admin.Saving{Off: cfg.SavedStateMaxAge <= 0, Written: written}); err != nil {
				h.Saving.Problem = err.Error()
			}
			if freshAt, inUse := saved.InUse(); inUse {
				h.Fresh, h.Since, h.SavedState = false, freshAt, freshAt
				h.Reason = fmt.Sprintf("using the saved state, which is %s old: %s",
					max(time.Since(freshAt), 0).Round(time.Second), cmp.Or(h.Reason, "waiting for the control plane's records"))
			}
			return h
		},
		close: func() {
			if err := saved.Save(); err != nil {
				o.Log.Error().Err(err).Msg("cannot write the saved state")
			}
			plane.close()
		},
	}
}

// together runs each of runs until ctx ends or one fails.
func together(runs ...func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		g, ctx := errgroup.WithContext(ctx)
		for _, run := range runs {
			g.Go(func() error { return run(ctx) })
		}
		return g.Wait()
	}
}
