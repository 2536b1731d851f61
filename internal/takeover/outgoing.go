// Package takeover finds out what Neutron's agent really does on a host, and what a configuration would change of it.
// A file can be forgotten or edited, so the evidence is what that agent has put in force.
package takeover

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/hybrid"
	"github.com/ovsagentd/ovsagentd/internal/neutron"
	"github.com/ovsagentd/ovsagentd/internal/openflow"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
)

// Driver is a firewall driver, by Neutron's name for it.
type Driver string

// The drivers.
const (
	Noop        Driver = "noop"
	OpenVSwitch Driver = "openvswitch"
	Hybrid      Driver = "iptables_hybrid"
)

// Outgoing is what Neutron's agent has in force. Start with ReadFlows.
type Outgoing struct {
	// Present says that its flows are the ones on br-int, and Replaced that ovsagentd's are.
	Present, Replaced bool
	// Driver is Noop if there is no sign of another. Filtering says that it, or else ovsagentd, filters some port.
	Driver    Driver
	Filtering bool
	// DVR says that it serves distributed routers, and L2Population that it forwards by the server's addresses.
	DVR, L2Population bool
	// MayFilter says that the ports have security groups, and that nothing shows whether they were enforced.
	MayFilter bool
}

// The flows of Neutron's agent that show its settings. Each table's default has priority 0.
const (
	entryTable = 0
	// dvrTable, on br-int, has flows only with distributed routing.
	dvrTable = 1
	// canaryTable, on br-int, always has one.
	canaryTable = 23
	// egressRulesTable, on br-int, has a default with the openvswitch driver, and more for each filtered port.
	egressRulesTable = 72
	// unicastTable, on br-tun, has the MACs of l2population at pushedPriority, above those that were learned.
	unicastTable, pushedPriority = 20, 2
	// arpTable, on br-tun, is that of the ARP responder, which needs l2population.
	arpTable = 21
)

// ReadFlows reads what the bridges show of Neutron's agent. It changes nothing.
func ReadFlows(ctx context.Context, ovs config.OVS, timeout time.Duration) (Outgoing, error) {
	peek := func(bridge string, tables ...uint8) ([]openflow.Flow, error) {
		all, err := openflow.Peek(ctx, filepath.Join(ovs.RunDir, bridge+".mgmt"), timeout, tables...)
		if err != nil {
			return nil, fmt.Errorf("read the flows of %s: %w", bridge, err)
		}
		return all, nil
	}
	integration, err := peek(ovs.IntegrationBridge, entryTable, dvrTable, canaryTable, egressRulesTable, uint8(pipeline.IngressProfile))
	if err != nil {
		return Outgoing{Driver: Noop}, err
	}
	tunnel, err := peek(ovs.TunnelBridge, unicastTable, arpTable)
	return judgeFlows(integration, tunnel), err
}

func judgeFlows(integration, tunnel []openflow.Flow) Outgoing {
	o := Outgoing{Driver: Noop}
	for _, f := range integration {
		switch {
		case stored.IsEntry(f.Cookie):
			return Outgoing{Replaced: true, Driver: Noop, Filtering: slices.ContainsFunc(integration, isOwnFilter)}
		case f.Table == dvrTable:
			o.DVR = true
		case f.Table == egressRulesTable:
			o.Driver, o.Filtering = OpenVSwitch, o.Filtering || f.Priority > 0
		}
		o.Present = o.Present || f.Table != entryTable
	}
	if !o.Present {
		return o
	}
	for _, f := range tunnel {
		o.L2Population = o.L2Population || f.Table == arpTable || f.Priority == pushedPriority
	}
	return o
}

func isOwnFilter(f openflow.Flow) bool {
	return f.Table == uint8(pipeline.IngressProfile) && f.Priority > 0
}

// WithIPTables adds what iptables shows. Its rules outlive a restart of the switch.
func (o Outgoing) WithIPTables(t hybrid.Tables) Outgoing {
	if t.Filtering() && !o.Replaced && !o.Filtering {
		o.Driver, o.Filtering = Hybrid, true
	}
	return o
}

// WithBindings adds what the server shows. It is for a host that has lost its flows, as in a reboot.
func (o Outgoing) WithBindings(b neutron.Bindings) Outgoing {
	if b.HybridPlug {
		o.Driver = Hybrid
	}
	o.DVR, o.MayFilter = b.Distributed, b.Secured
	return o
}

// Losses returns an error for each thing that the host has and cfg would take from it.
func (o Outgoing) Losses(cfg *config.Config) (losses []error) {
	lose := func(has, option, is string) {
		losses = append(losses, fmt.Errorf("on this host Neutron's agent %s, but %s is %s (from %s); name every file "+
			"and directory that that agent reads, or pass --takeover to go on without", has, option, is, cfg.Origin(option)))
	}
	switch groups := cfg.SecurityGroup; {
	case o.Replaced && o.Filtering && cfg.LacksFirewallDriver():
		losses = append(losses, errors.New("this host's ports are filtered, and securitygroup.firewall_driver is not set; "+
			"name every file and directory that the last run read, or set it to noop to switch the firewall off"))
	case o.Replaced: // Whoever names a driver, or switches groups off, means it.
	case o.Driver != Noop && !groups.HasDriver():
		lose("has the "+string(o.Driver)+" firewall", "securitygroup.firewall_driver", "noop")
	case o.Filtering && !groups.Enabled:
		lose("has the "+string(o.Driver)+" firewall", "securitygroup.enable_security_group", "false")
	case o.MayFilter && cfg.LacksFirewallDriver():
		losses = append(losses, errors.New("this host's ports have security groups, and securitygroup.firewall_driver is not set; "+
			"name every file and directory that Neutron's agent reads, or set it to noop if that agent did not enforce them"))
	}
	if o.DVR && !cfg.Agent.DistributedRouting {
		lose("serves distributed routers (DVR)", "agent.enable_distributed_routing", "false")
	}
	if o.L2Population && !cfg.Agent.L2Population {
		lose("uses l2population", "agent.l2_population", "false")
	}
	return losses
}
