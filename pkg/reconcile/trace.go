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
	// TraceQuestion and TraceAnswer carry one host's part of a trace across hosts. Their form is not promised.
	TraceQuestion = trace.Question
	// TraceAnswer is the answer to a TraceQuestion.
	TraceAnswer = trace.Answer
)

// Trace asks ovs-vswitchd what it would do with p. It sends nothing, and judges neither other hosts nor the reply.
func (a *Agent) Trace(ctx context.Context, p Packet) (Trace, error) {
	answer, err := a.TracePart(ctx, TraceQuestion{Send: &p, Verbose: true})
	return answer.Alone(), err
}

// TracePart answers one of the questions that `ovsagentd trace` puts to the hosts on a packet's way.
func (a *Agent) TracePart(ctx context.Context, q TraceQuestion) (answer TraceAnswer, err error) {
	if err := q.Validate(); err != nil {
		return answer, err
	}
	if q.Probe != nil {
		t, err := a.ProbeTunnel(ctx, q.Probe.To, q.Probe.Link.Type)
		if answer.Host = a.cfg.Host; t.State == transport.TunnelDown {
			answer.TunnelDown = cmp.Or(t.Reason, "its probes get no answer")
		}
		return answer, err
	}
	var (
		host    trace.Host
		failure error
	)
	if q.Send != nil {
		err = a.askAbout(ctx, q.Send.From, func(sender *drive.PortState) (err error) {
			if host, err = a.traceHost(); err != nil {
				return err
			}
			return a.addSender(&host, sender, q.Send.To.Unmap())
		})
	} else if err = a.driver.Ask(ctx, func() { host, failure = a.traceHost() }); err == nil {
		err = failure
	}
	if err != nil {
		return answer, err
	}
	slices.SortFunc(host.Ports, func(a, b trace.Port) int { return cmp.Compare(a.ID, b.ID) })
	answer, err = trace.Run(ctx, host, q)
	answer.Host = a.cfg.Host
	return answer, err
}

// traceHost returns what bears on any packet.
func (a *Agent) traceHost() (trace.Host, error) {
	brInt := a.cfg.IntegrationBridge
	h := trace.Host{
		RunDir: a.cfg.RunDir, IntegrationBridge: brInt, TunnelIP: a.cfg.Tunnels.LocalIP, Groups: a.features.Firewall.Groups(),
		Bridges: map[string]trace.Bridge{}, Entrances: map[trace.Link]trace.Entrance{},
		Segments: map[pipeline.VLAN]trace.Segment{}, Routers: map[pipeline.Key]string{},
	}
	if a.driver.BridgeStatus(brInt).State == drive.Held {
		return h, fmt.Errorf("%s still has the flows that it had at the start, which the agent cannot vouch for; "+
			"'ovsagentd status' says what it is waiting for", brInt)
	}
	enter := func(link trace.Link, device string) {
		if d := a.host.Devices.Peek()[device]; d.Number != 0 {
			h.Entrances[link] = trace.Entrance{Bridge: d.Bridge, OFPort: d.Number}
		}
	}
	for _, b := range a.host.Bridges() {
		h.Bridges[b.Name] = trace.Bridge{Role: b.Role, Layout: b.Layout}
		if b.Role == pipeline.PhysicalRole {
			enter(trace.Link{Type: transport.VLAN, PhysicalNetwork: b.PhysicalNetwork}, b.Near)
			enter(trace.Link{Type: transport.Flat, PhysicalNetwork: b.PhysicalNetwork}, b.Near)
		}
	}
	for name, d := range a.host.Devices.Peek() {
		if kind := d.TunnelType(); h.Bridges[d.Bridge].Role == pipeline.TunnelRole && slices.Contains(a.cfg.Tunnels.Types, kind) {
			enter(trace.Link{Type: kind}, name)
		}
	}
	for id, p := range a.driver.Ports() {
		if a.host.Prepared.Peek(id).Record.ID != "" {
			h.Ports = append(h.Ports, a.traced(p))
		}
	}
	for _, s := range a.host.Segments.All() {
		if s.VLAN != 0 {
			h.Segments[s.VLAN] = trace.Segment{Segment: s.Segment, Network: s.Network}
		}
	}
	for scope := range a.host.Scopes.Peek() {
		if scope.Kind == transport.RouterScope {
			h.Routers[pipeline.RouterKey(scope.ID)] = scope.ID
		}
	}
	return h, nil
}

// addSender adds what bears on a packet from sender to an address.
func (a *Agent) addSender(h *trace.Host, sender *drive.PortState, to netip.Addr) error {
	if bridge := a.host.Devices.Peek()[sender.Device].Bridge; bridge != "" && bridge != h.IntegrationBridge {
		return fmt.Errorf("port %s is on bridge %s, whose flows are not the agent's", sender.Status.ID, bridge)
	}
	p := a.host.Prepared.Peek(sender.Status.ID)
	h.Sender, h.Network, h.Segment, h.Listed = a.traced(sender), p.Network, p.Segment.Segment, p.Segment.Type == transport.Local
	if w := a.host.Scopes.Peek()[wish.EndpointsScope(p.Record.Network)]; w != nil && w.Known {
		h.Endpoints, h.Listed = nextHops(w.Records.Peek(), to, p.Network.Subnets)
	}
	return nil
}

func (a *Agent) traced(state *drive.PortState) trace.Port {
	p := a.host.Prepared.Peek(state.Status.ID)
	p.Record.ID = state.Status.ID
	device := a.host.Devices.Peek()[state.Device]
	return trace.Port{
		Port: p.Record, State: state.Status.State, Reason: state.Status.Reason, Wire: p.Wire, Plug: state.Plug(),
		DeviceDown: device.AdminDown && device.IsSystem(),
	}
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
