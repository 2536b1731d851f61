package neutron

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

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
		Devices:      host.PortsUp, Implementation: "ovsagentd",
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

// setHost has a change that bears on binding reported at once. The caller holds t.mu.
func (t *Transport) setHost(h transport.HostStatus) {
	if h.Synced && !t.hostConfirmed {
		t.hostConfirmed = true
		wake(t.wakeHeartbeat)
	}
	if h.SwitchUp != t.host.SwitchUp ||
		!slices.Equal(h.DatapathTypes, t.host.DatapathTypes) || !slices.Equal(h.InterfaceTypes, t.host.InterfaceTypes) {
		t.starting, t.heartbeatFailed = t.starting || !h.SwitchUp, t.heartbeatFailed && h.SwitchUp
		wake(t.wakeHeartbeat)
	}
	t.host = h
}

// heartbeat keeps the agent alive in the server's eyes, so long as the switch is up: no port should be bound to a
// host that cannot wire it.
func (t *Transport) heartbeat(ctx context.Context) {
	interval := t.cfg.Agent.ReportInterval
	if interval <= 0 {
		return
	}
	var (
		retry   retryState
		session heartbeatSession
	)
	for {
		next := time.Now().Add(interval)
		if err := t.reportState(ctx, &session); ctx.Err() != nil {
			return
		} else if err != nil {
			t.sampledLog.Warn().Err(err).Msg("A heartbeat did not reach neutron-server")
			f := failureOf(err)
			if retry.fail(f.at, f.jitter); retry.notBefore.Before(next) {
				next = retry.notBefore
			}
		} else {
			retry = retryState{}
		}
		select {
		case <-ctx.Done():
			return
		case <-t.wakeHeartbeat:
		case <-time.After(time.Until(next)):
		}
	}
}

// heartbeatSession is what the server has taken from this run's heartbeats.
type heartbeatSession struct {
	answered bool
	versions map[string]string
}

func (t *Transport) reportState(ctx context.Context, session *heartbeatSession) error {
	t.mu.Lock()
	host, starting, versions := t.host, t.starting, t.versions.oldest()
	// The first heartbeat makes the server's record of the host, so it waits for a sign that the name is right.
	bound := t.model.cache.answers[query{kind: portsOfHost}]
	t.hostConfirmed = t.hostConfirmed || bound != nil && len(bound.objects) > 0
	accepted := t.hostConfirmed
	t.mu.Unlock()
	if !host.SwitchUp || !accepted {
		return nil
	}
	state := newAgentState(t.cfg, host)
	if state.Start = starting; starting || !maps.Equal(versions, session.versions) {
		state.Versions = versions // Each report of them is passed on to every other server.
	}
	const leastTimeout = 5 * time.Second
	s := t.server
	s.timeout = max(t.cfg.Agent.ReportInterval, leastTimeout)
	var verdict string
	err := s.call(ctx, topicReports, "1.2", "report_state", kwargs{
		"agent_state": kwargs{"agent_state": state},
		"time":        time.Now().UTC().Format("2006-01-02T15:04:05.000000"),
	}, &verdict)
	if err == nil && verdict == "" {
		err = errors.New("it is dated before the server's start; if this goes on, set this host's clock")
	}
	t.update(func(*model) {
		t.callErr, t.heartbeatFailed = err, err != nil
		t.starting = t.starting && (err != nil || !starting || !t.host.SwitchUp)
	})
	if err != nil {
		return err
	}
	// At the first answer nothing can have been missed. Later, "new" means that the agent was deleted, and its tunnel
	// endpoints and DVR MAC with it.
	session.versions = versions
	if session.answered && verdict != "alive" {
		t.resync("the server had given this agent up")
	}
	if verdict == "new" {
		session.versions = state.Versions
	}
	session.answered = true
	return nil
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // It never fails.
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
