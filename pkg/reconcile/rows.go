package reconcile

import (
	"cmp"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// installedKey, in an Interface's external_ids, says that the switch has every flow of its port.
	installedKey = "ovsagentd-installed"
	// deadVLAN is the tag of a closed port.
	deadVLAN = 4095

	// The keys of Port.other_config from which Neutron's agent recovers its local VLANs.
	networkKey  = "net_uuid"
	typeKey     = "network_type"
	physicalKey = "physical_network"
	segmentID   = "segmentation_id"
	tagKey      = "tag"
	// noPhysical is what it writes for no physical network.
	noPhysical = "None"
)

// hasTag reports whether p is an access port of that VLAN.
func hasTag(p monitor.Port, tag int) bool {
	return p.Tag == tag && len(p.Trunks) == 0 && (p.VLANMode == "" || p.VLANMode == "access")
}

// boundTo returns the segment that an agent has recorded on a port which it opened.
func boundTo(p monitor.Port) (segmentKey, bool) {
	c := p.OtherConfig
	id, _ := strconv.ParseUint(c[segmentID], 10, 32)
	wire := transport.Segment{Type: transport.NetworkType(c[typeKey]), PhysicalNetwork: c[physicalKey], ID: uint32(id)}
	return newSegmentKey(c[networkKey], wire), c[networkKey] != "" && p.Tag >= 1 && p.Tag <= lastVLAN
}

// describeDevices keeps the rows of a port's devices true. Forwarding does not depend on them: they serve operators,
// and Neutron's agent after a rollback.
func (r *reconciler) describeDevices(v *view, s stage, at attachment, rivals []device, open bool, state condition) {
	for _, d := range rivals {
		if d.Bridge == r.integration.name {
			r.markClosed(v, d)
		}
	}
	switch {
	case at.Name == "" || at.tag != 0:
	case open:
		r.markOpen(v, s, at.device, state)
	case state.isWaiting() && (r.legacy.working[at.UUID] || !r.cfg.IGMP.Snooping):
		// The tag stays, since it is all that remembers the port's VLAN while the switch has no flows.
		markInstalled(v, at.device, "")
	default:
		r.markClosed(v, at.device)
	}
}

func markInstalled(v *view, d device, value string) {
	v.write(ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "external_ids", d.ExternalIDs, map[string]string{installedKey: value})...)
}

func (r *reconciler) markClosed(v *view, d device) {
	markInstalled(v, d, "")
	if d.Port.Tag != deadVLAN {
		r.writeTag(v, ovsdb.Update(ovsdb.PortTable, d.Port.UUID, ovsdb.Row{"tag": deadVLAN}))
	}
}

func (r *reconciler) markOpen(v *view, s stage, d device, state condition) {
	if state.isUp() {
		markInstalled(v, d, "true")
	} else if !state.isWaiting() {
		markInstalled(v, d, "")
	}
	tag, wire := int(s.segment.vlan), s.key.wire
	if !hasTag(d.Port, tag) {
		r.writeTag(v, ovsdb.Update(ovsdb.PortTable, d.Port.UUID,
			ovsdb.Row{"tag": tag, "trunks": ovsdb.Set[int](), "vlan_mode": ovsdb.Set[string]()}))
	}
	record := map[string]string{
		networkKey: s.key.network, typeKey: string(wire.Type), physicalKey: cmp.Or(wire.PhysicalNetwork, noPhysical),
		segmentID: "", tagKey: strconv.Itoa(tag),
	}
	if wire.Type != transport.Flat && wire.Type != transport.Local {
		record[segmentID] = strconv.FormatUint(uint64(wire.ID), 10)
	}
	r.writeTag(v, ovsdb.Merge(ovsdb.PortTable, d.Port.UUID, "other_config", d.Port.OtherConfig, record)...)
	v.writeLazily(ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "other_config", d.OtherConfig,
		map[string]string{"tx-steering": s.record.TxSteering})...)
	r.dropNeutronLimits(v, d)
}

// writeTag is lazy unless IGMP snooping, the one user of tags, is on.
func (r *reconciler) writeTag(v *view, ops ...ovsdb.Operation) {
	if r.cfg.IGMP.Snooping {
		v.write(ops...)
	} else {
		v.writeLazily(ops...)
	}
}
