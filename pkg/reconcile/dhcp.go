package reconcile

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/dhcp"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// reconcileDHCP sends a port's DHCP requests to the agent, and returns why it cannot.
func (r *reconciler) reconcileDHCP(v *view, id, _ string) string {
	port, network, ok := r.portNetwork(v, id)
	v4, v6 := dhcp.Serves(port, network, r.dhcp)
	if !ok || r.cfg.DHCP.Disabled || !v4 && !v6 {
		return ""
	}
	const unanswered = "DHCP is not answered: "
	if v.fault != "" {
		return unanswered + v.fault
	}
	meter, ok := r.meter(v, id, pipeline.DHCP, pipeline.DHCPMeter())
	if !ok {
		return unanswered + noMeters
	}
	v.install(r.integration, pipeline.AnswerDHCP(portKey(id), meter, v4, v6)...)
	return ""
}

// dhcpClient is an open port that may be answered.
type dhcpClient struct {
	port    transport.Port
	network transport.Network
	plug    pipeline.Plug
}

// dhcpServer answers requests away from the engine's goroutine, so that tenants cannot slow a plug.
type dhcpServer struct {
	options  dhcp.Options
	log      zerolog.Logger
	requests chan dhcpRequest

	mu      sync.Mutex
	clients map[pipeline.Key]dhcpClient

	answered, dropped atomic.Uint64
}

type dhcpRequest struct {
	flows.PacketIn
	from *flows.Switch
}

func newDHCPServer(o dhcp.Options, log zerolog.Logger) *dhcpServer {
	return &dhcpServer{options: o, log: log, requests: make(chan dhcpRequest, 1024), clients: map[pipeline.Key]dhcpClient{}}
}

func (s *dhcpServer) update(clients *offers[pipeline.Key, dhcpClient]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range clients.takeDirty() {
		if c, ok := clients.one(key); ok {
			s.clients[key] = c
		} else {
			delete(s.clients, key)
		}
	}
}

func (s *dhcpServer) submit(r dhcpRequest) {
	select {
	case s.requests <- r:
	default:
		s.dropped.Add(1)
	}
}

func (s *dhcpServer) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case r := <-s.requests:
			s.answer(r)
		}
	}
}

func (s *dhcpServer) answer(r dhcpRequest) {
	s.mu.Lock()
	c, ok := s.clients[pipeline.Sender(r.PacketIn)]
	s.mu.Unlock()
	if !ok {
		return
	}
	reply, err := dhcp.Reply(r.Frame, c.port, c.network, s.options)
	if err == nil && reply != nil {
		err = r.from.Send(reply, pipeline.ToPort(c.plug))
	}
	switch {
	case err != nil:
		s.dropped.Add(1)
		s.log.Debug().Err(err).Str("port", c.port.ID).Msg("dropped a DHCP request")
	case reply != nil:
		s.answered.Add(1)
	}
}
