// Package trace asks ovs-vswitchd what it would do with a packet, and tells the answer in ports, groups and rules.
// It knows one host. Package journey puts the answers of several together.
package trace

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Packet is the first packet of a new connection.
type Packet struct {
	// From is the id of the port that sends it.
	From string     `json:"from"`
	To   netip.Addr `json:"to"`
	// Protocol is "tcp" or "udp" with a destination Port, or "icmp" for an echo request.
	Protocol string `json:"protocol"`
	Port     uint16 `json:"port,omitempty"`
	// SourcePort is one that a guest may well choose, unless it is given.
	SourcePort uint16 `json:"source_port,omitempty"`
	// SourceIP and DestinationMAC are worked out from the records unless they are given.
	SourceIP       netip.Addr    `json:"source_ip,omitzero"`
	DestinationMAC transport.MAC `json:"destination_mac,omitzero"`
}

// The values of Result.Verdict.
const (
	Delivered = "delivered"
	Dropped   = "dropped"
)

// Result is the fate of a Packet on this host.
type Result struct {
	// Verdict is "delivered" if the packet reaches a port here or leaves the host, and otherwise "dropped".
	Verdict string `json:"verdict"`
	Reason  string `json:"reason"`
	Packet  Packet `json:"packet"`
	// NextHop says whose the destination MAC is.
	NextHop string `json:"next_hop,omitempty"`
	// Egress is the sender's firewall, and Ingress that of a receiver on this host. Each is nil if it is not reached.
	Egress  *Decision `json:"egress,omitempty"`
	Ingress *Decision `json:"ingress,omitempty"`
	// Receivers are the ports of this host that get the packet, and Exits the ways by which it leaves the host.
	Receivers []string `json:"receivers"`
	Exits     []Exit   `json:"exits"`
	// Switch is the switch's own account, whose form is not promised.
	Switch string `json:"switch,omitempty"`
}

// Decision is what one port's firewall makes of a packet.
type Decision struct {
	Port    string `json:"port"`
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason"`
	// Group and Rule are set if a rule allowed it. RuleID is set if the rule has one.
	Group  string `json:"group,omitempty"`
	Rule   string `json:"rule,omitempty"`
	RuleID string `json:"rule_id,omitempty"`
}

// Exit is a way out of the host: a tunnel with its Key and Peer, or a physical bridge with any VLAN.
type Exit struct {
	Type   transport.NetworkType `json:"type"`
	Bridge string                `json:"bridge"`
	Key    uint32                `json:"key,omitempty"`
	Peer   netip.Addr            `json:"peer,omitzero"`
	VLAN   uint16                `json:"vlan,omitempty"`
}

// String returns the exit in words.
func (e Exit) String() string {
	switch {
	case e.Type.IsTunnel():
		return fmt.Sprintf("%s tunnel with key %d to %s", e.Type, e.Key, e.Peer)
	case e.VLAN != 0:
		return fmt.Sprintf("bridge %s on VLAN %d", e.Bridge, e.VLAN)
	}
	return fmt.Sprintf("bridge %s, untagged", e.Bridge)
}

// Host is what the agent knows that bears on a packet.
type Host struct {
	RunDir, IntegrationBridge string
	// Bridges has those that the agent manages.
	Bridges map[string]Bridge
	// Entrances has the ways into the host, by links without their ID.
	Entrances map[Link]Entrance
	TunnelIP  netip.Addr
	// Ports has all of this host's, sorted by id, and Segments all that it carries, by local VLAN.
	Ports    []Port
	Segments map[pipeline.VLAN]Segment
	Routers  map[pipeline.Key]string
	Groups   map[pipeline.Key]transport.Group

	// The rest is set for a packet that a port of this host sends.

	Sender  Port
	Network transport.Network
	Segment transport.Segment
	// Endpoints holds the remote MACs that have the destination's address or a gateway's.
	Endpoints []transport.Endpoint
	// Listed says that the records name every MAC of the network.
	Listed bool
}

// Entrance is where the frames of a link come in.
type Entrance struct {
	Bridge string
	OFPort flows.OFPort
}

// Segment is a network that this host carries.
type Segment struct {
	transport.Segment
	Network string
}

// Bridge is what gives the table numbers of a bridge their meaning.
type Bridge struct {
	Role   pipeline.Role
	Layout pipeline.Layout
}

// Port is a port of this host.
type Port struct {
	transport.Port
	State  transport.State
	Reason string
	Wire   pipeline.Port
	Plug   pipeline.Plug
	// DeviceDown says that its device is set down, which the switch does not notice until it sends.
	DeviceDown bool
}

func (p Port) condition() string { return fmt.Sprintf("port %s is %s: %s", p.ID, p.State, p.Reason) }

func (p Port) has(mac transport.MAC) bool { return p.MAC == mac || slices.Contains(p.Wire.MACs(), mac) }

// Run answers a question that is valid and no Probe. No packet is sent, and the switch learns and counts nothing.
func Run(ctx context.Context, h Host, q Question) (a Answer, err error) {
	if q.Seek != nil {
		a.MAC, err = h.seek(ctx, *q.Seek)
		return a, err
	}
	a.Result = dropped()
	w := walk{Host: h, connections: slices.Clone(q.Connections), neighbours: q.Neighbours}
	var (
		f       frame
		first   pass
		carried bool
	)
	if c := q.Arrive; c != nil {
		w.header, a.Header = c.Header, c.Header
		if first, carried = h.arrival(c.Link, c.From, c.Header.flow()); !carried {
			a.Reason = fmt.Sprintf("this host has no way in for %s networks of that kind; see its agent.tunnel_types and ovs.bridge_mappings", c.Link.Type)
			return a, nil
		}
	} else {
		a.Packet = *q.Send
		a.Packet.To, a.Packet.SourceIP = a.Packet.To.Unmap(), a.Packet.SourceIP.Unmap()
		if h.Sender.Plug.OFPort == 0 || h.Sender.MAC.IsZero() || h.Sender.DeviceDown {
			a.Reason = h.Sender.condition()
			return a, nil
		}
		if f, err = h.address(a.Packet, q.Neighbours); err != nil {
			return Answer{}, err
		}
		w.header = f.header(q.Reply)
		flow := fmt.Sprintf("in_port=%d,%s", h.Sender.Plug.OFPort, w.header.flow())
		first = pass{bridge: h.IntegrationBridge, flow: tagged(flow, uint32(h.Sender.Plug.Tag))}
	}
	if err := w.run(ctx, first); err != nil {
		return Answer{}, err
	}
	a = h.judge(f, w.header, w.own)
	if len(w.echo.lookups) > 0 {
		h.Sender = Port{}
		a.Echo = new(h.judge(frame{}, w.echo.lookups[0].fields.header(w.header), w.echo))
	}
	a.Connections = w.connections
	if q.Verbose {
		a.Switch = w.account.String()
	}
	return a, nil
}

func dropped() Result { return Result{Verdict: Dropped, Receivers: []string{}, Exits: []Exit{}} }

// Alone returns the answer for a caller that asks no further host.
func (a Answer) Alone() Result {
	r := a.Result
	forGateway := func(c Crossing) bool {
		return c.Header.DestinationMAC != r.Packet.DestinationMAC && c.Header.TTL == firstTTL
	}
	switch {
	case len(r.Exits) == 0:
	case a.Unresolved != nil:
		r.Reason += fmt.Sprintf("; this host cannot tell whether anything there has %s", a.Unresolved.IP)
	case slices.ContainsFunc(a.Departures, forGateway):
		r.Reason += "; the router's gateway host takes it from there"
	default:
		r.Reason += "; the receiver's ingress rules are applied on its own host"
	}
	return r
}
