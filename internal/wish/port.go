package wish

import (
	"cmp"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Segment is a network's presence on this host.
type Segment struct {
	stored.SegmentKey
	// VLAN is zero if the segment cannot be wired at all.
	VLAN pipeline.VLAN
	// Inherited says that the segment had that VLAN when the agent started.
	Inherited bool
	// Withheld is transport.Network.Withheld.
	Withheld string
	// Uplink is Up if the segment reaches other hosts. Its ports reach each other in any case.
	Uplink Condition
}

// Port is all of a port that does not depend on its device. It is prepared when the port is bound to this host, so
// that the plug itself costs a handful of flows.
type Port struct {
	// Condition is Up if the port may be opened.
	Condition
	// Record is the version in force.
	Record  transport.Port
	Network transport.Network
	Segment Segment
	Wire    pipeline.Port
	// Groups are the security groups in force, sorted.
	Groups []string
	// Superseded says that Record stays in force only until all that a later one names is ready.
	Superseded bool
	// Absent says that the control plane does not give this port to this host.
	Absent bool
}

// Attachment is the device by which a port meets the switch.
type Attachment struct {
	Device
	// Tag is set if the device is that of the port's trunk parent.
	Tag uint16
	// Condition is Up if the device can carry frames.
	Condition
	// Undecided says that the port may have been working on this device's parent, and the data to tell is unknown.
	Undecided bool
	// Uses has the revisions that the attachment rests on.
	Uses []transport.Version
}

// Plug returns where the port meets br-int.
func (a Attachment) Plug() pipeline.Plug { return pipeline.Plug{OFPort: a.Number, Tag: a.Tag} }

// DeviceOf returns the device that serves a port, and the others that claim to. One on br-int wins, and then the one
// with the highest ofport, which is mostly the latest to work.
func (h *Host) DeviceOf(v *View, port string) (chosen Attachment, rivals []Device) {
	claims := h.Plugs.All(v, port)
	if len(claims) == 0 {
		return Attachment{Condition: Waiting("its device to be plugged")}, nil
	}
	rank := func(d Device) uint64 {
		if d.Bridge == h.Integration.Name {
			return 1<<32 | uint64(d.Number)
		}
		return uint64(d.Number)
	}
	slices.SortFunc(claims, func(a, b Device) int { return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a.Name, b.Name)) })
	chosen = Attachment{Device: claims[0], Condition: Up()}
	if chosen.Number == 0 {
		chosen.Condition = Waiting("the switch to open device " + chosen.Name)
		if chosen.Error != "" {
			chosen.Reason += ": " + chosen.Error
		}
	} else if chosen.AdminDown && chosen.IsSystem() {
		// Its flows stay, since whoever sets it up again may be waiting to hear that the port is wired.
		chosen.Condition = UpWithout("device " + chosen.Name + " is set down, and carries nothing until it is set up")
	}
	return chosen, claims[1:]
}

// PortReport is a port's state as it will be once the flows wanted along with it are acknowledged.
type PortReport struct {
	Status transport.PortStatus
	PlugID PlugID
	Device string
	// Tag is set if Device is that of the port's trunk parent.
	Tag   uint16
	Times PlugTimes
	// WasWorking says that the port was working when the agent started.
	WasWorking bool
	// UnknownToControlPlane says that it was, and that the control plane does not give it to this host.
	UnknownToControlPlane bool
}

// Plug returns where the port meets br-int.
func (r PortReport) Plug() pipeline.Plug { return pipeline.Plug{OFPort: r.PlugID.OFPort, Tag: r.Tag} }
