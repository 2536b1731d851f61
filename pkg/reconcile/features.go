package reconcile

import (
	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature"
	"github.com/ovsagentd/ovsagentd/internal/feature/antispoof"
	"github.com/ovsagentd/ovsagentd/internal/feature/bridge"
	"github.com/ovsagentd/ovsagentd/internal/feature/device"
	"github.com/ovsagentd/ovsagentd/internal/feature/dhcp"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewalllog"
	"github.com/ovsagentd/ovsagentd/internal/feature/guard"
	"github.com/ovsagentd/ovsagentd/internal/feature/igmp"
	"github.com/ovsagentd/ovsagentd/internal/feature/l2"
	"github.com/ovsagentd/ovsagentd/internal/feature/limits"
	"github.com/ovsagentd/ovsagentd/internal/feature/provider"
	"github.com/ovsagentd/ovsagentd/internal/feature/qos"
	"github.com/ovsagentd/ovsagentd/internal/feature/router"
	"github.com/ovsagentd/ovsagentd/internal/feature/trunk"
	"github.com/ovsagentd/ovsagentd/internal/feature/tunnel"
	"github.com/ovsagentd/ovsagentd/internal/hybrid"
	"github.com/ovsagentd/ovsagentd/internal/linkcheck"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
)

// features gives each feature its part of the configuration.
func (c Config) features() feature.Options {
	exempt := pipeline.Exempt(c.Firewall.Ethertypes)
	o := feature.Options{
		Bridge:    bridge.Options{DatapathType: c.DatapathType, MACTableSize: c.MACTableSize, Claim: stored.Claim(c.ControlPlane, c.Host)},
		L2:        l2.Options{FilterMulticast: c.Firewall.FilterMulticast, Takeover: c.Takeover},
		Antispoof: antispoof.Options{Exempt: exempt},
		Firewall: firewall.Options{
			Disabled: c.Firewall.Disabled, Exempt: exempt, FilterMulticast: c.Firewall.FilterMulticast, FlowsPerPort: c.Limits.FlowsPerPort,
		},
		Provider: provider.Options{Mappings: c.BridgeMappings},
		Trunk:    trunk.Options{Bridges: c.TrunkBridges},
		QoS:      qos.Options{Enabled: c.QoS, Userspace: c.datapath().IsUserspace()},
		IGMP: igmp.Options{
			Snooping: c.IGMP.Snooping, Flood: c.IGMP.Flood, FloodReports: c.IGMP.FloodReports, FloodUnregistered: c.IGMP.FloodUnregistered,
		},
		Guard:  guard.Options{Enabled: c.Guard.Enabled},
		Device: device.Options{Boot: linkcheck.Boot()},
		Limits: limits.Options{FragmentPool: c.hasFragmentPool()},
	}
	if c.underNeutron() {
		o.Doubt.PartialSubnets = true
		o.Bridge.Controller, o.Firewall.Inherits = true, hybrid.IsDevice
	} else {
		o.Router, o.Metadata.Address = router.Options{Host: c.Host, Userspace: c.datapath().IsUserspace()}, c.Routing.MetadataAddress
	}
	o.Antispoof.LikeIPTables, o.Firewall.LikeIPTables = c.Firewall.LikeIPTables, c.Firewall.LikeIPTables
	o.FirewallLog = firewalllog.Options{PerSecond: c.FirewallLog.PerSecond, Burst: c.FirewallLog.Burst}
	o.FDB.Devices = c.SharedDevices
	o.Tally.Enabled = c.CountPorts
	t := c.Tunnels
	o.Tunnel = tunnel.Options{
		Bridge: c.TunnelBridge, PatchToTunnel: c.PatchToTunnel, PatchToIntegration: c.PatchToIntegration,
		Types: t.Types, LocalIP: t.LocalIP, VXLANPort: t.VXLANPort, MayFragment: t.MayFragment, Checksum: t.Checksum,
		DSCP: t.DSCP, InheritDSCP: t.InheritDSCP, ARPResponder: t.ARPResponder, EndpointsFollowReports: t.EndpointsFollowReports,
		Probes: c.probesTunnels(),
	}
	d := c.DHCP
	o.DHCP = dhcp.Options{Disabled: d.Disabled, Server: dhcp.Server{
		ServerMAC: d.ServerMAC, Lease: d.Lease, Renewal: d.Renewal, Rebinding: d.Rebinding, Domain: d.Domain, IPv6: d.IPv6,
		Standalone: d.Standalone,
	}}
	return o
}

// driver gives the driver its part of the configuration.
func (c Config) driver() drive.Config {
	return drive.Config{
		Options: drive.Options{Host: c.Host, Takeover: c.Takeover, Log: c.Log, OnBind: c.OnBind, OnBatch: c.OnBatch},
		OVSDB:   c.OVSDB, RunDir: c.RunDir, RequestTimeout: c.RequestTimeout,
	}
}
