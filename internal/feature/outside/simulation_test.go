package outside

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	external, internal pipeline.VLAN = 10, 20
	mainRouter         pipeline.Key  = 1
	// upstreamNode stands for the external network's gateway among the indexes of hosts.
	upstreamNode = -1
)

func upstreamAddr() netip.Addr { return netip.MustParseAddr("203.0.113.1") }

// simHost is an agent, and what the control flows do in its switch.
type simHost struct {
	mac    transport.MAC
	agent  *Election
	seats  map[pipeline.Key]Seat
	owners map[pipeline.Key]routing.HostID
}

// cuts reports whether a frame between two nodes is lost.
type cuts func(vlan pipeline.VLAN, a, b int) bool

func unplugged(host int, vlans ...pipeline.VLAN) cuts {
	return func(vlan pipeline.VLAN, a, b int) bool {
		return slices.Contains(vlans, vlan) && (a == host || b == host)
	}
}

func apart(x, y int, vlans ...pipeline.VLAN) cuts {
	return func(vlan pipeline.VLAN, a, b int) bool {
		return slices.Contains(vlans, vlan) && min(a, b) == x && max(a, b) == y
	}
}

// simulation has hosts on one external and one internal network. Frames arrive in order, within the tick that sent them.
type simulation struct {
	t     *testing.T
	hosts []*simHost
	cut   cuts
	// upstream is what new seats get.
	upstream netip.Addr
	// together has all hosts tick before any frame arrives, so that their claims can cross.
	together bool
	queue    []func()
	// taught counts the changes of owner that agents have made.
	taught int
}

// simulate runs a test on a settled router whose gateways are the first of the hosts.
func simulate(t *testing.T, hosts, gateways int, test func(s *simulation)) {
	t.Helper()
	for _, together := range []bool{false, true} {
		t.Run(fmt.Sprintf("%d of %d hosts, together %t", gateways, hosts, together), func(t *testing.T) {
			s := &simulation{t: t, upstream: upstreamAddr(), together: together}
			for i := range hosts {
				mac := routing.HostMAC(fmt.Sprint("h", i))
				s.hosts = append(s.hosts, &simHost{mac, NewElection(mac), map[pipeline.Key]Seat{}, map[pipeline.Key]routing.HostID{}})
			}
			s.setRouter(mainRouter, []int{0, 1, 2}[:gateways]...)
			s.run(50)
			s.wantOwner(0)
			test(s)
		})
	}
}

// setRouter gives a router those gateways. With none it is deleted.
func (s *simulation) setRouter(key pipeline.Key, gateways ...int) {
	seat := Seat{Router: fmt.Sprint(key), Outside: external, Inside: []pipeline.VLAN{internal}, Upstream: s.upstream}
	for _, i := range gateways {
		seat.Hosts = append(seat.Hosts, s.hosts[i].mac)
	}
	for i, h := range s.hosts {
		wanted := slices.Contains(gateways, i)
		if h.seats[key] = seat; !wanted {
			delete(h.seats, key)
			delete(h.owners, key)
		}
		s.inject(i, h.agent.SetSeat(key, seat, wanted))
	}
	s.deliver()
}

func (s *simulation) startAgent(i int) {
	h := s.hosts[i]
	h.agent = NewElection(h.mac)
	for key, seat := range h.seats {
		s.inject(i, h.agent.SetSeat(key, seat, true))
	}
	s.deliver()
}

func (s *simulation) kill(i int) {
	s.hosts[i].agent, s.cut = nil, unplugged(i, external, internal)
	clear(s.hosts[i].owners)
}

func (s *simulation) run(ticks int) {
	for range ticks {
		for i, h := range s.hosts {
			if h.agent != nil {
				s.inject(i, h.agent.Tick())
			}
			if !s.together {
				s.deliver()
			}
		}
		s.deliver()
	}
}

func (s *simulation) deliver() {
	for ; len(s.queue) > 0; s.queue = s.queue[1:] {
		s.queue[0]()
	}
}

func (s *simulation) reaches(vlan pipeline.VLAN, a, b int) bool {
	return s.cut == nil || !s.cut(vlan, a, b)
}

func (s *simulation) inject(from int, all []routing.Injection) {
	for _, in := range all {
		var vlan pipeline.VLAN
		for _, v := range []pipeline.VLAN{external, internal} {
			if in.Action == onWire(v, nil).Action {
				vlan = v
			}
		}
		if in.Teaches {
			s.taught++
		}
		p, err := inet.Parse(in.Frame)
		for to, h := range s.hosts {
			if err == nil && (to == from && vlan == 0 || to != from && vlan != 0 && s.reaches(vlan, from, to) && (p.DstMAC == h.mac || p.DstMAC.IsMulticast())) {
				s.queue = append(s.queue, func() { s.receive(from, to, vlan, p, in.Frame) })
			}
		}
		if err != nil && vlan == external && s.reaches(vlan, from, upstreamNode) {
			reply := func() { s.hosts[from].agent.HearNeighbour(fromWire(), arpReply(upstreamAddr())) }
			s.queue = append(s.queue, func() { s.queue = append(s.queue, reply) })
		}
	}
}

// receive obeys a claim or answers a probe.
func (s *simulation) receive(from, to int, vlan pipeline.VLAN, p inet.Packet, frame []byte) {
	var key pipeline.Key
	for _, b := range p.Src.AsSlice()[8:] {
		key = key<<8 | pipeline.Key(b)
	}
	h := s.hosts[to]
	a, _ := ParseAnswer(routing.State{Router: key, VLAN: vlan}, frame)
	if p.Payload[1] == routing.OpProbe {
		a.From, a.Owner = h.mac, h.owners[key]
		s.queue = append(s.queue, func() { s.inject(from, s.hosts[from].agent.Hear(a)) })
	} else if _, isGateway := h.seats[key]; isGateway {
		h.owners[key] = a.Owner
	}
}

func fromWire() routing.State {
	return routing.StateOf(func(f flows.Field) uint64 {
		return map[flows.Field]uint64{pipeline.RegVLAN: uint64(external), pipeline.RegFlags: pipeline.FromUplink.Bit()}[f]
	})
}

// arpReply answers a question that named no sender.
func arpReply(from netip.Addr) []byte {
	mac := transport.MAC{2, 5: 1}
	return inet.Ethernet(mac, routing.HostMAC("h"), 0x0806, inet.ARP{Operation: 2, SenderMAC: mac, Sender: from, Target: netip.IPv4Unspecified()}.Bytes())
}

// wantOwner checks which switches answer for the main router.
func (s *simulation) wantOwner(want ...int) {
	s.t.Helper()
	var got []int
	for i, h := range s.hosts {
		if h.owners[mainRouter] == routing.IDOf(h.mac) {
			got = append(got, i)
		}
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the router is on hosts %v, want %v", got, want)
	}
}

// wantSteady checks that nothing moves during some events, nor for long after.
func (s *simulation) wantSteady(owner int, events ...func()) {
	s.t.Helper()
	before := s.taught
	for _, event := range events {
		event()
	}
	if s.run(700); s.taught != before {
		s.t.Fatalf("the owner was changed %d times", s.taught-before)
	}
	s.wantOwner(owner)
}
