package trace

import (
	"fmt"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The switch's names for the bits that hold a routing.Reason, and for the halves of a router's next hop.
const puntReason, nextHopHigh, nextHopLow = "xreg3[16..23]", "xreg6", "xreg7"

// routed is what this host's routers make of a packet.
type routed struct {
	// taken says that one of them has had it.
	taken bool
	// verdict and reason are set if it ends at a router, and unresolved if that is for want of a MAC.
	verdict, reason string
	unresolved      *Sought
}

func (h Host) route(c course) (r routed) {
	router := "a router"
	for _, l := range c.lookups {
		switch why := h.punted(l); {
		case h.at(l, routing.Input):
			// After a hop over the external network, the packet may be with another router than the sender's.
			r.taken, router = true, "a router"
			if id := h.Routers[pipeline.Key(l.fields.number("metadata"))]; id != "" {
				router = "router " + id
			}
		case h.at(l, routing.Self) && l.actions > 0:
			r.verdict, r.reason = Delivered, router+" answers it"
		case why == routing.Unresolved && !l.resolved:
			r.unresolved = new(h.soughtAt(l))
			r.verdict, r.reason = Dropped, fmt.Sprintf("%s knows no MAC for its next hop %s; it would ask for one, "+
				"and send the packet on only if there is an answer", router, r.unresolved.IP)
		case whyPunted(why) != "":
			r.verdict, r.reason = Dropped, fmt.Sprintf(whyPunted(why), router)
		}
	}
	return r
}

// punted returns why a router gives the packet to the agent at l, or zero.
func (h Host) punted(l *lookup) routing.Reason {
	if !h.at(l, routing.Punt) {
		return 0
	}
	return routing.Reason(l.fields.number(puntReason))
}

// soughtAt returns the next hop that a router needs a MAC for.
func (h Host) soughtAt(l *lookup) Sought {
	s, is4 := h.segmentOf(l.fields), l.fields.header(Header{}).Source.Is4()
	ip := addressOf(l.fields.number(nextHopHigh), l.fields.number(nextHopLow), is4)
	return Sought{Link: linkOf(s.Segment), Network: s.Network, IP: ip, ByRouter: true}
}

// whyPunted returns a format for the router's name, if the packet goes no further. Oversized is left out: the switch
// shows both outcomes of a check of the size, and the traced packet is small.
func whyPunted(reason routing.Reason) string {
	return map[routing.Reason]string{
		routing.Expired:    "it has no hop left at %s",
		routing.Unroutable: "%s has no route to the destination",
		routing.Closed:     "%s itself answers only pings",
	}[reason]
}

// addressee returns the port of this host that has the MAC to which the frame is last forwarded, or nil.
func (h Host) addressee(c course) (found *Port) {
	for _, l := range slices.Backward(c.lookups) {
		if !h.at(l, pipeline.Forward) {
			continue
		}
		for i, p := range h.Ports {
			if h.segmentOf(l.fields).Network == p.Network && p.has(l.fields.mac("eth_dst")) && (found == nil || p.State == transport.Up) {
				found = &h.Ports[i]
			}
		}
		break
	}
	return found
}
