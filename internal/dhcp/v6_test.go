package dhcp_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv6"
)

func message6(kind dhcpv6.MessageType, options ...dhcpv6.Option) *dhcpv6.Message {
	m := &dhcpv6.Message{MessageType: kind, TransactionID: dhcpv6.TransactionID{1, 2, 3}}
	m.AddOption(dhcpv6.OptClientID(&dhcpv6.DUIDUUID{UUID: [16]byte{7}}))
	for _, option := range options {
		m.AddOption(option)
	}
	return m
}

func holding(addrs ...string) dhcpv6.Option {
	ia := &dhcpv6.OptIANA{IaId: [4]byte{0, 0, 0, 9}}
	for _, addr := range addrs {
		ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: net.ParseIP(addr)})
	}
	return ia
}

func describe6(m *dhcpv6.Message) string {
	words := []string{m.MessageType.String()}
	add := func(values ...any) { words = append(words, fmt.Sprint(values...)) }
	if m.GetOneOption(dhcpv6.OptionRapidCommit) != nil {
		add("rapid")
	}
	if status := m.Options.Status(); status != nil {
		add(status.StatusCode)
	}
	for _, ia := range m.Options.IANA() {
		if status := ia.Options.Status(); status != nil {
			add(status.StatusCode)
		}
		for _, addr := range ia.Options.Addresses() {
			add(ia.IaId[3], "=", addr.IPv6Addr, "/", ia.T1.Hours(), ia.T2.Hours(), addr.ValidLifetime.Hours())
		}
	}
	for _, ia := range m.Options.IAPD() {
		add(ia.Options.Status().StatusCode)
	}
	if search := m.Options.DomainSearchList(); search != nil {
		add(m.Options.DNS(), search.Labels)
	}
	if name := m.Options.FQDN(); name != nil {
		add(name.DomainName.Labels)
	}
	return strings.Join(words, " ")
}

func TestV6(t *testing.T) {
	const leased, subnet = " 9=2001:db8::5/12 21 24", " [2001:db8::2] [cloud.example]"
	empty := func(code dhcpv6.OptionCode) dhcpv6.Option { return &dhcpv6.OptionGeneric{OptionCode: code} }

	for name, tt := range map[string]struct {
		request *dhcpv6.Message
		want    string
	}{
		"solicit":      {message6(dhcpv6.MessageTypeSolicit, holding("2001:db8::99")), "ADVERTISE" + leased + subnet},
		"rapid commit": {message6(dhcpv6.MessageTypeSolicit, holding(), empty(dhcpv6.OptionRapidCommit)), "REPLY rapid" + leased + subnet},
		"request with a name": {
			message6(dhcpv6.MessageTypeRequest, holding("2001:db8::5"), dhcpv6.OptRequestedOption(dhcpv6.OptionFQDN)),
			"REPLY" + leased + subnet + " [host-2001-db8--5.cloud.example]",
		},
		"request for more than there is": {
			message6(dhcpv6.MessageTypeRequest, holding(), &dhcpv6.OptIANA{}, &dhcpv6.OptIAPD{}),
			"REPLY" + leased + " NoAddrsAvail NoPrefixAvail" + subnet,
		},
		"a broken option of no concern": {message6(dhcpv6.MessageTypeRequest, holding(), empty(dhcpv6.OptionVendorClass)), "REPLY" + leased + subnet},
		"renew":                         {message6(dhcpv6.MessageTypeRenew, holding("2001:db8::5")), "REPLY" + leased + subnet},
		"rebind of an old address": {
			message6(dhcpv6.MessageTypeRebind, holding("2001:db8::99")), "REPLY" + leased + " 9=2001:db8::99/12 21 0" + subnet,
		},
		"confirm":                   {message6(dhcpv6.MessageTypeConfirm, holding("2001:db8::5")), "REPLY Success"},
		"confirm of an old address": {message6(dhcpv6.MessageTypeConfirm, holding("2001:db8::5", "2001:db8::99")), "REPLY NotOnLink"},
		"confirm of nothing":        {message6(dhcpv6.MessageTypeConfirm, holding()), ""},
		"information":               {message6(dhcpv6.MessageTypeInformationRequest), "REPLY" + subnet},
		"anonymous information":     {&dhcpv6.Message{MessageType: dhcpv6.MessageTypeInformationRequest}, "REPLY" + subnet},
		"release":                   {message6(dhcpv6.MessageTypeRelease, holding("2001:db8::5")), "REPLY Success"},
		"a server's message":        {message6(dhcpv6.MessageTypeAdvertise), ""},
		"relayed":                   {message6(dhcpv6.MessageTypeRelayForward), ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer()
			to, payload := s.exchange(t, s.frame6(t, tt.request.ToBytes()))
			if payload == nil && tt.want == "" {
				return
			}
			reply, err := dhcpv6.MessageFromBytes(payload)
			if err != nil {
				t.Fatal(err)
			}
			if got := describe6(reply); got != tt.want {
				t.Errorf("got  %q\nwant %q", got, tt.want)
			}
			sameClient := fmt.Sprint(reply.Options.ClientID()) == fmt.Sprint(tt.request.Options.ClientID())
			if to != "fe80::5" || reply.TransactionID != tt.request.TransactionID || !sameClient || reply.Options.ServerID() == nil {
				t.Errorf("the reply to %s does not identify its request: %s", to, reply.Summary())
			}
		})
	}
}
