package model_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// A place is where a frame enters or leaves the host: a device under a VLAN tag or none, or else a segment.
type place struct {
	device  string
	tag     uint16
	segment transport.Segment
	// peer is the other end of a tunnel.
	peer netip.Addr
}

func (p place) String() string {
	if p.device == "" {
		return fmt.Sprint(p.segment.Type, " ", p.segment.ID, " ", p.peer)
	}
	return fmt.Sprint(p.device, " tag ", p.tag)
}

// tracer asks the switch what it would do with frames.
type tracer struct {
	w     *world
	ports map[string]switchPort
}

// sender is the numbers of a MAC and of an IP address.
type sender struct{ mac, ip int }

func (w *world) senderOf(n int) sender { return sender{w.macs[n], w.ips[n]} }

func broadcastFrom(s sender) string {
	return fmt.Sprintf("arp,dl_src=%s,dl_dst=ff:ff:ff:ff:ff:ff,arp_op=1,arp_sha=%[1]s,arp_spa=%s,arp_tpa=10.0.0.200", mac(s.mac), ip(s.ip))
}

func unicast(from sender, to int) string {
	return fmt.Sprintf("udp,dl_src=%s,dl_dst=%s,nw_src=%s,nw_dst=%s,nw_ttl=9,udp_src=9,udp_dst=53", mac(from.mac), mac(to), ip(from.ip), ip(to))
}

// trace returns the places where a frame would leave, and the switch's account.
func (tr tracer) trace(from place, frame string) (exits []place, account string) {
	in, tag := from.device, from.tag
	switch s := from.segment; {
	case s.Type.IsTunnel():
		in = string(s.Type) + "-flow"
		frame += fmt.Sprintf(",tun_id=%d,tun_src=%s,tun_dst=%s", s.ID, from.peer, tr.w.host.IPv4)
	case in == "":
		in, tag = uplink, uint16(s.ID)
	}
	port, ok := tr.ports[in]
	if !ok {
		return nil, ""
	}
	if tag != 0 {
		frame += fmt.Sprint(",dl_vlan=", tag)
	}
	account = tr.w.host.checked(tr.w.host.Appctl("ofproto/trace", port.bridge, frame+",in_port="+port.ofport))
	for line := range strings.Lines(account) {
		if actions, ok := strings.CutPrefix(strings.TrimSpace(line), "Datapath actions: "); ok {
			exits = append(exits, tr.follow(actions, headers{}.pushed(tag))...)
			tag = 0 // Later lines are for frames that return from conntrack, which are untagged.
		}
	}
	return exits, account
}

// headers is what the datapath has put round a frame.
type headers struct {
	tags   []uint16
	tunnel transport.Segment
	peer   netip.Addr
}

func (h headers) pushed(tag uint16) headers {
	if tag != 0 {
		h.tags = append([]uint16{tag}, h.tags...)
	}
	return h
}

// follow interprets datapath actions.
func (tr tracer) follow(actions string, h headers) (exits []place) {
	for _, action := range splitActions(actions) {
		name, argument, _ := strings.Cut(strings.TrimSuffix(action, ")"), "(")
		switch name {
		case "clone":
			exits = append(exits, tr.follow(argument, h)...)
		case "sample": // It puts a meter before the agent.
			_, inner, _ := strings.Cut(strings.TrimSuffix(argument, ")"), "actions(")
			exits = append(exits, tr.follow(inner, h)...)
		case "push_vlan":
			h = h.pushed(uint16(number(argument, "vid=")))
		case "pop_vlan":
			h.tags = h.tags[1:]
		case "tnl_push":
			h.peer = netip.MustParseAddr(regexp.MustCompile(`ipv4\(src=[\d.]+,dst=([\d.]+)`).FindStringSubmatch(argument)[1])
			h.tunnel = transport.Segment{Type: transport.GRE, ID: number(argument, "key=")}
			for _, kind := range []transport.NetworkType{transport.VXLAN, transport.Geneve} {
				if strings.Contains(argument, string(kind)+"(") {
					h.tunnel = transport.Segment{Type: kind, ID: number(argument, "vni=")}
				}
			}
		case "drop", "ct", "ct_clear", "recirc", "set", "meter", "userspace":
		default:
			exits = append(exits, tr.exit(action, h))
		}
	}
	return exits
}

func (tr tracer) exit(datapathPort string, h headers) place {
	var p place
	for name, port := range tr.ports {
		if port.datapath == datapathPort {
			p.device = name
		}
	}
	if p.device == "" || len(h.tags) > 1 || len(h.tags) > 0 && h.tunnel.Type != "" {
		tr.w.t.Fatalf("the datapath action %q, with %+v, is no proper way out", datapathPort, h)
	}
	if len(h.tags) > 0 {
		p.tag = h.tags[0]
	}
	// A physical bridge floods to its own port what it floods to the wire.
	onWire := p.device == uplink || p.device == "br-ex"
	switch {
	case h.tunnel.Type != "":
		return place{segment: h.tunnel, peer: h.peer}
	case onWire && p.tag == 0:
		return place{segment: transport.Segment{Type: transport.Flat, PhysicalNetwork: physnet}}
	case onWire:
		return place{segment: transport.Segment{Type: transport.VLAN, PhysicalNetwork: physnet, ID: uint32(p.tag)}}
	}
	return p
}

// splitActions splits at the commas that are outside parentheses.
func splitActions(text string) (actions []string) {
	depth, start := 0, 0
	for i, c := range text {
		switch {
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == ',' && depth == 0:
			actions, start = append(actions, text[start:i]), i+1
		}
	}
	return append(actions, text[start:])
}

func number(text, after string) uint32 {
	_, rest, _ := strings.Cut(text, after)
	n, _ := strconv.ParseUint(regexp.MustCompile(`^\w+`).FindString(rest), 0, 32)
	return uint32(n)
}

// wantIsolation returns the deliveries that it has judged.
func (w *world) wantIsolation() []delivery {
	deliveries := w.traceAll()
	if err := w.past.allows(deliveries); err != nil {
		w.t.Fatalf("%v\n%s", err, w.host.log())
	}
	return deliveries
}

// entries returns each place where frames can enter the host, with a sender that may be there.
func (w *world) entries() map[place]sender {
	all, stranger := map[place]sender{}, sender{addresses, addresses}
	for device, n := range w.plugged {
		all[place{device: device}] = w.senderOf(n)
		if n == parent {
			for _, tag := range subportTags() {
				all[place{device: device, tag: tag}] = w.senderOf(cmp.Or(w.subports[tag], firstSubport))
			}
		}
	}
	for segment := range w.everUsed {
		switch {
		case segment.Type.IsTunnel():
			for _, peer := range w.peers {
				all[place{segment: segment, peer: peer}] = stranger
			}
		case segment.Type != transport.Local:
			all[place{segment: segment}] = stranger
		}
	}
	return all
}

// delivery is a way that a frame would take through the host, with the switch's account of it.
type delivery struct {
	from, to place
	account  string
}

// traceAll traces frames from every place to every MAC.
func (w *world) traceAll() (all []delivery) {
	tr := tracer{w, w.host.ports()}
	for from, sender := range w.entries() {
		frames := []string{broadcastFrom(sender)}
		for to := range addresses {
			frames = append(frames, unicast(sender, to))
		}
		for _, frame := range frames {
			exits, account := tr.trace(from, frame)
			for _, to := range slices.DeleteFunc(exits, func(to place) bool { return to == from }) {
				all = append(all, delivery{from, to, account})
			}
		}
	}
	w.tally.deliveries += len(all)
	return all
}

// allows returns an error if a frame leaves where its own network cannot be.
func (p past) allows(deliveries []delivery) error {
	for _, d := range deliveries {
		from, to := p.networksAt(d.from), p.networksAt(d.to)
		if !slices.ContainsFunc(from, func(network string) bool { return slices.Contains(to, network) }) {
			return fmt.Errorf("a frame from %v, on %q, leaves at %v, on %q:\n%s", d.from, from, d.to, to, d.account)
		}
	}
	return nil
}

// wantConnectivity keeps a switch that drops everything from passing: each port that is up hears the others of its
// network. It returns the places of those ports.
func (w *world) wantConnectivity(states map[string]transport.PortStatus) map[int]place {
	tr := tracer{w, w.host.ports()}
	places := map[int]place{}
	for n := range ports {
		at, attached := w.placeOf(n, tr.ports)
		record, bound := w.ports[n]
		_, exists := w.networks[record.Network]
		switch state := states[portID(n)]; {
		case state.State == transport.Up && (!attached || !bound || !exists || !record.AdminUp):
			w.t.Fatalf("%s is up, with device %v and record %+v", portID(n), at, record)
		case state.State == transport.Up:
			places[n] = at
		case attached && bound && exists && record.AdminUp && !record.PortSecurity && !record.DistributedRouter:
			w.t.Fatalf("nothing keeps %s from being up, and it is %+v", portID(n), state)
		}
	}
	for n, from := range places {
		w.tally.portsUp++
		exits, account := tr.trace(from, broadcastFrom(w.senderOf(n)))
		for m, to := range places {
			if to.device != from.device && w.ports[m].Network == w.ports[n].Network && !slices.Contains(exits, to) {
				w.t.Fatalf("%s at %v does not hear %s at %v:\n%s", portID(m), to, portID(n), from, account)
			}
		}
	}
	return places
}
