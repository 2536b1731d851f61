package neutron

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/oslo"
)

// probeTimeout bounds each of Probe's calls.
const probeTimeout = 10 * time.Second

// Findings is what Probe learned.
type Findings struct {
	// Broker is the host:port that accepted the login, or empty if none did.
	Broker string
	// ServerAlive says that neutron-server answered, and can reach its database.
	ServerAlive bool
	// Ports counts the ordinary ports that are bound to this host. None, on a host with VMs, means a wrong host name.
	Ports int
	// Secured has those of them that have port security.
	Secured []SecuredPort
	// Versions has the server's object versions by type, as far as one of those ports reveals them.
	Versions map[string]string
	// Warnings are things to know that are no obstacle.
	Warnings []string
}

// Probe checks that the broker and the server can be used, and returns what it found up to the first obstacle. It
// changes nothing on the server, takes no message from a running agent, and removes its reply queue.
func Probe(ctx context.Context, cfg *config.Config) (Findings, error) {
	return visit(ctx, cfg, func(f *Findings, s server) error { return f.sample(ctx, s) })
}

// visit connects as Probe does, and calls read once the server has answered.
func visit(ctx context.Context, cfg *config.Config, read func(*Findings, server) error) (Findings, error) {
	c := brokerConfig(cfg)
	c.ProcessName = "ovsagentd-check-" + newUUID()[:8] // A running agent has the usual queue names.
	client, err := oslo.New(c, zerolog.Nop())
	if err != nil {
		return Findings{}, err
	}
	running, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = client.Run(running) // Its obstacles show in Health.
	}()
	defer func() { stop(); <-stopped }()

	var f Findings
	s := server{client: client, cfg: cfg, timeout: min(probeTimeout, c.Timeout)}
	err = s.alive(ctx)
	health := client.Health()
	if err != nil && !health.Connected {
		if health.Err != nil {
			err = health.Err
		}
		return f, fmt.Errorf("cannot use RabbitMQ: %w; check transport_url and [oslo_messaging_rabbit]", err)
	}
	if f.Broker = health.Broker; err != nil {
		return f, fmt.Errorf("neutron-server is not ready: %w; check that it runs, and that it has the same "+
			"virtual host and control_exchange", err)
	}
	f.ServerAlive = true
	s.timeout = 0
	if err := read(&f, s); err != nil {
		return f, fmt.Errorf("read this host's ports from neutron-server: %w", err)
	}
	return f, nil
}

// sample pulls the host's ports, and all that one of them names.
func (f *Findings) sample(ctx context.Context, s server) error {
	ids, err := s.hostPortIDs(ctx)
	if f.Ports = len(ids); err != nil || len(ids) == 0 {
		return err
	}
	if f.Secured, err = s.securedPorts(ctx, ids); err != nil {
		return err
	}
	objects, err := s.bulkPull(ctx, resPort, kwargs{"id": ids[:1]})
	if err != nil || len(objects) == 0 {
		return err
	}
	seen := versions{}
	seen.learn(objects)
	if p, ok := objects[0].(*port); ok {
		for r, ids := range map[resource][]string{resNetwork: {p.network}, resSubnet: p.subnets, resGroup: p.groups} {
			if len(ids) == 0 {
				continue
			}
			if objects, err = s.bulkPull(ctx, r, kwargs{"id": ids}); err != nil {
				return err
			}
			seen.learn(objects)
		}
	}
	f.Versions = seen.oldest()
	for _, r := range slices.Sorted(maps.Keys(seen)) {
		if minor := seen[r][0]; !slices.Contains(knownVersions(r), minor) {
			f.Warnings = append(f.Warnings, fmt.Sprintf(
				"the server's %s objects are version %s, which this release has not met; unknown fields will be ignored",
				r, versionName(minor)))
		}
	}
	return nil
}
