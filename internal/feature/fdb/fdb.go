// Package fdb says which MACs a NIC with SR-IOV ports must know to be on this host's switch. The NIC's own switch
// sends frames for every other MAC to the wire.
package fdb

import (
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options are the host's choices.
type Options struct {
	// Devices has the NICs of each physical network.
	Devices map[string][]string
}

// Entry is a MAC in a NIC's forwarding table.
type Entry struct {
	Device string
	MAC    transport.MAC
}

// Feature is the registered feature.
type Feature struct {
	entries *graph.Offers[Entry, struct{}]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{entries: graph.NewOffers[Entry, struct{}](h.Graph).Tracked()}
	h.Hooks.Wired = append(h.Hooks.Wired, func(v *wish.View, p wish.Port, _ wish.Attachment, open bool) {
		// An entry for a router that may be live on another host would keep its frames from getting there.
		elsewhere := p.Record.DistributedRouter || p.Record.Replicated && !p.Record.PortSecurity
		if !open || elsewhere {
			return
		}
		for _, device := range o.Devices[p.Segment.PhysicalNetwork] {
			f.entries.Offer(v, Entry{device, p.Record.MAC}, struct{}{})
		}
	})
	return f
}

// TakeChanges says, of each entry that may have come or gone since it was last called, whether it is wanted.
func (f *Feature) TakeChanges() map[Entry]bool {
	changed := f.entries.TakeChanged()
	if len(changed) == 0 {
		return nil
	}
	wanted := make(map[Entry]bool, len(changed))
	for e := range changed {
		_, wanted[e] = f.entries.One(e)
	}
	return wanted
}
