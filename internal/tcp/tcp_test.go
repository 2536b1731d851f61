package tcp

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
)

// firstSeq makes the guest's numbers wrap around.
const firstSeq = 1<<32 - 3

var route = inet.Packet{Src: netip.MustParseAddr("10.0.0.2"), Dst: netip.MustParseAddr("10.0.0.1"), Protocol: ipproto.TCP}

// guest is the other end of one connection. Its numbers count from each side's SYN.
type guest struct {
	*testing.T
	server Server
	conn   *Conn
	now    time.Time
	theirs uint32
}

func connect(t *testing.T, mtu int, mss, window uint16) *guest {
	g := &guest{T: t}
	g.conn, _ = g.server.Receive(packet(t, segment{flags: syn, seq: firstSeq, mss: mss}), mtu, g.now)
	g.theirs = read(t, g.server.Flush(g.now)[0]).seq
	g.send(segment{seq: 1, ack: 1, window: window})
	return g
}

func packet(t *testing.T, s segment) inet.Packet {
	p, err := inet.Parse(s.frame(route))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func read(t *testing.T, frame []byte) segment {
	p, _ := inet.Parse(frame)
	s, ok := parse(p)
	if !ok {
		t.Fatalf("%x is no segment", frame)
	}
	return s
}

func (g *guest) send(s segment) {
	s.seq, s.ack, s.flags = s.seq+firstSeq, s.ack+g.theirs, s.flags|ack
	g.server.Receive(packet(g.T, s), 1500, g.now)
}

// want lets time pass, and compares what is sent then. A segment is written as its flag, seq+length and ack.
func (g *guest) want(after time.Duration, want string) {
	g.Helper()
	g.now = g.now.Add(after)
	var got []string
	for _, frame := range g.server.Flush(g.now) {
		s := read(g.T, frame)
		flag := map[byte]string{fin: "FIN ", rst: "RST "}[s.flags&(fin|rst)]
		got = append(got, fmt.Sprintf("%s%d+%d/%d", flag, s.seq-g.theirs, len(s.data), s.ack-firstSeq))
	}
	if got := strings.Join(got, ", "); got != want {
		g.Fatalf("got %q, want %q", got, want)
	}
}

func TestAnExchangeWithLosses(t *testing.T) {
	g := connect(t, 1500, 100, 1000)
	g.send(segment{seq: 4, ack: 1, window: 1000, data: []byte("def")})
	g.want(0, "1+0/1")
	g.send(segment{seq: 1, ack: 1, window: 1000, data: []byte("abc")})
	g.send(segment{seq: 3, ack: 1, window: 1000, data: []byte("cdef"), flags: fin})
	if string(g.conn.Received) != "abcdef" || !g.conn.PeerClosed {
		t.Fatalf("received %q, closed %t", g.conn.Received, g.conn.PeerClosed)
	}
	g.conn.Write(make([]byte, 250))
	g.conn.Close()
	g.want(0, "1+100/8, 101+100/8, 201+50/8, FIN 251+0/8")
	g.send(segment{seq: 8, ack: 101, window: 1000})
	g.send(segment{seq: 8, ack: 999, window: 1000}) // That was never sent.
	g.want(firstTimeout, "")
	g.want(1, "101+100/8, 201+50/8, FIN 251+0/8")
	g.send(segment{seq: 8, ack: 252, window: 1000})
	if g.want(0, ""); !g.server.Idle() {
		t.Error("the connection is kept")
	}
}

func TestSendingResumesWhenTheWindowOpens(t *testing.T) {
	g := connect(t, 1500, 100, 50)
	g.conn.Write(make([]byte, 120))
	g.want(0, "1+50/1")
	g.send(segment{seq: 1, ack: 51})
	g.want(0, "")
	g.want(time.Second, "51+1/1")
	g.send(segment{seq: 1, ack: 51}) // The probe did not fit.
	g.send(segment{seq: 1, ack: 51, window: 100})
	g.want(0, "51+70/1")
}

func TestAProbeIsAnswered(t *testing.T) {
	g := connect(t, 1500, 100, 100)
	g.send(segment{seq: 0, ack: 1, window: 100})
	g.want(0, "1+0/1")
}

func TestOnlyAConnectionWithoutProgressIsReset(t *testing.T) {
	g := connect(t, 1500, 100, 100)
	g.want(Lifetime, "")
	g.send(segment{seq: 1, ack: 1, window: 100, data: []byte("a")})
	g.want(Lifetime, "1+0/2")
	g.send(segment{seq: 1, ack: 1, window: 100, data: []byte("a")})
	g.want(0, "1+0/2")
	if g.want(1, "RST 1+0/2"); !g.server.Idle() {
		t.Error("the connection is kept")
	}
}

func TestASegmentFitsAnOpenFlowMessage(t *testing.T) {
	g := connect(t, 65535, 65495, 65535)
	g.conn.Write(make([]byte, 64<<10))
	if size := len(g.server.Flush(g.now)[0]); size > 60000 {
		t.Errorf("a frame takes %d bytes", size)
	}
}

func TestLimits(t *testing.T) {
	g := connect(t, 1500, 1000, 65535)
	g.send(segment{seq: 1, ack: 1, data: make([]byte, MaxReceived)})
	g.send(segment{seq: 1 + MaxReceived, ack: 1, window: 65535, data: []byte("a")})
	g.conn.Write(make([]byte, MaxUnsent))
	g.conn.Write([]byte("a"))
	if sent := len(g.server.Flush(g.now)); len(g.conn.Received) != MaxReceived || !g.conn.Closing() || sent != maxInFlight {
		t.Errorf("it holds %d bytes, sends %d segments, and closing is %t", len(g.conn.Received), sent, g.conn.Closing())
	}
	for port := range uint16(MaxConnections) {
		if c, _ := g.server.Receive(packet(t, segment{srcPort: 1 + port, flags: syn}), 1500, g.now); (c == nil) != (port == MaxConnections-1) {
			t.Errorf("connection %d is %v", 2+port, c)
		}
	}
}

func TestAnUnknownConnectionIsReset(t *testing.T) {
	var s Server
	if _, refusal := s.Receive(packet(t, segment{flags: ack, ack: 77}), 1500, time.Time{}); read(t, refusal).flags != rst || read(t, refusal).seq != 77 {
		t.Errorf("got %x", refusal)
	}
	if _, refusal := s.Receive(packet(t, segment{flags: rst}), 1500, time.Time{}); refusal != nil {
		t.Error("a reset is answered")
	}
}

func FuzzSegment(f *testing.F) {
	header := segment{flags: syn, mss: 1460}.frame(route)[inet.EthernetLen+inet.IPv4Len:]
	f.Add(header)
	f.Add(append(append(bytes.Clone(header[:12]), 8<<4, syn, 0, 0, 0, 0, 0, 0), 1, 3, 3, 7, 2, 4, 0, 0, 8, 0, 9, 200))
	f.Fuzz(func(t *testing.T, payload []byte) {
		var s Server
		p := route
		p.Payload = payload
		s.Receive(p, 68, time.Time{})
		for _, frame := range s.Flush(time.Time{}) {
			read(t, frame)
		}
	})
}

// FuzzConnection runs an echo service. Each six bytes of the script are one segment and a wait.
func FuzzConnection(f *testing.F) {
	f.Add([]byte{0, 0, 0, 200, 150, 0, 0, 0, 64, 0, 0, 3, fin, 0, 86, 200, 0, 0, 0, 0, 1, 200, 0, 0})
	f.Add([]byte{0, 255, 0, 1, 9, 50, syn, 0, 0, 0, 0, 101, rst, 0, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		g := connect(t, 1500, 64, 100)
		c := g.conn
		for ; len(script) >= 6; script = script[6:] {
			// Each byte of the stream is its own number, so that a misplaced one shows.
			s := segment{flags: script[0], seq: c.expected - firstSeq + uint32(int8(script[1])), window: uint16(script[3])}
			s.ack = c.unacknowledged - g.theirs + uint32(script[2])
			for i := range script[4] {
				s.data = append(s.data, byte(s.seq)+i)
			}
			g.send(s)
			c.Write(c.Received)
			if c.Received = nil; c.PeerClosed {
				c.Close()
			}
			g.now = g.now.Add(time.Duration(script[5]) * 100 * time.Millisecond)
			for _, frame := range g.server.Flush(g.now) {
				out := read(t, frame)
				for i, b := range out.data {
					if at := out.seq - g.theirs + uint32(i); b != byte(at) || i >= 64 {
						t.Fatalf("byte %d is %d, at %d of its segment", at, b, i)
					}
				}
			}
		}
		if g.server.Flush(g.now.Add(Lifetime + 1)); !g.server.Idle() {
			t.Error("the connection is kept")
		}
	})
}
