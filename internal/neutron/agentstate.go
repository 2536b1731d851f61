package neutron

import (
	"maps"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// agentState is the body of report_state. The server knows an agent by its type and host, and schedulers and
// operators' tools look for Neutron's names, so those are kept.
type agentState struct {
	Type           string            `json:"agent_type"`
	Binary         string            `json:"binary"`
	Host           string            `json:"host"`
	Topic          string            `json:"topic"`
	UUID           string            `json:"uuid"`
	Start          bool              `json:"start_flag,omitempty"`
	Versions       map[string]string `json:"resource_versions,omitempty"`
	Configurations configurations    `json:"configurations"`
}

// configurations is what the server binds ports by and hands to Placement. Each report replaces all of it.
type configurations struct {
	config.Placement
	BridgeMappings     map[string]string       `json:"bridge_mappings"`
	IntegrationBridge  string                  `json:"integration_bridge"`
	TunnelTypes        []transport.NetworkType `json:"tunnel_types"`
	TunnelingIP        *string                 `json:"tunneling_ip"`
	L2Population       bool                    `json:"l2_population"`
	ARPResponder       bool                    `json:"arp_responder_enabled"`
	DistributedRouting bool                    `json:"enable_distributed_routing"`
	InDistributedMode  bool                    `json:"in_distributed_mode"`
	LogHeartbeats      bool                    `json:"log_agent_heartbeats"`
	Extensions         []string                `json:"extensions"`
	DatapathType       string                  `json:"datapath_type"`
	Capabilities       capabilities            `json:"ovs_capabilities"`
	VhostUserSocketDir string                  `json:"vhostuser_socket_dir"`
	HybridPlug         bool                    `json:"ovs_hybrid_plug"`
	SmartNIC           bool                    `json:"baremetal_smartnic"`
	Devices            int                     `json:"devices"`
	// Implementation tells operators which hosts have been converted.
	Implementation string `json:"implementation"`
}

type capabilities struct {
	DatapathTypes  []string `json:"datapath_types"`
	InterfaceTypes []string `json:"iface_types"`
}

// newAgentState sends empty lists and maps as such, because the server cannot take null for them.
func newAgentState(cfg *config.Config, host transport.HostStatus) agentState {
	c := configurations{
		Placement: cfg.Placement, BridgeMappings: map[string]string{}, IntegrationBridge: cfg.OVS.IntegrationBridge,
		TunnelTypes:  append([]transport.NetworkType{}, cfg.Agent.TunnelTypes...),
		L2Population: cfg.Agent.L2Population, ARPResponder: cfg.Agent.ARPResponder,
		DistributedRouting: cfg.Agent.DistributedRouting, InDistributedMode: cfg.Agent.DistributedRouting,
		LogHeartbeats: cfg.Agent.LogHeartbeats, Extensions: append([]string{}, cfg.Agent.Extensions...),
		DatapathType: cfg.OVS.DatapathType, VhostUserSocketDir: cfg.OVS.VhostUserSocketDir,
		Capabilities: capabilities{append([]string{}, host.DatapathTypes...), append([]string{}, host.InterfaceTypes...)},
		HybridPlug:   cfg.SecurityGroup.Hybrid, Devices: host.PortsUp, Implementation: "ovsagentd",
	}
	maps.Copy(c.BridgeMappings, cfg.OVS.BridgeMappings)
	if cfg.OVS.LocalIP.IsValid() {
		c.TunnelingIP = new(cfg.OVS.LocalIP.String())
	}
	return agentState{
		Type: "Open vSwitch agent", Binary: "neutron-openvswitch-agent", Host: cfg.Host, Topic: "N/A",
		UUID: newUUID(), Configurations: c,
	}
}
