package drive

import (
	"time"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// OpenPort is a port as a bridge's OpenFlow connection tells of it.
type OpenPort struct {
	Name string
	// Arrival differs each time that the bridge announces the port anew. It is zero for one found on connecting.
	Arrival uint64
}

// portMap is a managed bridge's own account of its ports.
type portMap struct {
	byNumber map[flows.OFPort]OpenPort
	byName   map[string]flows.OFPort
}

// inventory joins OVSDB's interfaces with the ports that the bridges announce. OVSDB says whose an interface is. The
// bridge says which number it has: it knows well before OVSDB does, and OVSDB's number can be stale.
type inventory struct {
	devices *graph.Table[string, wish.Device]
	names   map[string]string            // From row UUID to name.
	rows    map[string]monitor.Interface // By name.
	bridges map[string]*portMap
}

func newInventory(devices *graph.Table[string, wish.Device], managed []*wish.Bridge) *inventory {
	inv := &inventory{
		devices: devices, names: map[string]string{}, rows: map[string]monitor.Interface{}, bridges: map[string]*portMap{},
	}
	for _, b := range managed {
		inv.bridges[b.Name] = &portMap{byNumber: map[flows.OFPort]OpenPort{}, byName: map[string]flows.OFPort{}}
	}
	return inv
}

func (inv *inventory) applyRows(d events.Delta[string, monitor.Interface], now time.Time) {
	var vacated []string
	for _, uuid := range graph.Gone(inv.names, d) {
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

func (inv *inventory) applyPorts(bridge string, d events.Delta[flows.OFPort, OpenPort], now time.Time) {
	m := inv.bridges[bridge]
	var touched []string
	forget := func(number flows.OFPort) {
		if p, ok := m.byNumber[number]; ok {
			delete(m.byNumber, number)
			if m.byName[p.Name] == number {
				delete(m.byName, p.Name)
			}
			touched = append(touched, p.Name)
		}
	}
	for _, number := range graph.Gone(m.byNumber, d) {
		forget(number)
	}
	for number, p := range d.Put {
		if old := m.byNumber[number]; old.Name == p.Name && p.Arrival == 0 {
			continue
		}
		forget(number)
		m.byNumber[number], m.byName[p.Name] = p, number
		touched = append(touched, p.Name)
	}
	long := false
	for _, name := range touched {
		inv.publish(name, now)
		long = long || len(name) == wish.MaxNameLength
	}
	if !long {
		return
	}
	// The bridge cuts long names, so any row with one may be meant.
	for name := range inv.rows {
		if len(name) > wish.MaxNameLength {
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
	if len(row.Name) < wish.MaxNameLength {
		number = m.byName[row.Name]
	}
	// The bridge cuts long names, so only OVSDB can tell those apart.
	const firstReserved = 0xffffff00
	if p := m.byNumber[number]; p.Name == row.Name[:min(len(row.Name), wish.MaxNameLength)] && number < firstReserved {
		return number, p.Arrival
	}
	return 0, 0
}

func (inv *inventory) publish(name string, now time.Time) {
	row, exists := inv.rows[name]
	old := inv.devices.Peek()[name]
	if !exists {
		// A tunnel port goes on receiving until the switch has removed it too.
		if m := inv.bridges[old.Bridge]; m != nil && m.byName[name] != 0 && old.TunnelType().IsTunnel() {
			old.Port = monitor.Port{}
			inv.devices.Set(name, old)
		} else {
			inv.devices.Remove(name)
		}
		return
	}
	d := wish.Device{Interface: row, Times: old.Times}
	d.Number, d.Arrival = inv.number(row)
	d.OFPort = 0
	if d.UUID != old.UUID || d.PortID() != old.PortID() || d.PlugID() != old.PlugID() && old.Number != 0 {
		d.Times = wish.PlugTimes{Seen: now}
	}
	if d.Number != 0 && d.Times.Numbered.IsZero() {
		d.Times.Numbered = now
		if old.Error != "" {
			d.Times.Seen = now // The row has been waiting for its device.
		}
	}
	inv.devices.Set(name, d)
}
