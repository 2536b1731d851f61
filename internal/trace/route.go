package trace

import (
	"fmt"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
)

// puntReason is the switch's name for the bits that hold a routing.Reason.
const puntReason = "OXM_OF_PKT_REG3[16..23]"

// routed is what this host's routers make of a packet.
type routed struct {
	// verdict and reason are set if it ends at a router.
	verdict, reason string
	// target is the port of this host that is its next hop.
	target    *Port
	toGateway bool
}

func (h Host) route(c course) (r routed) {
	if !slices.ContainsFunc(c.lookups, func(l *lookup) bool { return h.at(l, routing.Input) }) {
		return r
	}
	// After a hop over the external network, the packet may be with another router than the sender's.
	router, key := "a router", pipeline.RouterKey(h.Network.Router)
	for _, l := range c.lookups {
		if h.at(l, routing.Input) {
			if router = "a router"; pipeline.Key(l.fields.number("metadata")) == key {
				router = "router " + h.Network.Router
			}
		}
	}
	for _, o := range c.outputs {
		if why := whyPunted(routing.Reason(o.fields.number(puntReason))); why != "" && o.port == toController {
			return routed{verdict: Dropped, reason: fmt.Sprintf(why, router)}
		}
		r.toGateway = r.toGateway || o.fields["eth_dst"] == routing.GatewayMAC(key).String() && o.fields["metadata"] != "0"
	}
	for _, l := range c.lookups {
		switch {
		case h.at(l, routing.Self) && l.actions > 0:
			return routed{verdict: Delivered, reason: router + " answers it"}
		case h.at(l, pipeline.Forward):
			r.target = nil
			for i, p := range h.Ports {
				if p.Wire.VLAN == pipeline.VLAN(l.fields.number("reg0")) && p.MAC.String() == l.fields["eth_dst"] {
					r.target = &h.Ports[i]
				}
			}
		}
	}
	return r
}

// whyPunted returns a format for the router's name, if the packet goes no further. Oversized is left out: the switch
// shows both outcomes of a check of the size, and the traced packet is small.
func whyPunted(reason routing.Reason) string {
	return map[routing.Reason]string{
		routing.Expired:    "it has no hop left at %s",
		routing.Unroutable: "%s has no route to the destination",
		routing.Closed:     "%s itself answers only pings",
		routing.Unresolved: "%s knows no MAC for its next hop; it would ask for one, and send the packet on only if there is an answer",
	}[reason]
}
