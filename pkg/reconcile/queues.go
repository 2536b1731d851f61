package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

const (
	// shaperKey, in a QoS row's external_ids, names the physical bridge whose devices the agent made the row for.
	shaperKey = "ovsagentd-bridge"
	// unlimited is the most that Linux's HTB takes. Without it, a device of unknown speed is held to 100 Mbit/s.
	unlimited = "34359738360"
)

// guarantee is one port's minimum bandwidth on a physical bridge.
type guarantee struct {
	queue int
	kbps  uint64
}

// madeByNeutron reports whether Neutron's agent made a QoS row.
func madeByNeutron(q monitor.QoS) bool {
	kind := q.ExternalIDs["_type"]
	return q.ExternalIDs["id"] != "" &&
		(kind == "bandwidth_limit" || kind == "minimum_bandwidth" || len(q.ExternalIDs) == 1 && q.Type == "egress-policer")
}

// reconcileShaper gives the devices of a physical bridge a queue for each guarantee, and returns why it cannot.
func (r *reconciler) reconcileShaper(v *view, side *link, _ string) (problem string) {
	rows := r.system.at(v, struct{}{}).QoS
	want := map[int]map[string]string{}
	for _, g := range r.guarantees.all(v, side) {
		want[0], want[g.queue] = nil, map[string]string{"min-rate": strconv.FormatUint(g.kbps*1000, 10)}
	}
	var own string
	for _, uuid := range slices.Sorted(maps.Keys(rows)) {
		if own == "" && rows[uuid].ExternalIDs[shaperKey] == side.name {
			own = uuid
		}
	}
	var nics []device
	problem = fmt.Sprintf("bridge %s has no Linux device to put queues on", side.name)
	for _, d := range r.nics.all(v, side) {
		row := rows[d.Port.QoS]
		if d.Port.QoS == "" || row.ExternalIDs[shaperKey] != "" || r.cfg.QoS && madeByNeutron(row) {
			nics = append(nics, d)
		} else if len(want) > 0 {
			return fmt.Sprintf("device %s has a QoS row that is somebody else's", d.Name)
		}
	}
	if len(nics) > 0 {
		problem = ""
	}
	if !r.links.at(v, r.integration).up {
		return problem
	}
	column := ovsdb.Set[string]()
	if len(want) == 0 || len(nics) == 0 {
		own = ""
	} else {
		own = writeQueues(v, side.name, own, rows[own].Queues, want)
		column = ovsdb.Set(ovsdb.Ref(own))
	}
	for _, d := range nics {
		if d.Port.QoS != own {
			v.write(ovsdb.Update(ovsdb.PortTable, d.Port.UUID, ovsdb.Row{"qos": column}))
		}
	}
	return problem
}

// writeQueues brings a QoS row to the wanted queues, making it if uuid is empty, and returns how to refer to it.
func writeQueues(v *view, bridge, uuid string, have map[int]monitor.Queue, want map[int]map[string]string) string {
	alias := fmt.Sprintf("q%x", bridge)
	refs, changed := map[int]string{}, false
	for number, settings := range want {
		q, ok := have[number]
		if !ok {
			q.UUID, changed = alias+"_"+strconv.Itoa(number), true
			v.write(ovsdb.Insert(ovsdb.QueueTable, q.UUID, ovsdb.Row{"other_config": ovsdb.Map(settings)}))
		} else if !maps.Equal(q.OtherConfig, settings) {
			v.write(ovsdb.Update(ovsdb.QueueTable, q.UUID, ovsdb.Row{"other_config": ovsdb.Map(settings)}))
		}
		refs[number] = q.UUID
	}
	for number, q := range have {
		if _, wanted := want[number]; !wanted {
			v.write(ovsdb.Delete(ovsdb.QueueTable, q.UUID))
			changed = true
		}
	}
	switch {
	case uuid == "":
		v.write(ovsdb.Insert(ovsdb.QoSTable, alias, ovsdb.Row{
			"type": "linux-htb", "queues": ovsdb.QueueRefs(refs),
			"other_config": ovsdb.Map(map[string]string{"max-rate": unlimited}),
			"external_ids": ovsdb.Map(map[string]string{shaperKey: bridge}),
		}))
		return alias
	case changed:
		v.write(ovsdb.Update(ovsdb.QoSTable, uuid, ovsdb.Row{"queues": ovsdb.QueueRefs(refs)}))
	}
	return uuid
}

// reconcileQoSRows deletes the QoS rows, ours and Neutron's, that no port uses. OVSDB keeps them otherwise.
func (r *reconciler) reconcileQoSRows(v *view) {
	for _, side := range r.physical {
		r.shapers.get(v, side)
	}
	if !r.links.at(v, r.integration).up {
		return
	}
	for uuid, row := range r.system.at(v, struct{}{}).QoS {
		if row.ExternalIDs[shaperKey] == "" && (!r.cfg.QoS || !madeByNeutron(row)) || len(r.qosUsers.all(v, uuid)) > 0 {
			continue
		}
		v.writeLazily(ovsdb.Delete(ovsdb.QoSTable, uuid))
		for _, q := range row.Queues {
			v.writeLazily(ovsdb.Delete(ovsdb.QueueTable, q.UUID))
		}
	}
}

// dropNeutronLimits takes off an open port the limits that Neutron's agent gave it, now that its meters are in place.
func (r *reconciler) dropNeutronLimits(v *view, d device) {
	if !r.cfg.QoS {
		return
	}
	// Policing does not say who set it, so it goes only from the ports that were taken over from that agent.
	if d.PolicingKbps != 0 && r.legacy.foreign && r.legacy.working[d.UUID] {
		v.write(ovsdb.Update(ovsdb.InterfaceTable, d.UUID, ovsdb.Row{"ingress_policing_rate": 0, "ingress_policing_burst": 0}))
	}
	if d.Port.QoS != "" && madeByNeutron(r.system.at(v, struct{}{}).QoS[d.Port.QoS]) {
		v.write(ovsdb.Update(ovsdb.PortTable, d.Port.UUID, ovsdb.Row{"qos": ovsdb.Set[string]()}))
	}
}
