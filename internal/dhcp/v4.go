package dhcp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// answer4 follows RFC 2131, section 4.3. It returns a datagram without payload to stay silent.
func (l lease) answer4(in inet.Datagram) (inet.Datagram, error) {
	if in.Dst.Port() != dhcpv4.ServerPort {
		return inet.Datagram{}, fmt.Errorf("UDP port %d is not DHCPv4", in.Dst.Port())
	}
	request, err := dhcpv4.FromBytes(in.Payload)
	if err != nil {
		return inet.Datagram{}, fmt.Errorf("malformed DHCPv4 message: %w", err)
	}
	if request.OpCode != dhcpv4.OpcodeBootRequest || request.MessageType() == dhcpv4.MessageTypeNone {
		return inet.Datagram{}, errors.New("the message is not a DHCPv4 request")
	}
	// A VM that relays or bridges for others must not pass its own address on to them.
	if isForAnotherClient(request, l.mac) {
		return inet.Datagram{}, nil
	}
	kind := l.replyType4(request)
	if kind == dhcpv4.MessageTypeNone {
		return inet.Datagram{}, nil
	}

	reply := &dhcpv4.DHCPv4{Options: dhcpv4.Options{}}
	dhcpv4.WithReply(request)(reply)
	dhcpv4.WithOptionCopied(request, dhcpv4.OptionClientIdentifier)(reply)
	reply.UpdateOption(dhcpv4.OptMessageType(kind))
	reply.UpdateOption(dhcpv4.OptServerIdentifier(l.server4().AsSlice()))
	if kind == dhcpv4.MessageTypeAck {
		reply.ClientIPAddr = request.ClientIPAddr
	}
	if kind != dhcpv4.MessageTypeNak {
		l.addSubnet4(reply)
		if request.MessageType() != dhcpv4.MessageTypeInform {
			l.addAddress4(reply)
		}
	}
	// The frame goes out of one port only, so it keeps the port's MAC even where the packet is a broadcast.
	return inet.Datagram{
		SrcMAC:  l.ServerMAC,
		DstMAC:  l.mac,
		Src:     netip.AddrPortFrom(l.server4(), dhcpv4.ServerPort),
		Dst:     netip.AddrPortFrom(l.destination4(request, kind), dhcpv4.ClientPort),
		Payload: reply.ToBytes(),
	}, nil
}

func isForAnotherClient(request *dhcpv4.DHCPv4, mac transport.MAC) bool {
	return !request.GatewayIPAddr.IsUnspecified() || !bytes.Equal(request.ClientHWAddr, mac[:])
}

func (l lease) replyType4(request *dhcpv4.DHCPv4) dhcpv4.MessageType {
	switch request.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		return dhcpv4.MessageTypeOffer
	case dhcpv4.MessageTypeInform:
		return dhcpv4.MessageTypeAck
	case dhcpv4.MessageTypeRequest:
		// The server identifier is not checked. No other server hears the port, so a client that names one, from
		// before a takeover or a change of gateway, would wait in vain.
		wanted := request.RequestedIPAddress()
		if wanted == nil {
			wanted = request.ClientIPAddr
		}
		if wanted.Equal(l.addr.AsSlice()) {
			return dhcpv4.MessageTypeAck
		}
		return dhcpv4.MessageTypeNak
	default:
		return dhcpv4.MessageTypeNone
	}
}

func (l lease) destination4(request *dhcpv4.DHCPv4, kind dhcpv4.MessageType) netip.Addr {
	current, _ := netip.AddrFromSlice(request.ClientIPAddr.To4())
	switch {
	case kind != dhcpv4.MessageTypeNak && current.IsValid() && !current.IsUnspecified():
		return current
	case kind == dhcpv4.MessageTypeNak || request.IsBroadcast():
		return netip.AddrFrom4([4]byte{255, 255, 255, 255})
	default:
		return l.addr
	}
}

// server4 is the address that replies come from: the gateway, or else one that no port has.
func (l lease) server4() netip.Addr {
	switch {
	case l.sameFamily(l.subnet.Gateway) && l.subnet.Gateway != l.addr:
		return l.subnet.Gateway
	case l.hasBroadcast():
		return l.subnet.CIDR.Masked().Addr()
	default:
		return netip.AddrFrom4([4]byte{169, 254, 0, 1})
	}
}

// hasBroadcast reports whether the subnet reserves its first and last address, as all but /31 and /32 do.
func (l lease) hasBroadcast() bool { return l.subnet.CIDR.Bits() < 31 }

func (l lease) addAddress4(reply *dhcpv4.DHCPv4) {
	reply.YourIPAddr = l.addr.AsSlice()
	reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(l.Lease))
	reply.UpdateOption(dhcpv4.OptRenewTimeValue(l.Renewal))
	reply.UpdateOption(dhcpv4.OptRebindingTimeValue(l.Rebinding))
	reply.UpdateOption(dhcpv4.OptHostName(l.hostName()))
}

func (l lease) addSubnet4(reply *dhcpv4.DHCPv4) {
	mask := net.CIDRMask(l.subnet.CIDR.Bits(), 32)
	reply.UpdateOption(dhcpv4.OptSubnetMask(mask))
	if l.hasBroadcast() {
		broadcast := l.addr.AsSlice()
		for i := range broadcast {
			broadcast[i] |= ^mask[i]
		}
		reply.UpdateOption(dhcpv4.OptBroadcastAddress(broadcast))
	}
	if l.sameFamily(l.subnet.Gateway) && l.subnet.Gateway != l.addr {
		reply.UpdateOption(dhcpv4.OptRouter(l.subnet.Gateway.AsSlice()))
	}
	if servers := l.nameServers(); len(servers) > 0 {
		reply.UpdateOption(dhcpv4.OptDNS(servers...))
	}
	if l.Domain != "" {
		reply.UpdateOption(dhcpv4.OptDomainName(l.Domain))
	}
	if l.mtu != 0 {
		reply.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionInterfaceMTU, binary.BigEndian.AppendUint16(nil, l.mtu)))
	}
	var routes []*dhcpv4.Route
	for _, r := range l.routes4() {
		to := r.Destination.Masked()
		routes = append(routes, &dhcpv4.Route{
			Dest:   &net.IPNet{IP: to.Addr().AsSlice(), Mask: net.CIDRMask(to.Bits(), 32)},
			Router: r.NextHop.AsSlice(),
		})
	}
	if len(routes) > 0 {
		reply.UpdateOption(dhcpv4.OptClasslessStaticRoute(routes...))
	}
}

// routes4 returns the subnet's routes, and those through its gateway that they do not override. The default route
// is among them because a client that takes classless routes ignores the router option (RFC 3442).
func (l lease) routes4() []transport.Route {
	routes := slices.DeleteFunc(slices.Clone(l.subnet.Routes), func(r transport.Route) bool {
		return !r.Destination.IsValid() || !l.sameFamily(r.Destination.Addr()) || !l.sameFamily(r.NextHop)
	})
	gateway, anywhere := l.subnet.Gateway, netip.IPv4Unspecified()
	for _, service := range l.onLink {
		routes = append(routes, transport.Route{Destination: netip.PrefixFrom(service, 32), NextHop: anywhere})
	}
	if !l.sameFamily(gateway) || gateway == l.addr {
		return routes
	}
	if !l.subnet.CIDR.Contains(gateway) {
		routes = slices.Insert(routes, 0, transport.Route{Destination: netip.PrefixFrom(gateway, 32), NextHop: anywhere})
	}
	viaGateway := []netip.Prefix{netip.PrefixFrom(anywhere, 0)}
	if !l.Standalone {
		viaGateway = slices.Insert(viaGateway, 0, netip.PrefixFrom(guest.DefaultMetadata(), 32))
	}
	for _, to := range viaGateway {
		if !slices.ContainsFunc(routes, func(r transport.Route) bool { return r.Destination.Masked() == to }) {
			routes = append(routes, transport.Route{Destination: to, NextHop: gateway})
		}
	}
	return routes
}
