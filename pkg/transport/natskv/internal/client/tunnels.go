package client

import (
	"context"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// ReportTunnels is natskv.Transport's, which documents it.
func (c *Client) ReportTunnels(all []transport.Tunnel) {
	c.reporter.tunnels.Store(&all)
	kv.Signal(c.reporter.wake)
}

// takeTunnels returns the writes for a report that has come. If they fail, a repair makes up for it. It must be this
// reporter's turn.
func (r *reporter) takeTunnels() (writes []kv.Write) {
	all, opts := r.tunnels.Swap(nil), r.client.opts
	if all == nil || !opts.TunnelIP.IsValid() {
		return nil
	}
	for key, value := range map[string][]byte{
		schema.ProbesKey(opts.Host, opts.TunnelIP): []byte(`{"version":1}`),
		schema.TunnelsKey(opts.Host):               kv.Encode(schema.NewTunnelReport(*all)),
	} {
		if !slices.Equal(r.ports[key], value) {
			writes, r.ports[key] = append(writes, kv.Write{Key: key, Value: value}), value
		}
	}
	return writes
}

// FindPeer is natskv.Transport's, which documents it.
func (c *Client) FindPeer(ctx context.Context, addr netip.Addr) (host string, err error) {
	bucket := c.reporter.bucket
	claims, err := bucket.Read(ctx, []string{schema.ProbesKey("*", addr)}, 0)
	if err != nil {
		return "", err
	}
	for key, e := range claims.Entries {
		if !e.Live() || key == bucket.Anchor {
			continue
		}
		// The key outlasts a rollback, or a change of address, by some seconds.
		host := schema.HostOfStatusKey(key)
		beats, err := bucket.Read(ctx, []string{schema.AgentKey(host)}, 0)
		if err != nil {
			return "", err
		}
		beat := schema.DecodeHeartbeat(beats.Entries[schema.AgentKey(host)].Value)
		if beat.TunnelIP == addr && slices.Contains(beat.Features, schema.FeatureProbes) {
			return schema.Plain(host), nil
		}
	}
	return "", nil
}
