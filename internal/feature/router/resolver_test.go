package router

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func neighbourMAC() transport.MAC { return transport.MAC{2, 5: 2} }

func answer(of netip.Addr, mac transport.MAC) []byte {
	if of.Is6() {
		return inet.Advertisement(inet.Packet{SrcMAC: mac, Src: of, Dst: addr("fe80::1")})
	}
	return inet.Ethernet(mac, routing.HostMAC("h1"), 0x0806, inet.ARP{Operation: 2, SenderMAC: mac, Sender: of, Target: netip.IPv4Unspecified()}.Bytes())
}

func answerOn(s *Speaker, vlan pipeline.VLAN, frame []byte) []routing.Injection {
	return s.Handle(punted(routing.Resolved, vlan, 0, nil), frame, start())
}

func wantEmpty(t *testing.T, s *Speaker) {
	t.Helper()
	if s.Busy() || len(s.resolver.shares) > 0 {
		t.Errorf("it still has %+v", s.resolver)
	}
}

func TestPacketsWaitForTheirNeighbour(t *testing.T) {
	for from, to := range map[string]string{"10.1.0.2": "10.2.0.2", "fd00:1::2": "fd00:2::2"} {
		s, state, frames := testSpeaker(), towards(back, addr(to), nil), [][]byte{udp(from, to, 1), udp(from, to, 2), udp(from, to, 3)}
		only(t, s.Handle(state, frames[0], start()))
		buffer, stale := bytes.Clone(frames[1]), state
		stale.Reason = routing.Stale
		early := slices.Concat(s.Handle(state, buffer, start()), s.Handle(stale, buffer, start()), answerOn(s, front, answer(addr(to), neighbourMAC())))
		if clear(buffer); early != nil {
			t.Errorf("before the answer on its own network, it sent %v", early)
		}
		sent := append(answerOn(s, back, answer(addr(to), neighbourMAC())), s.Handle(state, frames[2], start())...)
		if !slices.EqualFunc(sent, frames, func(in routing.Injection, frame []byte) bool {
			return bytes.Equal(in.Frame, frame) && in.Action == waitingPacket{state: state}.sendTo(neighbourMAC()).Action
		}) {
			t.Errorf("it sent %v", sent)
		}
		s.Tick(start().Add(afterAnswer))
		wantEmpty(t, s)
	}
}

func TestQuestionsNameASenderOnlyOutside(t *testing.T) {
	for vlan, want := range map[pipeline.VLAN][]byte{
		back:   inet.Question(routing.HostMAC("h1"), netip.IPv4Unspecified(), addr("10.2.0.2")),
		public: inet.Question(guestMAC(), addr("203.0.113.20"), addr("10.2.0.2")),
	} {
		if got := only(t, testSpeaker().Handle(towards(vlan, addr("10.2.0.2"), nil), udp("203.0.113.20", "10.2.0.2", 0), start())).Frame; !bytes.Equal(got, want) {
			t.Errorf("on VLAN %d it asked %x, want %x", vlan, got, want)
		}
	}
}

func TestASilentNeighbourIsGivenUp(t *testing.T) {
	s := testSpeaker()
	for range 10 {
		s.Handle(towards(back, addr("10.2.0.2"), nil), udp("10.1.0.2", "10.2.0.2", 0), start())
	}
	var asked []int64
	for after := time.Duration(0); after < giveUp; after += 50 * time.Millisecond {
		for range s.Tick(start().Add(after)) {
			asked = append(asked, after.Milliseconds())
		}
	}
	errors := s.Tick(start().Add(giveUp))
	if !slices.Equal(asked, []int64{100, 300, 700, 1500}) || len(errors) != maxErrors {
		t.Fatalf("it asked again after %v ms, and sent %d errors", asked, len(errors))
	}
	if p := parse(t, errors[0].Frame); p.Src != addr("10.2.0.1") || p.Dst != addr("10.1.0.2") || !bytes.HasPrefix(p.Payload, []byte{3, 1}) {
		t.Errorf("the error is %v from %s to %s", p.Payload[:2], p.Src, p.Dst)
	}
	wantEmpty(t, s)
}

func TestEachSenderHasItsOwnBounds(t *testing.T) {
	s, frame, first := testSpeaker(), udp("10.1.0.2", "10.2.0.2", 1400), addr("10.2.0.2")
	asked := 0
	for hop, i := first, 0; i < 2*maxAsked; hop, i = hop.Next(), i+1 {
		asked += len(s.Handle(towards(back, hop, nil), frame, start()))
	}
	for range 1000 {
		s.Handle(towards(back, first, nil), frame, start())
	}
	other := towards(back, addr("10.9.0.1"), nil)
	other.Sender++
	only(t, s.Handle(other, frame, start()))
	only(t, answerOn(s, back, answer(addr("10.9.0.1"), neighbourMAC())))
	if kept := len(answerOn(s, back, answer(first, neighbourMAC()))) + maxAsked - 1; asked != maxAsked || kept != maxWaitingBytes/len(frame) {
		t.Errorf("it asked for %d neighbours and kept %d packets", asked, kept)
	}
	s.Tick(start().Add(giveUp))
	wantEmpty(t, s)
}

// Both pass the router's meter on its gateway host.
func TestAScanFromOutsideLeavesRoomForGuestsOfOtherHosts(t *testing.T) {
	s := testSpeaker()
	for hop, i := addr("fd00:2::100"), 0; i < maxAsked; hop, i = hop.Next(), i+1 {
		s.Handle(towards(back, hop, fromOutside()), udp("2001:db8::7", hop.String(), 0), start())
	}
	only(t, s.Handle(towards(public, addr("203.0.113.1"), nil), udp("203.0.113.10", "198.51.100.7", 0), start()))
}

func TestBadAnswersReleaseNothing(t *testing.T) {
	hop := addr("10.2.0.2")
	// Its source has the hop where ARP has the sender, and its hop limit is wrong.
	advertisement := answer(addr("2001:db8:0:a02:2::"), neighbourMAC())
	advertisement[inet.EthernetLen+7] = 64
	for name, frame := range map[string][]byte{
		"a group's MAC": answer(hop, inet.Broadcast()), "no MAC": answer(hop, transport.MAC{}), "IPv6 read as ARP": advertisement,
	} {
		s := testSpeaker()
		s.Handle(towards(back, hop, nil), udp("10.1.0.2", "10.2.0.2", 0), start())
		if answerOn(s, back, frame) != nil || len(answerOn(s, back, answer(hop, neighbourMAC()))) != 1 {
			t.Errorf("%s was taken for the answer", name)
		}
	}
}

func TestPacketsDoNotWaitForANetworkThatHasLeftTheRouter(t *testing.T) {
	for _, vlan := range []pipeline.VLAN{back, public} {
		s, hop := testSpeaker(), addr("10.2.0.2")
		s.Handle(towards(vlan, hop, nil), udp("10.1.0.2", "10.2.0.2", 0), start())
		s.Routers[blue] = Addresses{}
		if answerOn(s, vlan, answer(hop, neighbourMAC())) != nil {
			t.Errorf("a packet was sent to VLAN %d, which may be another tenant's by now", vlan)
		}
	}
}

func TestRetainedFlowsAreServedBeforeTheirRouterIsKnown(t *testing.T) {
	s, hop := NewSpeaker(routing.HostMAC("h1")), addr("10.2.0.2")
	only(t, s.Handle(towards(back, hop, nil), udp("10.1.0.2", "10.2.0.2", 0), start()))
	only(t, answerOn(s, back, answer(hop, neighbourMAC())))
}
