package dhcp_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func (s *server) message4(t testing.TB, kind dhcpv4.MessageType, with ...dhcpv4.Modifier) *dhcpv4.DHCPv4 {
	t.Helper()
	m, err := dhcpv4.New(dhcpv4.PrependModifiers(with, dhcpv4.WithHwAddr(s.port.MAC[:]), dhcpv4.WithMessageType(kind))...)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func (s *server) ask4(t *testing.T, kind dhcpv4.MessageType, with ...dhcpv4.Modifier) (to string, reply *dhcpv4.DHCPv4) {
	t.Helper()
	request := s.message4(t, kind, with...)
	to, payload := s.exchange(t, s.frame4(t, request.ToBytes()))
	if payload == nil {
		return "", nil
	}
	reply, err := dhcpv4.FromBytes(payload)
	if err != nil || reply.OpCode != dhcpv4.OpcodeBootReply || reply.TransactionID != request.TransactionID {
		t.Fatalf("%v does not answer %v: %v", reply, request, err)
	}
	return to, reply
}

func requesting(addr string) dhcpv4.Modifier {
	return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(net.ParseIP(addr)))
}

func TestV4States(t *testing.T) {
	const discover, request = dhcpv4.MessageTypeDiscover, dhcpv4.MessageTypeRequest
	type with = []dhcpv4.Modifier
	having := func(addr string) dhcpv4.Modifier { return dhcpv4.WithClientIP(net.ParseIP(addr)) }
	otherServer := dhcpv4.WithOption(dhcpv4.OptServerIdentifier(net.IP{10, 0, 0, 3}))
	const nak = "NAK of 0.0.0.0 for 0s to 255.255.255.255"

	for name, tt := range map[string]struct {
		kind dhcpv4.MessageType
		with with
		want string
	}{
		"discover":               {discover, with{requesting("10.0.0.99")}, "OFFER of 10.0.0.5 for 24h0m0s to 10.0.0.5"},
		"discover, by broadcast": {discover, with{dhcpv4.WithBroadcast(true)}, "OFFER of 10.0.0.5 for 24h0m0s to 255.255.255.255"},
		"request":                {request, with{requesting("10.0.0.5")}, "ACK of 10.0.0.5 for 24h0m0s to 10.0.0.5"},
		"request of old server":  {request, with{requesting("10.0.0.5"), otherServer}, "ACK of 10.0.0.5 for 24h0m0s to 10.0.0.5"},
		"request of old address": {request, with{requesting("10.0.0.99")}, nak},
		"request of nothing":     {request, nil, nak},
		"renew":                  {request, with{having("10.0.0.5")}, "ACK of 10.0.0.5 for 24h0m0s to 10.0.0.5"},
		"renew of old address":   {request, with{having("10.0.0.99")}, nak},
		"inform":                 {dhcpv4.MessageTypeInform, with{having("10.0.0.6")}, "ACK of 0.0.0.0 for 0s to 10.0.0.6"},
		"release":                {dhcpv4.MessageTypeRelease, nil, ""},
		"decline":                {dhcpv4.MessageTypeDecline, nil, ""},
		"relayed":                {discover, with{dhcpv4.WithGatewayIP(net.IP{10, 1, 0, 1})}, ""},
		"for another client":     {discover, with{dhcpv4.WithHwAddr(net.HardwareAddr{2, 0, 0, 0, 0, 1})}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := ""
			if to, r := newServer().ask4(t, tt.kind, tt.with...); r != nil {
				got = fmt.Sprintf("%s of %s for %s to %s", r.MessageType(), r.YourIPAddr, r.IPAddressLeaseTime(0), to)
			}
			if got != tt.want {
				t.Errorf("got %q, want %q", got, tt.want)
			}
		})
	}
}

func describe4(r *dhcpv4.DHCPv4) map[string]string {
	var routes []string
	for _, route := range r.ClasslessStaticRoute() {
		routes = append(routes, fmt.Sprint(route.Dest, ">", route.Router))
	}
	mtu, _ := dhcpv4.GetUint16(dhcpv4.OptionInterfaceMTU, r.Options)
	return map[string]string{
		"server": r.ServerIdentifier().String(),
		"subnet": fmt.Sprint(r.SubnetMask(), " ", r.BroadcastAddress()),
		"router": fmt.Sprint(r.Router()),
		"dns":    fmt.Sprint(r.DNS()),
		"names":  r.HostName() + " " + r.DomainName(),
		"mtu":    fmt.Sprint(mtu),
		"routes": strings.Join(routes, " "),
		"times":  fmt.Sprint(r.IPAddressRenewalTime(0), r.IPAddressRebindingTime(0), r.IPAddressLeaseTime(0)),
		"client": string(r.Options.Get(dhcpv4.OptionClientIdentifier)),
	}
}

func TestV4Options(t *testing.T) {
	type options = map[string]string
	for name, tt := range map[string]struct {
		change func(*server, *transport.Subnet)
		want   options
	}{
		"everything": {func(*server, *transport.Subnet) {}, options{
			"server": "10.0.0.1", "subnet": "ffffff00 10.0.0.255", "router": "[10.0.0.1]", "dns": "[10.0.0.2]", "mtu": "1450",
			"names": "host-10-0-0-5.cloud.example cloud.example", "times": "12h0m0s 21h0m0s 24h0m0s", "client": "me",
			"routes": "192.0.2.0/25>10.0.0.9 169.254.169.254/32>10.0.0.1 0.0.0.0/0>10.0.0.1",
		}},
		"no gateway": {
			func(_ *server, n *transport.Subnet) { n.Gateway = netip.Addr{} },
			options{"server": "10.0.0.0", "router": "[]", "routes": "192.0.2.0/25>10.0.0.9"},
		},
		"the port is the gateway": {
			func(_ *server, n *transport.Subnet) { n.Gateway, n.Routes = ip("10.0.0.5"), nil },
			options{"server": "10.0.0.0", "router": "[]", "routes": ""},
		},
		"gateway outside the subnet": {
			func(_ *server, n *transport.Subnet) { n.CIDR, n.Routes = prefix("10.0.0.5/32"), nil },
			options{"subnet": "ffffffff <nil>", "routes": "10.0.0.1/32>0.0.0.0 169.254.169.254/32>10.0.0.1 0.0.0.0/0>10.0.0.1"},
		},
		"the subnet's own default route, beside one of the wrong family": {
			func(_ *server, n *transport.Subnet) {
				n.Routes[0].Destination = prefix("0.0.0.0/0")
				n.Routes = append(n.Routes, transport.Route{Destination: prefix("2001:db8::/32"), NextHop: ip("2001:db8::1")})
			},
			options{"routes": "0.0.0.0/0>10.0.0.9 169.254.169.254/32>10.0.0.1"},
		},
		"unknown MTU and unusable domain": {
			func(s *server, _ *transport.Subnet) { s.network.MTU, s.options.Domain = 0, strings.Repeat("a", 64) },
			options{"mtu": "0", "names": "host-10-0-0-5 "},
		},
		"own times": {
			func(s *server, _ *transport.Subnet) {
				s.options.Lease, s.options.Renewal, s.options.Rebinding = time.Hour, time.Minute, 2*time.Minute
			},
			options{"times": "1m0s 2m0s 1h0m0s"},
		},
		"times out of order": {
			func(s *server, _ *transport.Subnet) {
				s.options.Lease, s.options.Renewal, s.options.Rebinding = 8*time.Minute, time.Hour, time.Hour
			},
			options{"times": "4m0s 7m0s 8m0s"},
		},
		"infinite lease": {
			func(s *server, _ *transport.Subnet) { s.options.Lease = -time.Second },
			options{"times": "1193046h28m15s 1193046h28m15s 1193046h28m15s"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer()
			tt.change(s, &s.network.Subnets[0])
			_, reply := s.ask4(t, dhcpv4.MessageTypeDiscover, dhcpv4.WithOption(dhcpv4.OptClientIdentifier([]byte("me"))))
			got := describe4(reply)
			for key, want := range tt.want {
				if diff := cmp.Diff(want, got[key]); diff != "" {
					t.Errorf("%s (-want +got):\n%s", key, diff)
				}
			}
		})
	}
}

func TestV4ManyRoutes(t *testing.T) {
	s := newServer()
	addRoutes := func(n int) {
		for i := range n {
			to := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 1, byte(i)}), 24)
			s.network.Subnets[0].Routes = append(s.network.Subnets[0].Routes, transport.Route{Destination: to, NextHop: ip("10.0.0.9")})
		}
	}
	addRoutes(60)
	if _, reply := s.ask4(t, dhcpv4.MessageTypeDiscover); len(reply.ClasslessStaticRoute()) != 63 {
		t.Errorf("got %d routes, want 63 split over several options", len(reply.ClasslessStaticRoute()))
	}
	addRoutes(200)
	request, _ := s.samples(t)
	if _, err := s.reply(request); err == nil || !strings.Contains(err.Error(), "subnet 10.0.0.0/24 fewer routes") {
		t.Errorf("a reply above the MTU gave %v", err)
	}
}
