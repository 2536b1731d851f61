package daemon

import (
	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

// NATSOptions says how to reach the NATS server of a configuration, be it external or embedded.
func NATSOptions(cfg *config.Config) natsembed.Options {
	o := natsembed.Options{
		StateDir: cfg.StatePath, CAFile: cfg.NATS.CAFile, CertFile: cfg.NATS.CertFile, KeyFile: cfg.NATS.KeyFile,
		CredentialsFile: cfg.NATS.CredentialsFile, NKeyFile: cfg.NATS.NKeyFile, Log: zerolog.Nop(),
	}
	if cfg.Kind() == config.KindNATS {
		o.URLs = []string{cfg.NATS.URL}
	}
	return o
}

// agentConfig translates the configuration for the reconciler.
func agentConfig(cfg *config.Config) (reconcile.Config, error) {
	ovs, agent := cfg.OVS, cfg.Agent
	tlsConfig, err := ovs.TLS()
	var shared map[string][]string
	if agent.HasExtension(config.ExtensionFDB) {
		shared = agent.SharedDevices
	}
	return reconcile.Config{
		Host: cfg.Host, ControlPlane: string(cfg.Kind()),
		OVSDB:  monitor.Monitor{Endpoint: ovs.OVSDBConnection, TLS: tlsConfig, Timeout: ovs.OVSDBTimeout},
		RunDir: ovs.RunDir, RequestTimeout: ovs.OFRequestTimeout,
		IntegrationBridge: ovs.IntegrationBridge, TunnelBridge: ovs.TunnelBridge,
		PatchToTunnel: ovs.IntPeerPatchPort, PatchToIntegration: ovs.TunPeerPatchPort,
		BridgeMappings: ovs.BridgeMappings, DatapathType: ovs.DatapathType, MACTableSize: ovs.MACTableSize,
		Tunnels: reconcile.Tunnels{
			Types: agent.TunnelTypes, LocalIP: ovs.LocalIP, VXLANPort: agent.VXLANPort,
			MayFragment: !agent.DontFragment, Checksum: agent.TunnelCsum, DSCP: agent.DSCP, InheritDSCP: agent.DSCPInherit,
			ARPResponder: agent.ARPResponder, EndpointsFollowReports: cfg.Kind() == config.KindNeutron,
		},
		Firewall: reconcile.Firewall{
			Disabled: !cfg.SecurityGroup.Enabled, Ethertypes: cfg.SecurityGroup.PermittedEthertypes,
			FilterMulticast: cfg.SecurityGroup.FilterMulticast, LikeIPTables: cfg.SecurityGroup.Hybrid && cfg.SecurityGroup.Enabled,
		},
		IGMP: reconcile.IGMP{
			Snooping: ovs.IGMPSnooping, Flood: ovs.IGMPFlood, FloodReports: ovs.IGMPFloodReports,
			FloodUnregistered: ovs.IGMPFloodUnregistered,
		},
		DHCP: reconcile.DHCP{
			Disabled:  !agent.HasExtension(config.ExtensionDHCP),
			ServerMAC: cfg.DHCP.BaseMAC, Lease: cfg.DHCP.LeaseDuration, Renewal: cfg.DHCP.RenewalTime,
			Rebinding: cfg.DHCP.RebindingTime, Domain: cfg.DHCP.Domain, IPv6: cfg.DHCP.EnableIPv6,
			Standalone: cfg.Kind() != config.KindNeutron,
		},
		Guard: reconcile.Guard{
			Enabled: cfg.Guard.Enabled, PinPath: cfg.Guard.PinPath,
			MaxPacketsPerSecond: uint64(max(cfg.Guard.MaxPacketsPerSecond, 0)), NeverCopy: !cfg.AsksForGuard(),
		},
		Limits: reconcile.Limits(cfg.Limits), Routing: reconcile.Routing(cfg.Routing),
		FirewallLog: reconcile.FirewallLog{
			PerSecond: uint32(max(cfg.NetworkLog.RateLimit, 0)), Burst: uint32(max(cfg.NetworkLog.BurstLimit, 0)),
		},
		QoS: agent.HasExtension(config.ExtensionQoS), TrunkBridges: ovs.TrunkEnabled, SharedDevices: shared,
		CountPorts: cfg.Metrics.PerPort,
	}, err
}
