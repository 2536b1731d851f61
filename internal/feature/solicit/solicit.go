// Package solicit spares a network's ports the ARP requests and neighbour solicitations for a secured local port's
// address. Such a question goes to that port, and to whoever else may have the address by right: the ports without port
// security, and the other hosts. Announcements, probes and the questions for any other address are flooded.
package solicit

import (
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Options are the host's choices.
type Options struct {
	// KnowsBorrowers says that br-tun knows which IPv4 addresses the ports of other hosts may hold.
	KnowsBorrowers bool
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	h.Integration.Layout.Declare(tables()...)
	h.Integration.Fixed = append(h.Integration.Fixed, fixedFlows()...)
	h.Hooks.Segment = append(h.Hooks.Segment, func(v *wish.View, s wish.Segment) wish.Condition {
		if o.KnowsBorrowers && s.Type.IsTunnel() {
			h.Integration.Install(v, leaveToTunnelBridge(s.VLAN))
		}
		return wish.Up()
	})
	h.Hooks.Prepare = append(h.Hooks.Prepare, func(_ *wish.View, p wish.Port) (all []flows.Flow, _ wish.Condition) {
		if !p.Wire.Secured {
			return nil, wish.Up()
		}
		for _, pair := range p.Record.AddressPairs {
			if pair.Prefix.IsValid() {
				all = append(all, floodFor(p.Wire, pair.Prefix))
			}
		}
		if !p.Record.Replicated { // Such a port may be live on another host.
			for _, ip := range p.Record.IPs {
				all = append(all, directTo(p.Wire, ip))
			}
		}
		return all, wish.Up()
	})
}
