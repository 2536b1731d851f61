// Package tunnel carries VXLAN, GRE and Geneve networks between hosts, on br-tun.
//
//	network --> endpoints of network --> each endpoint, each peer
package tunnel

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options configures br-tun, which exists only if there are Types. The fields are those of reconcile.Tunnels.
type Options struct {
	Bridge, PatchToTunnel, PatchToIntegration string

	Types                 []transport.NetworkType
	LocalIP               netip.Addr
	VXLANPort             uint16
	MayFragment, Checksum bool
	DSCP                  *uint8
	InheritDSCP           bool

	ARPResponder           bool
	EndpointsFollowReports bool

	// Probes adds the flows that send and answer probes, and keeps the list of paths to probe.
	Probes bool
}

// Unserved returns why a host with these options cannot carry a tunnel segment, or nothing if it can.
func (o Options) Unserved(s transport.Segment) string {
	const maxVNI = 1<<24 - 1
	switch {
	case !slices.Contains(o.Types, s.Type):
		return fmt.Sprintf("tunnel type %s is not in agent.tunnel_types", s.Type)
	case s.Type != transport.GRE && s.ID > maxVNI:
		return fmt.Sprintf("%s id %d is above %d", s.Type, s.ID, maxVNI)
	case o.Probes && s.ID == probeKey:
		return fmt.Sprintf("%s id %d is kept for probes", s.Type, s.ID)
	}
	return ""
}

// Feature is the registered feature.
type Feature struct {
	*wish.Host
	options Options
	// bridge is nil on a host without tunnels.
	bridge  *wish.Bridge
	remotes *graph.Derived[remoteKey, struct{}]
	// shared has an offer for each network of each peer.
	shared *graph.Offers[Path, Shared]
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) *Feature {
	f := &Feature{Host: h, options: o}
	if len(o.Types) == 0 {
		return f
	}
	f.remotes = graph.NewDerived(h.Graph, "endpoints of network", f.reconcileRemote)
	f.bridge = h.AddSide(o.Bridge, pipeline.TunnelRole, wish.Side{Near: o.PatchToTunnel, Far: o.PatchToIntegration, FirstTable: tunResponder})
	f.bridge.Layout.Declare(tables()...)
	f.bridge.Fixed = append(f.bridge.Fixed, fixedFlows()...)
	if o.Probes {
		f.shared = graph.NewOffers[Path, Shared](h.Graph).Tracked()
		f.bridge.Layout.Declare(probeTables()...)
		f.bridge.Layout.Lead(map[pipeline.Table][]pipeline.Table{tunIn: {tunPeers, tunHeard}})
		f.bridge.Fixed = append(f.bridge.Fixed, probeFlows(o.LocalIP)...)
	}

	h.Hooks.SwitchKnown = append(h.Hooks.SwitchKnown, func() {
		for _, kind := range o.Types {
			h.Graph.Start("tunnel port", string(kind), func(v *wish.View) { f.reconcilePort(v, kind) })
		}
	})
	h.Hooks.Device = append(h.Hooks.Device, f.removeStrayPort)
	h.Hooks.HostRecord = append(h.Hooks.HostRecord, func(v *wish.View, record transport.Record) {
		if peer, ok := record.(transport.Peer); ok && f.Reaches(peer.Addr) {
			f.bridge.Install(v, admitEverywhere(peer.Addr))
		}
	})
	h.Hooks.Segment = append(h.Hooks.Segment, f.join)
	h.Hooks.Serve = append(h.Hooks.Serve, f.serve)
	h.Hooks.Wired = append(h.Hooks.Wired, f.awaitEndpoints)
	return f
}

// Reaches reports whether addr is another host on this host's underlay.
func (f *Feature) Reaches(addr netip.Addr) bool {
	local := f.options.LocalIP
	return f.bridge != nil && addr.IsValid() && addr.Is4() == local.Is4() && addr != local
}

// join carries a segment between its local VLAN and its tunnel key.
func (f *Feature) join(v *wish.View, s wish.Segment) wish.Condition {
	if !s.Type.IsTunnel() {
		return wish.Up()
	}
	f.remotes.Get(v, remoteKey{s.Network, segment{VLAN: s.VLAN, Type: s.Type, ID: s.ID}})
	if !s.Inherited || s.Withheld != "" || f.Scopes.Read(v, wish.EndpointsScope(s.Network)).Known {
		f.bridge.Define(v, wish.SegmentSubject(s.VLAN))
		f.bridge.Define(v, wish.TunnelSubject(segment{Type: s.Type}.kind(), s.ID))
	}
	carried := f.bridge.Carry(v, s, uint16(s.VLAN))
	if near := f.Integration.OFPort(v, f.bridge.Near); near != 0 && carried.IsUp() {
		f.Integration.Install(v, offerSecondCopy(s.VLAN, near))
	}
	name := portName(s.Type)
	port, patch := f.bridge.OFPort(v, name), f.bridge.OFPort(v, f.bridge.Far)
	switch cause := f.Devices.At(v, name).Error; {
	case port == 0 && cause != "":
		return wish.Failed("the switch cannot make tunnel port %s: %s", name, cause)
	case port == 0:
		return wish.Worst(carried, wish.Waiting("tunnel port "+name))
	case patch != 0:
		f.bridge.Install(v, carry(segment{VLAN: s.VLAN, Type: s.Type, ID: s.ID, Patch: patch, Tunnel: port, LocalIP: f.options.LocalIP})...)
	}
	return carried
}

// awaitEndpoints keeps what br-tun had for a port's network until its other hosts are known.
func (f *Feature) awaitEndpoints(v *wish.View, p wish.Port, _ wish.Attachment, open bool) {
	if open || !f.options.EndpointsFollowReports {
		f.AwaitEndpoints(v, p.Segment)
	}
}

type remoteKey struct {
	network string
	segment
}

func (k remoteKey) String() string { return k.network }

// reconcileRemote wires the other hosts' part of a tunnel network.
func (f *Feature) reconcileRemote(v *wish.View, k remoteKey, _ struct{}) struct{} {
	w := f.Scopes.Read(v, wish.EndpointsScope(k.network))
	w.Records.ForEach(v, "network "+k.network+":", func(v *wish.View, record transport.Record) {
		switch record := record.(type) {
		case transport.Peer:
			if f.Reaches(record.Addr) {
				f.admit(v, k.segment, record)
				f.share(v, k, record.Addr)
				f.bridge.Install(v, floodTo(k.VLAN, record.Addr)...)
				f.Floods.Offer(v, wish.FloodCopy{VLAN: k.VLAN, To: receiverOf(record)}, struct{}{})
			}
		case transport.Endpoint:
			f.wireEndpoint(v, k.VLAN, record)
		default:
			for _, hook := range f.Hooks.RemoteRecord {
				hook(v, k.VLAN, record)
			}
		}
	})
	return struct{}{}
}

// admit lets a peer use a segment. In a full mesh each peer is admitted once for all, and not once for each network.
func (f *Feature) admit(v *wish.View, s segment, peer transport.Peer) {
	if _, everywhere := f.Scopes.Read(v, wish.HostScope()).Records.Get(v, peer.Key()); !everywhere {
		f.bridge.Install(v, admitTo(s, peer.Addr))
	}
}

func receiverOf(peer transport.Peer) wish.FloodReceiver {
	if peer.Addr.Is4() {
		return wish.ToIPv4Peer
	}
	return wish.ToIPv6Peer
}
