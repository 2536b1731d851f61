package natskv

import (
	"net/netip"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	heartbeatInterval = 10 * time.Second
	// agentTimeout is how old a heartbeat may be before its agent counts as dead.
	agentTimeout = 3*heartbeatInterval + 5*time.Second
)

// heartbeat is the value of an agent's key in the status bucket.
type heartbeat struct {
	Version  string     `json:"version"`
	TunnelIP netip.Addr `json:"tunnel_ip,omitzero"`
	SwitchUp bool       `json:"switch_up"`
	Synced   bool       `json:"synced"`
	PortsUp  int        `json:"ports_up"`
	Fresh    bool       `json:"fresh"`
	Problem  string     `json:"problem,omitempty"`
	Store    string     `json:"store"`
}

// tunnel is the value of a host's tunnel key. It is apart from the heartbeat, so that other hosts do not get those.
type tunnel struct {
	IP netip.Addr `json:"ip"`
}

// portReport is the value of a port's key in the status bucket.
type portReport struct {
	State    transport.State `json:"state"`
	Reason   string          `json:"reason,omitempty"`
	Plugged  bool            `json:"plugged"`
	Revision uint64          `json:"revision"`
	Uses     []usedRevision  `json:"uses,omitempty"`
}

// groupReport is the value of a security group's key in the status bucket.
type groupReport struct {
	Revision uint64 `json:"revision"`
}

// usedRevision is the revision of a resource that a port's state reflects. A trunk goes by its parent port's ID.
type usedRevision struct {
	Ref
	Revision uint64 `json:"revision"`
}

func newPortReport(s transport.PortStatus) portReport {
	r := portReport{State: s.State, Reason: s.Reason, Plugged: s.Plugged, Revision: s.Revision}
	for _, u := range s.Uses {
		if kind, ok := kindOf(u.Scope.Kind); ok {
			r.Uses = append(r.Uses, usedRevision{Ref{kind, u.Scope.ID}, u.Revision})
		}
	}
	return r
}

// kindOf returns the kind of a scope's single record.
func kindOf(scope transport.ScopeKind) (Kind, bool) {
	switch scope {
	case transport.PortScope:
		return KindPort, true
	case transport.NetworkScope:
		return KindNetwork, true
	case transport.GroupScope:
		return KindSecurityGroup, true
	case transport.QoSScope:
		return KindQoSPolicy, true
	case transport.TrunkScope:
		return KindTrunk, true
	default:
		return "", false
	}
}

// keyOn returns the key from which a host reads r.
func (r Ref) keyOn(host string) string {
	if r.Kind == KindPort || r.Kind == KindTrunk {
		return boundKey(host, r.Kind, r.ID)
	}
	return recordKey(r)
}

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
	// Fresh says that the host is receiving changes. If not, Problem says why.
	Fresh   bool   `json:"fresh"`
	Problem string `json:"problem,omitempty"`
	// Store is the id of the store that the host follows.
	Store string `json:"store"`
}

// PortState is what the host that a port is bound to says about it.
type PortState struct {
	ID string `json:"id"`
	// Host is empty if the port is not bound.
	Host  string          `json:"host"`
	State transport.State `json:"state"`
	// Reason explains any state but a current Up.
	Reason  string `json:"reason"`
	Plugged bool   `json:"plugged"`
	// Current says that State comes from a live agent, and reflects the stored revisions of the port and of its
	// network, groups, QoS policy and trunk.
	Current bool `json:"current"`
	// Revision is that of the port which State reflects.
	Revision uint64 `json:"revision"`
	// Since is when the host reported State.
	Since time.Time `json:"since,omitzero"`
}

// String returns the state as a sentence.
func (s PortState) String() string {
	text := Ref{KindPort, s.ID}.String() + " is " + string(s.State)
	if s.State == transport.Up && !s.Current {
		text = Ref{KindPort, s.ID}.String() + " is not confirmed up"
	}
	if s.Reason != "" {
		text += ": " + s.Reason
	}
	return text
}
