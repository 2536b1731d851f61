package cloud

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// PhysicalNetwork is mapped to the provider bridge of a host that has one.
const PhysicalNetwork = "physnet1"

// HostConfig describes a Host.
type HostConfig struct {
	lab.HostConfig
	// IPv6 runs its tunnels over IPv6.
	IPv6 bool
}

// Host is a lab host that is configured for an agent.
type Host struct {
	*lab.Host
	// TunnelIP is its ovs.local_ip.
	TunnelIP netip.Addr
	// StateDir is its state_path.
	StateDir string
	// MetricsURL is the root of its /metrics, /healthz and /readyz, which this process can reach.
	MetricsURL string
	// ConfigFiles are given to the agent and to commands, in this order.
	ConfigFiles []string
	// Binary is the program that its agents and commands run. It starts as the Cloud's.
	Binary string
	// Agent is the latest agent process, and nil before the first.
	Agent *lab.Process

	cloud    *Cloud
	launched time.Time
	// pools counts the calls of StartPool.
	pools int
}

// AddHost makes a host and writes its configuration. Its agent is not started.
func (c *Cloud) AddHost(config HostConfig) (*Host, error) {
	machine, err := c.Lab.AddHost(config.HostConfig)
	if err != nil {
		return nil, err
	}
	metrics := netip.AddrPortFrom(machine.ManagementAddr, 9476)
	h := &Host{
		Host: machine, TunnelIP: machine.IPv4, StateDir: filepath.Join(machine.Dir, "state"),
		MetricsURL: "http://" + metrics.String(), Binary: c.Binary, cloud: c,
	}
	if config.IPv6 {
		h.TunnelIP = machine.IPv6
	}
	mappings := ""
	if config.Provider {
		mappings = PhysicalNetwork + ":" + lab.ProviderBridge
	}
	// A program built with -race sleeps for a second as it exits, unless told not to.
	h.Env = append(h.Env, "GORACE=atexit_sleep_ms=0")
	return h, h.Configure(fmt.Sprintf(`host: %q
transport_url: %s
state_path: %s
ovs:
  ovsdb_connection: %s
  datapath_type: %s
  local_ip: %q
  bridge_mappings: [%s]
agent:
  tunnel_types: [vxlan, gre, geneve]
metrics:
  listen: %s
guard:
  pin_path: /sys/fs/bpf/%s
`, h.Name, c.URL, h.StateDir, h.OVSDBConnection(), c.Lab.Datapath, h.TunnelIP, mappings, metrics, h.Netns))
}

// Configure adds a YAML file whose settings override the earlier ones. An agent reads it when it next starts.
func (h *Host) Configure(yaml string) error {
	path := filepath.Join(h.Dir, fmt.Sprintf("ovsagentd-%d.yaml", len(h.ConfigFiles)+1))
	h.ConfigFiles = append(h.ConfigFiles, path)
	return os.WriteFile(path, []byte(yaml), 0o600)
}

// Args returns the arguments of an ovsagentd command with this host's configuration.
func (h *Host) Args(args ...string) []string {
	var flags []string
	for _, path := range h.ConfigFiles {
		flags = append(flags, "--config-file="+path)
	}
	return append(flags, args...)
}

// Launch starts `ovsagentd run` with any further arguments, and does not wait for it.
func (h *Host) Launch(args ...string) error {
	if h.Agent != nil && h.Agent.Running() {
		return fmt.Errorf("the agent of %s is running already", h.Name)
	}
	h.launched = time.Now()
	agent, err := h.Start(h.Binary, h.Args(append([]string{"run"}, args...)...)...)
	if err == nil {
		h.Agent = agent
	}
	return err
}

// AwaitReady waits until the agent that was last launched has told NATS that its switch is in sync.
func (h *Host) AwaitReady(ctx context.Context) error {
	if h.Agent == nil {
		return fmt.Errorf("%s has no agent", h.Name)
	}
	return h.cloud.Publish(func(p *natskv.Publisher) error {
		err := h.Agent.Await(func() error {
			agents, err := p.Agents(ctx)
			if err != nil {
				return err
			}
			i := slices.IndexFunc(agents, func(a natskv.Agent) bool { return a.Host == h.Name && a.LastSeen.After(h.launched) })
			if i < 0 {
				return errors.New("it has sent no heartbeat")
			}
			if a := agents[i]; !a.Synced || !a.SwitchUp {
				return fmt.Errorf("its heartbeat is %+v", a)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("the agent of %s is not ready: %w", h.Name, err)
		}
		return nil
	})
}

// StartPool starts `ovsagentd pool` with any further arguments, and waits until it is full and answers.
func (h *Host) StartPool(args ...string) (*lab.Process, error) {
	// Under another name, it has a log of its own.
	p, err := h.Start("env", append([]string{h.Binary}, h.Args(append([]string{"pool"}, args...)...)...)...)
	if err != nil {
		return nil, err
	}
	h.pools++
	return p, p.Await(func() error {
		if strings.Count(p.Log(), "the pool is ready") < h.pools {
			return fmt.Errorf("the pool of %s is not ready", h.Name)
		}
		return nil
	})
}
