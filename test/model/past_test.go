package model_test

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// past holds all that has been true since the agent was last known to be up to date. It may act on any of it.
type past struct {
	portNetworks    map[int][]string
	segmentNetworks map[transport.Segment][]string
	devicePorts     map[string][]int
	tagPorts        map[uint16][]int
	// networkPeers has the other hosts that may take part in each network.
	networkPeers map[string][]netip.Addr
}

func note[K, V comparable](m map[K][]V, key K, value V) {
	if !slices.Contains(m[key], value) {
		m[key] = append(m[key], value)
	}
}

// remember adds the present to the past.
func (w *world) remember() {
	for n, p := range w.ports {
		note(w.past.portNetworks, n, p.Network)
	}
	for id, n := range w.networks {
		note(w.past.segmentNetworks, n.Segment, id)
		note(w.vlans, favouriteVLAN(id, n.Segment), fmt.Sprint(id, n.Segment))
		w.everUsed[n.Segment] = true
	}
	for device, n := range w.plugged {
		note(w.past.devicePorts, device, n)
	}
	for tag, n := range w.subports {
		note(w.past.tagPorts, tag, n)
	}
	for _, id := range w.names {
		own, shared := scope(transport.EndpointsScope, id), scope(transport.HostScope, "")
		for _, peer := range append(recordsOf[transport.Peer](w.plane, own), recordsOf[transport.Peer](w.plane, shared)...) {
			note(w.past.networkPeers, id, peer.Addr)
		}
		for _, endpoint := range recordsOf[transport.Endpoint](w.plane, own) {
			note(w.past.networkPeers, id, endpoint.Peer)
		}
	}
	w.noteSharedAddresses()
}

func (w *world) forget() {
	w.past = past{
		portNetworks: map[int][]string{}, segmentNetworks: map[transport.Segment][]string{}, devicePorts: map[string][]int{},
		tagPorts: map[uint16][]int{}, networkPeers: map[string][]netip.Addr{},
	}
	w.remember()
}

// networksAt returns the networks that the agent may take a place to be on.
func (p past) networksAt(at place) (networks []string) {
	if at.device == "" {
		// A host whose agent is stopped goes on sending on a segment that is now another network's. It is no peer of that.
		return slices.DeleteFunc(slices.Clone(p.segmentNetworks[at.segment]), func(id string) bool {
			return at.segment.Type.IsTunnel() && !slices.Contains(p.networkPeers[id], at.peer)
		})
	}
	holders := p.devicePorts[at.device]
	if at.tag != 0 {
		if !slices.Contains(holders, parent) {
			return nil
		}
		holders = p.tagPorts[at.tag]
	}
	for _, n := range holders {
		networks = append(networks, p.portNetworks[n]...)
	}
	return networks
}
