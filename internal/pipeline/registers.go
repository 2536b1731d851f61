package pipeline

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// The register map. Crossing a patch port clears all registers.
const (
	// RegVLAN is the segment's local VLAN, which is also its conntrack zone.
	RegVLAN = flows.Reg0
	// RegFlags holds the bits of type Flag.
	RegFlags = flows.Reg1
	// RegOut is the ofport that the frame leaves by.
	RegOut = flows.Reg2
	// RegBucket is the part of a flood list that is being sent.
	RegBucket = flows.Reg3
	// RegPort is the port's key: the sender's up to Forward, and the receiver's after it.
	RegPort = flows.XReg2
	// RegProfile is the key of that port's set of security groups.
	RegProfile = flows.XReg3
	// RegList is the flood list that is being sent. A profile's key names the list of its ports.
	RegList = RegProfile
	// RegSet is the key of the address set that is being consulted.
	RegSet = flows.XReg4
	// RegSender stands for one end of a connection, once its frame has come back from conntrack. It also keeps the
	// sender's key while its MAC is looked up.
	RegSender = flows.XReg5
	// RegReceiver stands for the other end.
	RegReceiver = flows.XReg7
	// RegGroup is the key of the security group whose rules are being consulted.
	RegGroup = flows.XReg6
	// RegRouter is the key of the router that has the frame, or of the external network that it is on. Package routing
	// says how routers use the other registers.
	RegRouter = flows.Metadata
)

// Register describes one register, for docs/contributing/flows.md.
type Register struct{ Name, Holds string }

// The names by which the switch shows RegPort, RegSet and RegGroup.
const (
	PortRegister  = "xreg2"
	SetRegister   = "xreg4"
	GroupRegister = "xreg6"
)

// Registers describes the register map.
func Registers() []Register {
	return []Register{
		{"reg0", "The local VLAN, which is also the conntrack zone"},
		{"reg1", "Flags: secured, filtered, stateless, and the packet's progress. The top 12 bits are the sending subport's tag"},
		{"reg2", "The ofport to leave by"},
		{"reg3", "The bucket of a flood list"},
		{PortRegister, "The port's key, a hash of its id: the sender's up to table 130, then the receiver's"},
		{"xreg3", "The port's profile, a hash of its set of groups; or the flood list being sent"},
		{SetRegister, "The remote group or address group being consulted; or half of a connection's label"},
		{"xreg5", "A hash of the sender's id and MAC, for the connection's label; or its key, to tell whether its MAC has moved"},
		{GroupRegister, "The security group being consulted"},
		{"xreg7", "A hash of the receiver's id and MAC, for the connection's label; or the destination MAC of an ARP request or a solicitation"},
		{"metadata", "The router that has the frame. It uses `xreg6` and `xreg7` for the next hop, and `xreg4` for its own MAC"},
	}
}

// Flag is a bit of RegFlags.
type Flag int

// The first PortFlags flags describe the port in RegPort.
const (
	// Secured says that the port has anti-spoofing, Filtered that it has the firewall too, and Stateless that its
	// firewall tracks no connections.
	Secured Flag = iota
	Filtered
	Stateless
	// Subport keeps a frame that was in conntrack when its subport closed from reaching the parent untagged.
	Subport
	// Snoop says that IGMP snooping has seen the frame, and left it to be flooded.
	Snoop
	// FromUplink says that the frame came from another host.
	FromUplink
	// Tracked says that ct_state is from this segment's zone.
	Tracked
	// Allowed says that a rule has matched.
	Allowed
	// Flooding says that a profile is being asked whether its ports may have a multicast packet.
	Flooding
	// Asking says that a profile is being asked about a connection, and not about the packet in hand.
	Asking
	// PeerKnown, on br-tun, says that the host which the frame came from, or is to go to, has the frame's network.
	PeerKnown
	// EgressChecked and IngressChecked say that the frame which conntrack gave back is that of the port in RegPort.
	EgressChecked
	IngressChecked
	// Stranger says that the frame's connection was recorded for other ports than this one, and Relabel that this was
	// so for the sender or the receiver.
	Stranger
	Relabel
	// Delivered says that a local port has got the frame, which is to leave only for a remote port that has a right to it too.
	Delivered
	// SenderNoted says that the frame has counted as a sign of a migrating guest, and ReceiverArrived that the guest
	// which it is for has given one.
	SenderNoted
	ReceiverArrived

	PortFlags = 4
)

// AgentOnly says that a request in the hook Requests is from an address that its port does not own, so that it must
// not reach the network.
const AgentOnly Flag = 18

// Exchanged says that an ARP probe's two source MACs have changed places, so that the inner one is being checked.
const Exchanged Flag = 19

// Bit returns the flag's value in RegFlags.
func (f Flag) Bit() uint64 { return 1 << f }

// When returns Bit if set is true, and otherwise zero.
func (f Flag) When(set bool) uint64 {
	if set {
		return f.Bit()
	}
	return 0
}

// On matches packets that have the flag.
func (f Flag) On() flows.Match { return flows.Masked(RegFlags, f.Bit(), f.Bit()) }

// Off matches packets that lack the flag.
func (f Flag) Off() flows.Match { return flows.Masked(RegFlags, 0, f.Bit()) }

// Raise sets the flag.
func (f Flag) Raise() flows.Action { return flows.LoadBits(RegFlags, int(f), 1, 1) }

// Lower clears the flag.
func (f Flag) Lower() flows.Action { return flows.LoadBits(RegFlags, int(f), 1, 0) }

// SenderTag is the tag of the subport that sent a frame, or zero. With the input port, it identifies the sender. It is
// kept in the top bits of RegFlags.
type SenderTag uint16

const senderTagShift = 20

// Bits returns the tag's value in RegFlags.
func (t SenderTag) Bits() uint64 { return uint64(t) << senderTagShift }

// Is matches the frames that were sent under the tag.
func (t SenderTag) Is() flows.Match { return flows.Masked(RegFlags, t.Bits(), SenderTag(0xfff).Bits()) }

// VLAN is a segment's number on this host: its tag on the patch ports, and its conntrack zone.
type VLAN uint16

// LastVLAN is the highest usable VLAN id.
const LastVLAN = 4094

// Is matches the segment's frames.
func (v VLAN) Is() flows.Match { return flows.Eq(RegVLAN, uint64(v)) }

// Load puts a frame on the segment.
func (v VLAN) Load() flows.Action { return flows.Load(RegVLAN, uint64(v)) }

// Key stands for a port, a profile, a group or an address set in a register. It is a hash, so it needs no allocation and is
// the same in every run.
type Key uint64

// Keys that no hash takes.
const (
	// UplinkKey is the port key of frames from a patch port.
	UplinkKey Key = iota + 1
	// EveryPort, UnfilteredPorts and UnsecuredPorts are flood lists of a segment.
	EveryPort
	UnfilteredPorts
	UnsecuredPorts
	// EveryProfile is the flood list that asks each profile on a segment whether its ports may have the packet.
	EveryProfile
	firstHash
)

// KeyOf returns the key of the thing that words name.
func KeyOf(words ...string) Key {
	text := make([]byte, 0, 128)
	for _, w := range words {
		text = append(binary.AppendUvarint(text, uint64(len(w))), w...)
	}
	sum := sha256.Sum256(text)
	return max(Key(binary.BigEndian.Uint64(sum[:])), firstHash)
}

// IsHash reports whether k came from KeyOf.
func (k Key) IsHash() bool { return k >= firstHash }

// PortKey returns the key of the port with that id.
func PortKey(id string) Key { return KeyOf("port", id) }

// RouterKey returns the key of the router with that id.
func RouterKey(id string) Key { return KeyOf("router", id) }

// Sender returns the key of whoever sends frames with that port key on a segment. All uplinks have one port key, and
// this tells them apart.
func Sender(vlan VLAN, port Key) Key {
	if port == UplinkKey && vlan != 0 {
		return KeyOf("uplink", strconv.Itoa(int(vlan)))
	}
	return port
}

// SenderOf returns the Sender whose frames a flow matches.
func SenderOf(f flows.Flow) Key { return Sender(VLAN(f.Value(RegVLAN)), Key(f.Value(RegPort))) }

// In matches the key in a register.
func (k Key) In(register flows.Field) flows.Match { return flows.Eq(register, uint64(k)) }

// Load puts the key in a register.
func (k Key) Load(register flows.Field) flows.Action { return flows.Load(register, uint64(k)) }

// FloodTo sends a copy of the frame to each port of its segment that is on a list.
func FloodTo(list Key) flows.Action { return flows.Sequence(list.Load(RegList), Flood.Run()) }

// CopyToUplink sends a copy of the frame to the other hosts. The switch skips it if the frame came from there.
func CopyToUplink() flows.Action { return flows.Clone(Leaving.Run()) }

// FloodToAll sends a copy of the frame to every port of its segment, and to the other hosts.
func FloodToAll() flows.Action { return flows.Sequence(FloodTo(EveryPort), CopyToUplink()) }
