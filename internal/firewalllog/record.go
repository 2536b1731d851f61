// Package firewalllog turns the switch's copies of packets into records, and queues them for outputs that may be slow.
package firewalllog

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"strconv"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Version is that of a Record's JSON. Fields may be added within a version.
const Version = 1

// Record is one verdict of a port's firewall. One without a Packet only says how many were left out.
type Record struct {
	Version int           `json:"version"`
	Time    time.Time     `json:"time"`
	Host    string        `json:"host"`
	Port    string        `json:"port"`
	Verdict transport.Log `json:"verdict"`
	// Group has allowed the connection, or asked for the record of the denial, as OtherGroups have then too.
	Group       string              `json:"group,omitempty"`
	OtherGroups []string            `json:"other_groups,omitempty"`
	Direction   transport.Direction `json:"direction,omitempty"`
	Reason      Reason              `json:"reason,omitempty"`
	Packet
	// LeftOut counts the records of this port and verdict that are missing, and that no earlier record has counted.
	LeftOut uint64 `json:"left_out"`
}

// Reason says why a packet was denied.
type Reason string

// The reasons.
const (
	NoRule Reason = "no_rule"
	// Invalid is a packet that connection tracking refuses.
	Invalid Reason = "invalid"
)

// Packet is what a record tells of a packet.
type Packet struct {
	Protocol        string     `json:"protocol,omitempty"`
	Source          netip.Addr `json:"source,omitzero"`
	SourcePort      *uint16    `json:"source_port,omitempty"`
	Destination     netip.Addr `json:"destination,omitzero"`
	DestinationPort *uint16    `json:"destination_port,omitempty"`
	ICMPType        *uint8     `json:"icmp_type,omitempty"`
	ICMPCode        *uint8     `json:"icmp_code,omitempty"`
}

// ReadPacket describes the IP packet in a frame, as far as its headers are whole. It keeps no part of the frame.
func ReadPacket(frame []byte) (Packet, error) {
	ip, err := inet.Parse(frame)
	if err != nil {
		return Packet{}, err
	}
	if ip.Later {
		return Packet{}, errors.New("a later fragment has no transport header")
	}
	protocol, payload := ip.Protocol, ip.Payload
	if ip.Src.Is6() {
		protocol, payload = skipExtensions(protocol, payload)
	}
	p := Packet{Protocol: strconv.Itoa(int(protocol)), Source: ip.Src, Destination: ip.Dst}
	switch protocol {
	case ipproto.TCP, ipproto.UDP, ipproto.SCTP:
		p.Protocol = ipproto.Name(protocol)
		if len(payload) >= 4 {
			p.SourcePort, p.DestinationPort = new(binary.BigEndian.Uint16(payload)), new(binary.BigEndian.Uint16(payload[2:]))
		}
	case ipproto.ICMP, ipproto.ICMPv6:
		p.Protocol = ipproto.Name(ipproto.ICMP)
		if len(payload) >= 2 {
			p.ICMPType, p.ICMPCode = new(payload[0]), new(payload[1])
		}
	}
	return p, nil
}

// skipExtensions passes the IPv6 extension headers that the switch passes when it judges a packet.
func skipExtensions(protocol uint8, payload []byte) (uint8, []byte) {
	const hopByHop, routing, fragment, authentication, options, shortest = 0, 43, 44, 51, 60, 8
	for len(payload) >= shortest {
		size := shortest
		switch protocol {
		case hopByHop, routing, options:
			size += 8 * int(payload[1])
		case authentication:
			size += 4 * int(payload[1])
		case fragment:
		default:
			return protocol, payload
		}
		protocol, payload = payload[0], payload[min(size, len(payload)):]
	}
	return protocol, payload
}
