// Package warm tells the pool when a device that it has taken back is closed. The pool itself is in internal/pool.
package warm

import (
	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// Register adds the feature to h.
func Register(h *wish.Host) {
	h.Hooks.Device = append(h.Hooks.Device, func(v *wish.View, d wish.Device) (taken bool) {
		// No flow names a device without a port, and an edit is written only once the switch has acknowledged as much.
		if stored.IsPooled(d.Interface) && d.PortID() == "" {
			h.Integration.Write(v, ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "external_ids", d.ExternalIDs,
				map[string]string{stored.ClosedKey: d.ExternalIDs[stored.CloseKey]})...)
		}
		return false
	})
}
