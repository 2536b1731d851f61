package pipeline

import "github.com/ovsagentd/ovsagentd/pkg/flows"

// DHCPMeter bounds the requests of one port that reach the agent.
func DHCPMeter() flows.Meter { return flows.Meter{Packets: true, Rate: 10, Burst: 20} }

// AnswerDHCP sends a port's DHCPv4 requests, its DHCPv6 requests or both to the agent and not to the network.
func AnswerDHCP(port Key, meter uint32, v4, v6 bool) []flows.Flow {
	var only flows.Match
	if !v6 {
		only = ipv4().is()
	} else if !v4 {
		only = ipv6().is()
	}
	return []flows.Flow{DHCP.flow(prioNormal, port.in(regPort), only).Do(flows.Limit(meter), flows.Output(flows.Controller))}
}

// Sender returns the key of the port whose request this is.
func Sender(p flows.PacketIn) Key { return Key(p.Value(regPort)) }

// ToPort returns the action that sends the agent's own frame to a port.
func ToPort(at Plug) flows.Action { return outputTagged(at.OFPort, at.Tag) }
