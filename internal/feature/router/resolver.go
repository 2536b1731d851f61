package router

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// A neighbour is asked for after firstPause, and then after twice as long each time, until giveUp.
	firstPause, giveUp = 100 * time.Millisecond, 3 * time.Second
	// afterAnswer is how long an answer is kept for the packets that the datapath punts before it has noticed.
	afterAnswer = 2 * time.Second
	// One sender can have this many neighbours being asked for, and this many bytes waiting for them.
	maxAsked, maxWaitingBytes = 256, 512 << 10
	// maxErrors is how many of the packets for a silent neighbour get an error.
	maxErrors = 3
)

// neighbour is an address on a segment.
type neighbour struct {
	vlan pipeline.VLAN
	addr netip.Addr
}

// resolver holds the packets whose next hop is being asked for.
type resolver struct {
	neighbours map[neighbour]*resolution
	shares     map[sender]share
}

// sender is whose meter a packet has passed. A router's is for the outside and for its guests on other hosts, and a scan
// from the outside must not use up their share.
type sender struct {
	key     pipeline.Key
	outside bool
}

func senderOf(state routing.State) sender {
	return sender{state.Sender, state.Has(routing.FromOutside)}
}

// share is what one sender has in the resolver.
type share struct{ asked, bytes int }

type resolution struct {
	// asker is the sender whose packet began it.
	asker    sender
	question routing.Injection
	waiting  []waitingPacket
	// mac is zero until the answer.
	mac transport.MAC

	askAt, endAt time.Time
	pause        time.Duration
}

type waitingPacket struct {
	state routing.State
	frame []byte
	// placed says that its router was known to be on the segment. After a start, flows can punt before that is known.
	placed bool
}

func (w waitingPacket) sendTo(mac transport.MAC) routing.Injection {
	return routing.Injection{Frame: w.frame, Action: flows.Sequence(w.state.Restore(), flows.LoadBytes(flows.EthDst, mac[:]), routing.Send())}
}

func (r *resolver) charge(to sender, more share) {
	s := r.shares[to]
	if r.shares[to] = (share{s.asked + more.asked, s.bytes + more.bytes}); r.shares[to] == (share{}) {
		delete(r.shares, to)
	}
}

// take empties a neighbour's queue.
func (r *resolver) take(n *resolution) (waiting []waitingPacket) {
	waiting, n.waiting = n.waiting, nil
	for _, w := range waiting {
		r.charge(senderOf(w.state), share{bytes: -len(w.frame)})
	}
	return waiting
}

// resolve asks for a packet's next hop, and keeps the packet until the answer unless it has been sent already.
func (s *Speaker) resolve(state routing.State, p inet.Packet, frame []byte, now time.Time) (all []routing.Injection) {
	r, key := &s.resolver, neighbour{state.VLAN, state.Address(p.Src.Is4())}
	n, from := r.neighbours[key], senderOf(state)
	if n == nil {
		if r.shares[from].asked >= maxAsked {
			return nil
		}
		n = &resolution{asker: from, question: s.question(state, p, key), pause: firstPause, askAt: now.Add(firstPause), endAt: now.Add(giveUp)}
		r.neighbours[key], all = n, append(all, n.question)
		r.charge(n.asker, share{asked: 1})
	}
	switch w := (waitingPacket{state, frame, s.Routers[state.Router].isOn(state.VLAN)}); {
	case state.Reason == routing.Stale:
	case !n.mac.IsZero():
		all = append(all, w.sendTo(n.mac))
	case r.shares[from].bytes+len(frame) <= maxWaitingBytes:
		w.frame = slices.Clone(frame)
		n.waiting = append(n.waiting, w)
		r.charge(from, share{bytes: len(frame)})
	}
	return all
}

// question asks under this host's own MAC, so that the answer comes here. On a router's own networks it names no sender,
// or guests would take that MAC for their gateway's. Outside, it asks as the packet's translated source.
func (s *Speaker) question(state routing.State, p inet.Packet, n neighbour) routing.Injection {
	mac, source := s.host, netip.IPv4Unspecified()
	if _, inside := s.Routers[state.Router].Inside[n.vlan]; n.addr.Is6() {
		source = pipeline.LinkLocal(mac)
	} else if !inside && slices.ContainsFunc(s.Routers[state.Router].External, netip.Addr.Is4) {
		mac, source = p.SrcMAC, p.Src
	}
	return routing.Injection{Frame: inet.Question(mac, source, n.addr), Action: flows.Sequence(state.Restore(), routing.Speak())}
}

func (s *Speaker) resolved(state routing.State, frame []byte, p inet.Packet, now time.Time) (all []routing.Injection) {
	addr, _ := p.DiscoveryTarget()
	mac := p.SrcMAC
	if arp, ok := inet.ParseARP(frame); ok && binary.BigEndian.Uint16(frame[inet.EthernetLen-2:]) == match.EthARP {
		addr, mac = arp.Sender, arp.SenderMAC
	}
	n := s.resolver.neighbours[neighbour{state.VLAN, addr}]
	if n == nil || mac.IsMulticast() || mac.IsZero() {
		return nil
	}
	if n.mac.IsZero() {
		n.endAt = now.Add(afterAnswer)
	}
	n.mac = mac
	for _, w := range s.resolver.take(n) {
		if !w.placed || s.Routers[w.state.Router].isOn(state.VLAN) { // Otherwise the VLAN may be another tenant's by now.
			all = append(all, w.sendTo(mac))
		}
	}
	return all
}

// Busy reports whether Tick has anything to look at.
func (s *Speaker) Busy() bool { return len(s.resolver.neighbours) > 0 }

// Tick repeats the questions that are due, and gives up on the neighbours that stay silent.
func (s *Speaker) Tick(now time.Time) (all []routing.Injection) {
	r := &s.resolver
	for key, n := range r.neighbours {
		if now.Before(n.endAt) {
			if n.mac.IsZero() && !now.Before(n.askAt) {
				n.pause *= 2
				n.askAt, all = now.Add(n.pause), append(all, n.question)
			}
			continue
		}
		delete(r.neighbours, key)
		r.charge(n.asker, share{asked: -1})
		waiting := r.take(n)
		for _, w := range waiting[:min(len(waiting), maxErrors)] {
			all = append(all, s.unreachable(w)...)
		}
	}
	return all
}

// unreachable routes an error to a sender on the inside. The packet's own MACs are gone by now.
func (s *Speaker) unreachable(w waitingPacket) []routing.Injection {
	p, _ := inet.Parse(w.frame) // It was parsed before it was kept.
	reply, ok := p.Error(inet.NoHost, s.Routers[w.state.Router].nearest(w.state.VLAN, p.Dst), 0)
	if !ok || w.state.Has(routing.FromOutside) {
		return nil
	}
	return []routing.Injection{{Frame: reply.Frame(), Action: flows.Sequence(w.state.Restore(), routing.LoadFace(s.host), routing.Routes.Run())}}
}
