package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

type (
	// Packet is the first packet of a new connection. Its fields are those of "packet" in `ovsagentd trace -o json`.
	Packet = trace.Packet
	// Trace is the fate of a Packet on this host. Its fields are those of `ovsagentd trace -o json`.
	Trace = trace.Result
)

// Trace asks ovs-vswitchd what it would do with p. It sends nothing.
func (a *Agent) Trace(ctx context.Context, p Packet) (Trace, error) {
	host, err := askAbout(ctx, a, p.From, func(e *engine, sender *entry) (trace.Host, error) {
		return e.surroundings(sender, p.To.Unmap())
	})
	if err != nil {
		return Trace{}, err
	}
	slices.SortFunc(host.Ports, func(a, b trace.Port) int { return cmp.Compare(a.ID, b.ID) })
	return trace.Run(ctx, host, p)
}

// surroundings returns what bears on a packet from sender to an address.
func (e *engine) surroundings(sender *entry, to netip.Addr) (trace.Host, error) {
	s := e.stageOf(sender.status.ID)
	h := trace.Host{
		RunDir: e.cfg.RunDir, IntegrationBridge: e.integration.name, Sender: e.traced(sender),
		Network: s.network, Segment: s.key.wire, Listed: s.key.wire.Type == transport.Local,
		Roles: map[string]pipeline.Role{e.integration.name: pipeline.IntegrationRole}, Groups: map[uint32]transport.Group{},
	}
	switch bridge := e.devices.values[sender.device].Bridge; {
	case e.integration.phase == held:
		return h, fmt.Errorf("%s still has the flows that it had at the start, which the agent cannot vouch for; "+
			"'ovsagentd status' says what it is waiting for", e.integration.name)
	case bridge != "" && bridge != e.integration.name:
		return h, fmt.Errorf("port %s is on bridge %s, whose flows are not the agent's", sender.status.ID, bridge)
	}
	for _, l := range e.sides() {
		if h.Roles[l.name] = pipeline.PhysicalRole; l == e.tunnel {
			h.Roles[l.name] = pipeline.TunnelRole
		}
	}
	for id, p := range e.ledger {
		if n := e.stages.nodes[id]; n != nil && n.value.record.Network == s.record.Network {
			h.Ports = append(h.Ports, e.traced(p))
		}
	}
	for _, n := range e.groups.nodes {
		if n.value.isUp() {
			h.Groups[n.value.conjunction] = n.value.record
		}
	}
	if w := e.scopes.watches[endpointsScope(s.record.Network)]; w != nil && w.known {
		h.Endpoints, h.Listed = nextHops(w.records.values, to, s.network.Subnets)
	}
	return h, nil
}

func (e *engine) traced(p *entry) trace.Port {
	s := e.stageOf(p.status.ID)
	s.record.ID = p.status.ID
	return trace.Port{Port: s.record, State: p.status.State, Reason: p.status.Reason, Wire: s.wire, Plug: e.plugOf(p)}
}

// nextHops returns the endpoints that have to, or a router's address. It also reports whether the MACs behind every
// peer are listed, as they are not in a full mesh or behind a gateway that runs no agent.
func nextHops(records map[string]transport.Record, to netip.Addr, subnets []transport.Subnet) ([]transport.Endpoint, bool) {
	sought := []netip.Addr{to}
	for _, s := range subnets {
		sought = append(sought, s.Gateway)
		for _, r := range s.Routes {
			sought = append(sought, r.NextHop)
		}
	}
	var (
		found []transport.Endpoint
		peers []netip.Addr
	)
	listed := map[netip.Addr]bool{}
	for _, record := range records {
		switch record := record.(type) {
		case transport.Peer:
			peers = append(peers, record.Addr)
		case transport.Endpoint:
			listed[record.Peer] = true
			if slices.ContainsFunc(sought, func(ip netip.Addr) bool { return trace.Answers(record, ip) }) {
				found = append(found, record)
			}
		}
	}
	return found, !slices.ContainsFunc(peers, func(peer netip.Addr) bool { return !listed[peer] })
}
