// Package tcp is the server's end of TCP, for the short exchanges between a guest and the agent on its own host.
//
// The host's kernel cannot be that end: tenants' addresses overlap, and a device for each would make the switch
// reconfigure. This end only accepts connections, has no option but the segment size, and resends from the first
// unacknowledged byte. It does no I/O and reads no clock.
package tcp

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
)

// The limits of one guest and of one connection.
const (
	MaxConnections = 32
	// MaxReceived is how much may arrive that the caller has not consumed.
	MaxReceived = 16 << 10
	// MaxUnsent is how much may wait to be sent.
	MaxUnsent = 256 << 10
	// Lifetime is how long a connection lasts without progress. Then it is reset.
	Lifetime = 10 * time.Second

	firstTimeout = 200 * time.Millisecond
	// maxInFlight is in segments.
	maxInFlight = 16
	// maxSegment fits a jumbo frame. The largest MTU would not fit an OpenFlow message.
	maxSegment = 8960
)

const (
	fin, syn, rst, psh, ack = 1, 2, 4, 8, 16
	headerLen, optionMSS    = 20, 2
)

type segment struct {
	srcPort, dstPort uint16
	seq, ack         uint32
	flags            byte
	window, mss      uint16
	data             []byte
}

func parse(p inet.Packet) (s segment, ok bool) {
	b, be := p.Payload, binary.BigEndian
	if p.Protocol != ipproto.TCP || p.Fragment || len(b) < headerLen || int(b[12]>>4)*4 < headerLen || int(b[12]>>4)*4 > len(b) {
		return s, false
	}
	end := int(b[12]>>4) * 4
	s = segment{be.Uint16(b), be.Uint16(b[2:]), be.Uint32(b[4:]), be.Uint32(b[8:]), b[13], be.Uint16(b[14:]), 536, b[end:]}
	for options := b[headerLen:end]; len(options) >= 4 && options[0] != 0; {
		if options[0] == optionMSS {
			s.mss = max(be.Uint16(options[2:]), 64)
		}
		size := 1
		if options[0] != 1 {
			size = max(int(options[1]), 2)
		}
		options = options[min(size, len(options)):]
	}
	return s, true
}

// frame encodes s with the addresses of route.
func (s segment) frame(route inet.Packet) []byte {
	be := binary.BigEndian
	b := be.AppendUint32(be.AppendUint32(be.AppendUint16(be.AppendUint16(nil, s.srcPort), s.dstPort), s.seq), s.ack)
	b = append(be.AppendUint16(append(b, headerLen/4<<4, s.flags), s.window), 0, 0, 0, 0)
	if s.flags&syn != 0 {
		b = be.AppendUint16(append(b, optionMSS, 4), s.mss)
		b[12] += 1 << 4
	}
	route.Payload = slices.Concat(b, s.data)
	return route.Frame()
}

// Conn is one connection.
type Conn struct {
	// Received has what has arrived. The caller removes what it has dealt with.
	Received []byte
	// PeerClosed says that nothing more will arrive.
	PeerClosed bool

	route      inet.Packet
	ports      segment
	mss        int
	peerWindow int
	// expected is the next number to arrive, and unacknowledged that of the SYN or else of unsent[0].
	expected, unacknowledged uint32
	established, owesAck     bool
	// unsent has what the peer has not acknowledged, of which the first inFlight numbers have been sent, and the first
	// mostInFlight at some time. After a Close, the FIN counts as one more.
	unsent                 []byte
	inFlight, mostInFlight int
	closing, finished      bool

	timeout         time.Duration
	resendAt, endAt time.Time
}

// Write queues data. It is dropped, and the connection closed, if the peer has left too much unread.
func (c *Conn) Write(data []byte) {
	if c.closing = c.closing || len(c.unsent)+len(data) > MaxUnsent; !c.closing {
		c.unsent = append(c.unsent, data...)
	}
}

// Close ends the connection once all is sent.
func (c *Conn) Close() { c.closing = true }

// Closing reports whether Close was called.
func (c *Conn) Closing() bool { return c.closing }

// Server has the connections of one guest. The zero value has none.
type Server struct{ conns map[ends]*Conn }

type ends struct{ guest, service netip.AddrPort }

// Idle reports whether there is no connection.
func (s *Server) Idle() bool { return len(s.conns) == 0 }

// Receive takes in a packet from the guest. It returns its connection, or else perhaps a frame that refuses it.
func (s *Server) Receive(p inet.Packet, mtu int, now time.Time) (c *Conn, refusal []byte) {
	in, ok := parse(p)
	if !ok {
		return nil, nil
	}
	key := ends{netip.AddrPortFrom(p.Src, in.srcPort), netip.AddrPortFrom(p.Dst, in.dstPort)}
	c, out := s.conns[key], segment{srcPort: in.dstPort, dstPort: in.srcPort}
	switch opens := in.flags&(syn|ack|rst) == syn; {
	case in.flags&rst != 0:
		delete(s.conns, key)
		return nil, nil
	case c != nil && !opens:
		c.receive(in, now)
		return c, nil
	case opens && c != nil && c.expected == in.seq+1: // Its SYN is repeated.
		c.inFlight = 0
		return c, nil
	case opens && (c != nil || len(s.conns) < MaxConnections):
		if s.conns == nil {
			s.conns = map[ends]*Conn{}
		}
		out.mss = uint16(min(max(mtu-p.HeaderLen()-headerLen, 1), maxSegment))
		s.conns[key] = &Conn{
			route: p.Reply(ipproto.TCP, nil), ports: out, mss: int(min(out.mss, in.mss)), timeout: firstTimeout, endAt: now.Add(Lifetime),
			expected: in.seq + 1, unacknowledged: rand.Uint32(), //nolint:gosec // Only the guest itself can send on this connection.
		}
		return s.conns[key], nil
	case opens: // The guest tries again.
		return nil, nil
	}
	out.flags, out.seq = rst, in.ack
	return nil, out.frame(p.Reply(ipproto.TCP, nil))
}

func (c *Conn) receive(in segment, now time.Time) {
	if in.flags&ack == 0 {
		return
	}
	if n := int(int32(in.ack - c.unacknowledged)); n > 0 && n <= c.mostInFlight {
		c.unacknowledged, c.inFlight, c.mostInFlight = in.ack, max(c.inFlight-n, 0), c.mostInFlight-n
		if c.established {
			c.finished, c.unsent = n > len(c.unsent), c.unsent[min(n, len(c.unsent)):]
		}
		c.established, c.timeout, c.resendAt, c.endAt = true, firstTimeout, now.Add(firstTimeout), now.Add(Lifetime)
	}
	if c.established && c.peerWindow == 0 && in.window > 0 {
		c.inFlight = 0 // The guest had no room for our probe.
	}
	c.peerWindow = int(in.window)
	// What comes early is dropped, since the way from a guest does not reorder. An empty segment that is old is a probe.
	known := int(int32(c.expected - in.seq))
	c.owesAck = c.owesAck || len(in.data) > 0 || in.flags&fin != 0 || known > 0
	if !c.established || c.PeerClosed || known < 0 || known > len(in.data) || len(c.Received)+len(in.data)-known > MaxReceived {
		return
	}
	if known < len(in.data) {
		c.endAt = now.Add(Lifetime)
	}
	c.Received, c.expected = append(c.Received, in.data[known:]...), in.seq+uint32(len(in.data))
	if c.PeerClosed = in.flags&fin != 0; c.PeerClosed {
		c.expected++
	}
}

// Flush returns the frames that are due, and forgets the connections that are over.
func (s *Server) Flush(now time.Time) (frames [][]byte) {
	for key, c := range s.conns {
		if now.After(c.endAt) {
			out := c.ports
			out.flags, out.seq, out.ack = rst|ack, c.unacknowledged+uint32(c.mostInFlight), c.expected
			frames = append(frames, out.frame(c.route))
			delete(s.conns, key)
			continue
		}
		frames = append(frames, c.flush(now)...)
		if c.finished && c.PeerClosed {
			delete(s.conns, key)
		}
	}
	return frames
}

func (c *Conn) flush(now time.Time) (frames [][]byte) {
	window := min(c.peerWindow, maxInFlight*c.mss)
	if waiting := c.inFlight > 0 || window == 0 && len(c.unsent) > 0; waiting && now.After(c.resendAt) {
		c.inFlight, c.timeout, window = 0, min(2*c.timeout, Lifetime), max(window, 1)
	}
	send := func(flags byte, data []byte, numbers int) {
		out := c.ports
		out.flags, out.seq, out.ack, out.data = flags|ack, c.unacknowledged+uint32(c.inFlight), c.expected, data
		out.window = uint16(MaxReceived - len(c.Received))
		if c.inFlight == 0 && numbers > 0 {
			c.resendAt = now.Add(c.timeout)
		}
		c.inFlight += numbers
		frames, c.owesAck, c.mostInFlight = append(frames, out.frame(c.route)), false, max(c.mostInFlight, c.inFlight)
	}
	if !c.established && c.inFlight == 0 {
		send(syn, nil, 1)
	}
	for end := min(len(c.unsent), window); c.established && c.inFlight < end; {
		data := c.unsent[c.inFlight:min(end, c.inFlight+c.mss)]
		send(psh, data, len(data))
	}
	if c.established && c.closing && !c.finished && c.inFlight == len(c.unsent) {
		send(fin, nil, 1)
	}
	if c.owesAck {
		send(0, nil, 0)
	}
	return frames
}
