// Package provider carries VLAN and flat networks to their physical bridges. Such a bridge stays an ordinary learning
// switch for all but its patch port.
package provider

import (
	"crypto/sha1" //nolint:gosec // Neutron's agent names patch ports with it.
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options describes the physical networks.
type Options struct {
	// Mappings names the bridge of each physical network.
	Mappings map[string]string
}

// Unserved returns why a host with these options cannot carry a VLAN or flat segment, or nothing if it can.
func (o Options) Unserved(s transport.Segment) string {
	switch {
	case o.Mappings[s.PhysicalNetwork] == "":
		return fmt.Sprintf("physical network %q is not in ovs.bridge_mappings", s.PhysicalNetwork)
	case s.Type == transport.VLAN && (s.ID < 1 || s.ID > pipeline.LastVLAN):
		return fmt.Sprintf("VLAN id %d is not from 1 to %d", s.ID, pipeline.LastVLAN)
	}
	return ""
}

const toWire pipeline.Table = 100

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	for _, network := range slices.Sorted(maps.Keys(o.Mappings)) {
		name := o.Mappings[network]
		b := h.AddSide(name, pipeline.PhysicalRole, wish.Side{
			Near: patchName("int-", name), Far: patchName("phy-", name), FirstTable: toWire, PhysicalNetwork: network,
		})
		b.Layout.Declare(pipeline.Declaration{
			Table: pipeline.Entry, Name: "Entry", Does: "Picks out the frames from br-int",
			Default: pipeline.Otherwise("`NORMAL`", flows.Output(flows.Normal)), Next: []pipeline.Table{toWire}, Dropped: pipeline.NotEntered,
		}, pipeline.Declaration{
			Table: toWire, Name: "To wire", Does: "Turns the local VLAN into the provider's, or into none on a flat network, then `NORMAL`",
			Default: pipeline.Drop(), Next: []pipeline.Table{toWire}, Dropped: "the physical bridge does not carry the network yet",
		})
	}
	h.Hooks.Segment = append(h.Hooks.Segment, func(v *wish.View, s wish.Segment) wish.Condition { return join(v, h, s) })
}

// join carries a segment between its local VLAN and its physical network.
func join(v *wish.View, h *wish.Host, s wish.Segment) wish.Condition {
	if s.Type != transport.VLAN && s.Type != transport.Flat {
		return wish.Up()
	}
	b := h.PhysicalBridge(s.PhysicalNetwork)
	b.Install(v, retag(s.VLAN, uint16(s.ID)))
	if _, exists := h.BridgeRows.Get(v, b.Name); !exists {
		return wish.Failed("bridge %s does not exist; create it, or correct ovs.bridge_mappings", b.Name)
	}
	return b.Carry(v, s, uint16(s.ID))
}

// retag gives a segment its VLAN id on the wire, or with zero none.
func retag(vlan pipeline.VLAN, id uint16) flows.Flow {
	action := flows.PopVLAN()
	if id != 0 {
		action = flows.Load(flows.VLANVID, match.TagPresent|uint64(id))
	}
	return toWire.Flow(pipeline.Normal, match.Tagged(uint16(vlan))).Do(action, flows.Output(flows.Normal))
}

// patchName names one end of a physical bridge's patch as Neutron's agent does.
func patchName(prefix, bridge string) string {
	if len(prefix)+len(bridge) <= wish.MaxNameLength {
		return prefix + bridge
	}
	sum := sha1.Sum([]byte(bridge)) //nolint:gosec // See the import.
	hash := hex.EncodeToString(sum[:3])
	return prefix + bridge[:wish.MaxNameLength-len(prefix)-len(hash)] + hash
}
