package firewall

import (
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// likeIPTables returns the flows by which the verdicts become those of Neutron's iptables driver.
func likeIPTables() []flows.Flow {
	out, in := sideOf(transport.Egress), sideOf(transport.Ingress)
	all := []flows.Flow{
		// iptables never sees what is not IP.
		in.start.Flow(pipeline.Low - 1).Do(in.accepted.Goto()),
		out.verdict.Flow(pipeline.High-1, match.IPv6().Protocol(ipproto.ICMPv6)...).Do(out.accepted.Goto()),
	}
	// A rule admits even a packet that conntrack calls invalid, such as one whose other direction takes another path.
	invalid := match.Packet{connection(ctInvalid), match.Unfragmented()}
	for _, s := range []side{out, in} {
		for _, f := range match.Families() {
			all = append(all, s.state.Flow(pipeline.Highest+1, invalid.And(f.Is())...).Do(s.profile.Goto()))
		}
	}
	return all
}

// Connection is a TCP or UDP connection that began before the switch filtered its port. The client began it.
type Connection struct {
	Protocol       uint8
	Client, Server netip.AddrPort
}

// MaxInherited bounds the connections that one port inherits, since each costs a flow.
const MaxInherited = 4096

// inherit keeps a port's earlier connections going. The switch learns of one from the client's next packet. If the
// server speaks first, its packet looks like the start of a connection the other way, so a flow must say that it is a
// reply. The rules still judge it, as they would the client's, and it is not recorded.
func (f *Feature) inherit(v *wish.View, p wish.Port, at wish.Attachment, open bool) {
	if !open || !p.Wire.Filtered || p.Wire.Stateless || !f.options.Inherits(at.Name) {
		return
	}
	out, in := sideOf(transport.Egress), sideOf(transport.Ingress)
	owns := func(end netip.AddrPort) bool {
		return slices.ContainsFunc(p.Wire.Sources, func(s transport.AddressPair) bool { return s.Prefix.Contains(end.Addr()) })
	}
	var asClient, asServer []flows.Flow
	for _, c := range f.Inherited.At(v, at.Name) {
		if owns(c.Client) {
			asClient = append(asClient, in.firstReply(out, p.Wire, c))
		}
		if owns(c.Server) {
			asServer = append(asServer, out.firstReply(in, p.Wire, c))
		}
	}
	// Most ports may send anything, so a server's replies need their flows least.
	all := slices.Concat(asClient, asServer)
	f.Integration.Install(v, all[:min(len(all), MaxInherited)]...)
}

// firstReply returns the flow for the replies of c that pass in direction s while conntrack does not know it.
func (s side) firstReply(opposite side, p pipeline.Port, c Connection) flows.Flow {
	f, from, to := match.FamilyOf(c.Client.Addr()), flows.TCPSrc, flows.TCPDst
	if c.Protocol == ipproto.UDP {
		from, to = flows.UDPSrc, flows.UDPDst
	}
	reply := f.Protocol(c.Protocol).And(
		p.Is(), flows.Masked(flows.CTState, ctTracked, ctTracked|ctEstablished|ctRelated|ctReply), match.Unfragmented(),
		match.Address(f.Src, c.Server.Addr()), flows.Eq(from, uint64(c.Server.Port())),
		match.Address(f.Dst, c.Client.Addr()), flows.Eq(to, uint64(c.Client.Port())))
	return s.state.Flow(pipeline.Highest+2, reply...).
		Do(pipeline.Tracked.Lower(), askTurnedRound(opposite, f, flows.Swap(from, to)), s.resume.Goto())
}
