package wish

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Router is a router's presence on this host.
type Router struct {
	transport.Router
	Key pipeline.Key
	// Links has its own networks, as far as they are known.
	Links []Link
	// Outside is its external network. The ID of that is empty if there is none, or it is not known.
	Outside Link
	// MTUs has the different MTUs of all those, in rising order, and WidestMTU the last of them.
	MTUs      []uint16
	WidestMTU uint16
}

// Link is a network of a router.
type Link struct {
	transport.Network
	// VLAN is zero if this host cannot carry the network.
	VLAN pipeline.VLAN
}

// RouterPort names a port on one of a router's networks.
type RouterPort struct {
	Router pipeline.Key
	Port   string
}

// RoutedStation is such a port, with the MTU of its network.
type RoutedStation struct {
	transport.Station
	MTU uint16
}

// Need returns a scope, and Up if it is known.
func (s *Scopes) Need(v *View, kind transport.ScopeKind, id string) (*Watch, Condition) {
	w := s.Read(v, transport.Scope{Kind: kind, ID: id})
	if !w.Known {
		return w, s.Lack(v, w.Scope)
	}
	return w, Up()
}

// AwaitEndpoints keeps what br-tun had for a segment until its other hosts are known.
func (h *Host) AwaitEndpoints(v *View, s Segment) {
	if !s.Type.IsTunnel() || !s.Inherited {
		return
	}
	b, scope := h.TunnelBridge(), EndpointsScope(s.Network)
	if !h.Scopes.Read(v, scope).Known && (b.Retain(v, SegmentSubject(s.VLAN)) || b.State(v).Held) {
		b.Await(v, h.Scopes.Lack(v, scope))
	}
}
