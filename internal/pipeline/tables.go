// Package pipeline turns values into flows. It does no I/O, and each file is one stage or feature.
//
// Every table drops what no flow admits, so a flow that is missing closes something and never opens it. All tables
// are numbered from 100, above those of Neutron's agent, and are entered from table 0 above its priorities: after a
// rollback this pipeline works on, whole, until that agent removes the entry flows.
package pipeline

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// VLAN is a segment's number on this host: its tag on the patch ports, and its conntrack zone.
type VLAN uint16

// Key stands for a port, a profile or an address set in a register. It is a hash, so it needs no allocation and is
// the same in every run.
type Key uint64

// Keys that no hash takes.
const (
	// uplinkKey is the port key of frames from a patch port.
	uplinkKey Key = iota + 1
	// The flood lists other than those of profiles.
	everyPort
	unfilteredPorts
	unsecuredPorts
	everyProfile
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

// Table is the number of a flow table.
type Table uint8

// Entry is the first table of every bridge.
const Entry Table = 0

// The tables of br-int. Frames are untagged from Classify to the output, and their segment is in regVLAN.
const (
	// Classify knows each plugged port and each segment's uplink. It leads to Source or FromUplink.
	Classify Table = 100
	// Source sorts a port's frames by whether it owns their source addresses. A foreign MAC ends here.
	Source Table = 101
	// Unowned passes the little that may be sent from an owned MAC without an owned IP address.
	Unowned Table = 102
	// Owned holds what is always allowed or dropped from an owned address, and starts the egress firewall.
	Owned Table = 103
	// Claims checks the address that an ARP or a neighbour advertisement announces.
	Claims Table = 104
	// DHCP takes the requests that the agent answers, and passes the others.
	DHCP Table = 105

	// EgressState judges by conntrack, and sends packets in a connection's first direction to EgressProfile.
	EgressState Table = 110
	// EgressProfile runs EgressRules once, and EgressMembers for each address set that the port's groups name.
	EgressProfile Table = 111
	// EgressMembers runs EgressRules if the remote address is in the set.
	EgressMembers Table = 112
	// EgressRules sets flagAllowed if a rule of one of the profile's groups matches.
	EgressRules Table = 113
	// EgressVerdict passes what was allowed, and marks the connections of what was not.
	EgressVerdict Table = 114
	// EgressResume passes a reply of an ended connection if the rules allow the connection again.
	EgressResume Table = 115

	// FromUplink sends frames from other hosts' distributed routers to FromRouter, and the rest to Learn.
	FromUplink Table = 116
	// FromRouter gives those frames the router's own MAC again.
	FromRouter Table = 117

	// EgressBandwidth begins the way of accepted frames. It and the next three apply the sender's QoS policy.
	EgressBandwidth Table = 120
	EgressPackets   Table = 121
	EgressDSCP      Table = 122
	EgressQueue     Table = 123
	// Learn records where a MAC was seen, on segments where MACs can appear that no record names.
	Learn Table = 124

	// Forward delivers to the port that has the destination MAC. Otherwise it tries Learned, PairMACs and Unknown.
	Forward Table = 130
	// Learned loads the key of the port where the destination was last seen.
	Learned Table = 131
	// ToLearned delivers to the port of that key.
	ToLearned Table = 132
	// PairMACs delivers to every port that may use the destination MAC, and to the uplink.
	PairMACs Table = 133
	// Unknown floods to the ports without port security and to the uplink.
	Unknown Table = 134
	// Multicast chooses the flood lists of a broadcast or multicast frame.
	Multicast Table = 135
	// Snooped hands IPv4 multicast to the switch's IGMP snooping.
	Snooped Table = 136
	// Flood runs FloodBucket for each bucket of a list.
	Flood Table = 137
	// FloodBucket outputs to a few ports, so that a plug rewrites a short flow however many ports there are.
	FloodBucket Table = 138

	// Ingress holds what a port always receives, and starts the ingress firewall. The next six mirror egress.
	Ingress        Table = 140
	IngressState   Table = 141
	IngressProfile Table = 142
	IngressMembers Table = 143
	IngressRules   Table = 144
	IngressVerdict Table = 145
	IngressResume  Table = 146

	// IngressBandwidth and IngressPackets apply the receiver's QoS policy.
	IngressBandwidth Table = 150
	IngressPackets   Table = 151
	// Commit records a connection once every filter on this host has allowed it.
	Commit Table = 152
	// Output sends the frame to the receiver, tagged if that is a subport.
	Output Table = 153

	// ToRouterUplink keeps a distributed router's own traffic on this host, and rewrites what it has routed.
	ToRouterUplink Table = 160
	// ToUplink tags the frame and sends it to its segment's patch port.
	ToUplink Table = 161

	// Registry sees no packet. Its flows record which local VLAN and queue numbers are whose.
	Registry Table = 200
)

// The tables of br-tun.
const (
	// tunResponder answers ARP requests for known remote addresses, and passes the rest to tunOut.
	tunResponder Table = 100
	// tunOut turns the local VLAN into a tunnel key, consults tunRemote, and goes to tunSend.
	tunOut Table = 101
	// tunRemote sets the peer of a MAC that is known or was learned.
	tunRemote Table = 102
	// tunSend outputs to that peer, or runs tunFlood for each bucket of the segment's peers.
	tunSend  Table = 103
	tunFlood Table = 104
	// tunPeers admits frames from known hosts to tunIn.
	tunPeers Table = 110
	// tunIn turns the tunnel key into the local VLAN, runs tunLearn, and outputs to br-int.
	tunIn    Table = 111
	tunLearn Table = 112
)

// physOut, on a physical bridge, turns the local VLAN into the provider's.
const physOut Table = 100

// Registers. Crossing a patch port clears them.
const (
	regVLAN  = flows.Reg0
	regFlags = flows.Reg1
	// regOut is the ofport that the frame leaves by.
	regOut = flows.Reg2
	// regBucket is the part of a flood list being sent.
	regBucket = flows.Reg3
	// regPort and regProfile describe the sender up to Forward, and the receiver after it.
	regPort    = flows.XReg2
	regProfile = flows.XReg3
	// regList is the flood list being sent. A profile's key names the list of its ports.
	regList = regProfile
	// regSet is the address set being consulted.
	regSet = flows.XReg4
)

// flag is a bit of regFlags.
type flag int

// The first four flags describe the port in regPort.
const (
	flagSecured flag = iota
	flagFiltered
	flagStateless
	// flagSubport keeps a frame that was in conntrack when its subport closed from reaching the parent untagged.
	flagSubport
	// flagSnoop says that the switch's learning bridge would put the frame on the right VLAN.
	flagSnoop
	flagFromUplink
	// flagTracked says that ct_state is from this segment's zone.
	flagTracked
	flagAllowed
	// flagFlooding says that a profile is being asked whether its ports may have a multicast packet.
	flagFlooding
	// flagAsking says that a profile is being asked about a connection, and not about the packet in hand.
	flagAsking
	// flagPeerKnown, on br-tun, says that the tunnel destination is set.
	flagPeerKnown

	portFlags = 4
)

// Priorities.
const (
	prioDefault = 0
	prioLow     = 10
	prioNormal  = 50
	prioHigh    = 70
	prioHighest = 90
	prioEntry   = 1000
)

func (t Table) flow(priority uint16, m ...flows.Match) flows.Flow {
	return flows.New(uint8(t), priority, m...)
}
func (t Table) otherwise(a ...flows.Action) flows.Flow { return t.flow(prioDefault).Do(a...) }
func (t Table) next() flows.Action                     { return flows.Goto(uint8(t)) }
func (t Table) run() flows.Action                      { return flows.Resubmit(uint8(t)) }

func (f flag) bit() uint64         { return 1 << f }
func (f flag) on() flows.Match     { return flows.Masked(regFlags, f.bit(), f.bit()) }
func (f flag) off() flows.Match    { return flows.Masked(regFlags, 0, f.bit()) }
func (f flag) raise() flows.Action { return flows.LoadBits(regFlags, int(f), 1, 1) }
func (f flag) lower() flows.Action { return flows.LoadBits(regFlags, int(f), 1, 0) }

func (f flag) when(set bool) uint64 {
	if set {
		return f.bit()
	}
	return 0
}

func (v VLAN) is() flows.Match    { return flows.Eq(regVLAN, uint64(v)) }
func (v VLAN) load() flows.Action { return flows.Load(regVLAN, uint64(v)) }

func (k Key) in(register flows.Field) flows.Match    { return flows.Eq(register, uint64(k)) }
func (k Key) load(register flows.Field) flows.Action { return flows.Load(register, uint64(k)) }
