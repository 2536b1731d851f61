package l2

import (
	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// describeDevices keeps the OVSDB rows of a port's devices true. Forwarding does not depend on them: they serve
// operators, and Neutron's agent after a rollback.
func (f *Feature) describeDevices(v *wish.View, p wish.Port, at wish.Attachment, rivals []wish.Device, open bool, state wish.Condition) {
	for _, d := range rivals {
		if d.Bridge == f.Integration.Name {
			f.markClosed(v, d)
		}
	}
	switch {
	case at.Name == "" || at.Tag != 0:
	case open:
		f.markOpen(v, p, at.Device, state)
	case state.IsWaiting() && (f.Found.Working[at.UUID] || !f.Snooping):
		// The tag stays, since it is all that remembers the port's VLAN while the switch has no flows.
		f.markInstalled(v, at.Device, "")
	default:
		f.markClosed(v, at.Device)
	}
}

func (f *Feature) markInstalled(v *wish.View, d wish.Device, value string) {
	f.Integration.Write(v,
		ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "external_ids", d.ExternalIDs, map[string]string{stored.InstalledKey: value})...)
}

func (f *Feature) markClosed(v *wish.View, d wish.Device) {
	f.markInstalled(v, d, "")
	f.recordSegment(v, d, wish.Segment{})
	if d.Port.Tag != stored.DeadVLAN {
		f.writeTag(v, ovsdb.Update(ovsdb.PortTable, d.Port.UUID, ovsdb.Row{"tag": stored.DeadVLAN}))
	}
}

func (f *Feature) markOpen(v *wish.View, p wish.Port, d wish.Device, state wish.Condition) {
	if state.IsUp() {
		f.markInstalled(v, d, "true")
	} else if !state.IsWaiting() {
		f.markInstalled(v, d, "")
	}
	f.recordSegment(v, d, p.Segment)
	if stored.IsPooled(d.Interface) && !f.Snooping {
		return
	}
	if tag := int(p.Segment.VLAN); !d.HasTag(tag) {
		f.writeTag(v, ovsdb.Update(ovsdb.PortTable, d.Port.UUID,
			ovsdb.Row{"tag": tag, "trunks": ovsdb.Set[int](), "vlan_mode": ovsdb.Set[string]()}))
	}
	f.writeTag(v, ovsdb.Merge(ovsdb.PortTable, d.Port.UUID, "other_config", d.Port.OtherConfig, p.Segment.PortConfig(p.Segment.VLAN))...)
	f.Integration.WriteLazily(v, ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "other_config", d.OtherConfig,
		map[string]string{"tx-steering": p.Record.TxSteering})...)
}

// recordSegment stands in for the tag on a pool's device, whose port must open without ovs-vswitchd reconfiguring.
func (f *Feature) recordSegment(v *wish.View, d wish.Device, s wish.Segment) {
	if stored.IsPooled(d.Interface) {
		ids := s.PooledConfig(s.VLAN)
		if s.VLAN != 0 { // It is open, so the awaited record has come.
			ids[stored.AwaitedKey] = ""
		}
		f.Integration.Write(v, ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "external_ids", d.ExternalIDs, ids)...)
	}
}

// writeTag is lazy unless IGMP snooping is on.
func (f *Feature) writeTag(v *wish.View, ops ...ovsdb.Operation) {
	if f.Snooping {
		f.Integration.Write(v, ops...)
	} else {
		f.Integration.WriteLazily(v, ops...)
	}
}
