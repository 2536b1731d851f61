package trace

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The values of Packet.Protocol.
const (
	ICMP = "icmp"
	TCP  = "tcp"
	UDP  = "udp"
)

func (p Packet) validate() error {
	switch {
	case !p.To.IsValid() || p.To.Zone() != "" || p.SourceIP.Zone() != "":
		return errors.New("the packet needs a destination address, without a zone")
	case p.Protocol != ICMP && p.Protocol != TCP && p.Protocol != UDP:
		return fmt.Errorf("protocol %.20q is not icmp, tcp or udp", p.Protocol)
	case p.SourceIP.IsValid() && p.SourceIP.Unmap().Is4() != p.To.Unmap().Is4():
		return fmt.Errorf("source %s and destination %s are not of one family", p.SourceIP, p.To)
	}
	return nil
}

// frame is a Packet with all its addresses.
type frame struct {
	Packet
	sourceMAC transport.MAC
	nextHop   string
	// target is the port of this host that has the destination MAC, if any.
	target *Port
	// sought is the address whose MAC no record has. The frame then goes to the StandIn, and is flooded.
	sought netip.Addr
}

// StandIn returns a MAC that nobody has.
func StandIn() transport.MAC { return transport.MAC{0x02, 0, 0, 0, 0, 0} }

// address fills in what the sender's own network stack would.
func (h Host) address(p Packet, given []Neighbour) (frame, error) {
	f := frame{Packet: p, sourceMAC: h.Sender.MAC}
	if !f.SourceIP.IsValid() {
		if f.SourceIP = h.source(p.To); !f.SourceIP.IsValid() {
			return f, fmt.Errorf("port %s has no address of the family of %s; give one with --source-ip", h.Sender.ID, p.To)
		}
	}
	if mac, ok := macOf(h.Sender, f.SourceIP); ok {
		f.sourceMAC = mac
	}
	if f.DestinationMAC.IsZero() {
		h.resolve(&f, given)
		return f, nil
	}
	f.nextHop = "as given"
	if i := slices.IndexFunc(h.Ports, func(p Port) bool { return p.Network == h.Sender.Network && p.MAC == f.DestinationMAC }); i >= 0 {
		f.target, f.nextHop = &h.Ports[i], "port "+h.Ports[i].ID
	}
	return f, nil
}

// source returns the sender's address for reaching to: one of the same subnet if it can.
func (h Host) source(to netip.Addr) (source netip.Addr) {
	subnet, onLink := h.subnetOf(to)
	if to.Is6() && (to.IsLinkLocalUnicast() || to.IsLinkLocalMulticast()) {
		return pipeline.LinkLocal(h.Sender.MAC)
	}
	for _, ip := range h.Sender.IPs {
		if onLink && subnet.CIDR.Contains(ip) {
			return ip
		}
		if ip.Is4() == to.Is4() && !source.IsValid() {
			source = ip
		}
	}
	return source
}

func (h Host) subnetOf(ip netip.Addr) (transport.Subnet, bool) {
	i := slices.IndexFunc(h.Network.Subnets, func(s transport.Subnet) bool { return s.CIDR.Contains(ip) })
	if i < 0 {
		return transport.Subnet{}, false
	}
	return h.Network.Subnets[i], true
}

// macOf returns the MAC with which a port answers for an address. A pair with a wide prefix lets a router send from
// those addresses, and does not make them its own.
func macOf(p Port, ip netip.Addr) (transport.MAC, bool) {
	for _, s := range pipeline.SourcesOf(p.Port) {
		if s.Prefix.IsSingleIP() && s.Prefix.Addr() == ip {
			return s.MAC, true
		}
	}
	return p.MAC, ip == pipeline.LinkLocal(p.MAC)
}

func (h Host) resolve(f *frame, given []Neighbour) {
	if mac, ok := h.groupMAC(f.To); ok {
		f.DestinationMAC, f.nextHop = mac, "broadcast or multicast"
		return
	}
	hop := f.To
	if !h.isOnLink(f.To, f.SourceIP) {
		if router := h.routerFor(f.To, f.SourceIP); router.IsValid() {
			hop = router
		}
	}
	if !h.neighbour(f, hop) {
		mac, ok := findNeighbour(given, h.Sender.Network, hop)
		if !ok {
			f.DestinationMAC, f.nextHop, f.sought = StandIn(), "a stand-in, since no record has "+hop.String(), hop
			return
		}
		f.DestinationMAC, f.nextHop = mac, "beyond this host"
	}
	if hop != f.To {
		f.nextHop = fmt.Sprintf("gateway %s, %s", hop, f.nextHop)
	}
}

// isOnLink reports whether the sender reaches an address without a gateway. On a network with a router, that is the
// way to the subnets in which the sender has no address.
func (h Host) isOnLink(to, source netip.Addr) bool {
	subnet, known := h.subnetOf(to)
	return to.IsLinkLocalUnicast() ||
		known && (h.Network.Router == "" || subnet.CIDR.Contains(source) || slices.ContainsFunc(h.Sender.IPs, subnet.CIDR.Contains))
}

// routerFor returns the sender's next hop, also for a source that is in no subnet, as that of a forwarded packet is.
func (h Host) routerFor(to, source netip.Addr) netip.Addr {
	for _, ip := range append([]netip.Addr{source}, h.Sender.IPs...) {
		if own, ok := h.subnetOf(ip); ok && ip.Is4() == to.Is4() {
			if hop := routerOf(own, to); hop.IsValid() {
				return hop
			}
		}
	}
	return netip.Addr{}
}

// routerOf returns the next hop that a subnet hands out for an address beyond it.
func routerOf(s transport.Subnet, to netip.Addr) netip.Addr {
	hop, longest := s.Gateway, -1
	for _, r := range s.Routes {
		if r.Destination.Contains(to) && r.Destination.Bits() > longest {
			hop, longest = r.NextHop, r.Destination.Bits()
		}
	}
	return hop
}

// neighbour finds the MAC of an address: on a working port here, on another host, or else on a closed port here.
func (h Host) neighbour(f *frame, ip netip.Addr) bool {
	if h.isRouters(ip) {
		f.DestinationMAC, f.nextHop = routing.RouterMAC(pipeline.RouterKey(h.Network.Router)), "router "+h.Network.Router
		return true
	}
	for i, p := range h.Ports {
		if mac, ok := macOf(p, ip); ok && p.Network == h.Sender.Network && (f.target == nil || f.target.State != transport.Up || f.target.ID == f.From) {
			f.DestinationMAC, f.target, f.nextHop = mac, &h.Ports[i], "port "+p.ID
		}
	}
	if f.target != nil && f.target.State == transport.Up {
		return true
	}
	for _, e := range h.Endpoints {
		if Answers(e, ip) {
			f.DestinationMAC, f.target, f.nextHop = e.MAC, nil, "a port on the host at "+e.Peer.String()
			return true
		}
	}
	return f.target != nil
}

// Answers reports whether a remote MAC has an address.
func Answers(e transport.Endpoint, ip netip.Addr) bool {
	return slices.Contains(e.IPs, ip) || ip.IsLinkLocalUnicast() && ip == pipeline.LinkLocal(e.MAC)
}

func (h Host) groupMAC(ip netip.Addr) (transport.MAC, bool) {
	b := ip.As16()
	subnet, onLink := h.subnetOf(ip)
	const smallestWithBroadcast = 30
	switch {
	case ip.IsMulticast() && ip.Is4():
		return transport.MAC{0x01, 0x00, 0x5e, b[13] & 0x7f, b[14], b[15]}, true
	case ip.IsMulticast():
		return transport.MAC{0x33, 0x33, b[12], b[13], b[14], b[15]}, true
	}
	last := onLink && subnet.CIDR.Bits() <= smallestWithBroadcast && !subnet.CIDR.Contains(ip.Next())
	return transport.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, ip.Is4() && (last || !ip.Next().IsValid())
}

// header returns the frame as it leaves its sender.
func (f frame) header(reply bool) Header {
	const dhcpServer, dhcpClient, dhcp6Client, dhcp6Server, ephemeral = 67, 68, 546, 547, 49152
	h := Header{
		SourceMAC: f.sourceMAC, DestinationMAC: f.DestinationMAC, Source: f.SourceIP, Destination: f.To,
		Protocol: f.Protocol, TTL: firstTTL, Reply: reply,
	}
	if f.Protocol == UDP {
		h.SourcePort = map[uint16]uint16{dhcpServer: dhcpClient, dhcp6Server: dhcp6Client}[f.Port]
	}
	if f.Protocol != ICMP {
		h.SourcePort, h.Port = cmp.Or(f.SourcePort, h.SourcePort, ephemeral), f.Port
	}
	return h
}

// isRouters reports whether the router of the sender's network has an address there.
func (h Host) isRouters(ip netip.Addr) bool {
	return h.Network.Router != "" && (ip == pipeline.LinkLocal(routing.RouterMAC(pipeline.RouterKey(h.Network.Router))) ||
		slices.ContainsFunc(h.Network.Subnets, func(s transport.Subnet) bool { return s.Gateway == ip }))
}
