// Package dvr carries the traffic of Neutron's distributed routers.
//
// A distributed router has the same MAC and IP addresses on every host. Between hosts its frames therefore carry a MAC
// of the sending host, and the receiver puts the router's back. Neutron's agent does the same on the wire.
package dvr

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const toRouterUplink pipeline.Table = 160

type feature struct{ *wish.Host }

// Register adds the feature to h.
func Register(h *wish.Host) {
	f := feature{h}
	h.Integration.Layout.Declare(pipeline.Declaration{
		Table: pipeline.FromRouter, Name: "From router", Does: "Gives what another host has routed the router's own MAC again",
		Default: pipeline.Otherwise("Passes on", pipeline.Forward.Goto()), Next: []pipeline.Table{pipeline.Forward},
	}, pipeline.Declaration{
		Table: toRouterUplink, Name: "To router uplink",
		Does:    "Keeps a distributed router's own traffic on this host, and rewrites what it has routed",
		Default: pipeline.Pass(), Dropped: "a distributed router's own traffic stays on this host",
	})
	h.Hooks.HostRecord = append(h.Hooks.HostRecord, f.recogniseHost)
	h.Hooks.Segment = append(h.Hooks.Segment, f.restoreRouters)
	h.Hooks.Prepare = append(h.Hooks.Prepare, f.prepare)
}

// prepare returns the flows that p needs if it is an interface of a distributed router.
func (f feature) prepare(v *wish.View, p wish.Port) ([]flows.Flow, wish.Condition) {
	if !p.Record.DistributedRouter {
		return nil, wish.Up()
	}
	w := f.Scopes.Read(v, wish.HostScope())
	own, ok := w.Records.At(v, transport.RouterMAC{Local: true}.Key()).(transport.RouterMAC)
	switch {
	case !w.Known:
		return nil, wish.Waiting("this host's router MAC")
	case !ok:
		// Its addresses are on every host, and must not reach the wire as they are.
		return nil, wish.Failed("it belongs to a distributed router, and agent.enable_distributed_routing is off")
	}
	return routerPort(p.Wire.VLAN, p.Record.MAC, p.Record.IPs, own.MAC), wish.Up()
}

func (f feature) restoreRouters(v *wish.View, s wish.Segment) wish.Condition {
	network, _ := wish.Lookup[transport.Network](v, f.Host, transport.NetworkScope, s.Network)
	f.Integration.Install(v, routed(s.VLAN, network.Subnets)...)
	return wish.Up()
}

func (f feature) recogniseHost(v *wish.View, record transport.Record) {
	m, ok := record.(transport.RouterMAC)
	if !ok || m.Local {
		return
	}
	f.Integration.Install(v, remoteRouter(m.MAC)...)
	if tunnels := f.TunnelBridge(); tunnels != nil {
		tunnels.Install(v, unlearnedRouter(m.MAC)...)
	}
}
