// Package guard says which source MACs the eBPF guard should let each device send. The program itself is in
// internal/guard.
package guard

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options are the host's choices.
type Options struct{ Enabled bool }

// Feature is the registered feature.
type Feature struct {
	// senders has the open ports of each device.
	senders *graph.Offers[string, Sender]
}

// Sender is an open port's share of what its device may send.
type Sender struct {
	Port pipeline.Key
	Plug wish.PlugID
	// Tag is that of a subport, or zero.
	Tag  uint16
	MACs []transport.MAC
	// Secured is false if the port may use any MAC.
	Secured bool
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{senders: graph.NewOffers[string, Sender](h.Graph).Tracked()}
	if o.Enabled {
		h.Hooks.Wired = append(h.Hooks.Wired, func(v *wish.View, p wish.Port, at wish.Attachment, open bool) {
			if open && at.IsSystem() {
				f.senders.Offer(v, at.Name, Sender{Port: p.Wire.Key, Plug: at.PlugID(), Tag: at.Tag, MACs: p.Wire.MACs(), Secured: p.Wire.Secured})
			}
		})
	}
	return f
}

// TakeChanges returns the senders of each device whose ports changed since it was last called. A device without a
// secured port needs no guard, and has none.
func (f *Feature) TakeChanges() map[string][]Sender {
	changed := f.senders.TakeChanged()
	if len(changed) == 0 {
		return nil
	}
	devices := make(map[string][]Sender, len(changed))
	for name := range changed {
		senders := f.senders.Peek(name).Values()
		if !slices.ContainsFunc(senders, func(s Sender) bool { return s.Secured }) {
			senders = nil
		}
		devices[name] = senders
	}
	return devices
}
