package transport

// State is the condition of a port or a trunk on this host.
type State string

// The states of a port.
const (
	// Waiting means that the port is not plugged yet, or that something it needs has not answered.
	Waiting State = "waiting"
	// Up means that the switch has acknowledged every flow that the port needs.
	Up State = "up"
	// Down means that the port is closed on purpose: disabled, unplugged, deleted or bound elsewhere.
	Down State = "down"
	// Failed means that the port is closed because it cannot be wired.
	Failed State = "failed"
)

// Status is what a host tells its control plane.
type Status struct {
	// Host is always current. A transport repeats the latest in its heartbeats.
	Host HostStatus
	// Ports and Trunks hold the states that changed since the last successful Report. The agent's first Reports
	// cover every port. A re-plugged port is Down in one Report and Up in a later one.
	Ports  []PortStatus
	Trunks []TrunkStatus
	// Groups holds the security groups whose revision in force changed. Zero says that no port uses one any more.
	Groups []Version
}

// HostStatus is the health of the agent and its switch.
type HostStatus struct {
	// SwitchUp says that ovsdb-server and ovs-vswitchd are connected.
	SwitchUp bool
	// Synced says that the first complete state has been written to the switch.
	Synced bool
	// Blank says that the agent found no working port, so that an empty control plane would close none.
	Blank bool
	// Awaited names, in order, the unknown or unreadable data for which ports keep the flows that they had.
	Awaited []string
	// PortsUp counts the ports that are Up.
	PortsUp int
	// DatapathTypes and InterfaceTypes are what the switch supports.
	DatapathTypes  []string
	InterfaceTypes []string
}

// PortStatus is the latest state of one port.
type PortStatus struct {
	ID    string
	State State
	// Reason explains any state but Up. With Up it names what was left out, such as a QoS policy not in force.
	Reason string
	// Plugged says that the port has a device on this host.
	Plugged bool
	// Arrived is the port's Arriving once its guest has sent a frame here, and zero before.
	Arrived uint64
	// Gone says that the port is neither bound nor plugged here any more, and that this is its last status.
	Gone bool
	// Revision is that of the Port record which this state reflects, or zero if there is none.
	Revision uint64
	// Uses has the revisions of the Network, Groups, QoSPolicy and Trunk which this state reflects. A group's is zero
	// if it is left to Status.Groups, so that editing a rule does not report every port again.
	Uses []Version
}

// Version is the revision of the single record of a scope.
type Version struct {
	Scope    Scope
	Revision uint64
}

// TrunkStatus is the latest state of a trunk that has a bridge of its own.
type TrunkStatus struct {
	ID string
	// State is Up once all subports are attached, Failed if some cannot be, and Down when the parent is unplugged.
	State  State
	Reason string
}
