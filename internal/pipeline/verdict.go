package pipeline

import (
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The tables in which other features watch the firewall's verdicts. The firewall declares them and runs them as
// subroutines, with the judged port in RegPort. Their flows must neither forward a packet nor name a meter in
// flows.Limit, which would apply to the packet itself.
const (
	// EgressDenied and IngressDenied see each IP packet that a port's firewall drops, and show it to the next three.
	EgressDenied  Table = 162
	IngressDenied Table = 163
	// EgressDrops and IngressDrops are for flows without actions, which count.
	EgressDrops  Table = 164
	IngressDrops Table = 165
	// LogDenied, and LogAllowed for each packet that a rule allows, have the direction in RegWatch. What they do to the
	// registers is undone.
	LogDenied  Table = 166
	LogAllowed Table = 167
)

// RegWatch has WatchIngress in LogDenied and LogAllowed. Its other bits are zero, and free for those tables to use.
const RegWatch = RegBucket

// WatchIngress is the bit of RegWatch that tells a verdict of the ingress firewall from one of the egress firewall.
const WatchIngress = 1

// WatchBits returns the value of RegWatch for a direction.
func WatchBits(d transport.Direction) uint64 {
	if d == transport.Ingress {
		return WatchIngress
	}
	return 0
}

// Watch shows a packet to LogDenied or LogAllowed.
func Watch(t Table, d transport.Direction) flows.Action {
	return flows.Clone(flows.Load(RegWatch, WatchBits(d)), t.Run())
}

// Question asks the firewall whether one security group, by itself, allows a packet.
type Question struct {
	// Profile is the key of the flows that consult that group.
	Profile Key
	// Lookups is the most tables that the question visits. The switch drops a packet that visits too many.
	Lookups int
}

// Ask leaves the answer in the flag Allowed, and does nothing to the packet. It spoils the firewall's other registers.
func (q Question) Ask(d transport.Direction) flows.Action {
	table := EgressProfile
	if d == transport.Ingress {
		table = IngressProfile
	}
	return flows.Sequence(Asking.Raise(), q.Profile.Load(RegProfile), table.Run())
}

// GroupKey returns the key of the security group with that id.
func GroupKey(id string) Key { return KeyOf("group", id) }
