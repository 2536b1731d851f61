package outside

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Which host is a router's gateway is one learned flow on each of its gateway hosts, so it outlasts their agents. Three
// kinds of control frame deal with it, routing.OpProbe, OpAnswer and OpClaim, and flows alone answer and obey them:
//
//	source address       ends with the router's key
//	destination address  ends with the HostID of the owner, and the asker's tick

// heardLimit is for the answers about one router.
func heardLimit() flows.Meter { return flows.Meter{Packets: true, Rate: 200, Burst: 100} }

// ownerOffset is that of the owner's lowest bit in the destination address.
const ownerOffset, ownerBits = 32, 32

func tellAgent() flows.Action {
	return flows.Sequence(flows.Move(pipeline.RegRouter, pipeline.RegPort), Heard.Run())
}

func fillInAnswer() flows.Action {
	return flows.Sequence(flows.Load(flows.UDPSrc, routing.OpAnswer), flows.MoveBits(routing.RegOwner, 0, flows.IPv6Dst, ownerOffset, ownerBits))
}

func controlFlows(host transport.MAC) []flows.Flow {
	probe, fromOthers := routing.ControlOf(routing.OpProbe), pipeline.FromUplink.On()
	return slices.Concat(
		routing.Sort.Each(pipeline.Normal, []match.Packet{probe.And(match.ToMAC(host)), probe.And(match.ToMAC(inet.Broadcast()))}, fromOthers,
			fillInAnswer(), flows.Move(flows.EthSrc, flows.EthDst), flows.LoadBytes(flows.EthSrc, host[:]),
			flows.ComeFrom(flows.Controller), pipeline.Leaving.Run()),
		routing.Sort.Each(pipeline.Normal, []match.Packet{routing.ControlOf(routing.OpAnswer).And(match.ToMAC(host), routing.FromOurs())}, fromOthers, tellAgent()),
		routing.Sort.Each(pipeline.Low+1, []match.Packet{routing.Control()}, pipeline.Always()))
}

func (s side) aboutRouter() flows.Match {
	return match.Address(flows.IPv6Src, routing.ControlAddress(uint64(s.router)))
}

// hearingFlows hands a router the control frames of its gateway hosts. The external network has other tenants' ports too,
// whose frames must not use up the router's meter.
func hearingFlows(s side, hosts []transport.MAC) (all []flows.Flow) {
	for _, from := range append([]transport.MAC{routing.GatewayMAC(s.router)}, hosts...) {
		all = append(all, routing.Sort.Flow(pipeline.High, routing.Control().And(routing.Is(s.key()), s.aboutRouter(), match.FromMAC(from))...).
			Do(s.router.Load(pipeline.RegRouter), routing.AskOwner(), routing.Sort.Run()))
	}
	return all
}

// claimFlows must not change while the host is a gateway, because the switch forgets what a flow has learned when it is replaced.
func claimFlows(s side) []flows.Flow {
	const maxFlows = 4 // There is one, but the switch counts a flow that is being replaced.
	mac, about := routing.GatewayMAC(s.router), s.aboutRouter()
	return []flows.Flow{
		routing.Sort.Flow(pipeline.Normal, routing.ControlOf(routing.OpClaim).And(routing.Is(s.router), pipeline.FromUplink.On(), match.FromMAC(mac), about)...).
			Do(flows.MoveBits(flows.IPv6Dst, ownerOffset, routing.RegOwner, 0, ownerBits), flows.Learn(flows.Learning{
				Group: uint64(s.router), Table: uint8(routing.Owner), Priority: pipeline.Normal, Max: maxFlows,
				Match: []flows.Copy{{From: pipeline.RegRouter, To: pipeline.RegRouter}}, Load: []flows.Copy{{From: routing.RegOwner, To: routing.RegOwner}},
			})),
	}
}

func controlFrame(from, to transport.MAC, operation uint16, router pipeline.Key, owner routing.HostID, at tick) []byte {
	src, dst := routing.ControlEnds(operation, uint64(router), uint64(owner)<<ownerOffset|uint64(at))
	return inet.Datagram{SrcMAC: from, DstMAC: to, Src: src, Dst: dst}.Frame()
}

func onWire(vlan pipeline.VLAN, frame []byte) routing.Injection {
	return routing.Injection{Frame: frame, Action: flows.Sequence(vlan.Load(), pipeline.Leaving.Run())}
}

// probe asks another host, or all of them, on one segment.
func (e *Election) probe(s *seat, vlan pipeline.VLAN, to transport.MAC) routing.Injection {
	return onWire(vlan, controlFrame(e.host, to, routing.OpProbe, s.key, 0, e.now))
}

// probeSelf asks this host's own switch.
func (e *Election) probeSelf(s *seat) routing.Injection {
	return routing.Injection{
		Frame:  controlFrame(e.host, e.host, routing.OpProbe, s.key, 0, e.now),
		Action: flows.Sequence(s.key.Load(pipeline.RegRouter), routing.AskOwner(), fillInAnswer(), tellAgent()),
	}
}

func claimFrame(s *seat, owner routing.HostID) []byte {
	return controlFrame(routing.GatewayMAC(s.key), inet.Broadcast(), routing.OpClaim, s.key, owner, 0)
}

// teach tells this host's own switch who the owner is.
func teach(s *seat, owner routing.HostID) routing.Injection {
	return routing.Injection{
		Frame: claimFrame(s, owner), Teaches: true,
		Action: flows.Sequence(s.key.Load(pipeline.RegRouter), pipeline.FromUplink.Raise(), routing.Sort.Run()),
	}
}

// claim tells every network of the router that this host is the owner.
func (e *Election) claim(s *seat) (all []routing.Injection) {
	for _, vlan := range append([]pipeline.VLAN{s.Outside}, s.Inside...) {
		all = append(all, onWire(vlan, claimFrame(s, e.id)))
	}
	return all
}

// Answer is what a host's switch has said about a router.
type Answer struct {
	Router pipeline.Key
	// From is that host's MAC, and VLAN the segment that the answer came on.
	From  transport.MAC
	VLAN  pipeline.VLAN
	Owner routing.HostID
	at    tick
}

// ParseAnswer reads a frame from the table Heard.
func ParseAnswer(state routing.State, frame []byte) (Answer, bool) {
	p, err := inet.Parse(frame)
	contents := routing.ControlContents(p.Dst)
	return Answer{state.Router, p.SrcMAC, state.VLAN, routing.HostID(contents >> ownerOffset), tick(contents)}, err == nil
}
