package schema

import (
	"encoding/json"
	"net/netip"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// HeartbeatInterval is how often an agent says that it is alive.
	HeartbeatInterval = 10 * time.Second
	// AgentTimeout is how old a heartbeat may be before its agent counts as dead.
	AgentTimeout = 3*HeartbeatInterval + 5*time.Second
)

// Heartbeat is the value of an agent's key in the status bucket.
type Heartbeat struct {
	Version  string     `json:"version"`
	TunnelIP netip.Addr `json:"tunnel_ip,omitzero"`
	SwitchUp bool       `json:"switch_up"`
	Synced   bool       `json:"synced"`
	PortsUp  int        `json:"ports_up"`
	Fresh    bool       `json:"fresh"`
	Problem  string     `json:"problem,omitempty"`
	Store    string     `json:"store"`
}

// DecodeHeartbeat ignores unknown fields, so that later agents can add some. An unreadable value becomes a Problem.
func DecodeHeartbeat(data []byte) Heartbeat {
	var h Heartbeat
	if json.Unmarshal(data, &h) != nil {
		return Heartbeat{Problem: "its heartbeat is unreadable"}
	}
	h.TunnelIP = h.TunnelIP.WithZone("")
	return h
}

// Tunnel is the value of a host's tunnel key. It is apart from the heartbeat, so that other hosts do not get those.
type Tunnel struct {
	IP netip.Addr `json:"ip"`
}

// DecodeTunnel returns the address in the value of a tunnel key.
func DecodeTunnel(data []byte) (netip.Addr, error) {
	t, err := DecodeStrict[Tunnel](data)
	if err != nil {
		return netip.Addr{}, err
	}
	var c Checker
	ip := c.Addr("ip", t.IP)
	return ip, c.FirstFault()
}

// PortReport is the value of a port's key in the status bucket.
type PortReport struct {
	State    transport.State `json:"state"`
	Reason   string          `json:"reason,omitempty"`
	Plugged  bool            `json:"plugged"`
	Revision uint64          `json:"revision"`
	Uses     []UsedRevision  `json:"uses,omitempty"`
}

// GroupReport is the value of a security group's key in the status bucket.
type GroupReport struct {
	Revision uint64 `json:"revision"`
}

// UsedRevision is the revision of a resource that a port's state reflects. A trunk goes by its parent port's ID.
type UsedRevision struct {
	Ref
	Revision uint64 `json:"revision"`
}

// IsShared reports whether the revision is in the security group's own key, as a GroupReport.
func (u UsedRevision) IsShared() bool { return u.Kind == KindSecurityGroup && u.Revision == 0 }
