package monitor

import "github.com/ovsagentd/ovsagentd/pkg/events"

// Update is what changed in the database. The first Update of each connection holds snapshots. Nobody may change the
// maps and slices in it.
type Update struct {
	// Interfaces is keyed by row UUID, so an interface that is deleted and added again has a new key.
	Interfaces events.Delta[string, Interface]
	// Bridges is keyed by name.
	Bridges events.Delta[string, Bridge]
	// System is nil if it did not change.
	System *System
}

// Interface is an Interface row, joined with its Port and the name of its Bridge.
type Interface struct {
	UUID, Name, Type string
	Bridge           string
	// OFPort is zero until ovs-vswitchd assigns one, and -1 if it cannot. Error then says why.
	OFPort int
	Error  string
	// Index is its Linux device's ifindex: zero until ovs-vswitchd has looked, and -1 if there is no such device.
	Index int
	// MAC is the device's own address, if it has one, and AdminDown says that the device is set down.
	MAC       string
	AdminDown bool
	// PolicingKbps is the ingress_policing_rate column.
	PolicingKbps                      int
	Options, OtherConfig, ExternalIDs map[string]string
	Port                              Port
}

// Port is a Port row.
type Port struct {
	UUID string
	// Tag is -1 if there is none.
	Tag      int
	Trunks   []int
	VLANMode string
	// QoS is the UUID of its QoS row, or empty.
	QoS         string
	OtherConfig map[string]string
}

// Bridge is a Bridge row, without its ports.
type Bridge struct {
	UUID, Name               string
	DatapathType, DatapathID string
	FailMode                 string
	Protocols                []string
	McastSnooping            bool
	OtherConfig, ExternalIDs map[string]string
	// Controllers has the UUIDs of its Controller rows.
	Controllers []string
}

// System is what belongs to the switch as a whole.
type System struct {
	// UUID is that of the Open_vSwitch row. It is empty if the database was never initialised.
	UUID                          string
	Version                       string
	DatapathTypes, InterfaceTypes []string
	OtherConfig                   map[string]string
	// QoS holds the QoS rows by UUID.
	QoS map[string]QoS
}

// QoS is a QoS row, joined with its queues.
type QoS struct {
	Type        string
	Queues      map[int]Queue
	ExternalIDs map[string]string
}

// Queue is a Queue row.
type Queue struct {
	UUID        string
	OtherConfig map[string]string
}
