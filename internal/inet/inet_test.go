package inet_test

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

var (
	ip  = netip.MustParseAddr
	mac = transport.MAC{2, 5: 1}
)

func udp(src, dst string, size int) []byte {
	return inet.Datagram{
		SrcMAC: mac, Src: netip.AddrPortFrom(ip(src), 1000), Dst: netip.AddrPortFrom(ip(dst), 53), Payload: bytes.Repeat([]byte{7}, size),
	}.Frame()
}

func parse(t testing.TB, frame []byte) inet.Packet {
	t.Helper()
	p, err := inet.Parse(frame)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// with returns a copy of frame that has other bytes at an offset from its IP header.
func with(frame []byte, at int, b ...byte) []byte {
	frame = slices.Clone(frame)
	copy(frame[inet.EthernetLen+at:], b)
	return frame
}

func wantChecksums(t *testing.T, p inet.Packet) {
	t.Helper()
	pseudoHeader := binary.BigEndian.AppendUint16(slices.Concat(p.Src.AsSlice(), p.Dst.AsSlice(), []byte{0, p.Protocol}), uint16(len(p.Payload)))
	if p.Protocol == ipproto.ICMP {
		pseudoHeader = nil
	}
	if inet.Checksum(append(pseudoHeader, p.Payload...)) != 0 || p.Src.Is4() && inet.Checksum(p.Raw[:inet.IPv4Len]) != 0 {
		t.Errorf("a checksum is wrong in %x", p.Raw)
	}
}

func TestChecksumOfRFC1071(t *testing.T) {
	if got := inet.Checksum([]byte{0, 1, 0xf2, 3, 0xf4, 0xf5, 0xf6, 0xf7}); got != ^uint16(0xddf2) {
		t.Errorf("got %#x", got)
	}
}

func TestPaddingIsNotPayload(t *testing.T) {
	for _, frame := range [][]byte{udp("10.0.0.2", "10.0.0.1", 3), udp("fd00::2", "fd00::1", 3)} {
		p := parse(t, append(frame, make([]byte, 20)...))
		wantChecksums(t, p)
		if d, err := p.Datagram(); err != nil || !bytes.Equal(d.Frame(), frame) {
			t.Errorf("%x is read as %+v, %v", frame, d, err)
		}
	}
}

func TestErrors(t *testing.T) {
	v4, v6 := udp("10.0.0.2", "10.9.0.1", 1400), udp("fd00::2", "fd09::1", 1400)
	for name, c := range map[string]struct {
		frame  []byte
		from   string
		header []byte
		size   int
	}{
		"IPv4":                   {v4, "10.0.0.1", []byte{3, 4}, 576},
		"IPv6":                   {v6, "fd00::1", []byte{2, 0}, 1280},
		"a first fragment":       {with(v4, 6, 0x20), "10.0.0.1", []byte{3, 4}, 576},
		"a later fragment":       {frame: with(v4, 7, 1), from: "10.0.0.1"},
		"an ICMP error":          {frame: with(with(v4, 9, ipproto.ICMP), 20, 11), from: "10.0.0.1"},
		"an ICMPv6 error":        {frame: with(with(v6, 6, ipproto.ICMPv6), 40, 1), from: "fd00::1"},
		"from a group":           {frame: with(v4, 12, 224), from: "10.0.0.1"},
		"from no address":        {frame: with(v4, 12, 0, 0, 0, 0), from: "10.0.0.1"},
		"from the other version": {frame: v4, from: "fd00::1"},
	} {
		p := parse(t, c.frame)
		reply, ok := p.Error(inet.TooBig, ip(c.from), 1300)
		if ok != (c.size > 0) {
			t.Errorf("%s: answered is %t", name, ok)
		} else if ok {
			got := parse(t, reply.Frame())
			wantChecksums(t, got)
			if got.Dst != p.Src || len(got.Raw) != c.size || !bytes.HasPrefix(got.Payload, c.header) ||
				binary.BigEndian.Uint16(got.Payload[6:]) != 1300 || !bytes.HasPrefix(p.Raw, got.Payload[8:]) {
				t.Errorf("%s: got %x", name, got.Raw)
			}
		}
	}
}

func TestRequoteGivesThePacketThatWasSent(t *testing.T) {
	for source, sent := range map[bool][]byte{true: udp("10.0.0.2", "192.0.2.9", 5), false: udp("203.0.113.20", "192.0.2.1", 5)} {
		report, _ := parse(t, udp("203.0.113.20", "192.0.2.9", 5)).Error(inet.NoPort, ip("192.0.2.1"), 0)
		report.Dst = ip("10.0.0.2")
		if got, ok := report.Requote(source); !ok || !bytes.Equal(got.Payload[8:], sent[inet.EthernetLen:]) {
			t.Errorf("source %t: got %x, want %x", source, got.Payload[8:], sent[inet.EthernetLen:])
		}
	}
}

func wantFragments(t *testing.T, p inet.Packet, mtu int) {
	t.Helper()
	const more, offsetBits = 0x2000, 0x1fff
	var whole []byte
	flags := binary.BigEndian.Uint16(p.Raw[6:])
	for _, frame := range p.Fragments(mtu) {
		part := parse(t, frame)
		want := (flags + uint16(len(whole)/8)) & offsetBits
		if whole = append(whole, part.Payload...); len(whole) < len(p.Payload) || flags&more != 0 {
			want |= more
		}
		if binary.BigEndian.Uint16(part.Raw[6:]) != want || len(part.Raw) > mtu || inet.Checksum(part.Raw[:len(part.Raw)-len(part.Payload)]) != 0 {
			t.Fatalf("MTU %d: the fragment that ends at %d is %x", mtu, len(whole), part.Raw)
		}
	}
	if !bytes.Equal(whole, p.Payload) {
		t.Errorf("MTU %d: the fragments carry %d bytes of %d", mtu, len(whole), len(p.Payload))
	}
}

func FuzzParse(f *testing.F) {
	v4, v6 := udp("10.0.0.2", "10.0.0.1", 200), udp("fd00::2", "fd00::1", 20)
	report, _ := parse(f, v4).Error(inet.Expired, ip("10.0.0.1"), 0)
	for _, frame := range [][]byte{
		v4, with(v4, 0, 0x4f), with(v4, 6, 0x20, 9), v4[:30], v6, with(v6, 6, 44), report.Frame(),
		inet.Question(mac, ip("10.0.0.2"), ip("10.0.0.1")), inet.Question(mac, ip("fd00::2"), ip("fd00::1")), inet.Announcement(mac, ip("fd00::1")),
	} {
		f.Add(frame, uint8(0))
	}
	f.Fuzz(func(t *testing.T, frame []byte, aboveLeastMTU uint8) {
		original := slices.Clone(frame)
		inet.ParseARP(frame)
		p, err := inet.Parse(frame)
		if err != nil {
			return
		}
		if d, err := p.Datagram(); err == nil {
			wantChecksums(t, parse(t, d.Reply(d.Payload).Frame()))
		}
		for problem := range inet.Expired + 1 {
			if reply, ok := p.Error(problem, p.Dst, 1280); ok {
				wantChecksums(t, parse(t, reply.Frame()))
			}
		}
		if mended, ok := p.Requote(aboveLeastMTU%2 == 0); ok {
			wantChecksums(t, parse(t, mended.Frame()))
		}
		if target, ok := p.DiscoveryTarget(); ok {
			inet.Advertisement(inet.Packet{SrcMAC: mac, Src: target, Dst: p.Src})
		}
		if p.Src.Is4() {
			wantFragments(t, p, 68+int(aboveLeastMTU))
		}
		if !bytes.Equal(frame, original) {
			t.Error("the frame was changed")
		}
	})
}
