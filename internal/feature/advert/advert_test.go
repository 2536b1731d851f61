package advert_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mdlayher/ndp"

	"github.com/ovsagentd/ovsagentd/internal/feature/advert"
	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

var ip = netip.MustParseAddr

func listener(mode transport.IPv6Mode) advert.Listener {
	return advert.Listener{Network: transport.Network{Router: "main", MTU: 1450, Domain: "red.internal", Subnets: []transport.Subnet{
		{CIDR: netip.MustParsePrefix("10.0.0.0/24"), Gateway: ip("10.0.0.1")},
		{CIDR: netip.MustParsePrefix("fd00::/64"), Gateway: ip("fd00::1"), IPv6Mode: mode},
	}}}
}

func solicitation(from string) []byte {
	return inet.Discovery(inet.Packet{SrcMAC: transport.MAC{2, 5: 1}, Src: ip(from), Dst: ip("ff02::2")}, &ndp.RouterSolicitation{})
}

// describe checks that a guest would accept the frame, and returns what it says.
func describe(t *testing.T, frame []byte) string {
	t.Helper()
	p, err := inet.Parse(frame)
	if err != nil || p.HopLimit != 255 || !p.Src.IsLinkLocalUnicast() || len(p.Raw) > 1280 {
		t.Fatalf("the advertisement is %x: %v", frame, err)
	}
	m, err := ndp.ParseMessage(p.Payload)
	if err != nil {
		t.Fatal(err)
	}
	a := m.(*ndp.RouterAdvertisement)
	text := fmt.Sprintf("to %s M=%t O=%t router=%t", p.Dst, a.ManagedConfiguration, a.OtherConfiguration, a.RouterLifetime > 0)
	for _, option := range a.Options {
		switch o := option.(type) {
		case *ndp.MTU:
			text += fmt.Sprint(" mtu=", o.MTU)
		case *ndp.PrefixInformation:
			text += fmt.Sprintf(" %s/%d L=%t A=%t", o.Prefix, o.PrefixLength, o.OnLink, o.AutonomousAddressConfiguration)
		case *ndp.RecursiveDNSServer:
			text += fmt.Sprint(" ", o.Servers)
		case *ndp.DNSSearchList:
			text += fmt.Sprint(" ", o.DomainNames)
		}
	}
	return text
}

func TestModes(t *testing.T) {
	for mode, want := range map[transport.IPv6Mode]string{
		transport.SLAAC:           "M=false O=false router=true mtu=1450 fd00::/64 L=true A=true",
		transport.DHCPv6Stateless: "M=false O=true router=true mtu=1450 fd00::/64 L=true A=true",
		transport.DHCPv6Stateful:  "M=true O=true router=true mtu=1450 fd00::/64 L=true A=false",
	} {
		for from, to := range map[string]string{"::": "ff02::1", "fe80::9": "fe80::9"} {
			frame, _ := listener(mode).Answer(solicitation(from))
			if got := describe(t, frame); got != "to "+to+" "+want+" [fd00::1] [red.internal]" {
				t.Errorf("%s, from %s: got %s", mode, from, got)
			}
		}
	}
}

func TestTheLargestNetworkIsAdvertised(t *testing.T) {
	l := listener(transport.SLAAC)
	l.Network.Domain = strings.Repeat(strings.Repeat("a", 62)+".", 3)[:188] + "a"
	l.Network.Subnets[1].DNS = slices.Repeat([]netip.Addr{ip("fd00::53")}, 16)
	l.Network.Subnets = slices.Repeat(l.Network.Subnets[1:], 64)
	if got := describe(t, l.Unasked()); !strings.Contains(got, "fd00::53") || !strings.Contains(got, l.Network.Domain) {
		t.Errorf("got %s", got)
	}
}

func TestADomainThatIsBadPunycodeCostsOnlyTheSearchList(t *testing.T) {
	l := listener(transport.SLAAC)
	l.Network.Domain = "xn--0.internal"
	if got := describe(t, l.Unasked()); !strings.Contains(got, "fd00::/64") {
		t.Errorf("got %s", got)
	}
}

func FuzzSolicitation(f *testing.F) {
	for _, from := range []string{"::", "fe80::9", "ff02::1"} {
		f.Add(solicitation(from))
	}
	f.Add(inet.Packet{Src: ip("10.0.0.2"), Dst: ip("10.0.0.1"), HopLimit: 255, Protocol: 58, Payload: []byte{133, 7: 0}}.Frame())
	l := listener(transport.SLAAC)
	f.Fuzz(func(t *testing.T, frame []byte) {
		if reply, err := l.Answer(frame); err == nil {
			describe(t, reply)
			if p, _ := inet.Parse(frame); p.HopLimit != 255 {
				t.Error("a solicitation from beyond the link is answered")
			}
		}
	})
}
