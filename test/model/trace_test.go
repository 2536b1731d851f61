package model_test

import (
	"fmt"
	"maps"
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
}

func (p place) String() string {
	if p.device == "" {
		return fmt.Sprint(p.segment.Type, " ", p.segment.ID)
	}
	return fmt.Sprint(p.device, " tag ", p.tag)
}

// tracer asks the switch what it would do with frames.
type tracer struct {
	w     *world
	ports map[string]switchPort
}

func broadcastFrom(n int) string {
	return fmt.Sprintf("arp,dl_src=%s,dl_dst=ff:ff:ff:ff:ff:ff,arp_op=1,arp_sha=%[1]s,arp_spa=%s,arp_tpa=10.0.0.200", mac(n), ip(n))
}

func unicast(from, to int) string {
	return fmt.Sprintf("udp,dl_src=%s,dl_dst=%s,nw_src=%s,nw_dst=%s,nw_ttl=9,udp_src=9,udp_dst=53", mac(from), mac(to), ip(from), ip(to))
}

// trace returns the places where a frame would leave, and the switch's account.
func (tr tracer) trace(from place, frame string) (exits []place, account string) {
	in, tag := from.device, from.tag
	switch s := from.segment; {
	case s.Type.IsTunnel():
		in = string(s.Type) + "-flow"
		frame += fmt.Sprintf(",tun_id=%d,tun_src=%s,tun_dst=%s", s.ID, tr.w.peers[0], tr.w.host.IPv4)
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
		case "push_vlan":
			h = h.pushed(uint16(number(argument, "vid=")))
		case "pop_vlan":
			h.tags = h.tags[1:]
		case "tnl_push":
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
		return place{segment: h.tunnel}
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

// wantIsolation traces frames from every place to every MAC. Each must leave only where its own network may be.
func (w *world) wantIsolation() {
	tr := tracer{w, w.host.ports()}
	probe := func(from place, sender int) {
		frames := []string{broadcastFrom(sender)}
		for to := range addresses {
			frames = append(frames, unicast(sender, to))
		}
		for _, frame := range frames {
			exits, account := tr.trace(from, frame)
			for _, to := range slices.DeleteFunc(exits, func(to place) bool { return to == from }) {
				w.tally.deliveries++
				if !slices.ContainsFunc(w.networksAt(from), func(n string) bool { return slices.Contains(w.networksAt(to), n) }) {
					w.t.Fatalf("a frame from %v, on %q, leaves at %v, on %q:\n%s\n%s",
						from, w.networksAt(from), to, w.networksAt(to), account, w.host.log())
				}
			}
		}
	}
	for _, device := range slices.Sorted(maps.Keys(w.plugged)) {
		probe(place{device: device}, w.plugged[device]%addresses)
		if w.plugged[device] == parent {
			for _, tag := range subportTags() {
				probe(place{device: device, tag: tag}, (firstSubport+int(tag))%addresses)
			}
		}
	}
	for segment := range w.everUsed {
		if segment.Type != transport.Local {
			probe(place{segment: segment}, addresses)
		}
	}
}

// wantConnectivity keeps a switch that drops everything from passing: each port that is up hears the others of its
// network.
func (w *world) wantConnectivity(states map[string]transport.PortStatus) {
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
		exits, account := tr.trace(from, broadcastFrom(n%addresses))
		for m, to := range places {
			if to.device != from.device && w.ports[m].Network == w.ports[n].Network && !slices.Contains(exits, to) {
				w.t.Fatalf("%s at %v does not hear %s at %v:\n%s", portID(m), to, portID(n), from, account)
			}
		}
	}
}
