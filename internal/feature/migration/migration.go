// Package migration follows a guest to another host by its own frames, with no agent or control plane on the way.
//
// On the target the port is wired and filtered like any other, but its device gets nothing until the guest has sent a
// frame there. Other hosts send to the source until they see such a frame. Each of these changes is a flow that the
// switch learns once and keeps until the move ends. Following the latest frame would not do: the switch counts frames
// late and learns from them again, so the source's last ones would take the traffic back.
package migration

import (
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The frames of one arriving guest that reach the agent each second, and at once. It needs only one.
const noticeRate, noticeBurst = 20, 5

// Feature is the registered feature.
type Feature struct {
	// Expected has the move of each port whose guest can arrive on this host now. When it changes, the port's entry in
	// wish.Host.Arrivals is void.
	Expected *graph.Offers[string, uint64]
	// Notify is told of each frame of an arriving guest, on another goroutine. It must be set before the graph runs.
	Notify func(port string, move uint64)

	host *wish.Host
}

// Register adds the feature to h.
func Register(h *wish.Host) *Feature {
	f := &Feature{Expected: graph.NewOffers[string, uint64](h.Graph).Tracked(), host: h}
	h.Integration.Layout.Declare(tables()...)
	h.Hooks.Admit = append(h.Hooks.Admit, func(_ *wish.View, p *wish.Port) wish.Condition {
		p.Wire.Gated = isArriving(p.Record)
		return wish.Up()
	})
	h.Integration.Fixed = append(h.Integration.Fixed, dropEchoes())
	h.Hooks.Prepare = append(h.Hooks.Prepare, func(v *wish.View, p wish.Port) (all []flows.Flow, _ wish.Condition) {
		if isArriving(p.Record) && p.Wire.Secured {
			all = append(all, refuseImpostors(p.Wire))
		}
		if b := h.PhysicalBridge(p.Segment.PhysicalNetwork); b != nil {
			steadyBridge(v, b, p)
		}
		return all, wish.Up()
	})
	h.Hooks.Wired = append(h.Hooks.Wired, f.awaitGuest)
	h.Hooks.RemoteRecord = append(h.Hooks.RemoteRecord, func(v *wish.View, vlan pipeline.VLAN, r transport.Record) {
		if move, ok := r.(transport.Move); ok && move.To.IsValid() && !move.MAC.IsMulticast() {
			h.TunnelBridge().Install(v, follow(vlan, move))
		}
	})
	return f
}

// isArriving leaves out subports, because a hypervisor announces only the MAC of their parent.
func isArriving(p transport.Port) bool { return p.Arriving != 0 && p.Parent == "" }

// steadyBridge keeps what a physical bridge learns late from cutting a migrating port off.
func steadyBridge(v *wish.View, b *wish.Bridge, p wish.Port) {
	if p.Record.Leaving {
		b.Install(v, keepUnlearned(b.FirstTable, p.Wire))
	}
	if p.Record.Arriving == 0 {
		return
	}
	if patch := b.OFPort(v, b.Far); patch != 0 {
		b.Install(v, admitFromWire(p.Wire, uint16(p.Segment.ID), patch))
	}
}

// awaitGuest holds back the frames of a port that is migrating here, and listens for its guest.
func (f *Feature) awaitGuest(v *wish.View, p wish.Port, _ wish.Attachment, open bool) {
	if !open || !isArriving(p.Record) {
		return
	}
	h, id, move := f.host, p.Record.ID, p.Record.Arriving
	f.Expected.Offer(v, id, move)
	h.Integration.Install(v, gate(p.Wire, move)...)
	if h.Arrivals.At(v, id) == move {
		return
	}
	h.Integration.Install(v, ignoreLinkUp(p.Wire)...)
	// Without a meter the traffic still moves, and only the report is missing.
	if meter, ok := h.Meter(v, p.Wire.Key, notice, flows.Meter{Packets: true, Rate: noticeRate, Burst: noticeBurst}); ok {
		h.Integration.Install(v, tellAgent(p.Wire, meter))
		h.Responders.Offer(v, wish.Request{Table: notice, Port: p.Wire.Key}, wish.Responder{Answerer: listener{f, id, move}})
	}
}

// listener hears the frames of one arriving guest.
type listener struct {
	feature *Feature
	port    string
	move    uint64
}

// Answer implements wish.Answerer.
func (l listener) Answer([]byte) ([]byte, error) {
	l.feature.Notify(l.port, l.move)
	return nil, nil
}
