package pipeline

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// AnswerARP tells the local senders that fit a condition that an address of the agent's is at mac.
func AnswerARP(addr netip.Addr, mac transport.MAC, senders ...flows.Match) flows.Flow {
	asked := match.ARP(match.ARPRequest).And(FromUplink.Off(), match.Address(flows.ARPTPA, addr))
	return Forward.Flow(Highest+5, asked.And(senders...)...).Do(
		TurnARP(), flows.LoadBytes(flows.ARPSHA, mac[:]), flows.LoadBytes(flows.EthSrc, mac[:]),
		flows.ComeFrom(flows.Controller), flows.Load(RegPort, 0), Forward.Run())
}

// TurnARP makes a request into its reply, but for the MAC that is asked for.
func TurnARP() flows.Action {
	return flows.Sequence(flows.Load(flows.ARPOp, match.ARPReply), flows.Swap(flows.ARPSPA, flows.ARPTPA),
		flows.Move(flows.ARPSHA, flows.ARPTHA), flows.Move(flows.EthSrc, flows.EthDst))
}
