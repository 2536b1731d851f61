// Package bridge makes the managed bridges, gives them their fixed flows, and patches the side bridges to br-int.
package bridge

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// Options describes the bridges.
type Options struct {
	DatapathType string
	MACTableSize int
	// Claim holds the external_ids that say whose br-int is.
	Claim map[string]string
	// Controller gives a bridge a controller when its flows are lost in any case: see ovsdb.EnsureController.
	Controller bool
}

type feature struct {
	*wish.Host
	options Options
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	f := &feature{h, o}
	h.Integration.Layout.Declare(
		pipeline.Declaration{
			Table: pipeline.Entry, Name: "Entry", Does: "Leads into the pipeline, above the priorities of Neutron's agent",
			Default: pipeline.NoDefault(), Next: []pipeline.Table{pipeline.Classify}, Dropped: pipeline.NotEntered,
		},
	)
	h.Hooks.SwitchKnown = append(h.Hooks.SwitchKnown, func() {
		h.Integration.Owner = h.Graph.Start("bridge", h.Integration.Name, f.reconcileIntegration)
		for _, side := range h.Sides {
			side.Owner = h.Graph.Start("bridge", side.Name, func(v *wish.View) { f.reconcileSide(v, side) })
		}
	})
}

func (f *feature) reconcileIntegration(v *wish.View) {
	b := f.Integration
	b.Install(v, pipeline.Entry.Flow(pipeline.Entering).Do(pipeline.Classify.Goto()))
	row, exists := f.ensure(v, b)
	if !exists {
		return
	}
	settings := map[string]string{"mac-table-size": strconv.Itoa(f.options.MACTableSize)}
	b.Write(v, ovsdb.Merge(ovsdb.BridgeTable, row.UUID, "other_config", row.OtherConfig, settings)...)
	b.Write(v, ovsdb.Merge(ovsdb.BridgeTable, row.UUID, "external_ids", row.ExternalIDs, f.options.Claim)...)
}

// reconcileSide joins br-tun or a physical bridge to br-int. The patch is made only once br-int has our flows, which
// send nothing to a patch port until the flows at its far end are there too.
func (f *feature) reconcileSide(v *wish.View, b *wish.Bridge) {
	// The entry flow names a port, so that after a rollback the ports which Neutron's agent adds are its own.
	if far := b.OFPort(v, b.Far); far != 0 {
		b.Install(v, pipeline.Entry.Flow(pipeline.Entering, match.InPort(far)).Do(b.FirstTable.Goto()))
	}
	if _, exists := f.ensure(v, b); exists {
		f.EnsurePatch(v, f.Integration.Name, wish.Patch{Name: b.Near, Peer: b.Far})
		f.EnsurePatch(v, b.Name, wish.Patch{Name: b.Far, Peer: b.Near})
	}
}

// ensure asks for a bridge's fixed flows, and for the settings without which the agent cannot use it. It returns the
// bridge's row if it exists. Most of these columns erase the flows or end the connection when they change, so none is
// written unless it is wrong.
func (f *feature) ensure(v *wish.View, b *wish.Bridge) (monitor.Bridge, bool) {
	const openFlow14 = "OpenFlow14"
	b.Install(v, slices.Concat(b.Layout.Defaults(), b.Fixed)...)
	b.Install(v, stored.Layout())
	row, exists := f.BridgeRows.Get(v, b.Name)
	if !exists {
		if b.Role != pipeline.PhysicalRole { // Those are the operator's to make.
			f.WriteAtOnce(v, ovsdb.AddBridge(f.Switch(v).UUID, b.Name,
				ovsdb.Row{"fail_mode": "secure", "datapath_type": f.options.DatapathType})...)
			f.ensureController(v, b)
		}
		return row, false
	}
	wrong := ovsdb.Row{}
	if row.FailMode != "secure" {
		wrong["fail_mode"] = "secure"
		f.ensureController(v, b)
	}
	if len(row.Protocols) > 0 && !slices.Contains(row.Protocols, openFlow14) {
		wrong["protocols"] = ovsdb.Set(append(slices.Clone(row.Protocols), openFlow14)...)
	}
	if cmp.Or(row.DatapathType, "system") != f.options.DatapathType {
		wrong["datapath_type"] = f.options.DatapathType
	}
	if len(wrong) > 0 {
		f.WriteAtOnce(v, ovsdb.Update(ovsdb.BridgeTable, row.UUID, wrong))
	}
	return row, true
}

func (f *feature) ensureController(v *wish.View, b *wish.Bridge) {
	if f.options.Controller {
		f.WriteAtOnce(v, ovsdb.EnsureController(b.Name)...)
	}
}
