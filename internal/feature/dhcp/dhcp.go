// Package dhcp has the agent answer the DHCP requests of the ports whose record allows it.
package dhcp

import (
	"fmt"

	protocol "github.com/ovsagentd/ovsagentd/internal/dhcp"
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options configures the answers.
type Options struct {
	Disabled bool
	Server   Server
}

// Server is what the answers have in common.
type Server = protocol.Options

// Table sends the requests to the agent.
const Table pipeline.Table = 105

// The requests of one port that reach the agent each second, and at once.
const requestRate, requestBurst = 10, 20

type feature struct {
	*wish.Host
	options Options
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	h.Integration.Layout.Declare(pipeline.Declaration{
		Table: Table, Name: "DHCP", Does: "Sends the requests that the agent answers to it, through a meter", Default: pipeline.Pass(),
		Dropped: "anti-spoofing: the port may not use this source address",
	})
	h.Integration.Fixed = append(h.Integration.Fixed, Table.Flow(pipeline.Low, pipeline.AgentOnly.On()))
	if o.Disabled {
		return
	}
	f := feature{h, o}
	ports := graph.NewDerived(h.Graph, "DHCP of port", f.reconcilePort).Optional()
	h.Hooks.Serve = append(h.Hooks.Serve, func(v *wish.View, p wish.Port) wish.Service {
		return wish.Service{Condition: ports.Get(v, p.Record.ID)}
	})
	h.Hooks.Wired = append(h.Hooks.Wired, func(v *wish.View, p wish.Port, at wish.Attachment, open bool) {
		if open && p.Record.DHCP {
			h.Responders.Offer(v, wish.Request{Table: Table, Port: p.Wire.Key},
				wish.Responder{Answerer: server{p.Record, p.Network, o.Server}, Plug: at.Plug(), PassOn: passOn(at.Plug())})
			if addr, mac, ok := protocol.OwnAddress(p.Record, p.Network, o.Server); ok {
				h.Integration.Install(v, pipeline.AnswerARP(addr, mac, p.Wire.VLAN.Is()))
			}
		}
	})
}

// reconcilePort sends a port's DHCPv4 requests, its DHCPv6 requests or both to the agent and not to the network.
func (f feature) reconcilePort(v *wish.View, id string, _ wish.Condition) wish.Condition {
	port, network, ok := f.PortAndNetwork(v, id)
	v4, v6 := protocol.Serves(port, network, f.options.Server)
	if !ok || !v4 && !v6 {
		return wish.Up()
	}
	key := pipeline.PortKey(id)
	meter, ok := f.Meter(v, key, Table, flows.Meter{Packets: true, Rate: requestRate, Burst: requestBurst})
	if !ok {
		return wish.UpWithout("DHCP is not answered: " + wish.NoMeters)
	}
	only := pipeline.Always()
	if !v6 {
		only = match.IPv4().Is()
	} else if !v4 {
		only = match.IPv6().Is()
	}
	f.Integration.Install(v, toAgent(key, port.MAC, only, meter))
	return wish.Up()
}

// server answers one open port.
type server struct {
	port    transport.Port
	network transport.Network
	options protocol.Options
}

// Answer implements wish.Answerer.
func (s server) Answer(frame []byte) ([]byte, error) {
	if protocol.ForOthers(frame, s.port) {
		return nil, wish.ErrNotOurs
	}
	reply, err := protocol.Reply(frame, s.port, s.network, s.options)
	if err != nil {
		return nil, fmt.Errorf("DHCP request of port %s: %w", s.port.ID, err)
	}
	return reply, nil
}
