package dhcp_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestV6LeasesTheAddressThatAGuestCannotMake(t *testing.T) {
	s := newServer()
	s.port.IPs = append(s.port.IPs, ip("fd00::5"))
	s.network.Subnets[1].IPv6Mode = transport.SLAAC
	s.network.Subnets = append(s.network.Subnets, transport.Subnet{CIDR: prefix("fd00::/80"), DHCP: true, IPv6Mode: transport.DHCPv6Stateful})
	_, payload := s.exchange(t, s.frame6(t, message6(dhcpv6.MessageTypeSolicit, holding()).ToBytes()))
	reply, err := dhcpv6.MessageFromBytes(payload)
	if err != nil || reply.Options.OneIANA().Options.OneAddress().IPv6Addr.String() != "fd00::5" {
		t.Errorf("got %s, %v", describe6(reply), err)
	}
}

func TestAGuestIsToldTheNameThatDNSHas(t *testing.T) {
	s := newServer()
	s.port.ID, s.network.Domain, s.options.Standalone = "no.label", "red.internal", true
	if _, reply := s.ask4(t, dhcpv4.MessageTypeDiscover); reply.HostName() != guest.Hostname("", s.port.ID, s.port.IPs)+".red.internal" {
		t.Errorf("got %s", reply.HostName())
	}
}

func TestV4LeadsToTheAgentsServices(t *testing.T) {
	for router, want := range map[string]string{
		"":     "[169.254.0.53] 169.254.0.53/32>0.0.0.0 198.18.0.1/32>0.0.0.0 0.0.0.0/0>10.0.0.1",
		"main": "[10.0.0.1] 198.18.0.1/32>0.0.0.0 0.0.0.0/0>10.0.0.1",
	} {
		s := newServer()
		s.network.Domain, s.network.Router, s.network.Subnets[0].DNS, s.network.Subnets[0].Routes = "red.internal", router, nil, nil
		s.options.Standalone, s.options.Metadata.Address = true, netip.MustParseAddr("198.18.0.1")
		_, reply := s.ask4(t, dhcpv4.MessageTypeDiscover)
		got := fmt.Sprint(reply.DNS())
		for _, r := range reply.ClasslessStaticRoute() {
			got += fmt.Sprintf(" %s>%s", r.Dest, r.Router)
		}
		if got != want {
			t.Errorf("router %q: got %s", router, got)
		}
	}
}
