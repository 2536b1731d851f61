package service

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/ovsagentd/ovsagentd/internal/feature/names"
	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

const finFlag, synFlag, ackFlag = 1, 2, 16

// asker is a guest with one TCP connection to a Resolver. The test is that Resolver's goroutine.
type asker struct {
	*Resolver
	t        *testing.T
	seq, ack uint32
	stream   []byte
	closed   bool
}

func newAsker(t *testing.T, forwarders ...netip.AddrPort) *asker {
	a := &asker{Resolver: &Resolver{Forwarders: forwarders}, t: t}
	a.Start(nil)
	t.Cleanup(a.running.Wait)
	a.board.send = func(_ caller, frames ...[]byte) {
		for _, frame := range frames {
			p, _ := inet.Parse(frame)
			if p.Protocol != ipproto.TCP {
				continue
			}
			seq, flags, data := binary.BigEndian.Uint32(p.Payload[4:]), p.Payload[13], p.Payload[p.Payload[12]>>4*4:]
			if flags&synFlag != 0 {
				a.ack = seq + 1
			} else if seq == a.ack {
				a.ack, a.stream, a.closed = seq+uint32(len(data)), append(a.stream, data...), a.closed || flags&finFlag != 0
			}
		}
	}
	a.segment(synFlag, nil)
	return a
}

func (a *asker) deliver(protocol uint8, payload []byte) {
	p := inet.Packet{Src: netip.MustParseAddr("10.0.0.2"), Dst: netip.MustParseAddr("10.0.0.1"), Protocol: protocol, Payload: payload}
	a.receive(a.t.Context(), wish.Call[names.View]{MTU: 1500, Frame: p.Frame(), From: names.View{{Network: "red", Domain: "red.internal", Known: true}}})
}

func (a *asker) segment(flags byte, data []byte) {
	be := binary.BigEndian
	header := append(be.AppendUint32(be.AppendUint32([]byte{4, 0, 0, 53}, a.seq), a.ack), 5<<4, flags, 255, 255, 0, 0, 0, 0)
	if a.seq += uint32(len(data)); flags&(synFlag|finFlag) != 0 {
		a.seq++
	}
	a.deliver(ipproto.TCP, append(header, data...))
}

func (a *asker) datagram(name string) {
	query := framed(name)[2:]
	a.deliver(ipproto.UDP, append([]byte{4, 0, 0, 53, 0, byte(inet.UDPLen + len(query)), 0, 0}, query...))
}

func framed(name string) []byte {
	packed, _ := new(dns.Msg).SetQuestion(name, dns.TypeA).Pack()
	return append([]byte{0, byte(len(packed))}, packed...)
}

// codes returns those of the replies that have come on the connection.
func (a *asker) codes() (codes []string) {
	for rest := a.stream; len(rest) > 0; rest = rest[2+binary.BigEndian.Uint16(rest):] {
		codes = append(codes, dns.RcodeToString[int(rest[5]&15)])
	}
	return codes
}

func (a *asker) want(want string) {
	a.t.Helper()
	if got := fmt.Sprint(a.codes(), " closed=", a.closed); got != want {
		a.t.Errorf("got %s, want %s", got, want)
	}
}

// forwarder serves on loopback. It stays silent unless change returns true.
func forwarder(t *testing.T, change func(query, reply *dns.Msg) bool) netip.AddrPort {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IP{127, 0, 0, 1}})
	if err != nil {
		t.Fatal(err)
	}
	started := make(chan struct{})
	server := &dns.Server{PacketConn: conn, NotifyStartedFunc: func() { close(started) }, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		if reply := new(dns.Msg).SetReply(query); change(query, reply) {
			_ = w.WriteMsg(reply)
		}
	})}
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = server.Shutdown() })
	return netip.MustParseAddrPort(conn.LocalAddr().String())
}

func agree(_, _ *dns.Msg) bool { return true }

func TestAQueryMayComeByteByByte(t *testing.T) {
	a := newAsker(t)
	for b := range slices.Chunk(append(framed("a.red.internal."), framed("example.org.")...), 1) {
		a.segment(ackFlag, b)
	}
	a.want("[NXDOMAIN REFUSED] closed=false")
}

func TestAConnectionEndsAfterItsLastForwardedAnswer(t *testing.T) {
	a := newAsker(t, forwarder(t, agree))
	a.segment(ackFlag|finFlag, framed("example.org."))
	a.want("[] closed=false")
	(<-a.answers)()
	a.want("[NOERROR] closed=true")
}

func TestAConnectionDoesNotWaitForOthersQueries(t *testing.T) {
	a := newAsker(t, forwarder(t, agree))
	a.datagram("example.org.")
	a.segment(ackFlag|finFlag, framed("a.red.internal."))
	a.want("[NXDOMAIN] closed=true")
}

func TestTheMeterOfPacketsLimitsQueriesToo(t *testing.T) {
	const queries = 40
	a := newAsker(t)
	a.segment(ackFlag|finFlag, slices.Repeat(framed("a.red.internal."), queries))
	if len(a.codes()) > 4 {
		t.Errorf("one packet has got %d answers", len(a.codes()))
	}
	for answered := 0; answered < len(a.codes()) && !a.closed; {
		answered = len(a.codes())
		a.segment(ackFlag, nil)
	}
	a.want(fmt.Sprint(slices.Repeat([]string{"NXDOMAIN"}, queries), " closed=true"))
}

func TestWhatIsNoQueryEndsTheConnection(t *testing.T) {
	for _, message := range [][]byte{{0, 0}, {0, 1, 9}, {255, 255}} {
		a := newAsker(t)
		a.segment(ackFlag, slices.Concat(framed("a.red.internal."), message, framed("a.red.internal.")))
		a.want("[NXDOMAIN] closed=true")
	}
}

func TestAPortHasAShareOfTheForwarders(t *testing.T) {
	a := newAsker(t, forwarder(t, agree))
	for range maxForwardedPerPort {
		a.datagram("example.org.")
	}
	a.segment(ackFlag, append(framed("example.org."), framed("a.red.internal.")...))
	a.want("[SERVFAIL NXDOMAIN] closed=false")
	for range maxForwardedPerPort {
		(<-a.answers)()
	}
	if a.total != 0 || len(a.forwarded) != 0 {
		t.Errorf("it still counts %d: %v", a.total, a.forwarded)
	}
}

func TestTheFirstForwarderThatAnswersTheQuestionIsBelieved(t *testing.T) {
	s := Resolver{Forwarders: []netip.AddrPort{
		forwarder(t, func(_, reply *dns.Msg) bool { reply.Rcode = dns.RcodeRefused; return true }),
		forwarder(t, func(_, reply *dns.Msg) bool { reply.Question[0].Name = "other.org."; return true }),
		forwarder(t, func(query, reply *dns.Msg) bool {
			if len(query.IsEdns0().Option) > 0 {
				t.Errorf("the guest's options are passed on: %v", query)
			}
			reply.Question[0].Name, reply.Rcode = "example.org.", dns.RcodeNameError
			return true
		}),
	}}
	query := new(dns.Msg).SetQuestion("eXample.org.", dns.TypeA).SetEdns0(1232, false)
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "24a5ac1223344556"}}
	if reply := s.ask(t.Context(), query, time.Hour); reply.Rcode != dns.RcodeNameError || reply.Id != query.Id || reply.Question[0] != query.Question[0] {
		t.Errorf("got %v", reply)
	}
}

func TestASilentForwarderDoesNotDelayAStop(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	s := Resolver{Forwarders: []netip.AddrPort{forwarder(t, func(_, _ *dns.Msg) bool { stop(); return false })}}
	if reply := s.ask(ctx, new(dns.Msg).SetQuestion("example.org.", dns.TypeA), time.Hour); reply.Rcode != dns.RcodeServerFailure {
		t.Errorf("got %v", reply)
	}
}

// FuzzDNSStream has no forwarder, so it sends nothing.
func FuzzDNSStream(f *testing.F) {
	f.Add(slices.Concat(framed("a.red.internal."), framed("example.org."), []byte{0, 12}), uint8(20))
	f.Fuzz(func(t *testing.T, stream []byte, size uint8) {
		a := newAsker(t)
		for part := range slices.Chunk(stream, 1+int(size)) {
			a.segment(ackFlag, part)
		}
	})
}
