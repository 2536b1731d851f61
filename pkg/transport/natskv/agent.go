package natskv

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Agent is the latest heartbeat of one host.
type Agent struct {
	Host string `json:"host"`
	// Alive says that LastSeen is recent, by the server's clock.
	Alive    bool       `json:"alive"`
	LastSeen time.Time  `json:"last_seen"`
	Version  string     `json:"version"`
	TunnelIP netip.Addr `json:"tunnel_ip,omitzero"`
	// SwitchUp, Synced and PortsUp are as in transport.HostStatus.
	SwitchUp bool `json:"switch_up"`
	Synced   bool `json:"synced"`
	PortsUp  int  `json:"ports_up"`
	// Fresh says that the host is receiving changes. If not, Problem says why. Problem also names the records that the
	// host cannot read, the data that it awaits, and the hosts that keep it from using a segment.
	Fresh   bool   `json:"fresh"`
	Problem string `json:"problem,omitempty"`
	// Store is the id of the store that the host follows.
	Store string `json:"store"`
}

// Agents returns the latest heartbeat of every host that has sent one, sorted by host.
func (p *Publisher) Agents(ctx context.Context) ([]Agent, error) {
	var agents []Agent
	err := kv.Retry(ctx, func(ctx context.Context) error {
		found, now, err := p.store.Heartbeats(ctx)
		agents = make([]Agent, len(found))
		for i, e := range found {
			agents[i] = decodeAgent(e, now)
		}
		return err
	})
	return agents, err
}

func decodeAgent(e kv.Entry, now time.Time) Agent {
	h := schema.DecodeHeartbeat(e.Value)
	return Agent{
		Host: schema.Plain(schema.LastToken(e.Key)), Alive: now.Sub(e.Written) < schema.AgentTimeout, LastSeen: e.Written,
		Version: schema.Plain(h.Version), TunnelIP: h.TunnelIP, SwitchUp: h.SwitchUp, Synced: h.Synced,
		PortsUp: h.PortsUp, Fresh: h.Fresh, Problem: schema.Plain(h.Problem), Store: schema.Plain(h.Store),
	}
}

// ForgetAgent removes the heartbeat, tunnel address and port states of a host that is gone for good. Other hosts stop
// accepting its tunnelled frames, and stop waiting for it to let go of a segment. An agent that still runs writes them again.
func (p *Publisher) ForgetAgent(ctx context.Context, host string) error {
	if !schema.IsName(host) {
		return fmt.Errorf("agent %s: %w", schema.Printable(host), ErrNotFound)
	}
	return kv.Retry(ctx, func(ctx context.Context) error {
		tx, _, err := p.store.OpenStatus(ctx)
		if err != nil {
			return err
		}
		found, err := tx.Scan(ctx, schema.AgentKey(host), schema.TunnelKey(host), schema.CopyKey(host),
			schema.PortStatusKey(host, "*"), schema.GroupStatusKey(host, "*"))
		if err := kv.IgnoreNoStore(err); err != nil {
			return err
		}
		if len(found) == 0 {
			return fmt.Errorf("agent %s: %w", host, ErrNotFound)
		}
		writes := make([]kv.Write, len(found))
		for i, e := range found {
			writes[i] = schema.StatusWrite(e.Key, nil)
		}
		return p.store.Status.PutAll(ctx, writes)
	})
}
