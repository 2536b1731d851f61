package reconcile

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/dhcp"
	"github.com/ovsagentd/ovsagentd/internal/guard"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Status is the health of the agent and its switch.
type Status struct {
	// Synced says that every bridge has been brought up to date since the start.
	Synced bool `json:"synced"`
	// Awaited names the data without which flows that were found at the start stay as they are.
	Awaited        []string       `json:"awaited"`
	OVSDBConnected bool           `json:"ovsdb_connected"`
	OVSVersion     string         `json:"ovs_version"`
	Bridges        []BridgeStatus `json:"bridges"`
	// Backlog is about how many rules, members and other flows wait for their turn to be written.
	Backlog int `json:"backlog"`
	// LeftOut counts the things, such as ports and rules, with a flow that the switch refused or that records disagree on.
	LeftOut int `json:"left_out"`
	// Ports counts the ports by state.
	Ports      map[transport.State]int `json:"ports"`
	LocalVLANs int                     `json:"local_vlans"`
	Meters     int                     `json:"meters"`
	// Guard is "on", "off", or "unavailable" with the reason.
	Guard          string `json:"guard"`
	GuardedDevices int    `json:"guarded_devices"`
	Counts         Counts `json:"counts"`

	Tunnels TunnelStatus `json:"tunnels"`
	// GuardHook is "XDP" or "tcx" while the guard is on, and GuardOff says why it is off.
	GuardHook string `json:"guard_hook,omitempty"`
	GuardOff  string `json:"guard_off,omitempty"`
	// RetainedPorts counts the ports that keep the flows which they had at the start, for want of what is Awaited.
	RetainedPorts int `json:"retained_ports"`

	Routers    []RouterStatus         `json:"routers"`
	Services   GuestServices          `json:"services"`
	Migrations Migrations             `json:"migrations"`
	Pool       map[string]PoolDevices `json:"pool"`
	Budgets    Budgets                `json:"budgets"`
	Hybrid     HybridStatus           `json:"hybrid,omitzero"`
}

// BridgeStatus is the state of one managed bridge.
type BridgeStatus struct {
	Name string `json:"name"`
	// State is "in sync", "held", "missing", "disconnected", "syncing" or "failed".
	State   string `json:"state"`
	Problem string `json:"problem,omitempty"`
	// Flows is the number that the agent wants there.
	Flows int `json:"flows"`
}

// Counts are totals since the start.
type Counts struct {
	// Reconciles counts runs of a reconciler.
	Reconciles uint64 `json:"reconciles"`
	// Batches counts those that changed flows.
	Batches     uint64 `json:"batches"`
	FlowChanges uint64 `json:"flow_changes"`
	OVSDBWrites uint64 `json:"ovsdb_writes"`
	// Repairs counts the times that a bridge was found to differ and was put right.
	Repairs uint64 `json:"repairs"`
	// Rejections counts the batches that the switch refused, and Clashes the flows that records disagreed on.
	Rejections   uint64 `json:"rejections"`
	Clashes      uint64 `json:"clashes"`
	DHCPAnswered uint64 `json:"dhcp_answered"`
	DHCPDropped  uint64 `json:"dhcp_dropped"`
	// The guard's verdicts on frames.
	GuardPassed         uint64 `json:"guard_passed"`
	GuardDroppedForeign uint64 `json:"guard_dropped_foreign_mac"`
	GuardDroppedRate    uint64 `json:"guard_dropped_over_rate"`

	FirewallLog FirewallLogCounts `json:"firewall_log"`
	// Guests' DNS queries: answered from the records, answered by a forwarder, refused for want of one, and failed.
	DNSAnswered      uint64 `json:"dns_answered"`
	DNSForwarded     uint64 `json:"dns_forwarded"`
	DNSRefused       uint64 `json:"dns_refused"`
	DNSFailed        uint64 `json:"dns_failed"`
	MetadataAnswered uint64 `json:"metadata_answered"`
	// GatewayChanges counts the times that this host has taken a router or left one.
	GatewayChanges uint64 `json:"gateway_changes"`
}

// Port is the state of one port that is bound or plugged here.
type Port struct {
	ID     string          `json:"id"`
	State  transport.State `json:"state"`
	Reason string          `json:"reason"`
	// The rest is empty while it is not known.
	Network   string   `json:"network,omitempty"`
	MAC       string   `json:"mac,omitempty"`
	IPs       []string `json:"ips,omitempty"`
	Device    string   `json:"device,omitempty"`
	OFPort    uint32   `json:"ofport,omitempty"`
	LocalVLAN uint16   `json:"local_vlan,omitempty"`
	Revision  uint64   `json:"revision,omitempty"`
	Timeline  Timeline `json:"timeline,omitzero"`
}

// Timeline is the story of a port's last bind. A time is zero until it has happened.
type Timeline struct {
	// Seen is when its Interface row arrived, and OFPort when its number did.
	Seen   time.Time `json:"seen,omitzero"`
	OFPort time.Time `json:"ofport,omitzero"`
	// Acknowledged is when the switch had all its flows.
	Acknowledged time.Time `json:"acknowledged,omitzero"`
	// Reported is when the control plane had been told.
	Reported time.Time `json:"reported,omitzero"`
	// FirstPacket is the first frame that the guard passed.
	FirstPacket time.Time `json:"first_packet,omitzero"`
}

// Status returns the agent's health. It is answered by the agent's loop, so it also shows that the loop is alive.
func (a *Agent) Status(ctx context.Context) (s Status, err error) {
	var program *guard.Guard
	err = a.driver.Ask(ctx, func() { s, program = a.status(), a.guard.Program })
	s.Tunnels = a.tunnelStatus()
	if err == nil && program != nil {
		t := program.Totals()
		s.GuardedDevices = t.Devices
		s.Counts.GuardPassed, s.Counts.GuardDroppedForeign, s.Counts.GuardDroppedRate = t.Passed, t.DroppedForeign, t.DroppedRate
	}
	return s, err
}

func (a *Agent) status() Status {
	d, h := a.driver, a.host
	counts, requests := d.Counts(), d.PacketCounts(dhcp.Table)
	s := Status{
		Synced: d.InSync(), Awaited: d.Awaited(), Backlog: d.Backlog(), LeftOut: d.LeftOut(),
		OVSDBConnected: d.DatabaseConnected(), OVSVersion: h.System.Peek()[struct{}{}].Version,
		Ports:      map[transport.State]int{transport.Up: 0, transport.Waiting: 0, transport.Down: 0, transport.Failed: 0},
		LocalVLANs: h.VLANs.Len(), Meters: h.Meters.Len(), Guard: a.guard.State,
		Counts: Counts{
			Reconciles: h.Graph.Runs(), Batches: counts.Batches, FlowChanges: counts.FlowChanges, OVSDBWrites: d.DatabaseWrites(),
			Repairs: counts.Repairs, Rejections: counts.Rejections, Clashes: counts.Clashes,
			DHCPAnswered: requests.Answered, DHCPDropped: requests.Dropped,
		},
	}
	s.Counts.FirewallLog = a.firewallLog.counts()
	a.addOverview(&s)
	maps.Copy(s.Ports, d.PortCounts())
	for _, b := range d.Bridges() {
		s.Bridges = append(s.Bridges, BridgeStatus(b))
	}
	return s
}

// Ports returns the ports that are bound or plugged here, sorted by id.
func (a *Agent) Ports(ctx context.Context) (ports []Port, err error) {
	err = a.driver.Ask(ctx, func() {
		ports = make([]Port, 0, len(a.driver.Ports()))
		for _, p := range a.driver.Ports() {
			ports = append(ports, a.describe(p))
		}
	})
	slices.SortFunc(ports, func(a, b Port) int { return cmp.Compare(a.ID, b.ID) })
	return ports, err
}

func (a *Agent) describe(p *drive.PortState) Port {
	port := Port{
		ID: p.Status.ID, State: p.Status.State, Reason: p.Status.Reason, Revision: p.Status.Revision,
		Device: p.Device, OFPort: uint32(p.PlugID.OFPort), Timeline: Timeline(p.Timeline),
	}
	if prepared := a.host.Prepared.Peek(port.ID); prepared.Record.ID != "" {
		record := prepared.Record
		port.Network, port.MAC, port.LocalVLAN = record.Network, record.MAC.String(), uint16(prepared.Segment.VLAN)
		for _, ip := range record.IPs {
			port.IPs = append(port.IPs, ip.String())
		}
	}
	return port
}
