package service

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/names"
	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/tcp"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

const (
	// forwardTimeout is for each forwarder.
	forwardTimeout = 2 * time.Second
	// How many queries may be with the forwarders, for one port and for the host.
	maxForwardedPerPort, maxForwarded = 32, 1024
	// maxQueriesPerPacket makes the meter of packets limit the queries over TCP too. The rest wait for the packet that
	// acknowledges the answers.
	maxQueriesPerPacket = 4
)

// Resolver answers the guests' DNS queries, and forwards those for other names from the host's own network.
type Resolver struct {
	Feature    *names.Feature
	Forwarders []netip.AddrPort
	// Counts are of queries, by what became of them.
	Counts struct{ Answered, Forwarded, Refused, Failed atomic.Uint64 }

	driver    *drive.Driver
	outlet    outlet
	board     switchboard
	news      chan struct{}
	entries   *events.Bus[names.EntryKey, names.Entry]
	directory names.Directory

	// answers brings what is left to do for a forwarded query back to the service's goroutine.
	answers   chan func()
	forwarded map[pipeline.Key]int
	total     int
	running   sync.WaitGroup
	// owed counts the answers that each connection waits for.
	owed map[*tcp.Conn]int
}

// Start implements drive.Service.
func (s *Resolver) Start(d *drive.Driver) func(context.Context) {
	s.driver, s.news, s.answers, s.forwarded = d, make(chan struct{}, 1), make(chan func()), map[pipeline.Key]int{}
	s.entries, s.board.send = events.NewBus[names.EntryKey, names.Entry](s.news), s.outlet.send
	s.owed = map[*tcp.Conn]int{}
	return func(ctx context.Context) {
		defer s.running.Wait()
		for {
			select {
			case <-ctx.Done():
				return
			case <-s.board.timer.C:
				s.board.tick()
			case finish := <-s.answers:
				finish()
			case <-s.news:
				each(s.entries.Take(), s.directory.Set)
			case call := <-s.Feature.Calls:
				each(s.entries.Take(), s.directory.Set)
				s.receive(ctx, call)
			}
		}
	}
}

// Update implements drive.Service.
func (s *Resolver) Update() {
	s.outlet.follow(s.driver)
	forward(s.Feature.Entries, s.entries)
}

// InSync implements drive.Service.
func (*Resolver) InSync() {}

func (s *Resolver) receive(ctx context.Context, call wish.Call[names.View]) {
	p, err := inet.Parse(call.Frame)
	if err != nil {
		return
	}
	from := caller{call.Port, call.Plug}
	if d, err := p.Datagram(); err == nil {
		if query, err := names.Parse(d.Payload); err == nil {
			room := max(int(call.MTU)-d.Reply(nil).Len(), 1)
			s.resolve(ctx, call, query, room, func(reply []byte) { s.board.send(from, d.Reply(reply).Frame()) })
		}
		return
	}
	if conn := s.board.receive(from, p, call.MTU); conn != nil {
		s.readQueries(ctx, call, conn)
		s.closeIfDone(conn)
	}
	s.board.flush(from)
}

// firstMessage returns the message that a connection's stream starts with, once that is whole, and its size.
func firstMessage(stream []byte) (message []byte, size int) {
	if len(stream) < 2 {
		return nil, 0
	}
	if size = int(binary.BigEndian.Uint16(stream)); 2+size > len(stream) {
		return nil, size
	}
	return stream[2 : 2+size], size
}

// readQueries closes a connection that carries anything else.
func (s *Resolver) readQueries(ctx context.Context, call wish.Call[names.View], conn *tcp.Conn) {
	for range maxQueriesPerPacket {
		message, size := firstMessage(conn.Received)
		if conn.Closing() || message == nil && size <= names.MaxQueryBytes {
			return
		}
		query, err := names.Parse(message)
		if err != nil {
			conn.Close()
			return
		}
		conn.Received = conn.Received[2+size:]
		s.owed[conn]++
		s.resolve(ctx, call, query, 0, func(reply []byte) {
			conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
			if s.owed[conn]--; s.owed[conn] == 0 {
				delete(s.owed, conn)
			}
			s.closeIfDone(conn)
			s.board.flush(caller{call.Port, call.Plug})
		})
	}
}

func (s *Resolver) closeIfDone(conn *tcp.Conn) {
	if unread, _ := firstMessage(conn.Received); conn.PeerClosed && unread == nil && s.owed[conn] == 0 {
		conn.Close()
	}
}

// resolve calls send once, now or later. room is as in names.Pack.
func (s *Resolver) resolve(ctx context.Context, call wish.Call[names.View], query *dns.Msg, room int, send func([]byte)) {
	answer := func(reply *dns.Msg, count *atomic.Uint64) {
		if reply.Rcode == dns.RcodeServerFailure {
			count = &s.Counts.Failed
		}
		count.Add(1)
		packed, err := names.Pack(query, reply, room)
		if err != nil { // A forwarder's record cannot be encoded. The question can, since it was decoded.
			packed, _ = names.Pack(query, names.Reply(query, dns.RcodeServerFailure), room)
		}
		send(packed)
	}
	switch reply := s.directory.Answer(call.From, query); {
	case reply != nil:
		answer(reply, &s.Counts.Answered)
	case len(s.Forwarders) == 0:
		answer(names.Reply(query, dns.RcodeRefused), &s.Counts.Refused)
	case s.forwarded[call.Port] >= maxForwardedPerPort || s.total >= maxForwarded:
		answer(names.Reply(query, dns.RcodeServerFailure), &s.Counts.Failed)
	default:
		s.count(call.Port, 1)
		s.running.Go(func() {
			reply := s.ask(ctx, query, forwardTimeout)
			select {
			case s.answers <- func() { s.count(call.Port, -1); answer(reply, &s.Counts.Forwarded) }:
			case <-ctx.Done():
			}
		})
	}
}

func (s *Resolver) count(port pipeline.Key, more int) {
	s.total += more
	if s.forwarded[port] += more; s.forwarded[port] == 0 {
		delete(s.forwarded, port)
	}
}

// ask tries the forwarders in order. They get the question alone, so that a guest can send them nothing else.
func (s *Resolver) ask(ctx context.Context, query *dns.Msg, timeout time.Duration) *dns.Msg {
	const safeDatagram = 1232
	q, opt := query.Question[0], query.IsEdns0()
	question := new(dns.Msg).SetQuestion(q.Name, q.Qtype).SetEdns0(safeDatagram, opt != nil && opt.Do())
	question.CheckingDisabled = query.CheckingDisabled
	for _, server := range s.Forwarders {
		got, err := exchange(ctx, &dns.Client{Timeout: timeout}, question, server)
		if err == nil && got.Truncated {
			got, err = exchange(ctx, &dns.Client{Net: "tcp", Timeout: timeout}, question, server)
		}
		if err == nil && (got.Rcode == dns.RcodeSuccess || got.Rcode == dns.RcodeNameError) {
			reply := names.Reply(query, got.Rcode)
			reply.Answer, reply.Ns, reply.AuthenticatedData = got.Answer, got.Ns, got.AuthenticatedData
			return reply
		}
	}
	return names.Reply(query, dns.RcodeServerFailure)
}

// exchange ends with its context and checks the reply's question, neither of which the dns package does.
func exchange(ctx context.Context, client *dns.Client, question *dns.Msg, server netip.AddrPort) (*dns.Msg, error) {
	conn, err := client.DialContext(ctx, server.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	got, _, err := client.ExchangeWithConnContext(ctx, question, conn)
	if err != nil {
		return nil, err
	}
	if q := question.Question[0]; len(got.Question) != 1 || got.Question[0].Qtype != q.Qtype || !strings.EqualFold(got.Question[0].Name, q.Name) {
		return nil, errors.New("the reply is to another question")
	}
	return got, nil
}
