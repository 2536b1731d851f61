package dhcp

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/insomniacslk/dhcp/rfc1035label"

	"github.com/ovsagentd/ovsagentd/internal/inet"
)

const (
	header6Len = 4
	// fqdnNoUpdates is the N flag of RFC 4704: the server updates no DNS records.
	fqdnNoUpdates = 0x04
)

// answer6 follows RFC 8415, section 18.3. It returns a datagram without payload to stay silent.
func (l lease) answer6(in inet.Datagram) (inet.Datagram, error) {
	if in.Dst.Port() != dhcpv6.DefaultServerPort {
		return inet.Datagram{}, fmt.Errorf("UDP port %d is not DHCPv6", in.Dst.Port())
	}
	if from := in.Src.Addr(); from.IsUnspecified() || from.IsMulticast() {
		return inet.Datagram{}, fmt.Errorf("a DHCPv6 request from %s cannot be answered", from)
	}
	if len(in.Payload) > 0 && dhcpv6.MessageType(in.Payload[0]) == dhcpv6.MessageTypeRelayForward {
		return inet.Datagram{}, nil
	}
	request, err := parseMessage6(in.Payload)
	if err != nil {
		return inet.Datagram{}, fmt.Errorf("malformed DHCPv6 message: %w", err)
	}
	reply := l.reply6(request)
	if reply == nil {
		return inet.Datagram{}, nil
	}
	return inet.Datagram{
		SrcMAC:  l.ServerMAC,
		DstMAC:  l.mac,
		Src:     netip.AddrPortFrom(l.server6(), dhcpv6.DefaultServerPort),
		Dst:     netip.AddrPortFrom(in.Src.Addr(), dhcpv6.DefaultClientPort),
		Payload: reply.ToBytes(),
	}, nil
}

// parseMessage6 decodes only the options that decide the reply, so that a client's quirk in another costs nothing.
func parseMessage6(payload []byte) (*dhcpv6.Message, error) {
	if len(payload) < header6Len {
		return nil, errors.New("it ends inside its header")
	}
	m := &dhcpv6.Message{MessageType: dhcpv6.MessageType(payload[0]), TransactionID: dhcpv6.TransactionID(payload[1:])}
	err := m.Options.FromBytesWithParser(payload[header6Len:], func(code dhcpv6.OptionCode, data []byte) (dhcpv6.Option, error) {
		switch code {
		case dhcpv6.OptionClientID, dhcpv6.OptionIANA, dhcpv6.OptionIAPD, dhcpv6.OptionORO:
			return dhcpv6.ParseOption(code, data)
		default:
			return &dhcpv6.OptionGeneric{OptionCode: code, OptionData: data}, nil
		}
	})
	if err != nil {
		return nil, err
	}
	if m.Options.ClientID() == nil && m.MessageType != dhcpv6.MessageTypeInformationRequest {
		return nil, errors.New("it has no client identifier")
	}
	return m, nil
}

// reply6 does not check the server identifier, for the reason given in replyType4.
func (l lease) reply6(request *dhcpv6.Message) *dhcpv6.Message {
	reply := &dhcpv6.Message{MessageType: dhcpv6.MessageTypeReply, TransactionID: request.TransactionID}
	if client := request.GetOneOption(dhcpv6.OptionClientID); client != nil {
		reply.AddOption(client)
	}
	reply.AddOption(dhcpv6.OptServerID(&dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: l.ServerMAC[:]}))

	switch request.MessageType {
	case dhcpv6.MessageTypeSolicit:
		if request.GetOneOption(dhcpv6.OptionRapidCommit) != nil {
			dhcpv6.WithRapidCommit(reply)
		} else {
			// The highest preference spares the client its wait for other servers.
			reply.MessageType = dhcpv6.MessageTypeAdvertise
			reply.AddOption(dhcpv6.OptPreference(255))
		}
		fallthrough
	case dhcpv6.MessageTypeRequest, dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeRebind:
		l.addAddress6(reply, request)
		l.addSubnet6(reply)
	case dhcpv6.MessageTypeInformationRequest:
		l.addSubnet6(reply)
	case dhcpv6.MessageTypeConfirm:
		status, ok := l.confirm6(request)
		if !ok {
			return nil
		}
		reply.AddOption(&dhcpv6.OptStatusCode{StatusCode: status})
	case dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline:
		reply.AddOption(&dhcpv6.OptStatusCode{StatusCode: iana.StatusSuccess})
	default:
		return nil
	}
	return reply
}

// confirm6 judges the addresses that a client kept. Only the port's own would pass anti-spoofing, so any other
// counts as off the link. With no address to judge there is no reply.
func (l lease) confirm6(request *dhcpv6.Message) (status iana.StatusCode, ok bool) {
	for _, ia := range request.Options.IANA() {
		for _, held := range ia.Options.Addresses() {
			if !held.IPv6Addr.Equal(l.addr.AsSlice()) {
				return iana.StatusNotOnLink, true
			}
			ok = true
		}
	}
	return iana.StatusSuccess, ok
}

// addAddress6 puts the port's address in the client's first association and refuses the others.
func (l lease) addAddress6(reply, request *dhcpv6.Message) {
	extending := request.MessageType == dhcpv6.MessageTypeRenew || request.MessageType == dhcpv6.MessageTypeRebind
	for i, asked := range request.Options.IANA() {
		ia := &dhcpv6.OptIANA{IaId: asked.IaId}
		if i == 0 {
			ia.T1, ia.T2 = l.Renewal, l.Rebinding
			ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: l.addr.AsSlice(), PreferredLifetime: l.Lease, ValidLifetime: l.Lease})
		} else {
			ia.Options.Add(&dhcpv6.OptStatusCode{StatusCode: iana.StatusNoAddrsAvail})
		}
		for _, held := range asked.Options.Addresses() {
			if extending && !held.IPv6Addr.Equal(l.addr.AsSlice()) {
				ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: held.IPv6Addr}) // Lifetimes of zero withdraw it.
			}
		}
		reply.AddOption(ia)
	}
	for _, asked := range request.Options.IAPD() {
		ia := &dhcpv6.OptIAPD{IaId: asked.IaId}
		ia.Options.Add(&dhcpv6.OptStatusCode{StatusCode: iana.StatusNoPrefixAvail})
		reply.AddOption(ia)
	}
	if request.GetOneOption(dhcpv6.OptionFQDN) != nil || request.IsOptionRequested(dhcpv6.OptionFQDN) {
		reply.AddOption(&dhcpv6.OptFQDN{Flags: fqdnNoUpdates, DomainName: &rfc1035label.Labels{Labels: []string{l.hostName()}}})
	}
}

func (l lease) addSubnet6(reply *dhcpv6.Message) {
	if servers := l.nameServers(); len(servers) > 0 {
		reply.AddOption(dhcpv6.OptDNS(servers...))
	}
	if l.Domain != "" {
		reply.AddOption(dhcpv6.OptDomainSearchList(&rfc1035label.Labels{Labels: []string{l.Domain}}))
	}
}

// server6 is the EUI-64 link-local address of the server's MAC.
func (l lease) server6() netip.Addr {
	m := l.ServerMAC
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 0x02, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}
