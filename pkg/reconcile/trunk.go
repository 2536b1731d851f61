package reconcile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// A trunk's parent is plugged in one of two ways. On br-int, the subports' tags are matched right there. On a tbr-
// bridge of os-vif's, the agent patches the parent and each subport to br-int, where they are ordinary ports.

// The prefixes of Neutron's patch ports: the parent's and a subport's, on the trunk bridge and on br-int.
const (
	parentOuter, parentInner   = "tpt-", "tpi-"
	subportOuter, subportInner = "spt-", "spi-"
)

func isTrunkBridge(name string) bool { return strings.HasPrefix(name, "tbr-") }

func (d device) isPatch(prefixes ...string) bool {
	return d.Type == "patch" && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(d.Name, p) })
}

// throughParent attaches a subport that has no device of its own.
func (r *reconciler) throughParent(v *view, p transport.Port) attachment {
	parent, _ := r.chooseDevice(v, p.Parent)
	if parent.Bridge != r.integration.name || parent.isPatch(parentInner) {
		return attachment{condition: waiting("its trunk's parent port " + p.Parent + " to be plugged")}
	}
	trunk, found := lookup[transport.Trunk](v, r.scopes, transport.TrunkScope, p.Parent)
	i := slices.IndexFunc(trunk.Subports, func(s transport.Subport) bool { return s.Port == p.ID })
	if i < 0 {
		return attachment{
			condition:    waiting("the trunk of port " + p.Parent + " to list it"),
			trunkUnknown: found == unknown && r.legacy.working[parent.UUID],
		}
	}
	if problem := subportProblem(trunk, i); problem != "" {
		return attachment{condition: failed("trunk %s: %s", trunk.ID, problem)}
	}
	parent.tag = trunk.Subports[i].VLAN
	parent.uses = []transport.Version{version(transport.TrunkScope, p.Parent, trunk.Revision)}
	return parent
}

func subportProblem(t transport.Trunk, i int) string {
	s := t.Subports[i]
	switch first := slices.IndexFunc(t.Subports, func(o transport.Subport) bool { return o.VLAN == s.VLAN }); {
	case s.VLAN < 1 || s.VLAN > lastVLAN:
		return fmt.Sprintf("VLAN %d of subport %s is not from 1 to %d", s.VLAN, s.Port, lastVLAN)
	case first < i:
		return fmt.Sprintf("VLAN %d of subport %s is taken by %s", s.VLAN, s.Port, t.Subports[first].Port)
	}
	return ""
}

// trunkPatches says which patch ports a trunk bridge should have.
type trunkPatches struct {
	known bool
	names map[string]bool
}

// reconcileTrunkDevice handles an interface of a tbr- bridge.
func (r *reconciler) reconcileTrunkDevice(v *view, d device) {
	switch {
	case d.isPatch(parentOuter, subportOuter):
		wishes := r.trunks.all(v, d.Bridge)
		if !r.links.at(v, r.integration).up ||
			slices.ContainsFunc(wishes, func(w trunkPatches) bool { return !w.known || w.names[d.Name] }) {
			return
		}
		remove := []ovsdb.Operation{ovsdb.RemovePort(d.Port.UUID)}
		if peer, ok := r.devices.get(v, d.Options["peer"]); ok && peer.Options["peer"] == d.Name {
			remove = append(remove, ovsdb.RemovePort(peer.Port.UUID))
		}
		if len(wishes) == 0 {
			v.writeLazily(remove...) // The parent's row may be about to be seen.
		} else {
			v.write(remove...)
		}
	case d.portID() != "":
		r.reconcileTrunkParent(v, d)
	}
}

// dropOrphanPatch removes the br-int end of a trunk's patch whose bridge is gone.
func (r *reconciler) dropOrphanPatch(v *view, d device) {
	if !r.cfg.TrunkBridges || !d.isPatch(parentInner, subportInner) {
		return
	}
	if _, ok := r.devices.get(v, d.Options["peer"]); !ok && r.links.at(v, r.integration).up {
		v.writeLazily(ovsdb.RemovePort(d.Port.UUID)) // The peer's row may be about to be seen.
	}
}

func (r *reconciler) reconcileTrunkParent(v *view, d device) {
	trunk, found := lookup[transport.Trunk](v, r.scopes, transport.TrunkScope, d.portID())
	wish := trunkPatches{known: found != unknown, names: map[string]bool{}}
	if !wish.known || !r.links.at(v, r.integration).ours {
		r.trunks.offer(v, d.Bridge, trunkPatches{})
		return
	}
	state := up()
	join := func(outer, inner, port, mac string, tag uint16) {
		short := port[:min(len(port), maxNameLength-len(outer))]
		outer, inner = outer+short, inner+short
		if wish.names[outer] {
			state = worst(state, failed("port %s would share the patch port %s with another", port, outer))
			return
		}
		wish.names[outer] = true
		// An access port of VLAN 0 carries only the untagged frames. As a trunk port it would echo the others too.
		ids, access := map[string]string{"iface-id": port, "attached-mac": mac}, ovsdb.Row{"vlan_mode": "access", "tag": int(tag)}
		r.ensurePatch(v, r.bridges.at(v, d.Bridge), patch{name: outer, peer: inner, externalIDs: ids, port: access})
		r.ensurePatch(v, r.bridges.at(v, r.integration.name), patch{name: inner, peer: outer, externalIDs: ids})
		if end, ok := r.devices.get(v, outer); ok && !hasTag(end.Port, int(tag)) {
			v.write(ovsdb.Update(ovsdb.PortTable, end.Port.UUID, access))
		}
		if r.ofport(v, r.integration, inner) == 0 {
			state = worst(state, waiting("patch port "+inner))
		}
	}
	join(parentOuter, parentInner, d.portID(), d.ExternalIDs["attached-mac"], 0)
	var subports []string
	for i, s := range trunk.Subports {
		if problem := subportProblem(trunk, i); problem != "" {
			state = worst(state, failed("%s", problem))
			continue
		}
		join(subportOuter, subportInner, s.Port, s.MAC.String(), s.VLAN)
		subports = append(subports, strconv.Quote(s.Port))
	}
	r.trunks.offer(v, d.Bridge, wish)
	if found == absent {
		return
	}
	// Neutron's agent finds the trunk by these keys after a rollback.
	slices.Sort(subports)
	v.write(ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "external_ids", d.ExternalIDs, map[string]string{
		"bridge_name": d.Bridge, "trunk_id": trunk.ID, "subport_ids": "[" + strings.Join(subports, ", ") + "]",
	})...)
	r.trunkStates.offer(v, trunk.ID, transport.TrunkStatus{ID: trunk.ID, State: state.state, Reason: state.reason})
}
