package reconcile

import (
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// device is an interface with its number.
type device struct {
	// Interface has its OFPort cleared, so that OVSDB catching up with ofport changes nothing.
	monitor.Interface
	// ofport is zero while the switch does not have the device open.
	ofport  flows.OFPort
	arrival uint64
	times   sighting
}

// sighting is when the agent first saw a plug's row, and its ofport.
type sighting struct{ seen, numbered time.Time }

// plugID tells one plug from the next. Events can merge, so a re-plug must show in the data.
type plugID struct {
	row     string
	ofport  flows.OFPort
	arrival uint64
}

func (d device) plugID() plugID { return plugID{d.UUID, d.ofport, d.arrival} }
func (d device) portID() string { return d.ExternalIDs["iface-id"] }

// isSystem reports whether d is a Linux device that the switch did not make.
func (d device) isSystem() bool { return d.Type == "" || d.Type == "system" }

// openPort is a port as a bridge's OpenFlow connection tells of it.
type openPort struct {
	name string
	// arrival differs each time that the bridge announces the port anew. It is zero for one found on connecting.
	arrival uint64
}

// portMap is a managed bridge's own account of its ports.
type portMap struct {
	byNumber map[flows.OFPort]openPort
	byName   map[string]flows.OFPort
}

// inventory joins OVSDB's interfaces with the ports that the bridges announce. OVSDB says whose an interface is. The
// bridge says which number it has: it knows well before OVSDB does, and OVSDB's number can be stale.
type inventory struct {
	devices *table[string, device]
	names   map[string]string            // From row UUID to name.
	rows    map[string]monitor.Interface // By name.
	bridges map[string]*portMap
}

func newInventory(devices *table[string, device], managed []*link) *inventory {
	inv := &inventory{
		devices: devices, names: map[string]string{}, rows: map[string]monitor.Interface{}, bridges: map[string]*portMap{},
	}
	for _, l := range managed {
		inv.bridges[l.name] = &portMap{byNumber: map[flows.OFPort]openPort{}, byName: map[string]flows.OFPort{}}
	}
	return inv
}

func (inv *inventory) applyRows(d events.Delta[string, monitor.Interface], now time.Time) {
	var vacated []string
	for _, uuid := range gone(inv.names, d) {
		if name, ok := inv.names[uuid]; ok {
			delete(inv.names, uuid)
			delete(inv.rows, name)
			vacated = append(vacated, name)
		}
	}
	for uuid, row := range d.Put {
		// Names are unique, so an earlier row of this name is gone even if that has not been reported yet.
		delete(inv.names, inv.rows[row.Name].UUID)
		inv.names[uuid], inv.rows[row.Name] = row.Name, row
		inv.publish(row.Name, now)
	}
	for _, name := range vacated {
		inv.publish(name, now)
	}
}

func (inv *inventory) applyPorts(bridge string, d events.Delta[flows.OFPort, openPort], now time.Time) {
	m := inv.bridges[bridge]
	var touched []string
	forget := func(number flows.OFPort) {
		if p, ok := m.byNumber[number]; ok {
			delete(m.byNumber, number)
			if m.byName[p.name] == number {
				delete(m.byName, p.name)
			}
			touched = append(touched, p.name)
		}
	}
	for _, number := range gone(m.byNumber, d) {
		forget(number)
	}
	for number, p := range d.Put {
		if old := m.byNumber[number]; old.name == p.name && p.arrival == 0 {
			continue
		}
		forget(number)
		m.byNumber[number], m.byName[p.name] = p, number
		touched = append(touched, p.name)
	}
	long := false
	for _, name := range touched {
		inv.publish(name, now)
		long = long || len(name) == maxNameLength
	}
	for name := range inv.rows {
		if !long {
			break
		}
		if len(name) > maxNameLength {
			inv.publish(name, now)
		}
	}
}

// number returns the ofport and the arrival of a row.
func (inv *inventory) number(row monitor.Interface) (flows.OFPort, uint64) {
	number := flows.OFPort(max(row.OFPort, 0))
	m := inv.bridges[row.Bridge]
	if m == nil {
		return number, 0
	}
	if len(row.Name) < maxNameLength {
		number = m.byName[row.Name]
	}
	// The bridge cuts long names, so only OVSDB can tell those apart.
	const firstReserved = 0xffffff00
	if p := m.byNumber[number]; p.name == row.Name[:min(len(row.Name), maxNameLength)] && number < firstReserved {
		return number, p.arrival
	}
	return 0, 0
}

func (inv *inventory) publish(name string, now time.Time) {
	row, exists := inv.rows[name]
	old := inv.devices.values[name]
	if !exists {
		// A tunnel port goes on receiving until the switch has removed it too.
		if m := inv.bridges[old.Bridge]; m != nil && m.byName[name] != 0 && old.tunnelType().IsTunnel() {
			old.Port = monitor.Port{}
			inv.devices.set(name, old)
		} else {
			inv.devices.remove(name)
		}
		return
	}
	d := device{Interface: row, times: old.times}
	d.ofport, d.arrival = inv.number(row)
	d.OFPort = 0
	if d.UUID != old.UUID || d.portID() != old.portID() || d.plugID() != old.plugID() && old.ofport != 0 {
		d.times = sighting{seen: now}
	}
	if d.ofport != 0 && d.times.numbered.IsZero() {
		if d.times.numbered = now; old.Error != "" {
			d.times.seen = now // The row has been waiting for its device.
		}
	}
	inv.devices.set(name, d)
}
