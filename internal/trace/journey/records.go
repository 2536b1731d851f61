package journey

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// port is one end of a trace.
type port struct {
	id, network string
	ips         []netip.Addr
	// host is where its guest runs, and empty if it is not bound.
	host string
}

func portRequest(id string) api.GetRequest {
	return api.GetRequest{Kind: string(natskv.KindPort), IDs: []string{id}}
}

// records reads what a trace needs of the store, each part at most once. A part that cannot be read counts as empty,
// and failure is then set, so that nothing is concluded from its absence.
type records struct {
	store   api.Cloud
	views   map[[2]string]api.View
	failure error
}

// list returns the resources of a kind, on one network or on all.
func (r *records) list(ctx context.Context, kind natskv.Kind, network string) api.View {
	key := [2]string{string(kind), network}
	v, read := r.views[key]
	if read || r.store == nil {
		return v
	}
	v, err := r.store.Get(ctx, api.GetRequest{Kind: string(kind), Network: network, NoStatus: network == "", Unverified: true})
	if err != nil {
		r.failure = fmt.Errorf("the store's %s cannot be read: %w", api.KindName(kind), err)
	}
	r.views[key] = v
	return v
}

// locate looks a port up in the store, or else on the local host. If the store fails, the trace goes on without it.
func (t *tracer) locate(ctx context.Context, id string) (*port, error) {
	if t.Store == nil {
		return t.locateHere(ctx, id)
	}
	v, err := t.Store.Get(ctx, portRequest(id))
	if err == nil && len(v.Ports) == 1 && len(v.PortStates) == 1 {
		return &port{id: id, network: v.Ports[0].Network, ips: v.Ports[0].IPs, host: hostsOf(v.PortStates[0])[0]}, nil
	}
	p, localErr := t.locateHere(ctx, id)
	absent := err == nil || api.HasCode(err, api.NotFound) || api.HasCode(err, api.Invalid)
	switch {
	case localErr != nil && absent:
		return nil, fmt.Errorf("'ovsagentd get ports' has no port %q; %w", id, localErr)
	case localErr != nil:
		return nil, fmt.Errorf("read port %q from the store: %w; %w", id, err, localErr)
	case !absent:
		t.Store, t.store, t.WhyAlone = nil, nil, fmt.Sprintf("the store cannot be read (%v)", err)
	}
	return p, nil
}

func (t *tracer) locateHere(ctx context.Context, id string) (*port, error) {
	status, err := t.Local.Status(ctx)
	if err != nil {
		return nil, err
	}
	x, err := t.Local.Explain(ctx, id)
	if err != nil {
		return nil, noSuchPortError{err}
	}
	p := &port{id: id, network: x.Network, host: status.Host}
	for _, text := range x.IPs {
		if ip, err := netip.ParseAddr(text); err == nil {
			p.ips = append(p.ips, ip)
		}
	}
	return p, nil
}

// noSuchPortError is the local daemon's refusal, which suggests what may have been meant.
type noSuchPortError struct{ error }

// hostsOf returns the host where a port's guest runs, which may be none, and then the other one of a migration.
func hostsOf(s natskv.PortState) []string {
	switch m := s.Migration; {
	case m == nil:
		return []string{s.Host}
	case m.Arrived:
		return []string{m.To, s.Host}
	}
	return []string{s.Host, s.Migration.To}
}

// hostsOfPort returns those of a port on a network, or none if it is not bound.
func (r *records) hostsOfPort(ctx context.Context, network, id string) []string {
	for _, s := range r.list(ctx, natskv.KindPort, network).PortStates {
		if s.ID == id && s.Host != "" {
			return hostsOf(s)
		}
	}
	return nil
}

// sourcesOf returns the addresses and MACs that a port may use.
func sourcesOf(p natskv.Port) []transport.AddressPair {
	record := transport.Port{MAC: p.MAC, IPs: append(slices.Clip(p.IPs), pipeline.LinkLocal(p.MAC))}
	for _, pair := range p.AllowedAddressPairs {
		record.AddressPairs = append(record.AddressPairs, transport.AddressPair{MAC: pair.MAC, Prefix: pair.IP.Prefix})
	}
	return pipeline.SourcesOf(record)
}

// holders returns the bound ports of a network that would answer for an address, with their MACs. Those that have it
// only in an address pair count if no port has it as its own.
func (r *records) holders(ctx context.Context, network string, ip netip.Addr) (ids []string, macs []transport.MAC) {
	for _, p := range r.list(ctx, natskv.KindPort, network).Ports {
		sources := sourcesOf(p)
		i := slices.IndexFunc(sources, func(s transport.AddressPair) bool { return s.Prefix.IsSingleIP() && s.Prefix.Addr() == ip })
		if i < 0 || r.hostsOfPort(ctx, network, p.ID) == nil {
			continue
		}
		if slices.Contains(p.IPs, ip) {
			return []string{p.ID}, []transport.MAC{p.MAC}
		}
		ids, macs = append(ids, p.ID), append(macs, sources[i].MAC)
	}
	return ids, macs
}

// isLentOut reports whether a port only reserves an address that others have in their address pairs.
func (r *records) isLentOut(ctx context.Context, p *port) bool {
	return slices.ContainsFunc(p.ips, func(ip netip.Addr) bool {
		ids, _ := r.holders(ctx, p.network, ip)
		return len(ids) > 0
	})
}

// hostsWith returns the hosts that may have a MAC of a network, the likeliest first.
func (r *records) hostsWith(ctx context.Context, network string, mac transport.MAC) (hosts []string) {
	for _, router := range r.list(ctx, natskv.KindRouter, "").Routers {
		if router.External != nil && gatewayMAC(router.ID) == mac {
			return router.External.Hosts
		}
	}
	for _, a := range r.list(ctx, api.KindAgent, "").Agents {
		if routing.HostMAC(a.Host) == mac {
			return []string{a.Host}
		}
	}
	for _, p := range r.list(ctx, natskv.KindPort, network).Ports {
		if mac.IsMulticast() || slices.ContainsFunc(sourcesOf(p), func(s transport.AddressPair) bool { return s.MAC == mac }) {
			for _, host := range r.hostsOfPort(ctx, network, p.ID) {
				if !slices.Contains(hosts, host) {
					hosts = append(hosts, host)
				}
			}
		}
	}
	return hosts
}

func gatewayMAC(router string) transport.MAC { return routing.GatewayMAC(pipeline.RouterKey(router)) }

// hostAt returns the host that has a tunnel address, or nothing. A live agent counts before one that once had it.
func (r *records) hostAt(ctx context.Context, addr netip.Addr) (host string) {
	for _, a := range r.list(ctx, api.KindAgent, "").Agents {
		if a.TunnelIP == addr && (host == "" || a.Alive) {
			host = a.Host
		}
	}
	if host != "" {
		return host
	}
	for _, h := range r.list(ctx, natskv.KindHost, "").Hosts {
		if h.TunnelIP == addr {
			return h.ID
		}
	}
	return ""
}

// hasForeignHost reports whether a host takes part in a network with machines that are no ports.
func (r *records) hasForeignHost(ctx context.Context, network string) bool {
	return slices.ContainsFunc(r.list(ctx, natskv.KindHost, "").Hosts, func(h natskv.Host) bool { return slices.Contains(h.Networks, network) })
}

// areJoined reports whether two networks are the same, or on one router.
func (r *records) areJoined(ctx context.Context, a, b string) bool {
	return a == b || slices.ContainsFunc(r.list(ctx, natskv.KindRouter, "").Routers, func(router natskv.Router) bool {
		return slices.Contains(router.Networks, a) && slices.Contains(router.Networks, b)
	})
}

func (r *records) floatingIPOf(ctx context.Context, port string) netip.Addr {
	for _, f := range r.list(ctx, natskv.KindFloatingIP, "").FloatingIPs {
		if f.Port == port {
			return f.IP
		}
	}
	return netip.Addr{}
}

// isExternal reports whether an address is a floating IP, or a router's on its external network.
func (r *records) isExternal(ctx context.Context, ip netip.Addr) bool {
	return slices.ContainsFunc(r.list(ctx, natskv.KindFloatingIP, "").FloatingIPs, func(f natskv.FloatingIP) bool { return f.IP == ip }) ||
		slices.ContainsFunc(r.list(ctx, natskv.KindRouter, "").Routers, func(router natskv.Router) bool {
			return router.External != nil && (router.External.IP == ip || router.External.IPv6 == ip)
		})
}

// isInCloud reports whether any port or router has an address.
func (r *records) isInCloud(ctx context.Context, ip netip.Addr) bool {
	return r.isExternal(ctx, ip) ||
		slices.ContainsFunc(r.list(ctx, natskv.KindPort, "").Ports, func(p natskv.Port) bool { return slices.Contains(p.IPs, ip) })
}

// isOpenToOutside reports whether machines outside the cloud could route a packet for an address into a network: by
// translation, by a router's external network, or because the subnet's gateway is one of them.
func (r *records) isOpenToOutside(ctx context.Context, network string, ip netip.Addr) bool {
	if r.isExternal(ctx, ip) {
		return true
	}
	for _, router := range r.list(ctx, natskv.KindRouter, "").Routers {
		if slices.Contains(router.Networks, network) {
			return router.External != nil && ip.Is6()
		}
	}
	return slices.ContainsFunc(r.list(ctx, natskv.KindNetwork, "").Networks, func(n natskv.Network) bool {
		return n.ID == network && trace.Link{Type: n.Type}.IsWire() &&
			(len(n.Subnets) == 0 || slices.ContainsFunc(n.Subnets, func(s natskv.Subnet) bool { return s.Gateway.IsValid() }))
	})
}
