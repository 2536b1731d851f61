package dhcp_test

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/ovsagentd/ovsagentd/internal/dhcp"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

var (
	ip     = netip.MustParseAddr
	prefix = netip.MustParsePrefix
)

// server is Reply's arguments, for a test to change.
type server struct {
	port    transport.Port
	network transport.Network
	options dhcp.Options
}

func newServer() *server {
	return &server{
		port: transport.Port{
			MAC: transport.MAC{0xfa, 0x16, 0x3e, 0, 0, 5}, DHCP: true,
			IPs: []netip.Addr{ip("2001:db8::5"), ip("10.9.0.5"), ip("10.0.0.5"), ip("10.0.0.6")},
		},
		network: transport.Network{MTU: 1450, Subnets: []transport.Subnet{
			{
				CIDR: prefix("10.0.0.0/24"), Gateway: ip("10.0.0.1"), DHCP: true, DNS: []netip.Addr{ip("10.0.0.2"), ip("2001:db8::2")},
				Routes: []transport.Route{{Destination: prefix("192.0.2.0/25"), NextHop: ip("10.0.0.9")}},
			},
			{CIDR: prefix("2001:db8::/64"), Gateway: ip("2001:db8::1"), DHCP: true, DNS: []netip.Addr{ip("2001:db8::2")}},
			{CIDR: prefix("10.9.0.0/24")},
		}},
		options: dhcp.Options{Domain: "cloud.example.", IPv6: true},
	}
}

func (s *server) reply(frame []byte) ([]byte, error) {
	return dhcp.Reply(frame, s.port, s.network, s.options)
}

// exchange returns the reply's destination address and payload, or nil if there is no reply.
func (s *server) exchange(t *testing.T, frame []byte) (to string, payload []byte) {
	t.Helper()
	reply, err := s.reply(frame)
	if err != nil {
		t.Fatal(err)
	}
	if reply == nil {
		return "", nil
	}
	return s.unwrap(t, reply)
}

// unwrap checks a reply's headers with another implementation: encoding them again must give the same bytes.
func (s *server) unwrap(t *testing.T, reply []byte) (to string, payload []byte) {
	t.Helper()
	packet := gopacket.NewPacket(reply, layers.LayerTypeEthernet, gopacket.Default)
	eth, _ := packet.LinkLayer().(*layers.Ethernet)
	udp, ok := packet.TransportLayer().(*layers.UDP)
	if !ok || !bytes.Equal(eth.DstMAC, s.port.MAC[:]) || eth.SrcMAC.String() != "fa:16:3e:00:00:00" {
		t.Fatalf("the reply is not UDP from the server to the port: %v", packet)
	}
	if ports := udp.TransportFlow().String(); ports != "67->68" && ports != "547->546" {
		t.Errorf("the reply has ports %s", ports)
	}
	if again := encode(t, eth, packet.NetworkLayer(), udp, udp.Payload); !bytes.Equal(again, reply) {
		t.Errorf("wrong length or checksum:\n got %x\nwant %x", reply, again)
	}
	return packet.NetworkLayer().NetworkFlow().Dst().String(), udp.Payload
}

func encode(t testing.TB, eth *layers.Ethernet, network gopacket.NetworkLayer, udp *layers.UDP, payload []byte) []byte {
	t.Helper()
	if err := udp.SetNetworkLayerForChecksum(network); err != nil {
		t.Fatal(err)
	}
	header, _ := network.(gopacket.SerializableLayer)
	buf := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buf, options, eth, header, udp, gopacket.Payload(payload)); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func (s *server) frame4(t testing.TB, payload []byte) []byte {
	return encode(t,
		&layers.Ethernet{SrcMAC: s.port.MAC[:], DstMAC: layers.EthernetBroadcast, EthernetType: layers.EthernetTypeIPv4},
		&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: net.IPv4zero, DstIP: net.IPv4bcast},
		&layers.UDP{SrcPort: 68, DstPort: 67}, payload)
}

func (s *server) frame6(t testing.TB, payload []byte) []byte {
	return encode(t,
		&layers.Ethernet{SrcMAC: s.port.MAC[:], DstMAC: net.HardwareAddr{0x33, 0x33, 0, 1, 0, 2}, EthernetType: layers.EthernetTypeIPv6},
		&layers.IPv6{Version: 6, HopLimit: 1, NextHeader: layers.IPProtocolUDP, SrcIP: net.ParseIP("fe80::5"), DstIP: net.ParseIP("ff02::1:2")},
		&layers.UDP{SrcPort: 546, DstPort: 547}, payload)
}

func (s *server) samples(t testing.TB) (v4, v6 []byte) {
	return s.frame4(t, s.message4(t, dhcpv4.MessageTypeDiscover).ToBytes()),
		s.frame6(t, message6(dhcpv6.MessageTypeRenew, holding("2001:db8::5")).ToBytes())
}

func TestServesAgreesWithReply(t *testing.T) {
	for name, tt := range map[string]struct {
		change func(*server)
		v4, v6 bool
	}{
		"both":                {func(*server) {}, true, true},
		"IPv6 off":            {func(s *server) { s.options.IPv6 = false }, true, false},
		"port without DHCP":   {func(s *server) { s.port.DHCP = false }, false, false},
		"subnet without DHCP": {func(s *server) { s.network.Subnets[0].DHCP = false }, false, true},
		"no addresses":        {func(s *server) { s.port.IPs = nil }, false, false},
		"no subnets":          {func(s *server) { s.network.Subnets = nil }, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer()
			tt.change(s)
			if v4, v6 := dhcp.Serves(s.port, s.network, s.options); v4 != tt.v4 || v6 != tt.v6 {
				t.Errorf("Serves = %t, %t, want %t, %t", v4, v6, tt.v4, tt.v6)
			}
			frame4, frame6 := s.samples(t)
			_, reply4 := s.exchange(t, frame4)
			_, reply6 := s.exchange(t, frame6)
			if (reply4 != nil) != tt.v4 || (reply6 != nil) != tt.v6 {
				t.Errorf("answered %t, %t, want %t, %t", reply4 != nil, reply6 != nil, tt.v4, tt.v6)
			}
		})
	}
}

func TestAnotherMACGetsNoAnswer(t *testing.T) {
	s := newServer()
	v4, v6 := s.samples(t)
	for _, frame := range [][]byte{v4, v6} {
		frame[11]++
		if _, reply := s.exchange(t, frame); reply != nil {
			t.Errorf("answered %x", frame)
		}
	}
}

func TestMalformedFrames(t *testing.T) {
	s := newServer()
	v4, v6 := s.samples(t)
	with := func(frame []byte, at int, values ...byte) []byte {
		return slices.Replace(slices.Clone(frame), at, at+len(values), values...)
	}
	for want, frame := range map[string][]byte{
		"ethertype 0x8100":       with(v4, 12, 0x81, 0),
		"IPv4 lengths":           with(v4, 14, 0x41),
		"fragment":               with(v4, 20, 0x20),
		"protocol 6":             with(v4, 23, 6),
		"port 53 is not DHCPv4":  with(v4, 36, 0, 53),
		"UDP length 7":           with(v4, 38, 0, 7),
		"not a DHCPv4 request":   with(v4, 42, 2),
		"malformed DHCPv4":       s.frame4(t, []byte("hello")),
		"the limit is 1500":      s.frame4(t, make([]byte, 1501)),
		"protocol 0":             with(v6, 20, 0),
		"from :: cannot":         with(v6, 22, make([]byte, 16)...),
		"port 53 is not DHCPv6":  with(v6, 56, 0, 53),
		"no client identifier":   s.frame6(t, []byte{1, 0, 0, 0}),
		"ends inside its header": s.frame6(t, []byte{1}),
	} {
		if reply, err := s.reply(frame); reply != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Reply = %x, %v, want an error with %q", reply, err, want)
		}
	}
	for _, frame := range [][]byte{v4, v6} {
		for n := range frame {
			if _, err := s.reply(frame[:n:n]); err == nil {
				t.Errorf("no error for a frame cut to %d of %d bytes", n, len(frame))
			}
		}
	}
}

func FuzzReply(f *testing.F) {
	s := newServer()
	v4, v6 := s.samples(f)
	f.Add(v4)
	f.Add(v6)
	f.Add(s.message4(f, dhcpv4.MessageTypeRequest, requesting("10.0.0.5")).ToBytes())
	f.Add(message6(dhcpv6.MessageTypeSolicit, holding("2001:db8::6"), &dhcpv6.OptIAPD{}).ToBytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		payload := data[:min(len(data), 2000)]
		for _, frame := range [][]byte{data, s.frame4(t, payload), s.frame6(t, payload)} {
			reply, err := s.reply(frame)
			if reply == nil {
				continue
			}
			if err != nil || len(reply) > 14+int(s.network.MTU) {
				t.Fatalf("Reply = %d bytes, %v", len(reply), err)
			}
			s.unwrap(t, reply)
		}
	})
}
