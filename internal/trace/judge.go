package trace

import (
	"cmp"
	"fmt"
	"net/netip"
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

// judge tells the packet's course in the operator's terms.
func (h Host) judge(r *Result, f frame, c course) {
	h.Ports = slices.Concat(h.Ports, h.Beyond)
	kept, refusal := h.follow(r, c)
	r.Egress = h.decide(h.Sender, transport.Egress, f, c)
	routed := h.route(c)
	if routed.verdict != "" {
		r.Verdict, r.Reason, r.Receivers, r.Exits = routed.verdict, routed.reason, []string{}, []Exit{}
		return
	}
	f.target, f.toGateway = cmp.Or(routed.target, f.target), routed.toGateway
	receiver := f.target
	if i := slices.IndexFunc(h.Ports, func(p Port) bool { return slices.Equal(r.Receivers, []string{p.ID}) }); i >= 0 && receiver == nil {
		receiver = &h.Ports[i]
	}
	if receiver != nil {
		r.Ingress = h.decide(*receiver, transport.Ingress, f, c)
	}
	forwarded := slices.ContainsFunc(c.lookups, func(l *lookup) bool { return h.at(l, pipeline.Forward) })
	switch {
	case c.failure != "":
		r.Reason = "the switch gave up: " + c.failure
	case kept != "":
		r.Verdict, r.Reason = Delivered, kept
		return
	case !forwarded && h.Sender.State != transport.Up:
		r.Reason = h.Sender.condition()
	case !forwarded:
		r.Reason = h.whyDropped(r, c)
	case f.target != nil && f.target.ID == f.From && routed.target == nil:
		r.Reason = "the destination is the sender itself, and such a packet never reaches the switch"
	case f.target != nil && f.target.State != transport.Up && !slices.Contains(r.Receivers, f.target.ID):
		r.Reason = "the destination " + f.target.condition()
	case f.sought.IsValid() && len(r.Exits) == 0 && len(h.Network.Subnets) > 0 &&
		!slices.ContainsFunc(h.Network.Subnets, func(s transport.Subnet) bool { return s.CIDR.Contains(f.sought) }):
		r.Reason = fmt.Sprintf("%s is outside the subnets of network %s, and no gateway or route leads to it", f.sought, h.Sender.Network)
	case f.sought.IsValid() && (h.Listed || len(r.Exits) == 0):
		r.Reason = fmt.Sprintf("no port on network %s has the address %s, so the sender finds no MAC for it; "+
			"if a guest has added the address itself, pass --destination-mac", h.Sender.Network, f.sought)
	case len(r.Receivers)+len(r.Exits) > 0:
		r.Verdict, r.Reason = Delivered, whereTo(r, f)
		return
	default:
		r.Reason = cmp.Or(refusal, h.whyDropped(r, c))
	}
	// Copies that are flooded in search of the destination deliver nothing.
	r.Receivers, r.Exits = []string{}, []Exit{}
}

func (h Host) at(l *lookup, t pipeline.Table) bool {
	return l.bridge == h.IntegrationBridge && pipeline.Table(l.table) == t
}

// follow enters where the copies go. It returns what keeps one within br-int, and why one is not sent.
func (h Host) follow(r *Result, c course) (kept, refusal string) {
	for _, o := range c.outputs {
		segment := cmp.Or(h.Segments[pipeline.VLAN(o.fields.number("reg0"))], h.Segment)
		switch role := h.Bridges[o.bridge].Role; {
		case role == 0:
		case o.refusal != "":
			if !strings.Contains(o.refusal, "input port") { // A flood includes the sender.
				refusal = fmt.Sprintf("bridge %s cannot send it: %s", o.bridge, o.refusal)
			}
		case role == pipeline.TunnelRole:
			if peer := o.fields.peer(); peer.IsValid() {
				r.Exits = append(r.Exits, Exit{Type: segment.Type, Bridge: o.bridge, Key: uint32(o.fields.number("tun_id")), Peer: peer})
			}
		case role == pipeline.PhysicalRole:
			// On a userspace datapath, a tunnel's outer packet may cross such a bridge too.
			if segment.PhysicalNetwork != "" {
				r.Exits = append(r.Exits, Exit{Type: segment.Type, Bridge: o.bridge, VLAN: o.fields.vlan()})
			}
		case o.port == toController:
			kept = cmp.Or(answeredIn(pipeline.Table(o.table)), kept)
		case o.port == toNormal:
			kept = "IGMP snooping sends it to the ports that have joined the group"
		default:
			port := o.port
			if port == toInputPort {
				port = strconv.Itoa(int(h.Sender.Plug.OFPort))
			}
			for _, p := range h.Ports {
				if strconv.Itoa(int(p.Plug.OFPort)) == port && p.Plug.Tag == o.fields.vlan() {
					r.Receivers = append(r.Receivers, p.ID)
				}
			}
		}
	}
	slices.Sort(r.Receivers)
	slices.SortFunc(r.Exits, func(a, b Exit) int { return a.Peer.Compare(b.Peer) })
	return kept, refusal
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

// decide returns what a port's firewall made of the packet, or nil if that never saw it.
func (h Host) decide(p Port, direction transport.Direction, f frame, c course) *Decision {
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
			d = &Decision{Port: p.ID, Allowed: true, Reason: "packets of this kind need no rule"}
			if !p.Wire.Secured {
				d.Reason = "port security is off"
			} else if !p.Wire.Filtered {
				d.Reason = "the firewall is off on this host"
			}
		case d == nil:
		case h.at(l, rules) && known && l.actions > 0:
			o := f.opening(direction)
			if translated, err := netip.ParseAddr(l.fields["ip_src"]); err == nil && direction == transport.Ingress {
				o.Remote = translated
			}
			o.Set = pipeline.Key(l.fields.number(pipeline.SetRegister))
			d.Group, d.Reason = group.ID, "allowed by group "+group.ID
			if i := slices.IndexFunc(group.Rules, o.AllowedBy); i >= 0 {
				d.Rule, d.RuleID = firewall.DescribeRule(group.Rules[i]), group.Rules[i].ID
				d.Reason += ": " + d.Rule
			}
			return d
		case h.at(l, verdict) && l.actions == 0:
			d.Allowed, d.Reason = false, fmt.Sprintf("no %s rule of its security groups (%s) allows it", direction, strings.Join(p.Groups, ", "))
			if len(p.Groups) == 0 {
				d.Reason = "it is in no security group, which allows nothing"
			}
			return d
		}
	}
	return d
}

func (h Host) whyDropped(r *Result, c course) string {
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

func whereTo(r *Result, f frame) string {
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
	text := "it " + strings.Join(ways, " and ")
	switch {
	case f.sought.IsValid():
		text += fmt.Sprintf("; this host cannot tell whether anything there has %s", f.sought)
	case f.toGateway:
		text += "; the router's gateway host takes it from there"
	case len(r.Exits) > 0:
		text += "; the receiver's ingress rules are applied on its own host"
	}
	return text
}
