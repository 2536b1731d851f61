package router

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Addresses are those that a router sends errors from.
type Addresses struct {
	// Inside has the subnets of each segment that have a gateway.
	Inside map[pipeline.VLAN][]transport.Subnet
	// External has the router's external addresses.
	External []netip.Addr
	// Outside is the segment of its external network, or zero.
	Outside pipeline.VLAN
}

// maxFragments bounds the frames that one packet costs the agent. One that needs more is refused as too big.
const maxFragments = 64

func addressesOf(r wish.Router) Addresses {
	a := Addresses{Inside: map[pipeline.VLAN][]transport.Subnet{}, External: r.ExternalIPs, Outside: r.Outside.VLAN}
	for _, l := range r.Links {
		for _, s := range l.Subnets {
			if s.Gateway.IsValid() && l.VLAN != 0 {
				a.Inside[l.VLAN] = append(a.Inside[l.VLAN], transport.Subnet{CIDR: s.CIDR, Gateway: s.Gateway})
			}
		}
	}
	return a
}

func (a Addresses) isOn(vlan pipeline.VLAN) bool { return vlan == a.Outside || a.Inside[vlan] != nil }

// nearest returns the router's address on a segment that suits a peer best. It is invalid if there is none of its family.
func (a Addresses) nearest(vlan pipeline.VLAN, peer netip.Addr) (best netip.Addr) {
	for _, s := range a.Inside[vlan] {
		if s.CIDR.Contains(peer) || !best.IsValid() && s.Gateway.Is4() == peer.Is4() {
			best = s.Gateway
		}
	}
	return best
}

// Speaker deals with the frames that routers punt. It does no I/O and reads no clock. One goroutine uses it.
type Speaker struct {
	// Routers is kept equal to Feature.Addresses by the caller.
	Routers map[pipeline.Key]Addresses

	host     transport.MAC
	resolver resolver
}

// NewSpeaker returns the Speaker of the host with that HostMAC.
func NewSpeaker(host transport.MAC) *Speaker {
	return &Speaker{
		Routers: map[pipeline.Key]Addresses{}, host: host,
		resolver: resolver{neighbours: map[neighbour]*resolution{}, shares: map[sender]share{}},
	}
}

// Handle returns what to send for a punted frame.
func (s *Speaker) Handle(state routing.State, frame []byte, now time.Time) []routing.Injection {
	p, err := inet.Parse(frame)
	if state.Reason == routing.Resolved {
		return s.resolved(state, frame, p, now)
	} else if err != nil {
		return nil
	}
	switch state.Reason {
	case routing.Expired:
		return s.refuse(state, p, inet.Expired)
	case routing.Unroutable:
		return s.refuse(state, p, inet.NoRoute)
	case routing.Closed:
		return s.refuse(state, p, inet.NoPort)
	case routing.Oversized:
		return s.oversized(state, p)
	case routing.Solicited:
		return answerSolicitation(state, p)
	case routing.Unresolved, routing.Stale:
		return s.resolve(state, p, frame, now)
	case routing.QuotesFloating, routing.QuotesFixed:
		return requote(state, p)
	default:
		return nil
	}
}

// refuse sends an ICMP error back the way that a packet came.
func (s *Speaker) refuse(state routing.State, p inet.Packet, problem inet.Problem) []routing.Injection {
	if state.Has(routing.FromOutside) && p.Src.Is4() && (problem == inet.NoRoute || state.IsRouted()) {
		return nil // It is translated, so the error would show an address of the inside.
	}
	addresses := s.Routers[state.Router]
	from := addresses.nearest(state.VLAN, p.Src)
	if outside := state.Has(routing.FromOutside); problem == inet.NoPort || outside && p.Src.Is4() {
		from = p.Dst // It is not translated yet.
	} else if i := slices.IndexFunc(addresses.External, netip.Addr.Is6); outside && i >= 0 {
		from = addresses.External[i]
	}
	reply, ok := p.Error(problem, from, state.MTU)
	if !ok {
		return nil
	}
	return []routing.Injection{{Frame: reply.Frame(), Action: flows.Sequence(state.Restore(), routing.Send())}}
}

func (s *Speaker) oversized(state routing.State, p inet.Packet) (all []routing.Injection) {
	const leastMTU = 68
	if tooBig := len(p.Raw) > int(state.MTU); tooBig && !p.MayFragment || state.MTU < leastMTU || !p.Src.Is4() {
		return s.refuse(state, p, inet.TooBig)
	}
	fragments := p.Fragments(int(state.MTU))
	if len(fragments) > maxFragments {
		return s.refuse(state, p, inet.TooBig)
	}
	next := routing.Translate
	if state.IsRouted() {
		next = routing.Fits
	}
	for _, frame := range fragments {
		all = append(all, routing.Injection{Frame: frame, Action: flows.Sequence(state.Restore(), next.Run())})
	}
	return all
}

func answerSolicitation(state routing.State, p inet.Packet) []routing.Injection {
	target, ok := p.DiscoveryTarget()
	if !ok {
		return nil
	}
	reply := inet.Packet{SrcMAC: state.Face, DstMAC: p.SrcMAC, Src: target, Dst: p.Src}
	if p.Src.IsUnspecified() { // The sender is about to take the address.
		reply.Dst = netip.IPv6LinkLocalAllNodes()
	}
	return []routing.Injection{{Frame: inet.Advertisement(reply), Action: flows.Sequence(state.Restore(), routing.Speak())}}
}

func requote(state routing.State, p inet.Packet) []routing.Injection {
	inbound, onward := state.Reason == routing.QuotesFloating, routing.Depart()
	if inbound {
		onward = routing.Routes.Run()
	}
	p, ok := p.Requote(inbound)
	if !ok {
		return nil
	}
	return []routing.Injection{{Frame: p.Frame(), Action: flows.Sequence(state.Restore(), onward)}}
}
