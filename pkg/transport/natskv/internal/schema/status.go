package schema

import (
	"encoding/json"
	"net/netip"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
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
	// Features names what the agent does beyond the first release.
	Features []string `json:"features,omitempty"`
	// Awaited is as in transport.HostStatus, cut short. Problem repeats it, for readers that know no other field.
	Awaited []string `json:"awaited,omitempty"`
	// StoreDamaged says that the store lacks data which the host had read from it.
	StoreDamaged bool `json:"store_damaged,omitempty"`
}

// FeatureSegments says that the host has a SegmentReport for every segment that its switch uses.
const FeatureSegments = "segments"

// SegmentReport says which network a host's switch has on a segment.
type SegmentReport struct {
	Network string `json:"network"`
	// Revision is the oldest of that network which may be in force, in the store that Store names.
	Revision uint64 `json:"revision"`
	Store    string `json:"store"`
}

// SegmentStatus is the value of a segment's key in the status bucket.
type SegmentStatus struct {
	SegmentReport
	// Borrowers has the host's ports on that network which may hold more than their own addresses, sorted by MAC.
	Borrowers []Borrower `json:"borrowers,omitempty"`
}

// Borrower is a port that has address pairs, or no port security.
type Borrower struct {
	MAC transport.MAC `json:"mac"`
	// Unsecured says that the port may hold any address, and that any other such port may take its MAC.
	Unsecured bool `json:"unsecured,omitempty"`
	// Pairs has the IPv4 prefixes of a secured port's address pairs.
	Pairs []string `json:"pairs,omitempty"`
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

// StatusWrite sets a key of the status bucket, or deletes it if value is nil. Hosts remember a tunnel address until they
// see its tombstone, however long they are away, so that one does not expire.
func StatusWrite(key string, value []byte) kv.Write {
	return kv.Write{Key: key, Value: value, KeepTombstone: key == TunnelKey(HostOfStatusKey(key))}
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
	// Arrived is the revision of the host's MoveKey, once a guest that is migrating to it has sent a frame there.
	Arrived uint64 `json:"arrived,omitempty"`
}

// Network returns the network that the port is wired to, if it is.
func (r PortReport) Network() (UsedRevision, bool) {
	for _, u := range r.Uses {
		if u.Kind == KindNetwork && IsID(u.ID) {
			return u, true
		}
	}
	return UsedRevision{}, false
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
