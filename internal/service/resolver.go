package service

import (
	"context"
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/names"
	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

const (
	// forwardTimeout is for each forwarder.
	forwardTimeout = 2 * time.Second
	// How many queries may be with the forwarders, for one port and for the host.
	maxForwardedPerPort, maxForwarded = 32, 1024
)

// Resolver answers the guests' DNS queries, and forwards those for other names from the host's own network.
type Resolver struct {
	Feature    *names.Feature
	Forwarders []netip.AddrPort

	driver    *drive.Driver
	board     switchboard
	news      chan struct{}
	entries   *events.Bus[names.EntryKey, names.Entry]
	directory names.Directory

	// answers brings what is left to do for a forwarded query back to the service's goroutine.
	answers   chan func()
	forwarded map[pipeline.Key]int
	total     int
	running   sync.WaitGroup
}

// Start implements drive.Service.
func (s *Resolver) Start(d *drive.Driver) func(context.Context) {
	s.driver, s.news, s.answers, s.forwarded = d, make(chan struct{}, 1), make(chan func()), map[pipeline.Key]int{}
	s.entries = events.NewBus[names.EntryKey, names.Entry](s.news)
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
	s.board.follow(s.driver)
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
		room := max(int(call.MTU)-d.Reply(nil).Len(), 1)
		s.resolve(ctx, call, d.Payload, room, func(reply []byte) { s.board.send(from, d.Reply(reply).Frame()) })
		return
	}
	defer s.board.flush(from)
	conn := s.board.receive(from, p, call.MTU)
	for conn != nil && len(conn.Received) >= 2 {
		end := 2 + int(binary.BigEndian.Uint16(conn.Received))
		if end > 2+names.MaxQueryBytes {
			conn.Close()
		}
		if end > len(conn.Received) {
			break
		}
		s.resolve(ctx, call, conn.Received[2:end], 0, func(reply []byte) {
			conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
			s.board.flush(from)
		})
		conn.Received = conn.Received[end:]
	}
	if conn != nil && conn.PeerClosed && s.forwarded[call.Port] == 0 {
		conn.Close()
	}
}

// resolve calls send, now or later, unless the message takes no answer. room is as in names.Pack.
func (s *Resolver) resolve(ctx context.Context, call wish.Call[names.View], message []byte, room int, send func([]byte)) {
	query, err := names.Parse(message)
	if err != nil {
		return
	}
	answer := func(reply *dns.Msg) {
		if packed, err := names.Pack(query, reply, room); err == nil {
			send(packed)
		}
	}
	switch reply := s.directory.Answer(call.From, query); {
	case reply != nil:
		answer(reply)
	case len(s.Forwarders) == 0:
		answer(names.Reply(query, dns.RcodeRefused))
	case s.forwarded[call.Port] >= maxForwardedPerPort || s.total >= maxForwarded:
		answer(names.Reply(query, dns.RcodeServerFailure))
	default:
		s.count(call.Port, 1)
		s.running.Go(func() {
			reply := s.ask(ctx, query)
			select {
			case s.answers <- func() { s.count(call.Port, -1); answer(reply) }:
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
func (s *Resolver) ask(ctx context.Context, query *dns.Msg) *dns.Msg {
	const safeDatagram = 1232
	q, opt := query.Question[0], query.IsEdns0()
	question := new(dns.Msg).SetQuestion(q.Name, q.Qtype).SetEdns0(safeDatagram, opt != nil && opt.Do())
	question.CheckingDisabled = query.CheckingDisabled
	for _, server := range s.Forwarders {
		got, _, err := (&dns.Client{Timeout: forwardTimeout}).ExchangeContext(ctx, question, server.String())
		if err == nil && got.Truncated {
			got, _, err = (&dns.Client{Net: "tcp", Timeout: forwardTimeout}).ExchangeContext(ctx, question, server.String())
		}
		if err == nil && (got.Rcode == dns.RcodeSuccess || got.Rcode == dns.RcodeNameError) {
			reply := names.Reply(query, got.Rcode)
			reply.Answer, reply.Ns, reply.AuthenticatedData = got.Answer, got.Ns, got.AuthenticatedData
			return reply
		}
	}
	return names.Reply(query, dns.RcodeServerFailure)
}
