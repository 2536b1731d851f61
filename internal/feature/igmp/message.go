package igmp

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	ethernetLen, ipv4Len, igmpLen = 14, 20, 8
	protocolPIM                   = 103
)

// The types of IGMP's messages.
const (
	typeQuery    = 0x11
	typeReportV1 = 0x12
	typeReportV2 = 0x16
	typeLeave    = 0x17
	typeReportV3 = 0x22
)

// The types of the records in a report of version 3.
const (
	isInclude = iota + 1
	isExclude
	toInclude
	toExclude
	allowSources
	blockSources
)

var errTruncated = errors.New("the IGMP message is cut short")

// Message is what a frame says about its sender's multicast. Source filters are left to the guests.
type Message struct {
	// Joins has the groups that the sender wants, and Leaves those that it may no longer want.
	Joins, Leaves []netip.Addr
	// FromRouter says that it is a multicast router's query or hello.
	FromRouter bool
	// Asks is the group of a query that is addressed to that group's members.
	Asks netip.Addr
}

// Parse reads an untagged frame with IGMP of any version, or with PIM.
func Parse(frame []byte) (Message, error) {
	if len(frame) < ethernetLen+ipv4Len {
		return Message{}, errTruncated
	}
	packet := frame[ethernetLen:]
	header, total := int(packet[0]&0x0f)*4, int(binary.BigEndian.Uint16(packet[2:]))
	if header < ipv4Len || total > len(packet) || total < header+igmpLen {
		return Message{}, errTruncated
	}
	from, to, body := address(packet[12:]), address(packet[16:]), packet[header:total]
	if packet[9] != ipproto.IGMP {
		return Message{FromRouter: packet[9] == protocolPIM}, nil
	}
	switch group := address(body[4:]); body[0] {
	case typeQuery:
		// A query without a source is a switch's, such as another host's (RFC 4541).
		m := Message{FromRouter: !from.IsUnspecified()}
		if to == group {
			m.Asks = group
		}
		return m, nil
	case typeReportV1, typeReportV2:
		return Message{Joins: []netip.Addr{group}}, nil
	case typeLeave:
		return Message{Leaves: []netip.Addr{group}}, nil
	case typeReportV3:
		return parseRecords(body[igmpLen:], int(binary.BigEndian.Uint16(body[6:])))
	}
	return Message{}, nil
}

func address(b []byte) netip.Addr { return netip.AddrFrom4([4]byte(b)) }

func parseRecords(rest []byte, count int) (m Message, _ error) {
	const fixedLen, wordLen = 8, 4
	for range count {
		if len(rest) < fixedLen {
			return Message{}, errTruncated
		}
		sources := int(binary.BigEndian.Uint16(rest[2:]))
		size := fixedLen + wordLen*(sources+int(rest[1]))
		if len(rest) < size {
			return Message{}, errTruncated
		}
		switch kind, group := rest[0], address(rest[4:]); {
		case kind == blockSources, sources == 0 && (kind == isInclude || kind == toInclude):
			m.Leaves = append(m.Leaves, group)
		case kind == isExclude, kind == toExclude, sources > 0 && (kind == isInclude || kind == toInclude || kind == allowSources):
			m.Joins = append(m.Joins, group)
		}
		rest = rest[size:]
	}
	return m, nil
}

// Query asks a listener for its groups.
type Query struct {
	To Listener
	// Group is the one that is asked about, or the zero value for all.
	Group netip.Addr
	// Within is how long the answer may take. It must be under 12.8 s.
	Within time.Duration
}

// Frame returns a query of version 3, which hosts of every version answer. It has no source address, so that it takes
// no part in the election of a network's querier.
func (q Query) Frame(from transport.MAC) []byte {
	const tenth, robustness = 100 * time.Millisecond, 2
	body := []byte{typeQuery, byte(q.Within / tenth), 8: robustness, byte(queryInterval / time.Second), 11: 0}
	copy(body[4:], q.Group.AsSlice())
	binary.BigEndian.PutUint16(body[2:], inet.Checksum(body))

	const internetworkControl, routerAlert = 0xc0, 0x94
	header := []byte{0x46, internetworkControl, 8: 1, ipproto.IGMP, 16: 224, 0, 0, 1, routerAlert, 4, 0, 0}
	binary.BigEndian.PutUint16(header[2:], uint16(len(header)+len(body)))
	binary.BigEndian.PutUint16(header[10:], inet.Checksum(header))

	const shortestFrame = 60
	frame := slices.Concat([]byte{1, 0, 0x5e, 0, 0, 1}, from[:], []byte{8, 0}, header, body)
	return append(frame, make([]byte, shortestFrame-len(frame))...)
}
