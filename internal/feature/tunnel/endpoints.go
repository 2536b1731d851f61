package tunnel

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// wireEndpoint installs the way to a remote MAC, and the answers to ARP that can be given on its behalf.
func (f *Feature) wireEndpoint(v *wish.View, vlan pipeline.VLAN, e transport.Endpoint) {
	if !f.Reaches(e.Peer) || e.MAC.IsMulticast() {
		return
	}
	if !f.Reaches(e.Target) || e.Target == e.Peer {
		e.Target = netip.Addr{}
	}
	f.bridge.Install(v, sendTo(vlan, e)...)
	if !f.options.ARPResponder {
		return
	}
	f.bridge.Install(v, leaveUnanswered(vlan, e.Borrowable)...)
	if !e.Movable {
		f.bridge.Install(v, answerFor(vlan, e)...)
	}
}

// serve keeps the responder from answering for the addresses that a local port may hold.
func (f *Feature) serve(v *wish.View, p wish.Port) wish.Service {
	if f.options.ARPResponder && p.Segment.Type.IsTunnel() {
		f.bridge.Install(v, leaveUnanswered(p.Segment.VLAN, transport.BorrowableBy(p.Record))...)
	}
	return wish.Service{Condition: wish.Up()}
}

// sendTo sends a remote MAC's frames straight to its host, and while it migrates to both of its hosts.
func sendTo(vlan pipeline.VLAN, e transport.Endpoint) []flows.Flow {
	to, send := match.Packet{vlan.Is(), match.ToMAC(e.MAC)}, toPeer(e.Peer)
	if e.Target.IsValid() {
		send = flows.Sequence(toPeer(e.Target), flows.OutputTo(pipeline.RegOut), send)
	}
	if !e.Movable {
		return []flows.Flow{tunRemote.Flow(pipeline.Normal, to...).Do(send, pipeline.PeerKnown.Raise())}
	}
	// The record counts like a learned flow: more than what was learned before it came, and less than what is after.
	recorded := tunRemote.Flow(pipeline.Low+1, to...).Do(send, flows.LoadBytes(match.FamilyOf(e.Peer).TunnelSrc, e.Peer.AsSlice()))
	return append(pipeline.Follower{
		VLAN: vlan, MAC: e.MAC, Home: pipeline.KeyOf(e.Peer.String()), In: tunLearn, Into: tunRemote, Load: pipeline.LearnedPeer(e.Peer),
	}.Flows(), recorded)
}

func broadcastARP(vlan pipeline.VLAN) match.Packet {
	return match.Packet{match.Tagged(uint16(vlan)), match.GroupMAC(flows.EthDst), match.Ethertype(match.EthARP)}
}

// leaveUnanswered floods the ARP requests for some addresses, so that whoever has one now can answer. That goes for a
// secondCopy too.
func leaveUnanswered(vlan pipeline.VLAN, prefixes []netip.Prefix) []flows.Flow {
	var all []flows.Flow
	for _, prefix := range prefixes {
		if prefix.IsValid() && prefix.Addr().Is4() {
			all = append(all, tunResponder.Flow(pipeline.High, broadcastARP(vlan).And(flows.InPrefix(flows.ARPTPA, prefix))...).
				Do(flows.Load(flows.VLANPCP, 0), tunOut.Goto()))
		}
	}
	return all
}

// answerFor answers broadcast ARP requests for a remote MAC's IPv4 addresses.
func answerFor(vlan pipeline.VLAN, e transport.Endpoint) []flows.Flow {
	var all []flows.Flow
	for _, ip := range e.IPs {
		if !ip.Is4() {
			continue
		}
		asked := broadcastARP(vlan).And(match.Address(flows.ARPTPA, ip))
		all = append(all,
			// An announcement is no question: it says that the address has moved here, and the others must hear it.
			tunResponder.Flow(pipeline.High, asked.And(match.Address(flows.ARPSPA, ip))...).Do(tunOut.Goto()),
			tunResponder.Flow(pipeline.Normal, asked.And(flows.Eq(flows.ARPOp, match.ARPRequest))...).Do(
				flows.Load(flows.ARPOp, match.ARPReply),
				flows.Move(flows.ARPSHA, flows.ARPTHA), flows.Move(flows.ARPSPA, flows.ARPTPA), flows.Move(flows.EthSrc, flows.EthDst),
				flows.LoadBytes(flows.ARPSHA, e.MAC[:]), flows.LoadBytes(flows.ARPSPA, ip.AsSlice()), flows.LoadBytes(flows.EthSrc, e.MAC[:]),
				flows.Output(flows.Back)))
	}
	return all
}
