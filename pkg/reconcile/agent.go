// Package reconcile keeps an Open vSwitch host equal to what its control plane wants.
//
// One goroutine turns the current facts into the wanted state of the switch, and writers close the gap. A restart, a
// takeover from Neutron's agent and a repair are the same operation: read the flows, and commit the difference.
package reconcile

import (
	"context"
	"errors"

	"github.com/ovsagentd/ovsagentd/internal/conntrack"
	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature"
	"github.com/ovsagentd/ovsagentd/internal/service"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Agent wires the ports of one host. Its methods may be called concurrently.
type Agent struct {
	cfg    *Config
	driver *drive.Driver
	// host, features and guard may be used only on the driver's goroutine.
	host     *wish.Host
	features feature.Set
	guard    *service.Guard
	// hybrid is nil unless the control plane is Neutron.
	hybrid *service.Hybrid
	// tunnels is nil unless the host probes its tunnels.
	tunnels *service.Tunnels

	firewallLog firewallLog
	lister      *conntrack.Lister
	// These services have counts to show. Under Neutron only the first runs.
	limits   *service.Limits
	routers  *service.Routers
	resolver *service.Resolver
	metadata *service.Metadata
}

// New returns an Agent that takes its ports from t. It contacts nothing.
func New(cfg Config, t transport.Transport) (*Agent, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	a := &Agent{cfg: &cfg, host: wish.NewHost(cfg.IntegrationBridge)}
	a.features = feature.Register(a.host, cfg.features())
	a.lister = conntrack.NewLister(cfg.datapath())
	driver := cfg.driver()
	driver.Services, driver.Admit = a.services(), a.admit
	a.driver = drive.New(a.host, driver, t)
	return a, nil
}

// admit refuses a host that the configuration does not fit, and does what must precede the first flows on any other.
func (a *Agent) admit(ctx context.Context, db monitor.Update) error {
	if err := errors.Join(a.cfg.obstacles(db)...); err != nil || !a.cfg.underNeutron() {
		return err
	}
	a.hybrid.Admit(ctx, db)
	if err := a.cfg.prepareRollback(ctx, db); err != nil {
		a.cfg.Log.Warn().Err(err).Msg("cannot give the bridges a controller; a rollback to Neutron's agent may lose packets")
	}
	return nil
}

// Run works until ctx ends, and then returns nil and leaves the switch forwarding. It outlives any failure of the
// switch or the control plane. It returns an error, having closed no port, if the configuration does not fit the
// ports that are working. Call it once.
func (a *Agent) Run(ctx context.Context) error { return a.driver.Run(ctx) }

// Synced is closed when every bridge has first been brought up to date.
func (a *Agent) Synced() <-chan struct{} { return a.driver.Synced() }

// Check reads the switch's database and returns each reason why Run would refuse the host. It changes nothing.
func Check(ctx context.Context, cfg Config) ([]error, error) {
	cfg = cfg.withDefaults()
	db, err := cfg.OVSDB.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return cfg.Obstacles(db), nil
}

// Obstacles is Check for a caller that has a snapshot of the database.
func (c Config) Obstacles(db monitor.Update) []error { return c.withDefaults().obstacles(db) }
