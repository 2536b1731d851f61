// Package trunk carries subports over their parent port's device.
//
// A trunk's parent is plugged in one of two ways. On br-int, the subports' tags are matched right there. On a tbr-
// bridge of os-vif's, the agent patches the parent and each subport to br-int, where they are ordinary ports.
package trunk

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options are the host's choices.
type Options struct {
	// Bridges wires the tbr- bridges.
	Bridges bool
}

type feature struct {
	*wish.Host
	// trunks has the patch ports that each tbr- bridge should have.
	trunks *graph.Offers[string, trunkPatches]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	f := &feature{h, graph.NewOffers[string, trunkPatches](h.Graph)}
	h.Hooks.Attach = append(h.Hooks.Attach, func(v *wish.View, p transport.Port) (wish.Attachment, bool) {
		if p.Parent == "" {
			return wish.Attachment{}, false
		}
		return f.throughParent(v, p), true
	})
	if o.Bridges {
		h.Hooks.Device = append(h.Hooks.Device, f.reconcileDevice)
	}
}

// The prefixes of Neutron's patch ports: the parent's and a subport's, on the trunk bridge and on br-int.
const (
	parentOuter, parentInner   = "tpt-", "tpi-"
	subportOuter, subportInner = "spt-", "spi-"
)

func isTrunkBridge(name string) bool { return strings.HasPrefix(name, "tbr-") }

func isPatch(d wish.Device, prefixes ...string) bool {
	return d.Type == "patch" && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(d.Name, p) })
}

// throughParent attaches a subport that has no device of its own.
func (f *feature) throughParent(v *wish.View, p transport.Port) wish.Attachment {
	parent, _ := f.DeviceOf(v, p.Parent)
	if parent.Bridge != f.Integration.Name || isPatch(parent.Device, parentInner) {
		return wish.Attachment{Condition: wish.Waiting("its trunk's parent port " + p.Parent + " to be plugged")}
	}
	trunk, found := wish.Lookup[transport.Trunk](v, f.Host, transport.TrunkScope, p.Parent)
	if found == wish.Unknown {
		lack := f.Scopes.Lack(v, transport.Scope{Kind: transport.TrunkScope, ID: p.Parent})
		return wish.Attachment{Condition: lack, Undecided: f.Found.Working[parent.UUID]}
	}
	i := slices.IndexFunc(trunk.Subports, func(s transport.Subport) bool { return s.Port == p.ID })
	if i < 0 {
		return wish.Attachment{Condition: wish.Waiting("the trunk of port " + p.Parent + " to list it")}
	}
	if problem := subportProblem(trunk, i); problem != "" {
		return wish.Attachment{Condition: wish.Failed("trunk %s: %s", trunk.ID, problem)}
	}
	parent.Tag = trunk.Subports[i].VLAN
	parent.Uses = []transport.Version{wish.Version(transport.TrunkScope, p.Parent, trunk.Revision)}
	return parent
}

func subportProblem(t transport.Trunk, i int) string {
	s := t.Subports[i]
	switch first := slices.IndexFunc(t.Subports, func(o transport.Subport) bool { return o.VLAN == s.VLAN }); {
	case s.VLAN < 1 || s.VLAN > pipeline.LastVLAN:
		return fmt.Sprintf("VLAN %d of subport %s is not from 1 to %d", s.VLAN, s.Port, pipeline.LastVLAN)
	case first < i:
		return fmt.Sprintf("VLAN %d of subport %s is taken by %s", s.VLAN, s.Port, t.Subports[first].Port)
	}
	return ""
}
