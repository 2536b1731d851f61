package neutron

import (
	"cmp"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/oslo"
)

func settingsOf(cfg *config.Config) settings {
	return settings{
		host: cfg.Host, localIP: cfg.OVS.LocalIP, tunnelTypes: cfg.Agent.TunnelTypes,
		l2pop:  cfg.Agent.L2Population && len(cfg.Agent.TunnelTypes) > 0,
		dvr:    cfg.Agent.DistributedRouting,
		qos:    cfg.Agent.HasExtension(config.ExtensionQoS),
		dhcp:   cfg.Agent.HasExtension(config.ExtensionDHCP),
		trunks: cfg.OVS.TrunkEnabled,
		step:   max(cfg.RPC.ResourcesStep, 1),
	}
}

func osloConfig(cfg *config.Config) oslo.Config {
	c := cfg.Rabbit
	// Agents that share a machine, as in containers, differ in host but may not in the kernel's name for it.
	c.Hostname = cmp.Or(c.Hostname, cfg.Host)
	return c
}
