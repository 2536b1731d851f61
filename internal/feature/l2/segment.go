package l2

import (
	"slices"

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
	if key.Type != transport.Local {
		// Two networks on one segment would hear each other. The one that has it keeps it.
		f.claimants.Offer(v, key.Segment, key.Network)
		others := slices.DeleteFunc(f.claimants.All(v, key.Segment), func(id string) bool { return id == key.Network })
		if len(others) > 0 && last.VLAN == 0 {
			s.Uplink = wish.Failed("its segment is in use by network %s", slices.Min(others))
			return s
		}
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
