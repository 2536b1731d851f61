package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/internal/wish"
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
	var host trace.Host
	err := a.askAbout(ctx, p.From, func(sender *drive.PortState) (err error) {
		host, err = a.surroundings(sender, p.To.Unmap())
		return err
	})
	if err != nil {
		return Trace{}, err
	}
	slices.SortFunc(host.Ports, func(a, b trace.Port) int { return cmp.Compare(a.ID, b.ID) })
	return trace.Run(ctx, host, p)
}

// surroundings returns what bears on a packet from sender to an address.
func (a *Agent) surroundings(sender *drive.PortState, to netip.Addr) (trace.Host, error) {
	p, brInt := a.host.Prepared.Peek(sender.Status.ID), a.cfg.IntegrationBridge
	h := trace.Host{
		RunDir: a.cfg.RunDir, IntegrationBridge: brInt, Sender: a.traced(sender),
		Network: p.Network, Segment: p.Segment.Segment, Listed: p.Segment.Type == transport.Local,
		Bridges: map[string]trace.Bridge{}, Groups: a.features.Firewall.Groups(), Segments: map[pipeline.VLAN]transport.Segment{},
	}
	switch bridge := a.host.Devices.Peek()[sender.Device].Bridge; {
	case a.driver.BridgeStatus(brInt).State == drive.Held:
		return h, fmt.Errorf("%s still has the flows that it had at the start, which the agent cannot vouch for; "+
			"'ovsagentd status' says what it is waiting for", brInt)
	case bridge != "" && bridge != brInt:
		return h, fmt.Errorf("port %s is on bridge %s, whose flows are not the agent's", sender.Status.ID, bridge)
	}
	for _, b := range a.host.Bridges() {
		h.Bridges[b.Name] = trace.Bridge{Role: b.Role, Layout: b.Layout}
	}
	for id, other := range a.driver.Ports() {
		if record := a.host.Prepared.Peek(id).Record; record.ID != "" && record.Network == p.Record.Network {
			h.Ports = append(h.Ports, a.traced(other))
		} else if record.ID != "" {
			h.Beyond = append(h.Beyond, a.traced(other))
		}
	}
	for _, s := range a.host.Segments.All() {
		if s.VLAN != 0 {
			h.Segments[s.VLAN] = s.Segment
		}
	}
	if w := a.host.Scopes.Peek()[wish.EndpointsScope(p.Record.Network)]; w != nil && w.Known {
		h.Endpoints, h.Listed = nextHops(w.Records.Peek(), to, p.Network.Subnets)
	}
	return h, nil
}

func (a *Agent) traced(state *drive.PortState) trace.Port {
	p := a.host.Prepared.Peek(state.Status.ID)
	p.Record.ID = state.Status.ID
	return trace.Port{Port: p.Record, State: state.Status.State, Reason: state.Status.Reason, Wire: p.Wire, Plug: state.Plug()}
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
