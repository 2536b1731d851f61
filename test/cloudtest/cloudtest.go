// Package cloudtest is the harness of the end-to-end tests: a NATS server, and hosts that each run a real Open
// vSwitch and a real ovsagentd process. Its methods end the test on an error, so call them from the test's goroutine.
//
//	func TestMain(m *testing.M) { cloudtest.Main(m) }
//
//	func TestPing(t *testing.T) {
//		t.Parallel()
//		c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
//		c.Apply(resources)
//		a, b := c.VM("a"), c.VM("b")
//		c.WaitUp("a", "b")
//		labtest.WantReach(t, a, lab.Ping(b))
//	}
package cloudtest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/cli"
	agentconfig "github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// BinaryVariable names the environment variable that holds the absolute path of another ovsagentd to test.
const BinaryVariable = "OVSAGENTD_BINARY"

// Main is labtest.Main, except that a test binary which is started under one of ovsagentd's names acts as it. So
// agents have the race detector exactly when the test has, and a cached test result never outlives a change to them.
func Main(m *testing.M, leaks ...goleak.Option) {
	if name := filepath.Base(os.Args[0]); name == cloud.ProgramName || name == agentconfig.NeutronAgent {
		os.Exit(cli.Main(os.Args[1:]))
	}
	labtest.Main(m, leaks...)
}

// Options configures a Cloud.
type Options struct {
	// Hosts is the number of hosts, named h1, h2 and so on. It defaults to 1.
	Hosts int
	// Provider gives each host br-ex on the provider wire, mapped as physnet1.
	Provider bool
	// IPv6 runs the tunnels over IPv6.
	IPv6 bool
	// Config is YAML that overrides each host's configuration.
	Config string
	// NoAgents leaves it to the test to start the agents.
	NoAgents bool
}

// Cloud is one test's cloud.
type Cloud struct {
	// Lab adds what is not an agent's: provider VMs, plain Linux nodes, namespaces.
	Lab *lab.Lab
	// Hosts[0] is h1.
	Hosts []*Host
	// URL is the NATS server's address, which the test can reach too.
	URL string
	// Binary is the path of ovsagentd.
	Binary string

	t     testing.TB
	cloud *cloud.Cloud
	vms   map[string]*lab.VM
}

// New returns a cloud whose agents are in sync. When the test ends, an agent that has crashed, reported a data race
// or will not stop cleanly fails it, and a failed test prints the logs and flows of every host.
func New(t testing.TB, o Options) *Cloud {
	t.Helper()
	l := labtest.New(t)
	inner := labtest.Get(cloud.New(t.Context(), l, os.Getenv(BinaryVariable)))(t)
	t.Cleanup(inner.Close)
	c := &Cloud{Lab: l, URL: inner.URL, Binary: inner.Binary, t: t, cloud: inner, vms: map[string]*lab.VM{}}
	c.AddHosts(o)
	return c
}

// AddHosts adds hosts, which may differ from the earlier ones, and returns them.
func (c *Cloud) AddHosts(o Options) []*Host {
	c.t.Helper()
	first := len(c.Hosts)
	for range cmp.Or(o.Hosts, 1) {
		config := lab.HostConfig{Name: fmt.Sprint("h", len(c.Hosts)+1), Provider: o.Provider}
		h := &Host{Host: labtest.Get(c.cloud.AddHost(cloud.HostConfig{HostConfig: config, IPv6: o.IPv6}))(c.t), cloud: c}
		c.t.Cleanup(h.finish)
		c.Hosts = append(c.Hosts, h)
		if o.Config != "" {
			h.Configure(o.Config)
		}
		if !o.NoAgents {
			h.LaunchAgent()
		}
	}
	if !o.NoAgents {
		var group errgroup.Group
		for _, h := range c.Hosts[first:] {
			group.Go(func() error { return h.AwaitReady(c.t.Context()) })
		}
		labtest.Must(c.t, group.Wait())
	}
	return c.Hosts[first:]
}

// Host returns the host of that name.
func (c *Cloud) Host(name string) *Host {
	c.t.Helper()
	i := slices.IndexFunc(c.Hosts, func(h *Host) bool { return h.Name == name })
	if i < 0 {
		c.t.Fatalf("there is no host %q", name)
	}
	return c.Hosts[i]
}

// StopNATS stops the server and keeps its store.
func (c *Cloud) StopNATS() { c.cloud.StopNATS() }

// StartNATS starts the server again.
func (c *Cloud) StartNATS() {
	c.t.Helper()
	labtest.Must(c.t, c.cloud.StartNATS())
}

// WipeNATS restarts the server with nothing in it, not even the buckets.
func (c *Cloud) WipeNATS() {
	c.t.Helper()
	labtest.Must(c.t, c.cloud.WipeNATS())
}

// Publish calls fn with a Publisher on a new connection, for whatever the other methods do not cover.
func (c *Cloud) Publish(fn func(context.Context, *natskv.Publisher) error) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*lab.Patience)
	defer cancel()
	labtest.Must(c.t, c.cloud.Publish(func(p *natskv.Publisher) error { return fn(ctx, p) }))
}

// Apply stores the resources in a YAML text. It does not wait for the agents.
func (c *Cloud) Apply(yaml string) {
	c.t.Helper()
	labtest.Must(c.t, c.cloud.Apply(c.t.Context(), yaml))
}

// Applyf is Apply with a format.
func (c *Cloud) Applyf(format string, args ...any) {
	c.t.Helper()
	c.Apply(fmt.Sprintf(format, args...))
}

// Delete removes resources of one kind. It does not wait for the agents.
func (c *Cloud) Delete(kind natskv.Kind, ids ...string) {
	c.t.Helper()
	refs := make([]natskv.Ref, len(ids))
	for i, id := range ids {
		refs[i] = natskv.Ref{Kind: kind, ID: id}
	}
	c.Publish(func(ctx context.Context, p *natskv.Publisher) error {
		_, err := p.Delete(ctx, refs, natskv.DeleteOptions{})
		return err
	})
}

// WaitUp waits until the ports are up at their current revisions.
func (c *Cloud) WaitUp(ports ...string) {
	c.t.Helper()
	labtest.Must(c.t, c.cloud.WaitUp(c.t.Context(), lab.Patience, ports...))
}

// WaitState waits until a stored port is reported in a state, with a reason that contains the given text.
func (c *Cloud) WaitState(port string, state transport.State, reason string) (got natskv.PortState) {
	c.t.Helper()
	c.Publish(func(ctx context.Context, p *natskv.Publisher) error {
		return lab.Until(lab.Patience, func() error {
			states, err := p.PortStates(ctx, port)
			if err != nil {
				return err
			}
			if len(states) != 1 || states[0].State != state || !strings.Contains(states[0].Reason, reason) {
				return fmt.Errorf("want port %s %s with %q in its reason, got %v", port, state, reason, states)
			}
			got = states[0]
			return nil
		})
	})
	return got
}

// VM returns the VM of a stored port. The first call makes it as UnpluggedVM does and plugs it, without waiting for
// the agent.
func (c *Cloud) VM(port string) *lab.VM {
	c.t.Helper()
	if c.vms[port] == nil {
		labtest.Must(c.t, c.UnpluggedVM(port).Plug())
	}
	return c.vms[port]
}

// UpVM is VM followed by WaitUp.
func (c *Cloud) UpVM(port string) *lab.VM {
	c.t.Helper()
	vm := c.VM(port)
	c.WaitUp(port)
	return vm
}

// UnpluggedVM makes a VM on a stored port's host, with the port's name, MAC, addresses, MTU and gateways.
func (c *Cloud) UnpluggedVM(port string, amend ...func(*lab.VMConfig)) *lab.VM {
	c.t.Helper()
	config, host := c.VMConfig(port)
	for _, change := range amend {
		change(&config)
	}
	c.vms[port] = labtest.Get(c.Host(host).AddVM(config))(c.t)
	return c.vms[port]
}

// NoAddrs amends a VM that is to use DHCP.
func NoAddrs(c *lab.VMConfig) { c.Addrs, c.Gateways = nil, nil }

// VMConfig describes a stored port's VM and names its host, for a VM that is made elsewhere.
func (c *Cloud) VMConfig(port string) (config lab.VMConfig, host string) {
	c.t.Helper()
	config, host, err := c.cloud.VMConfig(c.t.Context(), port)
	labtest.Must(c.t, err)
	return config, host
}

// SubportVM makes the VM of a stored port, which sends on its parent's wire under a VLAN tag.
func (c *Cloud) SubportVM(parent *lab.VM, vlan uint16, port string) *lab.VM {
	c.t.Helper()
	config, _ := c.VMConfig(port)
	config.MTU = 0 // The parent's, less the tag.
	c.vms[port] = labtest.Get(parent.AddVLAN(vlan, config))(c.t)
	return c.vms[port]
}
