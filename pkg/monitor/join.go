package monitor

import (
	"reflect"

	"github.com/ovn-org/libovsdb/cache"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

type rowID struct{ table, uuid string }

// join turns changed rows into Updates. libovsdb reports the rows of one transaction in any order, so an interface
// is published when the last of its three rows has been seen.
type join struct {
	cache *cache.TableCache

	bridges  map[string]*ovsdb.Bridge // By UUID, as last read.
	ports    map[string]*ovsdb.Port
	bridgeOf map[string]string // From port UUID to bridge UUID.
	portOf   map[string]string // From interface UUID to port UUID.
}

func newJoin(c *cache.TableCache) *join {
	return &join{
		cache:   c,
		bridges: map[string]*ovsdb.Bridge{}, ports: map[string]*ovsdb.Port{},
		bridgeOf: map[string]string{}, portOf: map[string]string{},
	}
}

// row returns a copy of a cached row, or nil.
func row[T any](c *cache.TableCache, table, uuid string) *T {
	r, _ := c.Table(table).Row(uuid).(*T)
	return r
}

func value[T any](p *T, otherwise T) T {
	if p == nil {
		return otherwise
	}
	return *p
}

func (j *join) snapshot() Update {
	all := map[rowID]struct{}{{table: ovsdb.RootTable}: {}}
	for _, table := range []string{ovsdb.BridgeTable, ovsdb.PortTable} {
		for uuid := range j.cache.Table(table).RowsShallow() {
			all[rowID{table, uuid}] = struct{}{}
		}
	}
	u := j.update(all)
	u.Interfaces.Snapshot, u.Bridges.Snapshot = true, true
	return u
}

func (j *join) update(changed map[rowID]struct{}) Update {
	u := Update{
		Interfaces: events.Delta[string, Interface]{Put: map[string]Interface{}},
		Bridges:    events.Delta[string, Bridge]{Put: map[string]Bridge{}},
	}
	ports, ifaces := map[string]struct{}{}, map[string]struct{}{}
	for id := range changed {
		switch id.table {
		case ovsdb.BridgeTable:
			j.readBridge(id.uuid, &u.Bridges, ports)
		case ovsdb.PortTable:
			ports[id.uuid] = struct{}{}
		case ovsdb.InterfaceTable:
			ifaces[id.uuid] = struct{}{}
		default:
			if u.System == nil {
				u.System = j.system()
			}
		}
	}
	for uuid := range ports {
		j.readPort(uuid, ifaces)
	}
	for uuid := range ifaces {
		if iface, ok := j.iface(uuid); ok {
			u.Interfaces.Put[uuid] = iface
		} else {
			u.Interfaces.Delete = append(u.Interfaces.Delete, uuid)
		}
	}
	return u
}

func (j *join) readBridge(uuid string, d *events.Delta[string, Bridge], ports map[string]struct{}) {
	old, now := j.bridges[uuid], row[ovsdb.Bridge](j.cache, ovsdb.BridgeTable, uuid)
	reparent(j.bridgeOf, uuid, value(old, ovsdb.Bridge{}).Ports, value(now, ovsdb.Bridge{}).Ports, ports)
	if now != nil {
		j.bridges[uuid] = now
		if old == nil || !reflect.DeepEqual(bridge(old), bridge(now)) {
			d.Put[now.Name] = bridge(now)
		}
		return
	}
	delete(j.bridges, uuid)
	if old == nil {
		return
	}
	for _, other := range j.bridges {
		if other.Name == old.Name {
			return // Its successor was seen first.
		}
	}
	d.Delete = append(d.Delete, old.Name)
}

func (j *join) readPort(uuid string, ifaces map[string]struct{}) {
	old, now := j.ports[uuid], row[ovsdb.Port](j.cache, ovsdb.PortTable, uuid)
	members := value(now, ovsdb.Port{}).Interfaces
	reparent(j.portOf, uuid, value(old, ovsdb.Port{}).Interfaces, members, ifaces)
	for _, iface := range members {
		ifaces[iface] = struct{}{}
	}
	if now == nil {
		delete(j.ports, uuid)
	} else {
		j.ports[uuid] = now
	}
}

// reparent records that parent's children went from old to now, and adds those that came or went to moved.
func reparent(parentOf map[string]string, parent string, old, now []string, moved map[string]struct{}) {
	stay := make(map[string]struct{}, len(now))
	for _, child := range now {
		stay[child] = struct{}{}
		if parentOf[child] != parent {
			parentOf[child], moved[child] = parent, struct{}{}
		}
	}
	for _, child := range old {
		if _, stays := stay[child]; !stays && parentOf[child] == parent {
			delete(parentOf, child)
			moved[child] = struct{}{}
		}
	}
}

func (j *join) iface(uuid string) (Interface, bool) {
	i := row[ovsdb.Interface](j.cache, ovsdb.InterfaceTable, uuid)
	p, b := j.ports[j.portOf[uuid]], j.bridges[j.bridgeOf[j.portOf[uuid]]]
	if i == nil || p == nil || b == nil {
		return Interface{}, false
	}
	index := value(i.Index, 0)
	if i.Index != nil && index == 0 {
		index = -1
	}
	return Interface{
		Index: index, MAC: value(i.MAC, ""), AdminDown: value(i.AdminState, "") == "down",
		UUID: uuid, Name: i.Name, Type: i.Type, Bridge: b.Name,
		OFPort: value(i.OFPort, 0), Error: value(i.Error, ""), PolicingKbps: i.PolicingKbps,
		Options: i.Options, OtherConfig: i.OtherConfig, ExternalIDs: i.ExternalIDs,
		Port: Port{
			UUID: j.portOf[uuid], Tag: value(p.Tag, -1), Trunks: p.Trunks, VLANMode: value(p.VLANMode, ""),
			QoS: value(p.QoS, ""), OtherConfig: p.OtherConfig,
		},
	}, true
}

func bridge(b *ovsdb.Bridge) Bridge {
	return Bridge{
		UUID: b.UUID, Name: b.Name, DatapathType: b.DatapathType, DatapathID: value(b.DatapathID, ""),
		FailMode: value(b.FailMode, ""), Protocols: b.Protocols, Controllers: b.Controllers, McastSnooping: b.McastSnooping,
		OtherConfig: b.OtherConfig, ExternalIDs: b.ExternalIDs,
	}
}

func (j *join) system() *System {
	s := &System{QoS: map[string]QoS{}}
	for uuid, m := range j.cache.Table(ovsdb.RootTable).Rows() {
		if r, ok := m.(*ovsdb.Root); ok {
			s.UUID, s.Version, s.OtherConfig = uuid, value(r.Version, ""), r.OtherConfig
			s.DatapathTypes, s.InterfaceTypes = r.DatapathTypes, r.InterfaceTypes
		}
	}
	for uuid, m := range j.cache.Table(ovsdb.QoSTable).Rows() {
		r, ok := m.(*ovsdb.QoS)
		if !ok {
			continue
		}
		qos := QoS{Type: r.Type, ExternalIDs: r.ExternalIDs, Queues: map[int]Queue{}}
		for number, id := range r.Queues {
			queue := value(row[ovsdb.Queue](j.cache, ovsdb.QueueTable, id), ovsdb.Queue{})
			qos.Queues[number] = Queue{UUID: id, OtherConfig: queue.OtherConfig}
		}
		s.QoS[uuid] = qos
	}
	return s
}
