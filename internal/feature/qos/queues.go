package qos

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// unlimited is the most that Linux's HTB takes. Without it, a device of unknown speed is held to 100 Mbit/s.
const unlimited = "34359738360"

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
func (f *feature) reconcileShaper(v *wish.View, side *wish.Bridge, _ string) (problem string) {
	rows := f.Switch(v).QoS
	want := map[int]map[string]string{}
	for _, g := range f.guarantees.All(v, side) {
		want[0], want[g.queue] = nil, map[string]string{"min-rate": strconv.FormatUint(g.kbps*1000, 10)}
	}
	var own string
	for _, uuid := range slices.Sorted(maps.Keys(rows)) {
		if own == "" && rows[uuid].ExternalIDs[stored.ShaperKey] == side.Name {
			own = uuid
		}
	}
	var nics []wish.Device
	problem = fmt.Sprintf("bridge %s has no Linux device to put queues on", side.Name)
	for _, d := range f.nics.All(v, side) {
		row := rows[d.Port.QoS]
		if d.Port.QoS == "" || row.ExternalIDs[stored.ShaperKey] != "" || f.options.Enabled && madeByNeutron(row) {
			nics = append(nics, d)
		} else if len(want) > 0 {
			return fmt.Sprintf("device %s has a QoS row that is somebody else's", d.Name)
		}
	}
	if len(nics) > 0 {
		problem = ""
	}
	column := ovsdb.Set[string]()
	if len(want) == 0 || len(nics) == 0 {
		own = ""
	} else {
		own = f.writeQueues(v, side.Name, own, rows[own].Queues, want)
		column = ovsdb.Set(ovsdb.Ref(own))
	}
	for _, d := range nics {
		if d.Port.QoS != own {
			f.Integration.Write(v, ovsdb.Update(ovsdb.PortTable, d.Port.UUID, ovsdb.Row{"qos": column}))
		}
	}
	return problem
}

// writeQueues brings a QoS row to the wanted queues, making it if uuid is empty, and returns how to refer to it.
func (f *feature) writeQueues(v *wish.View, bridge, uuid string, have map[int]monitor.Queue, want map[int]map[string]string) string {
	alias := fmt.Sprintf("q%x", bridge)
	refs, changed := map[int]string{}, false
	for number, settings := range want {
		q, ok := have[number]
		if !ok {
			q.UUID, changed = alias+"_"+strconv.Itoa(number), true
			f.Integration.Write(v, ovsdb.Insert(ovsdb.QueueTable, q.UUID, ovsdb.Row{"other_config": ovsdb.Map(settings)}))
		} else if !maps.Equal(q.OtherConfig, settings) {
			f.Integration.Write(v, ovsdb.Update(ovsdb.QueueTable, q.UUID, ovsdb.Row{"other_config": ovsdb.Map(settings)}))
		}
		refs[number] = q.UUID
	}
	for number, q := range have {
		if _, wanted := want[number]; !wanted {
			f.Integration.Write(v, ovsdb.Delete(ovsdb.QueueTable, q.UUID))
			changed = true
		}
	}
	switch {
	case uuid == "":
		f.Integration.Write(v, ovsdb.Insert(ovsdb.QoSTable, alias, ovsdb.Row{
			"type": "linux-htb", "queues": ovsdb.QueueRefs(refs),
			"other_config": ovsdb.Map(map[string]string{"max-rate": unlimited}),
			"external_ids": ovsdb.Map(map[string]string{stored.ShaperKey: bridge}),
		}))
		return alias
	case changed:
		f.Integration.Write(v, ovsdb.Update(ovsdb.QoSTable, uuid, ovsdb.Row{"queues": ovsdb.QueueRefs(refs)}))
	}
	return uuid
}

// reconcileQoSRows deletes the QoS rows, ours and Neutron's, that no port uses. OVSDB keeps them otherwise.
func (f *feature) reconcileQoSRows(v *wish.View) {
	for _, side := range f.Sides {
		if side.Role == pipeline.PhysicalRole {
			f.shapers.Keep(v, side)
		}
	}
	for uuid, row := range f.Switch(v).QoS {
		if row.ExternalIDs[stored.ShaperKey] == "" && (!f.options.Enabled || !madeByNeutron(row)) || len(f.rowUsers.All(v, uuid)) > 0 {
			continue
		}
		f.Integration.WriteLazily(v, ovsdb.Delete(ovsdb.QoSTable, uuid))
		for _, q := range row.Queues {
			f.Integration.WriteLazily(v, ovsdb.Delete(ovsdb.QueueTable, q.UUID))
		}
	}
}

// dropNeutronLimits takes off an open port the limits that Neutron's agent gave it, now that its meters are in place.
func (f *feature) dropNeutronLimits(v *wish.View, d wish.Device) {
	if !f.options.Enabled {
		return
	}
	// Policing does not say who set it, so it goes only from the ports that were taken over from that agent.
	if d.PolicingKbps != 0 && f.Found.Foreign && f.Found.Working[d.UUID] {
		f.Integration.Write(v, ovsdb.Update(ovsdb.InterfaceTable, d.UUID, ovsdb.Row{"ingress_policing_rate": 0, "ingress_policing_burst": 0}))
	}
	if d.Port.QoS != "" && madeByNeutron(f.Switch(v).QoS[d.Port.QoS]) {
		f.Integration.Write(v, ovsdb.Update(ovsdb.PortTable, d.Port.UUID, ovsdb.Row{"qos": ovsdb.Set[string]()}))
	}
}
