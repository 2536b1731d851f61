// Package drivetest runs the planner and every feature without a switch, a control plane or a clock, so that a test of
// what the agent decides takes milliseconds. What those decisions do to packets is for the tests under test/.
package drivetest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature"
	"github.com/ovsagentd/ovsagentd/internal/feature/antispoof"
	"github.com/ovsagentd/ovsagentd/internal/feature/bridge"
	"github.com/ovsagentd/ovsagentd/internal/feature/dhcp"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/feature/igmp"
	"github.com/ovsagentd/ovsagentd/internal/feature/l2"
	"github.com/ovsagentd/ovsagentd/internal/feature/qos"
	"github.com/ovsagentd/ovsagentd/internal/feature/tally"
	"github.com/ovsagentd/ovsagentd/internal/feature/trunk"
	"github.com/ovsagentd/ovsagentd/internal/feature/tunnel"
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Host is an agent's deciding half, with bridges that keep what it writes. Each method that changes something also
// lets the agent come to rest, unless it is called inside Together.
type Host struct {
	*drive.Planner
	Wishes   *wish.Host
	Features feature.Set
	Bridges  map[string]*Bridge

	// Writes lists what has been written, in order, such as "br-int: flows". FlowChanges counts the flows.
	Writes      []string
	FlowChanges int
	// Edits has what each owner wants changed in OVSDB, by the owner's name. Nothing carries them out.
	Edits map[string][]wish.Edit
	// Trunks has the last reported state of each trunk.
	Trunks map[string]transport.TrunkStatus
	// OnBatch, if set, is called after each batch.
	OnBatch func()

	t        testing.TB
	settings Settings
	now      time.Time
	together bool
	inbox    *drive.Inbox
	writer   drive.FlowWriter

	records records
	watches map[transport.Scope]*wish.Watch
	silent  map[transport.Scope]bool
	devices map[string]monitor.Interface
	foreign map[string][]flows.Installed
}

// New returns a host that has come to rest with a scenario in YAML.
func New(t testing.TB, scenario string) *Host {
	t.Helper()
	h := Prepare(t, Parse(t, scenario))
	h.Start()
	return h
}

// Parse is ParseScenario for a test.
func Parse(t testing.TB, scenario string) Scenario {
	t.Helper()
	s, err := ParseScenario(scenario)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// Prepare returns a host with empty bridges, whose agent has not started.
func Prepare(t testing.TB, s Scenario) *Host {
	h := &Host{
		t: t, settings: s.Settings, now: time.Unix(1, 0), records: s.records(), Bridges: map[string]*Bridge{},
		silent: map[transport.Scope]bool{}, devices: map[string]monitor.Interface{}, foreign: map[string][]flows.Installed{},
	}
	for _, d := range s.interfaces() {
		h.devices[d.Name] = d
	}
	return h
}

func (s Settings) options() feature.Options {
	o := feature.Options{
		Bridge:    bridge.Options{DatapathType: "system", Claim: stored.Claim("test", "h1")},
		L2:        l2.Options{FilterMulticast: s.FilterMulticast},
		Antispoof: antispoof.Options{Exempt: s.Ethertypes},
		Firewall: firewall.Options{
			Disabled: s.NoFirewall, Exempt: s.Ethertypes, FilterMulticast: s.FilterMulticast, FlowsPerPort: s.FlowsPerPort,
		},
		Tunnel: tunnel.Options{
			Bridge: "br-tun", PatchToTunnel: "patch-tun", PatchToIntegration: "patch-int",
			Types: s.Tunnels, LocalIP: s.LocalIP, VXLANPort: tunnel.DefaultVXLANPort, ARPResponder: s.ARPResponder, Probes: s.Routers,
		},
		Trunk: trunk.Options{Bridges: true},
		Tally: tally.Options{Enabled: s.CountPorts},
		QoS:   qos.Options{Enabled: s.QoS},
		DHCP:  dhcp.Options{Server: dhcp.Server{IPv6: s.DHCPv6}},
		IGMP:  igmp.Options{Snooping: s.Snooping},
	}
	o.Guard.Enabled = true
	o.FirewallLog.PerSecond, o.FirewallLog.Burst = 100, 25
	if s.Routers {
		o.Router.Host, o.Metadata.Address = "h1", guest.DefaultMetadata()
	}
	o.Antispoof.LikeIPTables, o.Firewall.LikeIPTables = s.LikeIPTables, s.LikeIPTables
	if s.Provider {
		o.Provider.Mappings = map[string]string{"physnet1": "br-ex"}
		o.FDB.Devices = map[string][]string{"physnet1": {"pf0"}}
	}
	return o
}

// Start starts a new agent on the bridges as they are, and clears Writes and FlowChanges.
func (h *Host) Start() {
	h.Writes, h.FlowChanges, h.writer = nil, 0, drive.FlowWriter{}
	h.Edits, h.Trunks = map[string][]wish.Edit{}, map[string]transport.TrunkStatus{}
	h.inbox, h.watches = drive.NewInbox(nil), map[transport.Scope]*wish.Watch{}
	h.Wishes = wish.NewHost("br-int")
	h.Wishes.Scopes.Subscribe = h.subscribe
	h.Features = feature.Register(h.Wishes, h.settings.options())
	h.Planner = drive.NewPlanner(h.Wishes, drive.Options{Host: "h1", Log: zerolog.Nop()}, publisher{h})

	db := monitor.Update{System: &monitor.System{UUID: "system"}}
	db.Bridges.Put = map[string]monitor.Bridge{}
	for _, b := range h.Wishes.Bridges() {
		row := monitor.Bridge{UUID: b.Name, Name: b.Name, FailMode: "secure"}
		if old := h.Bridges[b.Name]; old != nil {
			row.ExternalIDs = stored.Claim("test", "h1")
		} else {
			h.Bridges[b.Name] = &Bridge{name: b.Name, flows: map[flows.Flow]flows.Flow{}, meters: map[uint32]flows.Meter{}, host: h}
		}
		db.Bridges.Put[b.Name] = row
	}
	h.SetDatabase(db, h.now)
	h.Together(func() {
		for name, b := range h.Bridges {
			h.SetBridge(name, drive.BridgeNews{Switch: b}, h.now)
		}
		for _, d := range h.devices {
			h.Plug(d)
		}
	})
}

// Stop stops the agent. Until Start, changes of records and devices are only noted.
func (h *Host) Stop() { h.Planner, h.watches = nil, nil }

// Together lets the agent see all that change does at once.
func (h *Host) Together(change func()) {
	h.together = true
	change()
	h.together = false
	h.rest()
}

func (h *Host) rest() {
	h.t.Helper()
	for busy := !h.together && h.Planner != nil; busy; {
		h.inbox.Apply(h.Wishes.Scopes)
		batch, err := h.Turn(h.now)
		if err != nil {
			h.t.Fatal(err)
		}
		if batch != nil {
			h.writer.Write(batch)
			h.Finish(batch, h.now)
			if h.OnBatch != nil {
				h.OnBatch()
			}
		}
		busy = h.inbox.Apply(h.Wishes.Scopes) || batch != nil || h.Due(h.now).Equal(h.now)
	}
}

// Wait lets time pass.
func (h *Host) Wait(d time.Duration) {
	h.now = h.now.Add(d)
	h.rest()
}

// Plug adds a device, or replaces the one of that name.
func (h *Host) Plug(d monitor.Interface) {
	h.devices[d.Name] = d
	if h.Planner == nil {
		return
	}
	h.SetDatabase(monitor.Update{Interfaces: events.Delta[string, monitor.Interface]{Put: map[string]monitor.Interface{d.UUID: d}}}, h.now)
	h.announce(d.Bridge, events.Delta[flows.OFPort, drive.OpenPort]{Put: map[flows.OFPort]drive.OpenPort{flows.OFPort(d.OFPort): {Name: d.Name}}})
}

// Unplug removes a device.
func (h *Host) Unplug(d monitor.Interface) {
	delete(h.devices, d.Name)
	if h.Planner == nil {
		return
	}
	h.SetDatabase(monitor.Update{Interfaces: events.Delta[string, monitor.Interface]{Delete: []string{d.UUID}}}, h.now)
	h.announce(d.Bridge, events.Delta[flows.OFPort, drive.OpenPort]{Delete: []flows.OFPort{flows.OFPort(d.OFPort)}})
}

func (h *Host) announce(bridge string, ports events.Delta[flows.OFPort, drive.OpenPort]) {
	if b := h.Bridges[bridge]; b != nil {
		h.SetBridge(bridge, drive.BridgeNews{Switch: b, Ports: ports}, h.now)
	}
	h.rest()
}

// Erase empties the bridges, as a restart of ovs-vswitchd does.
func (h *Host) Erase() {
	for name, b := range h.Bridges {
		clear(b.flows)
		clear(b.meters)
		h.SetBridge(name, drive.BridgeNews{Switch: b, Disturbed: true}, h.now)
	}
	h.rest()
}

// AddForeign gives a bridge flows that are another agent's.
func (h *Host) AddForeign(bridge string, added ...flows.Flow) {
	for _, f := range added {
		h.foreign[bridge] = append(h.foreign[bridge], flows.Installed{Flow: f, Cookie: 1})
	}
}

// Lines returns the agent's flows and meters on all bridges, as sorted text that starts with the bridge.
func (h *Host) Lines() []string {
	var lines []string
	for _, b := range h.Bridges {
		lines = append(lines, b.lines()...)
	}
	slices.Sort(lines)
	return lines
}

// Count returns how many of Lines contain all of texts.
func (h *Host) Count(texts ...string) (count int) {
	for _, line := range h.Lines() {
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
			count++
		}
	}
	return count
}

// IsOpen reports whether br-int admits frames from an ofport.
func (h *Host) IsOpen(ofport int) bool {
	return h.Count(fmt.Sprintf("br-int table=%d,", pipeline.Classify), fmt.Sprintf("in_port=%d,", ofport)) > 0
}

// Want fails the test unless a port is in a state, with a reason that contains the given text.
func (h *Host) Want(port string, state transport.State, reason string) {
	h.t.Helper()
	var got transport.PortStatus
	if p := h.Ports()[port]; p != nil {
		got = p.Status
	}
	if got.State != state || !strings.Contains(got.Reason, reason) || state == transport.Up && reason == "" && got.Reason != "" {
		h.t.Errorf("port %s is %q (%s), want %q (%s)", port, got.State, got.Reason, state, reason)
	}
}

// publisher keeps what the planner publishes.
type publisher struct{ *Host }

func (p publisher) Edit(edits map[*graph.Owner][]wish.Edit) {
	for o, wanted := range edits {
		p.Edits[o.String()] = wanted
	}
}

func (p publisher) Trunk(s transport.TrunkStatus)   { p.Trunks[s.ID] = s }
func (p publisher) Port(transport.PortStatus, bool) {}
func (p publisher) Group(string, uint64)            {}
