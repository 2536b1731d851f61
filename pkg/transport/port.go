package transport

import "net/netip"

// Binding says that a port is bound to this host, so that the agent can prepare it before its device is plugged.
// It is a hint: a plugged port is looked up whether or not a Binding names it.
type Binding struct {
	Port string
}

// Port is a virtual NIC. Its ID is the external_ids:iface-id of its Interface.
type Port struct {
	ID       string
	Revision uint64
	Network  string
	// Segment is the segment that the port is bound to. Its zero value means the network's own.
	Segment Segment
	MAC     MAC
	IPs     []netip.Addr
	// AddressPairs are further sources that the port may use.
	AddressPairs []AddressPair
	// PortSecurity turns on anti-spoofing and Groups. With it on, a port in no group is allowed nothing.
	PortSecurity bool
	Groups       []string
	AdminUp      bool
	// QoSPolicy overrides the network's policy.
	QoSPolicy string
	// Parent is the port whose device carries this one as a subport, if it has no device of its own.
	Parent string
	// DistributedRouter marks a router interface that exists on many hosts with the same addresses.
	DistributedRouter bool
	// Replicated says that another host may have a device for this port too, and that only the wire tells which one
	// is live: so it is for a highly available router's port, and at both ends of a live migration.
	Replicated bool
	// Pinned keeps other ports from taking the MAC of a port that has no PortSecurity, such as a DHCP server's. It has
	// no effect on a Replicated port.
	Pinned bool
	// Arriving is set on the host that the port is migrating to, and differs with each move. The port's device there
	// gets no frame until it has sent one, which PortStatus.Arrived then reports.
	Arriving uint64
	// Leaving is set on the host that the port is migrating from, if the target has Arriving.
	Leaving bool
	// DHCP says that the agent may answer this port's DHCP requests.
	DHCP bool
	// TxSteering is the Interface's other_config:tx-steering: "hash", "thread", or empty for none.
	TxSteering string
	// Logs adds to the Log of its groups, for this port.
	Logs []GroupLog `json:",omitempty"`
	// Guest is what the metadata service tells the port's guest.
	Guest Guest `json:",omitzero"`
	// Problem says why the record could not be understood. Such a port is kept closed and reported failed.
	Problem string
}

// Guest is what a guest is told about itself.
type Guest struct {
	Hostname string
	SSHKeys  []string
	UserData string
}

// AddressPair is a source that a port may use. A zero MAC means the port's own.
type AddressPair struct {
	MAC    MAC
	Prefix netip.Prefix
}

// Trunk carries other ports over its parent port's device, each under its own VLAN tag.
type Trunk struct {
	ID       string
	Revision uint64
	Parent   string
	Subports []Subport
}

// Subport is one tagged port of a Trunk.
type Subport struct {
	Port string
	VLAN uint16
	MAC  MAC
}

// QoSPolicy limits and marks a port's traffic. Directions are seen from the VM.
type QoSPolicy struct {
	ID       string
	Revision uint64
	Egress   Limits
	Ingress  Limits
	// MinEgressKbps is the egress bandwidth that the port is guaranteed on a physical network. Zero means none.
	MinEgressKbps uint64
	// MarkDSCP says that egress IP packets are marked with DSCP.
	MarkDSCP bool
	DSCP     uint8
}

// Limits bounds one direction of a port's traffic. A zero rate is no limit, and a zero burst is the default.
type Limits struct {
	Kbps             uint64
	BurstKbits       uint64
	PacketsPerSecond uint64
	BurstPackets     uint64
}

// Key implements Record.
func (b Binding) Key() string { return "binding/" + b.Port }

// Key implements Record.
func (p Port) Key() string { return p.ID }

// Key implements Record.
func (t Trunk) Key() string { return t.Parent }

// Key implements Record.
func (q QoSPolicy) Key() string { return q.ID }

func (Binding) record()   {}
func (Port) record()      {}
func (Trunk) record()     {}
func (QoSPolicy) record() {}
