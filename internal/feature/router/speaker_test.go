package router

import (
	"bytes"
	"encoding/binary"
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	front, back, public pipeline.VLAN = 1, 2, 3
	blue, guest         pipeline.Key  = 10, 20
)

func addr(s string) netip.Addr { return netip.MustParseAddr(s) }
func guestMAC() transport.MAC  { return transport.MAC{2, 5: 1} }
func start() time.Time         { return time.Unix(1000, 0) }

func linkOf(vlan pipeline.VLAN, gateways ...string) wish.Link {
	l := wish.Link{VLAN: vlan}
	for _, text := range gateways {
		p := netip.MustParsePrefix(text)
		l.Subnets = append(l.Subnets, transport.Subnet{CIDR: p.Masked(), Gateway: p.Addr()})
	}
	return l
}

func testSpeaker() *Speaker {
	r := wish.Router{
		Links:   []wish.Link{linkOf(front, "10.0.0.1/24", "10.1.0.1/24", "fd00:1::1/64"), linkOf(back, "10.2.0.1/24", "fd00:2::1/64")},
		Outside: linkOf(public, "203.0.113.1/24"),
	}
	r.ExternalIPs = []netip.Addr{addr("203.0.113.10"), addr("2001:db8::10")}
	s := NewSpeaker(routing.HostMAC("h1"))
	s.Routers[blue] = addressesOf(r)
	return s
}

type registers = map[flows.Field]uint64

func fromOutside() registers { return registers{pipeline.RegFlags: routing.FromOutside.Bit()} }

func punted(reason routing.Reason, vlan pipeline.VLAN, mtu uint16, regs registers) routing.State {
	s := routing.StateOf(func(f flows.Field) uint64 { return regs[f] })
	s.Reason, s.Router, s.VLAN, s.MTU, s.Sender, s.Face = reason, blue, vlan, mtu, guest, routing.RouterMAC(blue)
	return s
}

// towards is the state of a packet whose next hop is unknown.
func towards(vlan pipeline.VLAN, hop netip.Addr, more registers) routing.State {
	b := append(make([]byte, 16-hop.BitLen()/8), hop.AsSlice()...)
	regs := registers{pipeline.RegGroup: binary.BigEndian.Uint64(b), pipeline.RegReceiver: binary.BigEndian.Uint64(b[8:])}
	maps.Copy(regs, more)
	return punted(routing.Unresolved, vlan, 0, regs)
}

func udp(from, to string, size int) []byte {
	payload := make([]byte, size)
	for i := range payload {
		payload[i] = byte(i)
	}
	return inet.Datagram{
		SrcMAC: guestMAC(), DstMAC: routing.RouterMAC(blue), Src: netip.AddrPortFrom(addr(from), 9), Dst: netip.AddrPortFrom(addr(to), 9), Payload: payload,
	}.Frame()
}

func dontFragment(frame []byte) []byte {
	frame[inet.EthernetLen+6] |= 0x40
	return frame
}

func parse(t *testing.T, frame []byte) inet.Packet {
	t.Helper()
	p, err := inet.Parse(frame)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func only(t *testing.T, all []routing.Injection) routing.Injection {
	t.Helper()
	if len(all) != 1 {
		t.Fatalf("%d frames were sent, want 1", len(all))
	}
	return all[0]
}

func TestErrors(t *testing.T) {
	v4, v6, toFloating := udp("10.1.0.2", "10.2.0.2", 1400), udp("fd00:1::2", "fd00:2::2", 1400), udp("198.51.100.7", "203.0.113.20", 1400)
	for name, c := range map[string]struct {
		state      routing.State
		frame      []byte
		from       string
		kind, code byte
	}{
		"expired":               {punted(routing.Expired, front, 0, nil), v4, "10.1.0.1", 11, 0},
		"expired IPv6":          {punted(routing.Expired, front, 0, nil), v6, "fd00:1::1", 3, 0},
		"no route":              {punted(routing.Unroutable, front, 0, nil), v4, "10.1.0.1", 3, 0},
		"closed":                {punted(routing.Closed, front, 0, nil), udp("10.1.0.2", "10.2.0.1", 0), "10.2.0.1", 3, 3},
		"too big":               {punted(routing.Oversized, front, 1300, nil), dontFragment(bytes.Clone(v4)), "10.1.0.1", 3, 4},
		"too big IPv6":          {punted(routing.Oversized, front, 1300, nil), v6, "fd00:1::1", 2, 0},
		"too big from outside":  {punted(routing.Oversized, public, 1300, fromOutside()), dontFragment(toFloating), "203.0.113.20", 3, 4},
		"no route from outside": {punted(routing.Unroutable, public, 0, fromOutside()), udp("2001:db8::7", "fd00:9::2", 0), "2001:db8::10", 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s, sent := testSpeaker(), parse(t, c.frame)
			frame := only(t, s.Handle(c.state, c.frame, start())).Frame
			p := parse(t, frame)
			if p.Src != addr(c.from) || p.Dst != sent.Src || p.DstMAC != sent.SrcMAC || p.Payload[0] != c.kind || p.Payload[1] != c.code {
				t.Errorf("got type and code %v from %s to %s at %s", p.Payload[:2], p.Src, p.Dst, p.DstMAC)
			}
			if mtu := binary.BigEndian.Uint16(p.Payload[6:]); mtu != c.state.MTU || !bytes.HasPrefix(sent.Raw, p.Payload[8:]) || len(p.Raw) > 1280 {
				t.Errorf("it has MTU %d and quotes %x", mtu, p.Payload[8:])
			}
			if again := s.Handle(punted(routing.Expired, front, 0, nil), frame, start()); again != nil {
				t.Error("an error got an error")
			}
		})
	}
}

func TestNoErrorShowsTheOutsideAFixedAddress(t *testing.T) {
	routed, translated := fromOutside(), dontFragment(udp("198.51.100.7", "10.1.0.2", 1400))
	routed[routing.RegNext] = uint64(back)
	for _, state := range []routing.State{punted(routing.Unroutable, public, 0, fromOutside()), punted(routing.Oversized, public, 1300, routed)} {
		if all := testSpeaker().Handle(state, translated, start()); all != nil {
			t.Errorf("reason %d got an error from %s", state.Reason, parse(t, all[0].Frame).Src)
		}
	}
}

func TestFragments(t *testing.T) {
	frame := udp("10.1.0.2", "10.2.0.2", 1472)
	for _, mtu := range []uint16{68, 576, 1499, 1500} {
		for next, regs := range map[pipeline.Table]registers{routing.Fits: nil, routing.Translate: fromOutside()} {
			state, whole := punted(routing.Oversized, front, mtu, regs), []byte{}
			all := testSpeaker().Handle(state, frame, start())
			for i, in := range all {
				p := parse(t, in.Frame)
				flags := binary.BigEndian.Uint16(p.Raw[6:])
				if len(p.Raw) > int(mtu) || int(flags&0x1fff)*8 != len(whole) || (flags&0x2000 == 0) != (i == len(all)-1) || inet.Checksum(p.Raw[:inet.IPv4Len]) != 0 {
					t.Errorf("fragment %d for MTU %d has the header %x", i, mtu, p.Raw[:inet.IPv4Len])
				}
				if in.Action != flows.Sequence(state.Restore(), next.Run()) {
					t.Errorf("fragment %d does not go on in table %d", i, next)
				}
				whole = append(whole, p.Payload...)
			}
			if !bytes.Equal(whole, parse(t, frame).Payload) {
				t.Errorf("the fragments for MTU %d are not the packet", mtu)
			}
		}
	}
}

func TestOnePacketMakesFewFragments(t *testing.T) {
	frame := udp("10.1.0.2", "10.2.0.2", 8972)
	frame[inet.EthernetLen] = 0x4f // The longest header leaves 8 bytes in each.
	p := parse(t, only(t, testSpeaker().Handle(punted(routing.Oversized, front, 68, nil), frame, start())).Frame)
	if !bytes.HasPrefix(p.Payload, []byte{3, 4}) {
		t.Errorf("got %x, want it refused as too big", p.Payload)
	}
}

func TestASolicitationIsAnswered(t *testing.T) {
	for from, to := range map[string]string{"fe80::2": "fe80::2", "::": "ff02::1"} {
		question := inet.Question(guestMAC(), addr(from), addr("fd00:1::1"))
		p := parse(t, only(t, testSpeaker().Handle(punted(routing.Solicited, front, 0, nil), question, start())).Frame)
		if target, _ := p.DiscoveryTarget(); target != addr("fd00:1::1") || p.Dst != addr(to) || p.SrcMAC != routing.RouterMAC(blue) {
			t.Errorf("%s was told at %s that %s is at %s", from, p.Dst, target, p.SrcMAC)
		}
	}
}

// FuzzHandle gives one frame for any reason, and then as an answer, to a Speaker that waits for a neighbour.
func FuzzHandle(f *testing.F) {
	v4 := udp("10.1.0.2", "10.2.0.2", 100)
	quoting := testSpeaker().Handle(punted(routing.Expired, front, 0, nil), v4, start())[0].Frame
	for _, frame := range [][]byte{
		nil, v4, quoting, udp("fd00:1::2", "fd00:2::2", 100), inet.Question(guestMAC(), addr("fe80::2"), addr("fd00:1::1")),
		answer(addr("10.2.0.2"), guestMAC()), answer(addr("fd00:2::2"), guestMAC()),
	} {
		for reason := range uint8(routing.QuotesFixed) + 1 {
			f.Add(reason, uint16(68), reason%2 == 0, frame)
		}
	}
	f.Fuzz(func(t *testing.T, reason uint8, mtu uint16, outside bool, frame []byte) {
		s, before := testSpeaker(), bytes.Clone(frame)
		s.Handle(towards(back, addr("10.2.0.2"), nil), v4, start())
		state := towards(back, addr("fd00:2::2"), map[bool]registers{true: fromOutside()}[outside])
		state.Reason, state.MTU = routing.Reason(reason), mtu
		all := append(s.Handle(state, frame, start()), s.Handle(punted(routing.Resolved, back, 0, nil), frame, start())...)
		for _, in := range append(all, s.Tick(start().Add(giveUp))...) {
			if _, err := inet.Parse(in.Frame); err != nil && (len(in.Frame) != 42 || in.Frame[13] != 6) {
				t.Errorf("it sent %x: %v", in.Frame, err)
			}
		}
		if !bytes.Equal(frame, before) {
			t.Error("it changed the frame")
		}
		wantEmpty(t, s)
	})
}
