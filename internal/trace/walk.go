package trace

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// maxPasses bounds what one question costs the switch. A packet that two routers of one host translate needs six.
const maxPasses = 32

// pass is a packet's way through the switch until it leaves, or goes to conntrack or to the agent.
type pass struct {
	bridge, flow string
	// table is where a pass resumes in br-int. It is zero for the first.
	table pipeline.Table
	// echo says that the packet is a router's answer to the one that was asked about.
	echo bool
}

// walk follows a packet through all its passes on one host.
type walk struct {
	Host
	header      Header
	connections connections
	neighbours  []Neighbour

	// own is the packet's course, and echo that of a router's answer to it.
	own, echo course
	account   strings.Builder
}

func (w *walk) run(ctx context.Context, first pass) error {
	for queue := []pass{first}; len(queue) > 0; queue = queue[1:] {
		if w.own.passes++; w.own.passes > maxPasses {
			return fmt.Errorf("the packet passes the switch more than %d times, which is too many to follow", maxPasses)
		}
		p := queue[0]
		text, err := w.tracePass(ctx, p)
		if err != nil {
			return err
		}
		own, _, _ := strings.Cut(text, laterPasses)
		w.account.WriteString(own + "\n")
		queue = append(queue, w.enter(parse(text), p.echo)...)
	}
	return nil
}

// tracePass returns the switch's account of a pass. Without a packet to send, neither command changes anything.
func (h Host) tracePass(ctx context.Context, p pass) (string, error) {
	command, args := "ofproto/trace", []string{p.bridge, p.flow}
	if p.table != 0 {
		command, args = "ofproto/trace-packet-out", append(args, fmt.Sprintf("resubmit(,%d)", p.table))
	}
	return Appctl(ctx, h.RunDir, command, args...)
}

// enter adds a pass to the courses, and returns those that follow from it.
func (w *walk) enter(c course, echo bool) (next []pass) {
	turn := len(c.lookups)
	if echo {
		turn = 0
	} else if i := slices.IndexFunc(c.lookups, w.isEcho); i >= 0 {
		turn = i + 1
	}
	isEcho := func(step int) bool { return step >= turn && turn < len(c.lookups) }
	w.own.lookups, w.echo.lookups = append(w.own.lookups, c.lookups[:turn]...), append(w.echo.lookups, c.lookups[turn:]...)
	for _, o := range c.outputs {
		if isEcho(o.step) {
			w.echo.outputs = append(w.echo.outputs, o)
		} else {
			w.own.outputs = append(w.own.outputs, o)
		}
	}
	if c.failure != "" {
		w.own.failure = c.failure
		return nil
	}
	for _, t := range c.trackings {
		if t.bridge != w.IntegrationBridge {
			continue
		}
		header, state := w.connections.track(*t, t.fields.header(w.header))
		if t.resumed != nil {
			next = append(next, pass{t.bridge, t.resumed.registers() + "," + state + "," + header.flow(), t.resume, isEcho(t.step)})
		}
	}
	for step, l := range c.lookups {
		if w.punted(l) != routing.Unresolved {
			continue
		}
		s, header := w.soughtAt(l), l.fields.header(w.header)
		if header.DestinationMAC, l.resolved = findNeighbour(w.neighbours, s.Network, s.IP); l.resolved {
			// The agent sends such a packet on as routing.Send does.
			flow := fmt.Sprintf("in_port=%s,reg0=%d,%s", toController, l.fields.number("reg0"), header.flow())
			next = append(next, pass{w.IntegrationBridge, flow, pipeline.Forward, isEcho(step)})
		}
	}
	return next
}

// isEcho reports whether a router turns a ping round at l.
func (w *walk) isEcho(l *lookup) bool {
	return w.at(l, routing.Self) && l.actions > 0 && w.header.Protocol == ICMP
}

func findNeighbour(all []Neighbour, network string, ip netip.Addr) (transport.MAC, bool) {
	i := slices.IndexFunc(all, func(n Neighbour) bool { return n.Network == network && n.IP == ip })
	if i < 0 {
		return transport.MAC{}, false
	}
	return all[i].MAC, true
}

// tagged adds a VLAN tag, unless that is zero, to a flow.
func tagged(flow string, vlan uint32) string {
	if vlan == 0 {
		return flow
	}
	return fmt.Sprintf("dl_vlan=%d,%s", vlan, flow)
}

// arrival returns the first pass of a frame that comes over a link. A frame from a physical network starts at br-int,
// since the agent does not know which device leads there.
func (h Host) arrival(link Link, from netip.Addr, frame string) (p pass, carried bool) {
	in, carried := h.Entrances[Link{Type: link.Type, PhysicalNetwork: link.PhysicalNetwork}]
	flow := fmt.Sprintf("in_port=%d,%s", in.OFPort, frame)
	if link.IsWire() {
		return pass{bridge: in.Bridge, flow: tagged(flow, link.ID)}, carried
	}
	tunnel := "tun"
	if from.Is6() {
		tunnel = "tun_ipv6"
	}
	flow = fmt.Sprintf("tun_id=%d,%s_src=%s,%[2]s_dst=%[4]s,%s", link.ID, tunnel, from, h.TunnelIP, flow)
	return pass{bridge: in.Bridge, flow: flow}, carried && from.Is6() == h.TunnelIP.Is6()
}

// seek returns the MAC with which a router here answers an ARP request from the wire, or zero.
func (h Host) seek(ctx context.Context, s Sought) (transport.MAC, error) {
	request := fmt.Sprintf("arp,dl_src=%s,dl_dst=ff:ff:ff:ff:ff:ff,arp_op=1,arp_sha=%[1]s,arp_tpa=%s", StandIn(), s.IP)
	p, carried := h.arrival(s.Link, netip.Addr{}, request)
	if !carried {
		return transport.MAC{}, nil
	}
	text, err := h.tracePass(ctx, p)
	for _, o := range parse(text).outputs {
		if o.fields.mac("eth_dst") == StandIn() {
			return o.fields.mac("eth_src"), nil
		}
	}
	return transport.MAC{}, err
}
