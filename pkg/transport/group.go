package transport

import "net/netip"

// Group is a security group: a list of what is allowed.
type Group struct {
	ID       string
	Revision uint64
	// Stateless turns connection tracking off, so that replies need rules of their own.
	Stateless bool
	Rules     []Rule
	// Log asks for records of what the group allows, and of what its ports are denied.
	Log Log `json:",omitempty"`
	// Problem says why a rule could not be understood. The group's ports are kept closed and reported failed.
	Problem string
}

// Direction is seen from the VM.
type Direction string

// The directions of a Rule.
const (
	Ingress Direction = "ingress"
	Egress  Direction = "egress"
)

// Rule allows one kind of packet. At most one of the Remote fields is set; with none, any address matches.
type Rule struct {
	// ID names the rule in messages. It may be empty.
	ID        string
	Direction Direction
	IPv6      bool
	// Protocol is the IP protocol number, or zero for any. ICMP is 1 on IPv4 and 58 on IPv6.
	Protocol uint8
	// PortMin and PortMax bound the destination port of TCP, UDP or SCTP. Both zero means any.
	PortMin, PortMax uint16
	// ICMPType and ICMPCode are nil for any.
	ICMPType, ICMPCode *uint8

	RemotePrefix       netip.Prefix
	RemoteGroup        string
	RemoteAddressGroup string
}

// Member is one address of a security group or of an address group. An address that several ports share is one
// Member, which stays until the last of them goes.
type Member struct {
	Prefix netip.Prefix
	// MAC is set only on a security group's /0 address pair, which matches frames from that MAC alone.
	MAC MAC
}

// Key implements Record.
func (g Group) Key() string { return g.ID }

// Key implements Record.
func (m Member) Key() string {
	if m.MAC.IsZero() {
		return m.Prefix.String()
	}
	return m.Prefix.String() + " " + m.MAC.String()
}

func (Group) record()  {}
func (Member) record() {}
