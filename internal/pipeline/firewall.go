package pipeline

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Bits of ct_state, and the mark that Neutron's agent also gives a connection whose rule has gone.
const (
	ctNew         = 0x01
	ctEstablished = 0x02
	ctRelated     = 0x04
	ctReply       = 0x08
	ctInvalid     = 0x10
	ctTracked     = 0x20

	markDenied = 1
)

// Bits of ip_frag.
const (
	fragment      = 0x1
	laterFragment = 0x2
)

// side is one direction of the firewall.
type side struct {
	start, state, profile, members, rules, verdict, resume, accepted Table
	// remoteMAC is the field with the other end's MAC.
	remoteMAC flows.Field
}

func sideOf(d transport.Direction) side {
	if d == transport.Egress {
		return side{Owned, EgressState, EgressProfile, EgressMembers, EgressRules, EgressVerdict, EgressResume, EgressBandwidth, flows.EthDst}
	}
	return side{Ingress, IngressState, IngressProfile, IngressMembers, IngressRules, IngressVerdict, IngressResume, IngressBandwidth, flows.EthSrc}
}

// remote returns the field with the other end's IP address.
func (s side) remote(f family) flows.Field {
	if s.remoteMAC == flows.EthDst {
		return f.dst
	}
	return f.src
}

func connection(state uint64) flows.Match {
	return flows.Masked(flows.CTState, state|ctTracked, state|ctTracked)
}

// alwaysReceived lists what reaches a filtered port without a rule.
func alwaysReceived(o Options) []packet {
	return append(o.permitted(), packet{ethertype(ethARP)},
		icmp6(mldQuery), icmp6(routerAdvert), icmp6(neighbourSolicit), icmp6(neighbourAdvert),
		ipv4().udp(dhcpServer, dhcpClient), ipv6().udp(dhcp6Server, dhcp6Client))
}

func firewall(o Options) []flows.Flow {
	always, denied := flows.Match{}, flows.Eq(flows.CTMark, markDenied)
	servers := []packet{ipv4().udp(dhcpServer, dhcpClient), ipv6().udp(dhcp6Server, dhcp6Client), icmp6(routerAdvert)}
	discovery := []packet{icmp6(mldQuery), icmp6(routerSolicit), icmp6(neighbourSolicit)}
	all := slices.Concat(
		Owned.each(prioNormal, servers, always),
		Owned.each(prioNormal, discovery, always, EgressBandwidth.next()),
		Ingress.each(prioNormal, alwaysReceived(o), always, IngressBandwidth.next()),
		[]flows.Flow{
			Ingress.flow(prioHigh, flagFiltered.off()).Do(IngressBandwidth.next()),
			Ingress.otherwise(),
			IngressVerdict.flow(prioHighest, flows.Masked(regFlags, floodAllowed, floodAllowed)).Do(Flood.run()),
			Commit.otherwise(),
		},
		sideOf(transport.Egress).fixed(), sideOf(transport.Ingress).fixed(),
		sideOf(transport.Egress).resuming(sideOf(transport.Ingress)), sideOf(transport.Ingress).resuming(sideOf(transport.Egress)),
	)
	for _, f := range families() {
		// Committing only here, past both filters of a local pair, keeps a port from answering what it was denied.
		// Clearing the mark lets a connection resume when its rule is back.
		all = append(all,
			Ingress.flow(prioLow+1, f.is(), flagTracked.on()).Do(IngressState.next()),
			Commit.flow(prioNormal, f.is(), flagTracked.on(), connection(ctNew)).Do(flows.Commit(regVLAN, 0)),
			Commit.flow(prioLow, f.is(), flagTracked.on(), denied).Do(flows.Commit(regVLAN, 0)))
	}
	return all
}

const floodAllowed = 1<<flagFlooding | 1<<flagAllowed

// resuming lets the responder revive an ended connection whose rule is back: in a download, only it has anything to
// send again. The reply is turned round, shown to the rules of the connection's own direction, and turned back.
// Other replies skip this, because it costs a datapath flow for each connection.
func (s side) resuming(opposite side) []flows.Flow {
	all := []flows.Flow{
		s.verdict.flow(prioHighest+1, flagAsking.on()),
		s.resume.flow(prioNormal, flagAllowed.on()).Do(s.accepted.next()),
		s.resume.otherwise(),
	}
	ended := packet{
		flows.Masked(flows.CTState, ctTracked|ctReply, ctTracked|ctReply|ctRelated), flows.Eq(flows.CTMark, markDenied),
		flows.Masked(flows.IPFrag, 0, fragment),
	}
	for _, f := range families() {
		for protocol, ports := range map[uint64]flows.Action{
			protoTCP: flows.Swap(flows.TCPSrc, flows.TCPDst), protoUDP: flows.Swap(flows.UDPSrc, flows.UDPDst),
		} {
			turn := flows.Sequence(flows.Swap(flows.EthSrc, flows.EthDst), flows.Swap(f.src, f.dst), ports)
			all = append(all, s.state.flow(prioHigh+1, ended.and(f.is(), flows.Eq(flows.IPProto, protocol))...).Do(
				flagAllowed.lower(), turn, flagAsking.raise(), opposite.profile.run(), flagAsking.lower(), turn, s.resume.next()))
		}
	}
	return all
}

func (s side) fixed() []flows.Flow {
	answers := []packet{{connection(ctReply)}, {connection(ctRelated)}}
	all := slices.Concat(
		s.state.each(prioHigh, answers, flows.Eq(flows.CTMark, markDenied)),
		s.state.each(prioNormal, answers, flows.Match{}, s.accepted.next()),
		[]flows.Flow{
			s.state.flow(prioHighest, connection(ctInvalid)),
			s.state.otherwise(s.profile.next()),
			s.profile.otherwise(),
			s.members.flow(prioHighest, flagAllowed.on()),
			s.members.otherwise(),
			s.rules.otherwise(),
			s.verdict.flow(prioHigh, flagAllowed.on()).Do(s.accepted.next()),
			s.verdict.otherwise(),
		})
	// Conntrack calls every MLD report invalid, so these are left to the rules alone.
	reports := []packet{icmp6(mldReport), icmp6(mldDone), icmp6(mld2Report)}
	all = append(all, s.start.each(prioLow+3, reports, flows.Match{}, s.profile.next())...)
	// Only the initiator's packets end a connection: a stateless port also judges replies. A fragment never does,
	// because the userspace datapath would hold it, and send it on with the next part of its datagram to be committed.
	ending := packet{
		flagTracked.on(), flows.Masked(flows.CTState, ctTracked|ctEstablished, ctTracked|ctEstablished|ctRelated|ctReply),
		flows.Masked(flows.IPFrag, 0, fragment),
	}
	for _, f := range families() {
		all = append(all,
			s.start.flow(prioLow+2, f.is(), flagStateless.on()).Do(s.profile.next()),
			s.start.flow(prioLow, f.is()).Do(flagTracked.raise(), flows.Track(regVLAN, uint8(s.state))),
			s.verdict.flow(prioNormal, ending.and(f.is())...).Do(flows.Commit(regVLAN, markDenied)))
	}
	return all
}
