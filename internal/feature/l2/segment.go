package l2

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// reconcileSegment gives a network its local VLAN, and asks the features to carry it to other hosts.
func (f *Feature) reconcileSegment(v *wish.View, key stored.SegmentKey, last wish.Segment) wish.Segment {
	s := wish.Segment{SegmentKey: key, Uplink: wish.Up()}
	if why := f.options.Unserved(key.Segment); why != "" {
		s.Uplink = wish.Failed("%s", why)
		return s
	}
	if rival := f.rivalOf(v, key, last.VLAN != 0); rival != "" {
		s.Uplink = wish.Failed("its segment is in use by network %s", rival)
		return s
	}
	number := f.VLANs.Take(v, key.Key())
	if number == nil {
		s.Uplink = wish.Failed("all %d local VLANs are in use", pipeline.LastVLAN)
		return s
	}
	s.VLAN, s.Inherited = pipeline.VLAN(number.Value), number.Inherited
	// The next run takes a recorded VLAN for one that br-tun knows, which a new one is not while that bridge is held.
	if s.Inherited || !key.Type.IsTunnel() || !f.TunnelBridge().State(v).Held {
		f.Integration.Install(v, stored.Record(stored.VLANs, key.Key(), number.Value))
	}
	network, _ := wish.Lookup[transport.Network](v, f.Host, transport.NetworkScope, key.Network)
	s.Withheld = network.Withheld
	for _, hook := range f.Hooks.Segment {
		s.Uplink = wish.Worst(s.Uplink, hook(v, s))
	}
	return s
}

// rivalOf claims a segment, and returns the network that has a better right to it, if any. Two networks on one segment
// would hear each other. The one that had it at the start keeps it, and otherwise the one that has it now.
func (f *Feature) rivalOf(v *wish.View, key stored.SegmentKey, hasIt bool) (network string) {
	if key.Type == transport.Local {
		return ""
	}
	own := wish.Claim{Network: key.Network, Inherited: f.VLANs.IsInherited(key.Key())}
	f.Claims.Offer(v, key.Segment, own)
	for _, c := range f.Claims.All(v, key.Segment) {
		better := c.Inherited && !own.Inherited || c.Inherited == own.Inherited && !hasIt
		if c.Network != own.Network && better && (network == "" || c.Network < network) {
			network = c.Network
		}
	}
	return network
}
