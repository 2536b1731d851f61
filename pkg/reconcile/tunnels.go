package reconcile

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/feature/tunnel"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// TunnelStatus sums up what the probes say of this host's tunnels.
type TunnelStatus struct {
	// Probing is false on a host without tunnels, and under Neutron.
	Probing bool `json:"probing"`
	Up      int  `json:"up"`
	Down    int  `json:"down"`
	Unknown int  `json:"unknown"`
	// MTUTooSmall counts the tunnels that are up, and lose the largest packets of their networks.
	MTUTooSmall int `json:"mtu_too_small"`
	// Faulty has the first few tunnels that are down or lose those packets.
	Faulty []transport.Tunnel `json:"faulty,omitempty"`
	// ProbesSent and ProbesAnswered are totals since the start.
	ProbesSent     uint64 `json:"probes_sent"`
	ProbesAnswered uint64 `json:"probes_answered"`
}

func (c Config) probesTunnels() bool { return len(c.Tunnels.Types) > 0 && !c.underNeutron() }

func (a *Agent) tunnelStatus() (s TunnelStatus) {
	const shown = 20
	if a.tunnels == nil {
		return s
	}
	all, sent, answered := a.tunnels.Verdicts()
	s.Probing, s.ProbesSent, s.ProbesAnswered = true, sent, answered
	for _, t := range all {
		switch t.State {
		case transport.TunnelUp:
			s.Up++
		case transport.TunnelDown:
			s.Down++
		case transport.TunnelUnknown:
			s.Unknown++
		}
		if t.PassingMTU != 0 {
			s.MTUTooSmall++
		}
		if t.Faulty() && len(s.Faulty) < shown {
			s.Faulty = append(s.Faulty, t)
		}
	}
	return s
}

// ProbeTunnel probes the host at a tunnel address now. That takes one round trip if all is well, 1.6 s if nothing comes
// back, and at most 4 s. With no kind, it probes each type of tunnel that the two hosts share, and returns the worst.
func (a *Agent) ProbeTunnel(ctx context.Context, peer netip.Addr, kind transport.NetworkType) (transport.Tunnel, error) {
	none := transport.Tunnel{Address: peer, Type: kind, State: transport.TunnelUnknown, Reason: "this host does not probe tunnels"}
	if a.tunnels == nil {
		return none, nil
	}
	all, err := a.tunnels.Probe(ctx, tunnel.PathsTo(peer, kind))
	if len(all) == 0 {
		none.Reason = "the two hosts share no such network"
		return none, err
	}
	return slices.MaxFunc(all, func(a, b transport.Tunnel) int { return cmp.Compare(gravity(a), gravity(b)) }), nil
}

func gravity(t transport.Tunnel) int {
	switch {
	case t.State == transport.TunnelDown:
		return 3
	case t.Faulty():
		return 2
	case t.State == transport.TunnelUnknown:
		return 1
	}
	return 0
}
