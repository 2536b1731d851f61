package metrics

import (
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// tunnels has no label for the peer, since a cloud's series would grow with the square of its hosts.
func (out samples) tunnels(s reconcile.TunnelStatus) {
	for state, n := range map[transport.TunnelState]int{transport.TunnelUp: s.Up, transport.TunnelDown: s.Down, transport.TunnelUnknown: s.Unknown} {
		out.gauge("tunnels", "Tunnels to other hosts, by what probes say of them.", float64(n), "state", string(state))
	}
	out.gauge("tunnels_mtu_too_small", "Tunnels that lose the largest packets of their networks.", float64(s.MTUTooSmall))
	out.counter("tunnel_probes_sent_total", "Probes sent in the regular rounds.", s.ProbesSent)
	out.counter("tunnel_probes_answered_total", "Those of them that came back.", s.ProbesAnswered)
}
