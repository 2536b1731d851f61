// Package cloud runs a NATS server, and an ovsagentd process on each host of a lab. The demo and the end-to-end
// tests share it.
package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// ProgramName is the name under which agents and commands are started.
const ProgramName = "ovsagentd"

// Cloud is a lab with a control plane. The lab's owner closes the Cloud first.
type Cloud struct {
	Lab *lab.Lab
	// URL is the NATS server's address on the management wire.
	URL string
	// Binary is a link, named ProgramName and alone in its directory, to the program that agents run.
	Binary string

	nats *server.Server
}

// New starts a NATS server with an empty store. Agents will run binary, or this very program if that is empty.
func New(ctx context.Context, l *lab.Lab, binary string) (*Cloud, error) {
	c := &Cloud{
		Lab:    l,
		URL:    "nats://" + netip.AddrPortFrom(l.Addr, nats.DefaultPort).String(),
		Binary: filepath.Join(l.Dir, "bin", ProgramName),
	}
	// Process 1 of a sandbox is this one.
	if err := errors.Join(os.Mkdir(filepath.Dir(c.Binary), 0o755), os.Symlink(cmp.Or(binary, "/proc/1/exe"), c.Binary)); err != nil {
		return nil, err
	}
	if err := c.StartNATS(); err != nil {
		return nil, err
	}
	if err := c.Publish(func(p *natskv.Publisher) error { return p.Init(ctx) }); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close stops the NATS server.
func (c *Cloud) Close() { c.StopNATS() }

func (c *Cloud) storeDir() string { return filepath.Join(c.Lab.Dir, "nats") }

// StartNATS starts the server on the store that it had, unless it is running.
func (c *Cloud) StartNATS() error {
	if c.NATSRunning() {
		return nil
	}
	s, err := server.NewServer(&server.Options{
		Host: c.Lab.Addr.String(), Port: nats.DefaultPort, JetStream: true, StoreDir: c.storeDir(), NoSigs: true, NoLog: true,
	})
	if err != nil {
		return fmt.Errorf("configure NATS: %w", err)
	}
	c.nats = s
	s.Start()
	if !s.ReadyForConnections(lab.Patience) {
		c.StopNATS()
		return fmt.Errorf("NATS did not start at %s", c.URL)
	}
	return nil
}

// NATSRunning reports whether the server is up.
func (c *Cloud) NATSRunning() bool { return c.nats != nil }

// StopNATS stops the server, if it is running, and keeps its store.
func (c *Cloud) StopNATS() {
	if c.NATSRunning() {
		c.nats.Shutdown()
		c.nats.WaitForShutdown()
		c.nats = nil
	}
}

// WipeNATS restarts the server with nothing in it, not even the buckets.
func (c *Cloud) WipeNATS() error {
	c.StopNATS()
	if err := os.RemoveAll(c.storeDir()); err != nil {
		return err
	}
	return c.StartNATS()
}

// Publish calls fn with a Publisher on a new connection, which no earlier outage can have affected.
func (c *Cloud) Publish(fn func(*natskv.Publisher) error) error {
	conn, err := nats.Connect(c.URL, nats.Timeout(lab.Patience), nats.NoReconnect())
	if err != nil {
		return fmt.Errorf("connect to %s: %w", c.URL, err)
	}
	defer conn.Close()
	return fn(natskv.NewPublisher(conn, natskv.PublisherOptions{}))
}

// Apply stores the resources in a YAML text.
func (c *Cloud) Apply(ctx context.Context, text string) error {
	var set resource.Set
	if err := errors.Join(set.Read("resources", strings.NewReader(text)), set.Err()); err != nil {
		return err
	}
	return c.Publish(func(p *natskv.Publisher) error {
		if _, err := p.Apply(ctx, set.Resources, natskv.ApplyOptions{}); err != nil {
			return set.Explain(err)
		}
		return nil
	})
}

// WaitUp waits until the ports are up at their current revisions.
func (c *Cloud) WaitUp(ctx context.Context, limit time.Duration, ports ...string) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return c.Publish(func(p *natskv.Publisher) error { return p.Wait(ctx, ports...) })
}

// VMConfig describes a VM that is named after a stored port and has its settings, and names the port's host.
func (c *Cloud) VMConfig(ctx context.Context, id string) (config lab.VMConfig, host string, err error) {
	err = c.Publish(func(p *natskv.Publisher) error {
		port, nic, err := plug.Lookup(ctx, api.NewStore(p, ""), id)
		config = lab.VMConfig{Name: id, MAC: nic.MAC, MTU: nic.MTU, Addrs: nic.Addrs, Gateways: nic.Gateways}
		host = port.Host
		return err
	})
	return config, host, err
}
