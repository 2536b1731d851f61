// Package metadata gives each guest its own name, SSH keys and user data, in the forms of OpenStack and of EC2. A guest is
// known by the port that its packets come in on, and nothing in a request can name another.
package metadata

import (
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Table sends the packets for the service to the agent.
const Table pipeline.Table = 178

// The packets of one port that reach the agent each second, and at once.
const packetRate, packetBurst = 300, 600

const httpPort = 80

// Feature is the registered feature.
type Feature struct {
	// Calls receives the guests' packets.
	Calls chan wish.Call[Instance]
}

// Register adds the feature to h.
func Register(h *wish.Host, service guest.Metadata) *Feature {
	f := &Feature{Calls: make(chan wish.Call[Instance], 512)}
	h.Integration.Layout.Declare(pipeline.Declaration{
		Table: Table, Name: "Metadata", Does: "Sends the packets for the metadata service to the agent, through a meter",
		Default: pipeline.NoDefault(), From: []pipeline.Table{pipeline.Source},
	})
	ports := graph.NewDerived(h.Graph, "metadata of port", func(v *wish.View, id string, _ wish.Condition) wish.Condition {
		key := pipeline.PortKey(id)
		h.Integration.Install(v, pipeline.AnswerARP(service.Address, guest.ServiceMAC(), key.In(pipeline.RegPort)))
		requests := match.IPv4().Protocol(ipproto.TCP).And(match.Address(flows.IPv4Dst, service.Address), flows.Eq(flows.TCPDst, httpPort))
		return h.Intercept(v, key, Table, flows.Meter{Packets: true, Rate: packetRate, Burst: packetBurst}, "requests for metadata are", requests)
	}).Optional()
	h.Hooks.Serve = append(h.Hooks.Serve, func(v *wish.View, p wish.Port) wish.Service {
		if !service.Serves(p.Record, p.Network) {
			return wish.Service{Condition: wish.Up()}
		}
		return wish.Service{Condition: ports.Get(v, p.Record.ID)}
	})
	h.Hooks.Wired = append(h.Hooks.Wired, func(v *wish.View, p wish.Port, at wish.Attachment, open bool) {
		if open && service.Serves(p.Record, p.Network) {
			wish.Connect(v, h, Table, p, at, f.Calls, instanceOf(p.Record, p.Network))
		}
	})
	return f
}
