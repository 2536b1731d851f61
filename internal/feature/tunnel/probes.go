package tunnel

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// A probe is a control frame under probeKey, which the peer's br-tun sends back at the same size. No network has that
// key, so no guest can send or receive one, and a host without these flows drops it.
//
//	source address       ends with the number of the path, and the key of a network that the two hosts share
//	destination address  ends with the token of the Monitor that sent it
const probeKey = 0

// keyBits is the size of the network's key in the source address.
const keyBits = 32

// The tables of br-tun that only probes pass.
const (
	tunProbe pipeline.Table = 120
	tunHeard pipeline.Table = 121
)

// Path is the way to one peer in one encapsulation. A firewall may pass one type and not another, and each has its own overhead.
type Path struct {
	Peer netip.Addr
	Type transport.NetworkType
}

// Shared is the network with the largest MTU among those that use a Path.
type Shared struct {
	Key uint32
	MTU uint16
}

func probeTables() []pipeline.Declaration {
	return []pipeline.Declaration{{
		Table: tunProbe, Name: "Probe", Does: "Outputs the agent's probe to the port of its type of tunnel", Default: pipeline.Drop(),
	}, {
		Table: tunHeard, Name: "Heard", Does: "Sends the agent a probe that has come back, if its sender has the network that it names",
		Default: pipeline.Drop(),
	}}
}

// probeFlows sends any host's probes back, since the flows of a stopped agent do not know the peers that came later. They
// take answers only from a peer, which tunPeers can tell without a flow more.
func probeFlows(local netip.Addr) []flows.Flow {
	underKey, family := flows.Eq(flows.TunID, probeKey), match.FamilyOf(local)
	return []flows.Flow{
		tunIn.Flow(pipeline.High, routing.ControlOf(routing.OpEcho).And(underKey)...).Do(
			flows.Load(flows.UDPSrc, routing.OpEchoed), flows.Move(family.TunnelSrc, family.TunnelDst), flows.Output(flows.Back)),
		tunIn.Flow(pipeline.High, routing.ControlOf(routing.OpEchoed).And(underKey)...).Do(
			flows.MoveBits(flows.IPv6Src, 0, flows.TunID, 0, keyBits), tunPeers.Run(), tunHeard.Goto()),
		tunHeard.Flow(pipeline.Normal, pipeline.PeerKnown.On()).Do(flows.Output(flows.Controller)),
	}
}

func sendProbes(port flows.OFPort, kind transport.NetworkType) flows.Flow {
	return tunProbe.Flow(pipeline.Normal, segment{Type: kind}.kind().In(regTunnelType)).Do(flows.Output(port))
}

// share says that a peer has a network, so that it is probed.
func (f *Feature) share(v *wish.View, k remoteKey, peer netip.Addr) {
	if f.options.Probes {
		network, _ := wish.Lookup[transport.Network](v, f.Host, transport.NetworkScope, k.network)
		f.shared.Offer(v, Path{peer, k.Type}, Shared{k.ID, network.MTU})
	}
}

// TakePaths returns the paths that have come, changed or gone since it was last called.
func (f *Feature) TakePaths() (d events.Delta[Path, Shared], changed bool) {
	for path := range f.shared.TakeChanged() {
		var widest Shared
		for _, s := range f.shared.Peek(path).All() {
			if widest.Key == 0 || s.MTU > widest.MTU {
				widest = s
			}
		}
		switch {
		case widest.Key == 0:
			d.Delete = append(d.Delete, path)
		case d.Put == nil:
			d.Put = map[Path]Shared{path: widest}
		default:
			d.Put[path] = widest
		}
	}
	return d, len(d.Put)+len(d.Delete) > 0
}

// Echo is a probe that has come back.
type Echo struct {
	// Token is that of the Monitor which sent it.
	Token uint64
	// path is the number of its path, or zero for the probe of this host's own switch.
	path uint32
	// size is that of the IP packet.
	size int
}

func (e Echo) frame(key uint32) []byte {
	d := inet.Datagram{SrcMAC: transport.MAC{2, 0, 0, 0, 0, 1}, DstMAC: transport.MAC{2, 0, 0, 0, 0, 2}}
	d.Src, d.Dst = routing.ControlEnds(routing.OpEcho, uint64(e.path)<<keyBits|uint64(key), e.Token)
	d.Payload = make([]byte, e.size-d.Len())
	return d.Frame()
}

// ParseEcho reads a frame that br-tun has sent to the agent.
func ParseEcho(frame []byte) (Echo, bool) {
	p, err := inet.Parse(frame)
	return Echo{routing.ControlContents(p.Dst), uint32(routing.ControlContents(p.Src) >> keyBits), p.HeaderLen() + len(p.Payload)}, err == nil
}

// probe returns a probe of one size, to be given to br-tun.
func (m *Monitor) probe(p *watched, size int) routing.Injection {
	return routing.Injection{
		Frame:  Echo{m.token, p.number, size}.frame(p.Key),
		Action: flows.Sequence(segment{Type: p.Type}.kind().Load(regTunnelType), flows.Load(flows.TunID, probeKey), toPeer(p.Peer), tunProbe.Run()),
	}
}

// probeSelf comes back if this host's switch is working, and has the flows that hand answers to the agent.
func (m *Monitor) probeSelf() routing.Injection {
	return routing.Injection{Frame: Echo{m.token, 0, smallest}.frame(0), Action: flows.Sequence(pipeline.PeerKnown.Raise(), tunHeard.Run())}
}
