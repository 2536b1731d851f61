package firewall

import (
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Conntrack is trusted with neither packets nor identities.
//
// The userspace datapath keeps fragments, and adds them to whichever packets next meet a ct action. So a commit works
// on a copy that goes nowhere, and what a lookup gives back must have its port's zone and MAC.
//
// Conntrack knows a connection by its addresses, and those pass from port to port. So each half of its label stands
// for one of its ends, if that is filtered here. To any other port a reply is a packet like any other, which the
// rules judge. A connection without a label was recorded by an earlier agent, and gets one with its next packet.

// Bits of ct_state, and the mark that Neutron's agent also gives a connection whose rule has gone.
const (
	ctEstablished = 0x02
	ctRelated     = 0x04
	ctReply       = 0x08
	ctInvalid     = 0x10
	ctTracked     = 0x20

	markDenied = 1
)

// The halves of a label.
const senderHalf, receiverHalf, halfBits = 0, 64, 64

// The priorities in a state table of the flows that check a frame, and of the one that drops the rest.
const checking, unchecked = pipeline.Highest + 9, pipeline.Highest + 8

func connection(state uint64) flows.Match {
	return flows.Masked(flows.CTState, state|ctTracked, state|ctTracked)
}

// connectionNot matches tracked packets that have none of the bits of state.
func connectionNot(state uint64) flows.Match {
	return flows.Masked(flows.CTState, ctTracked, state|ctTracked)
}

func unlabelled() flows.Match { return flows.EqBytes(flows.CTLabel, make([]byte, 2*halfBits/8)) }

// commit records the packet's connection with a mark, and with what label writes.
func commit(mark uint64, label ...flows.Action) flows.Action {
	return flows.Clone(flows.CommitWith(pipeline.RegVLAN, flows.Load(flows.CTMark, mark), flows.Sequence(label...)))
}

// EndOf returns what stands for a port in a label. An id can be reused too, so a port with another MAC is another end.
func EndOf(port pipeline.Key, mac transport.MAC) pipeline.Key {
	return pipeline.KeyOf("end", strconv.FormatUint(uint64(port), 16), string(mac[:]))
}

// IsDenied reports whether a connection's mark says that its rule has gone.
func IsDenied(mark uint32) bool { return mark == markDenied }

// checkFlows returns the flows that know a port's frames, and its connections, when they come back from conntrack.
func checkFlows(p pipeline.Port) []flows.Flow {
	end := EndOf(p.Key, p.MAC)
	all := []flows.Flow{ends.Flow(pipeline.Normal, p.Is(), end.In(pipeline.RegSet)).Do(pipeline.Stranger.Lower())}
	compare := flows.Sequence(pipeline.Stranger.Raise(),
		flows.MoveBits(flows.CTLabel, senderHalf, pipeline.RegSet, 0, halfBits), ends.Run(),
		flows.MoveBits(flows.CTLabel, receiverHalf, pipeline.RegSet, 0, halfBits), ends.Run())
	out, in, zone := sideOf(transport.Egress), sideOf(transport.Ingress), flows.Eq(flows.CTZone, uint64(p.VLAN))
	for _, mac := range p.MACs() {
		all = append(all,
			out.state.Flow(checking, p.Is(), zone, match.FromMAC(mac), out.checked.Off()).
				Do(out.checked.Raise(), end.Load(pipeline.RegSender), compare, out.state.Run()),
			in.state.Flow(checking, p.Is(), zone, match.ToMAC(mac), in.checked.Off()).
				Do(in.checked.Raise(), end.Load(pipeline.RegReceiver), compare, in.state.Run()))
	}
	return all
}

// connectionFlows returns the fixed flows that go with checkFlows, and those that record connections.
func connectionFlows() []flows.Flow {
	all := []flows.Flow{ends.Flow(pipeline.High, unlabelled()).Do(pipeline.Stranger.Lower())}
	for _, s := range []side{sideOf(transport.Egress), sideOf(transport.Ingress)} {
		all = append(all,
			// A fragment that the datapath has given up on is untracked, and its zone is whatever was in that memory.
			s.state.Flow(checking+1, flows.Masked(flows.CTState, 0, ctTracked)),
			s.state.Flow(unchecked, s.checked.Off()),
			s.state.Flow(pipeline.Highest-1, pipeline.Stranger.On()).Do(pipeline.Relabel.Raise(), s.profile.Goto()))
	}
	// Committing only here, past both filters of a local pair, keeps a port from answering what it was denied.
	// Clearing the mark lets a connection resume when its rule is back.
	sender := flows.MoveBits(pipeline.RegSender, 0, flows.CTLabel, senderHalf, halfBits)
	receiver := flows.MoveBits(pipeline.RegReceiver, 0, flows.CTLabel, receiverHalf, halfBits)
	tracked, inOrder := pipeline.Tracked.Bit(), connectionNot(ctInvalid|ctRelated)
	for i, due := range []struct {
		flags uint64
		match.Packet
	}{
		{tracked, match.Packet{inOrder, unlabelled()}},
		{tracked, match.Packet{inOrder, flows.Eq(flows.CTMark, markDenied)}},
		{tracked | pipeline.Relabel.Bit(), match.Packet{connectionNot(ctInvalid | ctRelated | ctReply)}},
	} {
		both := due.flags | pipeline.IngressChecked.Bit()
		for _, f := range match.Families() {
			all = append(all,
				pipeline.Commit.Flow(pipeline.Normal-uint16(i), due.And(f.Is(), flows.Masked(pipeline.RegFlags, both, both))...).
					Do(commit(0, sender, receiver)),
				pipeline.Commit.Flow(pipeline.Normal-uint16(i), due.And(f.Is(), flows.Masked(pipeline.RegFlags, due.flags, both))...).
					Do(commit(0, sender)))
		}
	}
	return all
}
