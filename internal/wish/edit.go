package wish

import (
	"maps"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
)

// Edit is one difference between OVSDB and what an owner wants of it. It is written once the flows that were wanted
// along with it are acknowledged.
type Edit struct {
	ovsdb.Operation
	// Lazy edits wait for a quiet moment, because writing them makes ovs-vswitchd reconfigure every port.
	Lazy bool
}

// Write asks for edits of OVSDB. They are withheld unless the bridge is up: until then a takeover may yet be refused,
// and nothing may have changed.
func (b *Bridge) Write(v *View, ops ...ovsdb.Operation) { b.write(v, false, ops) }

// WriteLazily is Write for edits that can wait.
func (b *Bridge) WriteLazily(v *View, ops ...ovsdb.Operation) { b.write(v, true, ops) }

func (b *Bridge) write(v *View, lazy bool, ops []ovsdb.Operation) {
	if len(ops) == 0 || !b.State(v).Up {
		return
	}
	for _, op := range ops {
		b.host.Edits.Add(v, Edit{op, lazy})
	}
}

// WriteAtOnce asks for edits that cannot wait for a bridge, because the agent needs them to connect to it.
func (h *Host) WriteAtOnce(v *View, ops ...ovsdb.Operation) {
	for _, op := range ops {
		h.Edits.Add(v, Edit{Operation: op})
	}
}

// Patch is one end of a pair of patch ports.
type Patch struct {
	Name, Peer  string
	ExternalIDs map[string]string
	// Port holds the columns of a new Port row.
	Port ovsdb.Row
}

// EnsurePatch asks for p on the bridge of that name.
func (h *Host) EnsurePatch(v *View, bridge string, p Patch) {
	port := ovsdb.NewPort{Name: p.Name, Port: p.Port, Interface: ovsdb.Row{"external_ids": ovsdb.Map(p.ExternalIDs)}}
	if d, ok := h.EnsureInterface(v, bridge, port, "patch", map[string]string{"peer": p.Peer}); ok {
		h.Integration.Write(v, ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "external_ids", d.ExternalIDs, p.ExternalIDs)...)
	}
}

// EnsureInterface asks for a port of that type and options on a bridge, and returns it if it is there already.
func (h *Host) EnsureInterface(v *View, bridge string, p ovsdb.NewPort, kind string, options map[string]string) (Device, bool) {
	row := h.BridgeRows.At(v, bridge)
	columns := ovsdb.Row{"type": kind, "options": ovsdb.Map(options)}
	d := h.Devices.At(v, p.Name)
	exists := d.Port.UUID != ""
	switch {
	case row.UUID == "":
		return d, false
	case exists && d.Bridge == bridge:
		if d.Type != kind || !maps.Equal(d.Options, options) {
			h.Integration.Write(v, ovsdb.Update(ovsdb.InterfaceTable, d.UUID, columns))
		}
		return d, true
	case exists:
		h.Integration.Write(v, ovsdb.RemovePort(d.Port.UUID))
	}
	maps.Copy(columns, p.Interface)
	p.Interface = columns
	h.Integration.Write(v, ovsdb.AddPort(row.UUID, p)...)
	return d, false
}
