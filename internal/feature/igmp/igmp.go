// Package igmp leaves IPv4 multicast groups to the switch's own IGMP snooping.
package igmp

import (
	"net/netip"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options configures snooping on br-int. The fields are those of reconcile.IGMP.
type Options struct {
	Snooping            bool
	Flood, FloodReports bool
	FloodUnregistered   bool
}

type feature struct {
	*wish.Host
	options Options
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	f := feature{h, o}
	h.Hooks.SwitchKnown = append(h.Hooks.SwitchKnown, func() { h.Graph.Start("IGMP snooping", "", f.reconcileSettings) })
	if !o.Snooping {
		return
	}
	h.Snooping = true
	h.Integration.Layout.Declare(pipeline.Declaration{
		Table: pipeline.Snooped, Name: "Snooped", Does: "Hands IPv4 multicast to the switch's IGMP snooping",
		Default: pipeline.Drop(), Dropped: "IGMP snooping has no way for it",
	})
	h.Integration.Fixed = append(h.Integration.Fixed, fixedFlows()...)
	h.Hooks.Segment = append(h.Hooks.Segment, func(v *wish.View, s wish.Segment) wish.Condition {
		if s.Type != transport.Local {
			h.Integration.Install(v, pipeline.Snooped.Flow(pipeline.Normal, s.VLAN.Is(), pipeline.FromUplink.On()).
				Do(pipeline.OutputTagged(flows.Normal, uint16(s.VLAN))))
		}
		return wish.Up()
	})
}

func fixedFlows() []flows.Flow {
	groups := func(prefix string) match.Packet {
		groupMAC := flows.Masked(flows.EthDst, 0x01005e<<24, 0xffffff<<24)
		return match.Packet{pipeline.Snoop.On(), groupMAC, match.IPv4().Is(), flows.InPrefix(flows.IPv4Dst, netip.MustParsePrefix(prefix))}
	}
	multicast := pipeline.Multicast
	return []flows.Flow{
		multicast.Flow(pipeline.Highest+2, groups("224.0.0.0/4").And(flows.Eq(flows.IPProto, ipproto.IGMP))...).Do(pipeline.Snooped.Goto()),
		// Link-local groups are always flooded, so they take the usual way.
		multicast.Flow(pipeline.Highest+1, groups("224.0.0.0/24")...).Do(pipeline.Snoop.Lower(), multicast.Run()),
		multicast.Flow(pipeline.Highest, groups("224.0.0.0/4")...).Do(pipeline.Snooped.Goto()),
		pipeline.Snooped.Flow(pipeline.Low, pipeline.FromUplink.Off()).Do(flows.Output(flows.Normal)),
	}
}

// reconcileSettings turns snooping on or off in br-int's row, and says what the patch ports get.
func (f feature) reconcileSettings(v *wish.View) {
	b, o := f.Integration, f.options
	row, exists := f.BridgeRows.Get(v, b.Name)
	if exists && row.McastSnooping != o.Snooping {
		b.Write(v, ovsdb.Update(ovsdb.BridgeTable, row.UUID, ovsdb.Row{"mcast_snooping_enable": o.Snooping}))
	}
	if !exists || !o.Snooping {
		return
	}
	b.Write(v, ovsdb.Merge(ovsdb.BridgeTable, row.UUID, "other_config", row.OtherConfig, map[string]string{
		"mcast-snooping-disable-flood-unregistered": strconv.FormatBool(!o.FloodUnregistered),
	})...)
	for _, side := range f.Sides {
		if near, ok := f.Devices.Get(v, side.Near); ok {
			b.Write(v, ovsdb.Merge(ovsdb.PortTable, near.Port.UUID, "other_config", near.Port.OtherConfig, map[string]string{
				"mcast-snooping-flood":         strconv.FormatBool(o.Flood),
				"mcast-snooping-flood-reports": strconv.FormatBool(o.FloodReports),
			})...)
		}
	}
}
