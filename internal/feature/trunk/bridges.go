package trunk

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// trunkPatches says which patch ports a trunk bridge should have.
type trunkPatches struct {
	known bool
	names map[string]bool
}

// reconcileDevice takes the interfaces of the tbr- bridges.
func (f *feature) reconcileDevice(v *wish.View, d wish.Device) (taken bool) {
	if !isTrunkBridge(d.Bridge) {
		f.dropOrphanPatch(v, d)
		return false
	}
	f.reconcileTrunkDevice(v, d)
	return true
}

// reconcileTrunkDevice handles an interface of a tbr- bridge.
func (f *feature) reconcileTrunkDevice(v *wish.View, d wish.Device) {
	switch {
	case isPatch(d, parentOuter, subportOuter):
		wishes := f.trunks.All(v, d.Bridge)
		if slices.ContainsFunc(wishes, func(w trunkPatches) bool { return !w.known || w.names[d.Name] }) {
			return
		}
		remove := []ovsdb.Operation{ovsdb.RemovePort(d.Port.UUID)}
		if peer, ok := f.Devices.Get(v, d.Options["peer"]); ok && peer.Options["peer"] == d.Name {
			remove = append(remove, ovsdb.RemovePort(peer.Port.UUID))
		}
		if len(wishes) == 0 {
			f.Integration.WriteLazily(v, remove...) // The parent's row may be about to be seen.
		} else {
			f.Integration.Write(v, remove...)
		}
	case d.PortID() != "":
		f.reconcileTrunkParent(v, d)
	}
}

// dropOrphanPatch removes the br-int end of a trunk's patch whose bridge is gone.
func (f *feature) dropOrphanPatch(v *wish.View, d wish.Device) {
	if d.Bridge != f.Integration.Name || !isPatch(d, parentInner, subportInner) {
		return
	}
	if _, ok := f.Devices.Get(v, d.Options["peer"]); !ok {
		f.Integration.WriteLazily(v, ovsdb.RemovePort(d.Port.UUID)) // The peer's row may be about to be seen.
	}
}

func (f *feature) reconcileTrunkParent(v *wish.View, d wish.Device) {
	trunk, found := wish.Lookup[transport.Trunk](v, f.Host, transport.TrunkScope, d.PortID())
	wanted := trunkPatches{known: found != wish.Unknown, names: map[string]bool{}}
	if !wanted.known {
		f.trunks.Offer(v, d.Bridge, trunkPatches{})
		return
	}
	state := wish.Up()
	join := func(outer, inner, port, mac string, tag uint16) {
		short := port[:min(len(port), wish.MaxNameLength-len(outer))]
		outer, inner = outer+short, inner+short
		if wanted.names[outer] {
			state = wish.Worst(state, wish.Failed("port %s would share the patch port %s with another", port, outer))
			return
		}
		wanted.names[outer] = true
		// An access port of VLAN 0 carries only the untagged frames. As a trunk port it would echo the others too.
		ids, access := map[string]string{"iface-id": port, "attached-mac": mac}, ovsdb.Row{"vlan_mode": "access", "tag": int(tag)}
		f.EnsurePatch(v, d.Bridge, wish.Patch{Name: outer, Peer: inner, ExternalIDs: ids, Port: access})
		f.EnsurePatch(v, f.Integration.Name, wish.Patch{Name: inner, Peer: outer, ExternalIDs: ids})
		if end, ok := f.Devices.Get(v, outer); ok && !end.HasTag(int(tag)) {
			f.Integration.Write(v, ovsdb.Update(ovsdb.PortTable, end.Port.UUID, access))
		}
		if f.Integration.OFPort(v, inner) == 0 {
			state = wish.Worst(state, wish.Waiting("patch port "+inner))
		}
	}
	join(parentOuter, parentInner, d.PortID(), d.ExternalIDs["attached-mac"], 0)
	var subports []string
	for i, s := range trunk.Subports {
		if problem := subportProblem(trunk, i); problem != "" {
			state = wish.Worst(state, wish.Failed("%s", problem))
			continue
		}
		join(subportOuter, subportInner, s.Port, s.MAC.String(), s.VLAN)
		subports = append(subports, strconv.Quote(s.Port))
	}
	f.trunks.Offer(v, d.Bridge, wanted)
	if found == wish.Absent {
		return
	}
	// Neutron's agent finds the trunk by these keys after a rollback.
	slices.Sort(subports)
	f.Integration.Write(v, ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "external_ids", d.ExternalIDs, map[string]string{
		"bridge_name": d.Bridge, "trunk_id": trunk.ID, "subport_ids": "[" + strings.Join(subports, ", ") + "]",
	})...)
	f.TrunkReports.Offer(v, trunk.ID, transport.TrunkStatus{ID: trunk.ID, State: state.State, Reason: state.Reason})
}
