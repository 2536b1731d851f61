package reconcile

import (
	"cmp"
	"crypto/sha1" //nolint:gosec // Neutron's agent names patch ports with it.
	"encoding/hex"
	"maps"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// maxNameLength is the longest name of a Linux device, and of a port in OpenFlow.
const maxNameLength = 15

// patchName names one end of a physical bridge's patch as Neutron's agent does.
func patchName(prefix, bridge string) string {
	if len(prefix)+len(bridge) <= maxNameLength {
		return prefix + bridge
	}
	sum := sha1.Sum([]byte(bridge)) //nolint:gosec // See the import.
	hash := hex.EncodeToString(sum[:3])
	return prefix + bridge[:maxNameLength-len(prefix)-len(hash)] + hash
}

// ofport returns the number of a device that is on a bridge, or zero.
func (r *reconciler) ofport(v *view, bridge *link, name string) flows.OFPort {
	if d := r.devices.at(v, name); d.Bridge == bridge.name {
		return d.ofport
	}
	return 0
}

// ensureBridge asks for the settings without which the agent cannot use a bridge, and returns its row if it exists.
// Most of these columns erase the flows or the connection when they change, so none is written unless it is wrong.
func (r *reconciler) ensureBridge(v *view, l *link) (monitor.Bridge, bool) {
	const openFlow14 = "OpenFlow14"
	ours := l == r.integration || l == r.tunnel
	b, exists := r.bridges.get(v, l.name)
	if !exists {
		if ours {
			v.write(ovsdb.AddBridge(r.system.at(v, struct{}{}).UUID, l.name,
				ovsdb.Row{"fail_mode": "secure", "datapath_type": r.cfg.DatapathType})...)
		}
		return b, false
	}
	row := ovsdb.Row{}
	if b.FailMode != "secure" {
		row["fail_mode"] = "secure"
	}
	if len(b.Protocols) > 0 && !slices.Contains(b.Protocols, openFlow14) {
		row["protocols"] = ovsdb.Set(append(slices.Clone(b.Protocols), openFlow14)...)
	}
	if cmp.Or(b.DatapathType, "system") != r.cfg.DatapathType {
		row["datapath_type"] = r.cfg.DatapathType
	}
	if len(row) > 0 {
		v.write(ovsdb.Update(ovsdb.BridgeTable, b.UUID, row))
	}
	return b, true
}

func (r *reconciler) reconcileIntegration(v *view) {
	v.install(r.integration, pipeline.Integration(r.options)...)
	b, exists := r.ensureBridge(v, r.integration)
	if !exists || !r.links.at(v, r.integration).up {
		return
	}
	settings := map[string]string{"mac-table-size": strconv.Itoa(r.cfg.MACTableSize)}
	if r.cfg.IGMP.Snooping {
		settings["mcast-snooping-disable-flood-unregistered"] = strconv.FormatBool(!r.cfg.IGMP.FloodUnregistered)
	}
	v.write(ovsdb.Merge(ovsdb.BridgeTable, b.UUID, "other_config", b.OtherConfig, settings)...)
	v.write(ovsdb.Merge(ovsdb.BridgeTable, b.UUID, "external_ids", b.ExternalIDs, r.cfg.claim())...)
	if b.McastSnooping != r.cfg.IGMP.Snooping {
		v.write(ovsdb.Update(ovsdb.BridgeTable, b.UUID, ovsdb.Row{"mcast_snooping_enable": r.cfg.IGMP.Snooping}))
	}
}

// reconcileSide joins br-tun or a physical bridge to br-int. The patch is made only once br-int has our flows, which
// send nothing to a patch port until the flows at its far end are there too.
func (r *reconciler) reconcileSide(v *view, l *link) {
	if far := r.ofport(v, l, l.far); l == r.tunnel {
		v.install(l, pipeline.Tunnels(far)...)
	} else {
		v.install(l, pipeline.Physical(far)...)
	}
	b, exists := r.ensureBridge(v, l)
	if !exists || !r.links.at(v, r.integration).up {
		return
	}
	r.ensurePatch(v, r.bridges.at(v, r.integration.name), patch{name: l.near, peer: l.far})
	r.ensurePatch(v, b, patch{name: l.far, peer: l.near})
	if near, ok := r.devices.get(v, l.near); ok && r.cfg.IGMP.Snooping {
		v.write(ovsdb.Merge(ovsdb.PortTable, near.Port.UUID, "other_config", near.Port.OtherConfig, map[string]string{
			"mcast-snooping-flood":         strconv.FormatBool(r.cfg.IGMP.Flood),
			"mcast-snooping-flood-reports": strconv.FormatBool(r.cfg.IGMP.FloodReports),
		})...)
	}
}

// patch is one end of a pair of patch ports.
type patch struct {
	name, peer  string
	externalIDs map[string]string
	// port holds the columns of a new Port row.
	port ovsdb.Row
}

func (r *reconciler) ensurePatch(v *view, b monitor.Bridge, p patch) {
	d, ok := r.ensureInterface(v, b, ovsdb.NewPort{
		Name: p.name, Port: p.port, Interface: ovsdb.Row{"external_ids": ovsdb.Map(p.externalIDs)},
	}, "patch", map[string]string{"peer": p.peer})
	if ok {
		v.write(ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "external_ids", d.ExternalIDs, p.externalIDs)...)
	}
}

// ensureInterface asks for a port of that type and options on b, and returns it if it is there already.
func (r *reconciler) ensureInterface(v *view, b monitor.Bridge, p ovsdb.NewPort, kind string, options map[string]string,
) (device, bool) {
	columns := ovsdb.Row{"type": kind, "options": ovsdb.Map(options)}
	d := r.devices.at(v, p.Name)
	exists := d.Port.UUID != ""
	switch {
	case b.UUID == "":
		return d, false
	case exists && d.Bridge == b.Name:
		if d.Type != kind || !maps.Equal(d.Options, options) {
			v.write(ovsdb.Update(ovsdb.InterfaceTable, d.UUID, columns))
		}
		return d, true
	case exists:
		v.write(ovsdb.RemovePort(d.Port.UUID))
	}
	maps.Copy(columns, p.Interface)
	p.Interface = columns
	v.write(ovsdb.AddPort(b.UUID, p)...)
	return d, false
}
