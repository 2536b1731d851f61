package natskv

import (
	"context"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// ReportTunnels stores what this host's probes say, and that its own switch answers probes. It returns at once, and
// keeps the slice. It suits reconcile.Config.OnTunnels.
func (t *Transport) ReportTunnels(all []transport.Tunnel) { t.client.ReportTunnels(all) }

// FindPeer returns the name of the host whose switch answers probes at an address, or nothing if there is none. That
// host's agent need not be alive. It suits reconcile.Config.FindPeer.
func (t *Transport) FindPeer(ctx context.Context, addr netip.Addr) (host string, err error) {
	return t.client.FindPeer(ctx, addr)
}

// Tunnel is what one host's probes say of the way to another. To is the peer's address if no host has that any more.
type Tunnel struct {
	From string `json:"from"`
	transport.Tunnel
}

// Tunnels calls each with the tunnels of every host that probes, in order, or only with those of the host from. It
// stops at the first error. The tunnels of a host whose report may be out of date are all unknown.
func (p *Publisher) Tunnels(ctx context.Context, from string, each func([]Tunnel) error) error {
	const reportsPerRead = 32 // One can have half a megabyte.
	agents, names, err := p.probingAgents(ctx)
	if err != nil {
		return err
	}
	agents = slices.DeleteFunc(agents, func(a Agent) bool { return from != "" && a.Host != from })
	for some := range slices.Chunk(agents, reportsPerRead) {
		var reports kv.Snapshot
		err := kv.Retry(ctx, func(ctx context.Context) (err error) {
			reports, err = p.store.Status.Read(ctx, convert(some, func(a Agent) string { return schema.TunnelsKey(a.Host) }), 0)
			return kv.IgnoreNoStore(err)
		})
		for i := 0; i < len(some) && err == nil; i++ {
			err = each(tunnelsOf(some[i], reports.Entries[schema.TunnelsKey(some[i].Host)], names))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// probingAgents also returns the name of the host at each tunnel address.
func (p *Publisher) probingAgents(ctx context.Context) (agents []Agent, names map[netip.Addr]string, err error) {
	err = kv.Retry(ctx, func(ctx context.Context) error {
		found, now, err := p.store.Heartbeats(ctx)
		agents, names = nil, map[netip.Addr]string{}
		for _, e := range found {
			a := decodeAgent(e, now)
			if a.Alive || names[a.TunnelIP] == "" { // A dead host's address may have been given to another.
				names[a.TunnelIP] = a.Host
			}
			if slices.Contains(schema.DecodeHeartbeat(e.Value).Features, schema.FeatureProbes) {
				agents = append(agents, a)
			}
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	static, err := p.List(ctx, KindHost)
	for _, h := range static.Hosts {
		names[h.TunnelIP] = h.ID
	}
	return agents, names, err
}

func tunnelsOf(a Agent, report kv.Entry, names map[netip.Addr]string) []Tunnel {
	var outdated string
	switch {
	case !a.Alive:
		outdated = "the agent of " + a.Host + " is stopped or cut off from NATS, so nothing reports from there"
	case !a.SwitchUp || !a.Synced:
		outdated = "the switch of " + a.Host + " is down or not yet in sync"
	}
	return convert(schema.DecodeTunnels(report.Value), func(t transport.Tunnel) Tunnel {
		if outdated != "" {
			t = transport.Tunnel{Address: t.Address, Type: t.Type, State: transport.TunnelUnknown, NeededMTU: t.NeededMTU, Reason: outdated}
		}
		if t.To = names[t.Address]; t.To == "" {
			t.To = t.Address.String()
		}
		return Tunnel{a.Host, t}
	})
}
