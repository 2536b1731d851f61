package model_test

import (
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The actions of this file pass one kind of identity from one owner to another. Device names are reused by plug and
// rename, and ids by any edit that follows a deletion.

// reuseOFPort unplugs a device, and gives its number to another in the same transaction.
func (w *world) reuseOFPort() {
	old, device, n := pick(w, "old device", devices()...), pick(w, "device", devices()...), w.below("port", firstSubport)
	_, oldPlugged := w.plugged[old]
	if _, plugged := w.plugged[device]; plugged || !oldPlugged {
		return
	}
	w.host.vsctl("del-port " + old + w.host.plugCommand(device, portID(n)) + " ofport_request=" + w.host.ports()[old].ofport)
	delete(w.plugged, old)
	w.plugged[device] = n
	// Until an agent sees this, the flows take the new device for the old one.
	w.past.devicePorts[device] = w.past.devicePorts[old]
	delete(w.past.devicePorts, old)
}

// reuseAddress deletes a port, and gives another its network and IP address, and perhaps its MAC.
func (w *world) reuseAddress() {
	from, to := w.below("old port", ports), w.below("port", ports)
	old, bound := w.ports[from]
	if !bound || from == to {
		return
	}
	w.unbindPort(from)
	heir := w.ports[to]
	heir.Network = old.Network
	w.ports[to], w.ips[to] = heir, w.ips[from]
	if w.flip("the MAC too") {
		w.macs[to] = w.macs[from]
	}
	w.editPort(to)
}

// readdress gives a port any MAC and IP address, which another may have or have had.
func (w *world) readdress() {
	n := w.below("port", ports)
	w.macs[n], w.ips[n] = w.below("MAC", addresses), w.below("address", addresses)
	w.editPort(n)
}

// reuseSegment deletes a network, and gives its segment to another. The hosts of the old one may never hear of it.
func (w *world) reuseSegment() {
	from, to := pick(w, "old network", w.names...), pick(w, "network", w.names...)
	old, exists := w.networks[from]
	if !exists || from == to {
		return
	}
	delete(w.networks, from)
	w.plane.remove(scope(transport.NetworkScope, from), old)
	w.editNetwork(to, old.Segment)
}

// boundPorts returns the numbers of the ports that have a record, in order.
func (w *world) boundPorts() []int { return slices.Sorted(maps.Keys(w.ports)) }
