package trace

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Header is a packet as it is at one point of its way.
type Header struct {
	SourceMAC      transport.MAC `json:"source_mac"`
	DestinationMAC transport.MAC `json:"destination_mac"`
	Source         netip.Addr    `json:"source"`
	Destination    netip.Addr    `json:"destination"`
	// Protocol is that of Packet. ICMP has no ports.
	Protocol   string `json:"protocol"`
	SourcePort uint16 `json:"source_port,omitempty"`
	Port       uint16 `json:"port,omitempty"`
	TTL        uint8  `json:"ttl"`
	// Reply makes it an echo reply, or TCP's SYN-ACK.
	Reply bool `json:"reply,omitempty"`
}

const (
	firstTTL                 = 64
	echoReply, echoRequest   = 0, 8
	echoRequest6, echoReply6 = 128, 129
)

// Turned returns the reply to h.
func (h Header) Turned() Header {
	return Header{
		SourceMAC: h.DestinationMAC, DestinationMAC: h.SourceMAC, Source: h.Destination, Destination: h.Source,
		Protocol: h.Protocol, SourcePort: h.Port, Port: h.SourcePort, TTL: firstTTL, Reply: true,
	}
}

// String returns the two ends, such as "10.0.0.1:49152 > 10.0.0.2:80".
func (h Header) String() string {
	if h.Protocol == ICMP {
		return fmt.Sprintf("%s > %s", h.Source, h.Destination)
	}
	return fmt.Sprintf("%s > %s", netip.AddrPortFrom(h.Source, h.SourcePort), netip.AddrPortFrom(h.Destination, h.Port))
}

// validate leaves no text in h that the asker has chosen.
func (h Header) validate() error {
	if !h.Source.IsValid() || h.Source.Is4In6() || h.Destination.Is4In6() {
		return errors.New("the packet needs two plain IPv4 or IPv6 addresses")
	}
	return Packet{To: h.Destination, SourceIP: h.Source, Protocol: h.Protocol}.validate()
}

// opening returns the packet as one direction's rules see it.
func (h Header) opening(d transport.Direction) firewall.Opening {
	o := firewall.Opening{Direction: d, Remote: h.Destination, Port: h.Port}
	if d == transport.Ingress {
		o.Remote = h.Source
	}
	switch {
	case h.Protocol == TCP:
		o.Protocol = ipproto.TCP
	case h.Protocol == UDP:
		o.Protocol = ipproto.UDP
	case h.Source.Is4():
		o.Protocol, o.ICMPType = ipproto.ICMP, h.icmpType()
	default:
		o.Protocol, o.ICMPType = ipproto.ICMPv6, h.icmpType()
	}
	return o
}

func (h Header) icmpType() uint8 {
	switch {
	case h.Source.Is4() && h.Reply:
		return echoReply
	case h.Source.Is4():
		return echoRequest
	case h.Reply:
		return echoReply6
	}
	return echoRequest6
}

// flow returns the packet as ofproto/trace reads it.
func (h Header) flow() string {
	family, address, icmp := "", "nw", "icmp"
	if h.Source.Is6() {
		family, address, icmp = "6", "ipv6", "icmpv6"
	}
	text := fmt.Sprintf("dl_src=%s,dl_dst=%s,", h.SourceMAC, h.DestinationMAC) +
		fmt.Sprintf("%s%s,%s_src=%s,%[3]s_dst=%[5]s,nw_ttl=%d", h.Protocol, family, address, h.Source, h.Destination, h.TTL)
	if h.Protocol == ICMP {
		return text + fmt.Sprintf(",%s_type=%d,%[1]s_code=0", icmp, h.icmpType())
	}
	text += fmt.Sprintf(",%s_src=%d,%[1]s_dst=%[3]d", h.Protocol, h.SourcePort, h.Port)
	switch {
	case h.Protocol == UDP:
		return text
	case h.Reply:
		return text + ",tcp_flags=syn|ack"
	}
	return text + ",tcp_flags=syn"
}
