package reconcile

import (
	"github.com/ovsagentd/ovsagentd/internal/conntrack"
	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/guard"
	"github.com/ovsagentd/ovsagentd/internal/service"
)

// services returns the I/O of the features that are in use.
func (a *Agent) services() []drive.Service {
	c, f := a.cfg, a.features
	a.guard = &service.Guard{Log: c.Log, Feature: f.Guard}
	if c.Guard.Enabled {
		a.guard.Config = &guard.Config{
			PinPath: c.Guard.PinPath, MaxPacketsPerSecond: c.Guard.MaxPacketsPerSecond,
			KernelDatapath: !c.datapath().IsUserspace(), NeverCopy: c.Guard.NeverCopy,
		}
	}
	a.limits = &service.Limits{
		Feature: f.Limits, Datapath: c.datapath(), PerZone: c.Limits.ConnectionsPerNetwork, FragmentPool: c.hasFragmentPool(),
		Timeout: c.RequestTimeout, Log: c.Log,
	}
	a.firewallLog = a.newFirewallLog()
	a.routers = &service.Routers{Router: f.Router, Outside: f.Outside, ProbeInterval: c.Routing.ProbeInterval, Log: c.Log}
	a.resolver, a.metadata = &service.Resolver{Feature: f.Names, Forwarders: c.Routing.Forwarders}, &service.Metadata{Feature: f.Metadata}
	all := []drive.Service{a.guard, &service.Devices{Feature: f.Device}, a.limits, a.firewallLog.FirewallLog}
	all = append(all, &service.Arrivals{Host: a.host, Feature: f.Migration})
	if c.underNeutron() {
		a.hybrid = service.NewHybrid(a.host, f.Firewall, c.Firewall.LikeIPTables, c.Log)
		all = append(all, a.hybrid)
	} else {
		all = append(all, a.routers, &service.Adverts{Feature: f.Advert}, a.resolver, a.metadata)
	}
	if c.probesTunnels() {
		a.tunnels = service.NewTunnels(&service.Tunnels{Feature: f.Tunnel, Bridge: c.TunnelBridge, Report: c.OnTunnels, FindPeer: c.FindPeer, Log: c.Log})
		all = append(all, a.tunnels)
	}
	if len(c.SharedDevices) > 0 {
		all = append(all, &service.FDB{Log: c.Log, Feature: f.FDB})
	}
	if c.IGMP.Snooping {
		all = append(all, &service.Snooping{Host: c.Host, Feature: f.IGMP})
	}
	return all
}

func (c Config) datapath() conntrack.Datapath {
	return conntrack.Datapath{RunDir: c.RunDir, Type: c.DatapathType}
}

func (c Config) hasFragmentPool() bool { return c.datapath().IsUserspace() && !c.Firewall.Disabled }
