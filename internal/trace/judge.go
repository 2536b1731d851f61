package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/feature/dhcp"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/feature/metadata"
	"github.com/ovsagentd/ovsagentd/internal/feature/names"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// judge tells a packet's course in the operator's terms. f is zero unless a port of this host has sent it.
func (h Host) judge(f frame, header Header, c course) Answer {
	a := Answer{Result: dropped(), Header: header}
	a.Packet, a.NextHop = f.Packet, f.nextHop
	kept, refusal := h.follow(&a, c)
	sent := h.Sender.ID != ""
	if sent {
		a.Egress = h.decide(h.Sender, transport.Egress, header, c)
	}
	routed, target := h.route(c), f.target
	if routed.taken || target == nil {
		target = h.addressee(c)
	}
	a.Routed, a.Addressed, a.Unresolved = routed.taken, routed.taken || target != nil, routed.unresolved
	receiver := target
	if i := slices.IndexFunc(h.Ports, func(p Port) bool { return slices.Equal(a.Receivers, []string{p.ID}) }); i >= 0 && receiver == nil {
		receiver = &h.Ports[i]
	}
	if receiver != nil && routed.verdict == "" {
		a.Ingress = h.decide(*receiver, transport.Ingress, header, c)
	}
	stopped := sent && !slices.ContainsFunc(c.lookups, func(l *lookup) bool { return h.at(l, pipeline.Forward) })
	_, inSubnet := h.subnetOf(f.sought)
	unrouted := f.sought == f.To && !inSubnet && !f.sought.IsLinkLocalUnicast() && len(h.Network.Subnets) > 0
	if f.sought.IsValid() && !stopped && !unrouted {
		a.Unresolved = &Sought{Link: linkOf(h.Segment), Network: h.Sender.Network, IP: f.sought}
	}
	// A migrating port may be on the other host that the frame also goes to.
	missed := target != nil && !slices.Contains(a.Receivers, target.ID) && (len(a.Exits) == 0 || !target.isMigrating())
	switch {
	case c.failure != "":
		a.Reason = "the switch gave up: " + c.failure
	case routed.verdict != "":
		a.Verdict, a.Reason = routed.verdict, routed.reason
	case kept != "":
		a.Verdict, a.Reason, a.Served, a.Unresolved = Delivered, kept, true, nil
		return a
	case stopped && h.Sender.State != transport.Up:
		a.Reason = h.Sender.condition()
	case stopped:
		a.Reason = h.whyDropped(a.Result, c)
	case target != nil && target.ID == f.From && !routed.taken:
		a.Reason = "the destination is the sender itself, and such a packet never reaches the switch"
	case missed && (target.State != transport.Up || target.DeviceDown):
		a.Reason = "the destination " + target.condition()
	case f.sought.IsValid() && unrouted:
		a.Reason = fmt.Sprintf("%s is outside the subnets of network %s, and no gateway or route leads to it", f.sought, h.Sender.Network)
	case f.sought.IsValid() && (h.Listed || len(a.Exits) == 0):
		a.Reason = fmt.Sprintf("no port on network %s has the address %s, so the sender finds no MAC for it; "+
			"if a guest has added the address itself, pass --destination-mac", h.Sender.Network, f.sought)
	case len(a.Receivers)+len(a.Exits) > 0:
		a.Verdict, a.Reason = Delivered, whereTo(a.Result)
		return a
	default:
		a.Reason = cmp.Or(refusal, h.whyDropped(a.Result, c))
	}
	// Copies that are flooded in search of the destination deliver nothing.
	a.Receivers, a.Exits, a.Deliveries, a.Departures = []string{}, []Exit{}, nil, nil
	return a
}

func (p Port) isMigrating() bool { return p.Replicated || p.Leaving || p.Arriving != 0 }

func (h Host) at(l *lookup, t pipeline.Table) bool {
	return l.bridge == h.IntegrationBridge && pipeline.Table(l.table) == t
}

func (h Host) segmentOf(f fields) Segment {
	return cmp.Or(h.Segments[pipeline.VLAN(f.number("reg0"))], Segment{h.Segment, h.Sender.Network})
}

// follow enters where the copies go. It returns what keeps one within br-int, and why one is not sent.
func (h Host) follow(a *Answer, c course) (kept, refusal string) {
	flooded := slices.ContainsFunc(c.lookups, func(l *lookup) bool { return h.at(l, pipeline.Flood) })
	outputs := slices.Clone(c.outputs)
	slices.SortStableFunc(outputs, func(a, b *output) int { return a.fields.peer().Compare(b.fields.peer()) })
	for _, o := range outputs {
		segment, header := h.segmentOf(o.fields), o.fields.header(a.Header)
		crossing := Crossing{Link: linkOf(segment.Segment), Network: segment.Network, Header: header}
		switch role := h.Bridges[o.bridge].Role; {
		case role == 0:
		case o.refusal != "":
			if !strings.Contains(o.refusal, "input port") { // A flood includes the sender.
				refusal = fmt.Sprintf("bridge %s cannot send it: %s", o.bridge, o.refusal)
			}
		case role == pipeline.TunnelRole:
			if peer := o.fields.peer(); peer.IsValid() {
				crossing.From, crossing.To, crossing.Link.ID = h.TunnelIP, peer, uint32(o.fields.number("tun_id"))
				a.Exits = append(a.Exits, Exit{Type: segment.Type, Bridge: o.bridge, Key: crossing.Link.ID, Peer: peer})
				a.Departures = append(a.Departures, crossing)
			}
		case role == pipeline.PhysicalRole:
			// On a userspace datapath, a tunnel's outer packet may cross such a bridge too.
			if segment.PhysicalNetwork != "" {
				crossing.Link.ID = uint32(o.fields.vlan())
				a.Exits = append(a.Exits, Exit{Type: segment.Type, Bridge: o.bridge, VLAN: o.fields.vlan()})
				a.Departures = append(a.Departures, crossing)
			}
		case o.port == toController:
			kept = cmp.Or(answeredIn(pipeline.Table(o.table)), kept)
		case o.port == toNormal:
			kept = "IGMP snooping sends it to the ports that have joined the group"
		default:
			p, ok := h.receiverOf(o)
			if !ok {
				continue
			}
			a.Receivers = append(a.Receivers, p.ID)
			if _, final := macOf(p, header.Destination); !flooded || p.has(header.DestinationMAC) || header.DestinationMAC.IsMulticast() {
				a.Deliveries = append(a.Deliveries, Delivery{Port: p.ID, Header: header, Final: final})
			}
		}
	}
	slices.Sort(a.Receivers)
	return kept, refusal
}

// receiverOf returns the port that gets an output of br-int.
func (h Host) receiverOf(o *output) (Port, bool) {
	ofport := o.port
	if ofport == toInputPort {
		ofport = o.fields["in_port"]
	}
	for _, p := range h.Ports {
		if strconv.Itoa(int(p.Plug.OFPort)) == ofport && p.Plug.Tag == o.fields.vlan() {
			return p, !p.DeviceDown
		}
	}
	return Port{}, false
}

// answeredIn says what the agent does with the packets that a table sends it. Other tables send it only copies, or
// belong to routers.
func answeredIn(t pipeline.Table) string {
	switch t {
	case dhcp.Table:
		return "the agent answers this DHCP request itself"
	case names.Table:
		return "the agent answers this DNS query itself"
	case metadata.Table:
		return "the agent answers this request for metadata itself"
	}
	return ""
}

const needsNoRule = "packets of this kind need no rule"

// decide returns what a port's firewall made of the packet, or nil if that never saw it.
func (h Host) decide(p Port, direction transport.Direction, header Header, c course) *Decision {
	start, rules, verdict := firewall.Tables(direction)
	if direction == transport.Egress && !p.Wire.Secured {
		start = pipeline.Source
	}
	var d *Decision
	for _, l := range c.lookups {
		if pipeline.Key(l.fields.number(pipeline.PortRegister)) != p.Wire.Key {
			continue
		}
		switch group, known := h.Groups[pipeline.Key(l.fields.number(pipeline.GroupRegister))]; {
		case h.at(l, start) && l.actions > 0:
			d = &Decision{Port: p.ID, Allowed: true, Reason: needsNoRule}
			if !p.Wire.Secured {
				d.Reason = "port security is off"
			} else if !p.Wire.Filtered {
				d.Reason = "the firewall is off on this host"
			}
		case d == nil:
		case l.fields["ct_state"] == stateInvalid && d.Reason == needsNoRule && !p.Wire.Stateless:
			d.Allowed, d.Reason = false, "it is a reply, and connection tracking here has seen no request for it"
			return d
		case h.at(l, rules) && known && l.actions > 0:
			o := l.fields.header(header).opening(direction)
			o.Set = pipeline.Key(l.fields.number(pipeline.SetRegister))
			d.Group, d.Reason = group.ID, "allowed by group "+group.ID
			if i := slices.IndexFunc(group.Rules, o.AllowedBy); i >= 0 {
				d.Rule, d.RuleID = firewall.DescribeRule(group.Rules[i]), group.Rules[i].ID
				d.Reason += ": " + d.Rule
			}
			return d
		case h.at(l, verdict) && l.actions == 0:
			d.Allowed, d.Reason = false, fmt.Sprintf("no %s rule of its security groups (%s) allows it", direction, strings.Join(p.Groups, ", "))
			if p.Wire.Stateless && header.Reply {
				d.Reason += ", and they are stateless, so a reply needs one too"
			}
			if len(p.Groups) == 0 {
				d.Reason = "it is in no security group, which allows nothing"
			}
			return d
		case l.fields["ct_state"] == stateReply && d.Reason == needsNoRule:
			d.Reason = "it is the reply of a connection that was allowed"
		}
	}
	return d
}

func (h Host) whyDropped(r Result, c course) string {
	for _, d := range []*Decision{r.Egress, r.Ingress} {
		if d != nil && !d.Allowed {
			return fmt.Sprintf("stopped at port %s: %s", d.Port, d.Reason)
		}
	}
	for _, l := range slices.Backward(c.lookups) {
		bridge, managed := h.Bridges[l.bridge]
		if l.actions > 0 || !managed {
			continue
		}
		const ownCookie = "cookie 0xa5d"
		if !strings.Contains(l.match, ownCookie) && !strings.HasPrefix(l.match, "No match") {
			return fmt.Sprintf("a flow that is not the agent's drops it, in table %d of %s: %s", l.table, l.bridge, l.match)
		}
		if why := bridge.Layout.WhyDropped(pipeline.Table(l.table)); why != "" {
			return fmt.Sprintf("%s (%s, table %d)", why, l.bridge, l.table)
		}
	}
	return "the switch sends it nowhere; --verbose shows its own account"
}

func whereTo(r Result) string {
	var ways []string
	switch n := len(r.Receivers); {
	case n == 1:
		ways = append(ways, "reaches port "+r.Receivers[0])
	case n > 1:
		ways = append(ways, fmt.Sprintf("reaches %d ports here", n))
	}
	switch n := len(r.Exits); {
	case n == 1:
		ways = append(ways, "leaves the host by "+r.Exits[0].String())
	case n > 1:
		ways = append(ways, fmt.Sprintf("leaves the host by %d tunnels", n))
	}
	return "it " + strings.Join(ways, " and ")
}
