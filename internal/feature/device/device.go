// Package device keeps a port closed whose Linux device is not the one that was plugged, or is one that the switch
// cannot hear. The switch and its database know a device only by its name, which outlives it.
package device

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options are the host's facts that no table has.
type Options struct {
	// Boot differs with each start of the kernel, which then hands out the same ifindexes again.
	Boot string
}

// Opening is one Linux device, as one port of the switch.
type Opening struct {
	Index   int
	Number  flows.OFPort
	Arrival uint64
}

// Question asks the kernel about the device of some name.
type Question struct {
	Opening
	// Userspace asks whether the switch has a socket on the device.
	Userspace bool
	// Replaced asks for the MAC of its peer. That may be set at any time, so the question is answered again and again.
	Replaced bool
}

// Finding answers a Question. There is none unless the kernel agrees that the name has that Index.
type Finding struct {
	Opening
	// Deaf says that the switch has no socket on the device.
	Deaf bool
	// PeerMAC is that of a veth's other end, or zero.
	PeerMAC transport.MAC
}

// Feature is the registered feature. Its tables are keyed by the device's name.
type Feature struct {
	Questions *graph.Offers[string, Question]
	Findings  *graph.Table[string, Finding]

	host    *wish.Host
	options Options
}

// history is what is remembered of one name.
type history struct {
	row, port string
	// plugged is the ifindex of the device that was plugged as that row and port, or zero while it is not known.
	plugged int
	// heard is the last opening that the switch was found to hear.
	heard Opening
	// seen is the opening that OVSDB last showed for that row.
	seen Opening
	// problem says why the device may not carry frames.
	problem string
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{
		Questions: graph.NewOffers[string, Question](h.Graph).Tracked(), Findings: graph.NewTable[string, Finding](h.Graph),
		host: h, options: o,
	}
	histories := graph.NewDerived(h.Graph, "device", f.reconcile)
	h.Hooks.Inspect = append(h.Hooks.Inspect, func(v *wish.View, d wish.Device) string {
		if !d.IsSystem() {
			return ""
		}
		return histories.Keep(v, d.Name).problem
	})
	return f
}

func (f *Feature) reconcile(v *wish.View, name string, last history) history {
	d := f.host.Devices.At(v, name)
	h := history{row: d.UUID, port: d.PortID(), plugged: last.plugged, heard: last.heard}
	if h.row != last.row || h.port != last.port {
		h.plugged = stored.ReadDevice(d.ExternalIDs[stored.DeviceKey], f.options.Boot, h.port)
	}
	// ovsdb-server forgets every ifindex when it restarts, while the switch keeps its devices open.
	if d.Index == 0 && h.row == last.row && d.Number == last.seen.Number && d.Arrival == last.seen.Arrival {
		d.Index = last.seen.Index
	}
	h.seen = Opening{d.Index, d.Number, d.Arrival}
	switch {
	case d.Number == 0:
	// A userspace datapath keeps the port of a device that is gone. Dummy devices have no ifindex either, but a MAC.
	case d.Index < 0 && d.MAC == "":
		h.problem = "it is gone"
	case d.Index > 0:
		h.problem = f.examine(v, d, &h)
	case h.plugged != 0:
		h.problem = "the switch has yet to say which device has that name now"
	}
	return h
}

// examine returns why a device that the switch has open may not carry frames, and brings h up to date. A new plug is
// taken on trust, so that it does not wait for the kernel's answer.
func (f *Feature) examine(v *wish.View, d wish.Device, h *history) (problem string) {
	now := Opening{d.Index, d.Number, d.Arrival}
	finding := f.Findings.At(v, d.Name)
	confirmed := finding.Opening == now
	if !confirmed {
		finding = Finding{}
	}
	// The first ifindex counts only once the kernel confirms it: just after a reboot, OVSDB still has the last boot's.
	if h.plugged == 0 && confirmed || h.plugged != 0 && h.plugged != d.Index && f.belongsToPort(v, d, finding.PeerMAC) {
		h.plugged = d.Index
	}
	replaced := h.plugged != 0 && h.plugged != d.Index
	datapath := f.host.BridgeRows.At(v, d.Bridge).DatapathType
	userspace := datapath != "" && datapath != "system"
	f.Questions.Offer(v, d.Name, Question{now, userspace, replaced})
	if replaced {
		return "another device has taken its name, and nothing shows that it is this port's; unplug it and plug it again"
	}
	if h.plugged != 0 {
		f.host.Integration.WriteLazily(v, ovsdb.Merge(ovsdb.InterfaceTable, d.UUID, "external_ids", d.ExternalIDs,
			map[string]string{stored.DeviceKey: stored.Device(f.options.Boot, h.port, h.plugged)})...)
	}
	notReopened := h.heard.Number == now.Number && h.heard.Arrival == now.Arrival && h.heard.Index != now.Index
	if userspace && (finding.Deaf || notReopened) {
		f.reopen(v, d)
		return "the switch still listens to an earlier device of that name"
	}
	if confirmed {
		h.heard = now
	}
	return ""
}

// belongsToPort reports whether a device shows that it is that of the port which its row names.
func (f *Feature) belongsToPort(v *wish.View, d wish.Device, peer transport.MAC) bool {
	// Nova and Neutron name a device after its port: three letters, and the start of the id.
	const prefixLength, idLength = 3, 11
	if len(d.Name) == prefixLength+idLength && len(d.PortID()) > idLength && strings.HasPrefix(d.PortID(), d.Name[prefixLength:]) {
		return true
	}
	port, _ := wish.Lookup[transport.Port](v, f.host, transport.PortScope, d.PortID())
	attached, _ := transport.ParseMAC(d.ExternalIDs["attached-mac"])
	return slices.ContainsFunc([]transport.MAC{port.MAC, attached}, func(guest transport.MAC) bool {
		// libvirt gives a tap its guest's MAC with another first byte.
		return !guest.IsZero() && (peer == guest || d.MAC == fmt.Sprint("fe", guest.String()[2:]))
	})
}

// reopen makes the switch close a device and open it again, by asking for another number. That takes one edit, and
// leaves the row to whoever made it.
func (f *Feature) reopen(v *wish.View, d wish.Device) {
	// The switch gives out none of these by itself.
	const first, count = 1 << 15, 1 << 14
	taken := map[flows.OFPort]bool{}
	for _, other := range f.host.Devices.Peek() {
		taken[other.Number] = taken[other.Number] || other.Bridge == d.Bridge
	}
	for i := range count {
		if number := first + (d.Index+i)%count; !taken[flows.OFPort(number)] { //nolint:gosec // It is below 2^16.
			f.host.Integration.Write(v, ovsdb.Update(ovsdb.InterfaceTable, d.UUID, ovsdb.Row{"ofport_request": number}))
			return
		}
	}
}
