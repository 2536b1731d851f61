// Package advert sends IPv6 router advertisements to the ports of a routed network. Each host speaks to its own ports,
// so no advertisement crosses a wire or a router.
package advert

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/ndp"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Table sends router solicitations to the agent.
const Table pipeline.Table = 179

// The solicitations of one port that reach the agent each second, and at once.
const solicitationRate, solicitationBurst = 2, 5

// Period is how often each port is sent an advertisement unasked. The router's lifetime is the longest that there is,
// so that guests keep their route for hours without an agent.
const (
	Period                           = 200 * time.Second
	routerLifetime                   = 9000 * time.Second
	validLifetime, preferredLifetime = 30 * 24 * time.Hour, 7 * 24 * time.Hour
)

// With maxPrefixes, an advertisement fits IPv6's least MTU. The ndp package cannot encode more than maxServers.
const maxPrefixes, maxServers = 16, 15

// Feature is the registered feature.
type Feature struct {
	// Listeners has each open port that gets advertisements.
	Listeners *graph.Offers[pipeline.Key, Listener]
}

// Listener is one such port.
type Listener struct {
	Network transport.Network
	Plug    pipeline.Plug
	// PlugID differs with each plug.
	PlugID wish.PlugID
}

// Register adds the feature to h.
func Register(h *wish.Host) *Feature {
	f := &Feature{Listeners: graph.NewOffers[pipeline.Key, Listener](h.Graph).Tracked()}
	h.Integration.Layout.Declare(pipeline.Declaration{
		Table: Table, Name: "Router solicitations", Does: "Sends them to the agent, through a meter", Default: pipeline.NoDefault(),
		From: []pipeline.Table{pipeline.Source},
	})
	ports := graph.NewDerived(h.Graph, "router advertisements of port", func(v *wish.View, id string, _ wish.Condition) wish.Condition {
		return h.Intercept(v, pipeline.PortKey(id), Table, flows.Meter{Packets: true, Rate: solicitationRate, Burst: solicitationBurst},
			"router solicitations are", match.ICMPv6(match.RouterSolicit))
	}).Optional()
	h.Hooks.Serve = append(h.Hooks.Serve, func(v *wish.View, p wish.Port) wish.Service {
		if !advertises(p.Network) {
			return wish.Service{Condition: wish.Up()}
		}
		return wish.Service{Condition: ports.Get(v, p.Record.ID)}
	})
	h.Hooks.Wired = append(h.Hooks.Wired, func(v *wish.View, p wish.Port, at wish.Attachment, open bool) {
		if open && advertises(p.Network) {
			l := Listener{p.Network, at.Plug(), at.PlugID()}
			f.Listeners.Offer(v, p.Wire.Key, l)
			h.Integration.Install(v, pipeline.AllowReplies(p.Wire.Key, l.Plug))
			h.Responders.Offer(v, wish.Request{Table: Table, Port: p.Wire.Key}, wish.Responder{Answerer: l, Plug: l.Plug})
		}
	})
	return f
}

func advertises(n transport.Network) bool {
	return n.Router != "" && slices.ContainsFunc(n.Subnets, func(s transport.Subnet) bool { return s.IPv6Mode != "" })
}

// Answer implements wish.Answerer.
func (l Listener) Answer(frame []byte) ([]byte, error) {
	p, err := inet.Parse(frame)
	if err != nil {
		return nil, err
	} else if p.HopLimit != 255 || p.Src.Is4() || p.Src.IsMulticast() {
		return nil, errors.New("the router solicitation is not from a neighbour")
	}
	if p.Src.IsUnspecified() {
		return l.Unasked(), nil
	}
	return l.advertisement(p.SrcMAC, p.Src), nil
}

// Unasked returns the advertisement to all nodes.
func (l Listener) Unasked() []byte {
	return l.advertisement(transport.MAC{}, netip.IPv6LinkLocalAllNodes())
}

func (l Listener) advertisement(toMAC transport.MAC, to netip.Addr) []byte {
	const hops, leastMTU = 64, 1280
	n := l.Network
	mac := routing.RouterMAC(pipeline.RouterKey(n.Router))
	a := &ndp.RouterAdvertisement{CurrentHopLimit: hops, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: mac[:]}}}
	if n.MTU >= leastMTU {
		a.Options = append(a.Options, ndp.NewMTU(uint32(n.MTU)))
	}
	var servers []netip.Addr
	subnets := slices.DeleteFunc(slices.Clone(n.Subnets), func(s transport.Subnet) bool { return s.IPv6Mode == "" })
	for _, s := range subnets[:min(len(subnets), maxPrefixes)] {
		stateful := s.IPv6Mode == transport.DHCPv6Stateful
		a.ManagedConfiguration = a.ManagedConfiguration || stateful
		a.OtherConfiguration = a.OtherConfiguration || s.IPv6Mode != transport.SLAAC
		a.Options = append(a.Options, &ndp.PrefixInformation{
			Prefix: s.CIDR.Addr(), PrefixLength: uint8(s.CIDR.Bits()), OnLink: true, AutonomousAddressConfiguration: !stateful,
			ValidLifetime: validLifetime, PreferredLifetime: preferredLifetime,
		})
		if s.Gateway.IsValid() {
			a.RouterLifetime = routerLifetime
		}
		if len(servers) == 0 {
			servers = slices.DeleteFunc(slices.Clone(guest.NameServers(n, s)), netip.Addr.Is4)
		}
	}
	if len(servers) > 0 {
		a.Options = append(a.Options, &ndp.RecursiveDNSServer{Lifetime: routerLifetime, Servers: servers[:min(len(servers), maxServers)]})
	}
	// The ndp package refuses a label that starts with xn-- and is not Punycode, and with it the whole message.
	search := []ndp.Option{&ndp.DNSSearchList{Lifetime: routerLifetime, DomainNames: []string{n.Domain}}}
	if _, err := ndp.MarshalMessage(&ndp.RouterAdvertisement{Options: search}); n.Domain != "" && err == nil {
		a.Options = append(a.Options, search...)
	}
	return inet.Discovery(inet.Packet{SrcMAC: mac, DstMAC: toMAC, Src: pipeline.LinkLocal(mac), Dst: to}, a)
}
