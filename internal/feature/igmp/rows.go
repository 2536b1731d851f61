package igmp

import (
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// reconcileSettings keeps the switch's own snooping as the options have it. No frame meets that, but an agent that
// takes the host back relies on it.
func (f *Feature) reconcileSettings(v *wish.View) {
	b, o := f.Integration, f.Options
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
