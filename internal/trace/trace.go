// Package trace asks ovs-vswitchd what it would do with a packet, and tells the answer in ports, groups and rules.
package trace

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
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
	Sender  Port
	// Ports are those of this host on the sender's network, the sender included, sorted by id.
	Ports []Port
	// Beyond has its other ports, which only a router leads to, and Segments all that it carries, by local VLAN.
	Beyond   []Port
	Segments map[pipeline.VLAN]transport.Segment
	Network  transport.Network
	Segment  transport.Segment
	// Endpoints holds the remote MACs that have the destination's address or a gateway's.
	Endpoints []transport.Endpoint
	// Listed says that the records name every MAC of the network.
	Listed bool
	Groups map[pipeline.Key]transport.Group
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
}

func (p Port) condition() string { return fmt.Sprintf("port %s is %s: %s", p.ID, p.State, p.Reason) }

// Run traces p. No packet is sent, and the switch learns and counts nothing.
func Run(ctx context.Context, h Host, p Packet) (Result, error) {
	if err := p.validate(); err != nil {
		return Result{}, err
	}
	p.To, p.SourceIP = p.To.Unmap(), p.SourceIP.Unmap()
	r := Result{Verdict: Dropped, Packet: p, Receivers: []string{}, Exits: []Exit{}}
	if h.Sender.Plug.OFPort == 0 || h.Sender.MAC.IsZero() {
		r.Reason = h.Sender.condition()
		return r, nil
	}
	f, err := h.address(p)
	if err != nil {
		return Result{}, err
	}
	// The switch takes each pass through conntrack as trk,new unless it is told otherwise.
	text, err := Appctl(ctx, h.RunDir, "ofproto/trace", h.IntegrationBridge, f.flow(h.Sender.Plug))
	if err != nil {
		return Result{}, err
	}
	r.Packet, r.NextHop, r.Switch = f.Packet, f.nextHop, text
	h.judge(&r, f, parse(text))
	return r, nil
}
