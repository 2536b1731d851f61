package admin

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/ask"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Probe has the arguments of reconcile.Agent.ProbeTunnel.
type Probe struct {
	Address netip.Addr            `json:"address"`
	Type    transport.NetworkType `json:"type,omitempty"`
}

// AskProbe has a host probe one of its peers now.
const AskProbe ask.Question[Probe, transport.Tunnel] = "probe"
