package wish

import (
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// MaxNameLength is the longest name of a Linux device, and of a port in OpenFlow.
const MaxNameLength = 15

// Device is an interface, with the number that its bridge gives it.
type Device struct {
	// Interface has its OFPort cleared, so that OVSDB catching up with Number changes nothing.
	monitor.Interface
	// Number is zero while the switch does not have the device open.
	Number flows.OFPort
	// Arrival differs each time that the bridge announces the device anew.
	Arrival uint64
	Times   PlugTimes
}

// PlugTimes is when the agent first saw a plug's row, and its ofport.
type PlugTimes struct{ Seen, Numbered time.Time }

// PlugID tells one plug from the next. Events can merge, so a re-plug must show in the data.
type PlugID struct {
	Row     string
	OFPort  flows.OFPort
	Arrival uint64
}

// PlugID returns the identity of the device's present plug.
func (d Device) PlugID() PlugID { return PlugID{d.UUID, d.Number, d.Arrival} }

// PortID returns the port that the device claims to be, or nothing.
func (d Device) PortID() string { return d.ExternalIDs["iface-id"] }

// IsSystem reports whether d is a Linux device that the switch did not make.
func (d Device) IsSystem() bool { return d.Type == "" || d.Type == "system" }

// IP6GRE is the interface type of a GRE tunnel over IPv6.
const IP6GRE = "ip6gre"

// TunnelType returns the type of network that d carries, if it is a tunnel port.
func (d Device) TunnelType() transport.NetworkType {
	if d.Type == IP6GRE {
		return transport.GRE
	}
	return transport.NetworkType(d.Type)
}

// HasTag reports whether d is an access port of that VLAN.
func (d Device) HasTag(tag int) bool {
	p := d.Port
	return p.Tag == tag && len(p.Trunks) == 0 && (p.VLANMode == "" || p.VLANMode == "access")
}
