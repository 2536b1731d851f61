package drivetest

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Scenario is a host's settings, what its control plane says, and what is plugged. In YAML its keys are the names of
// the Go fields in lower case.
type Scenario struct {
	Settings Settings

	Networks []transport.Network
	// Ports are bound to the host.
	Ports    []transport.Port
	Groups   []transport.Group
	Policies []transport.QoSPolicy
	Trunks   []transport.Trunk
	// Members is keyed by security group, AddressGroups by address group, and Endpoints by network. The host of each
	// endpoint is a peer of that network.
	Members, AddressGroups map[string][]transport.Member
	Endpoints              map[string][]transport.Endpoint
	// Moves is keyed by network too.
	Moves map[string][]transport.Move
	// Peers are admitted on every network.
	Peers      []transport.Peer
	RouterMACs []transport.RouterMAC
	Routers    []transport.Router
	// FloatingIPs is keyed by router, Stations by network, and Outlets by physical network.
	FloatingIPs map[string][]transport.FloatingIP
	Stations    map[string][]transport.Station
	Outlets     map[string][]transport.Outlet

	// Plugs has the ofport of each port that has a device, and Tags the tag of its Port row, if that matters.
	Plugs, Tags map[string]int
}

// Settings is the part of a host's configuration that shapes its flows.
type Settings struct {
	Tunnels      []transport.NetworkType
	LocalIP      netip.Addr
	ARPResponder bool
	// Provider maps physnet1 to br-ex.
	Provider        bool
	NoFirewall      bool
	Ethertypes      []uint16
	FilterMulticast bool
	Snooping        bool
	QoS             bool
	DHCPv6          bool
	LikeIPTables    bool
	FlowsPerPort    int
	CountPorts      bool
	// Routers turns on what a host has on NATS alone.
	Routers bool
}

// ParseScenario reads a scenario from YAML.
func ParseScenario(text string) (s Scenario, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	return s, decoder.Decode(&s)
}

// records holds what a control plane has, by scope and key.
type records map[transport.Scope]map[string]transport.Record

func (all records) put(scope transport.Scope, r transport.Record) {
	if all[scope] == nil {
		all[scope] = map[string]transport.Record{}
	}
	all[scope][r.Key()] = r
}

func (all records) snapshot(scope transport.Scope) transport.Update {
	return transport.Update{Snapshot: true, Put: slices.Collect(maps.Values(all[scope]))}
}

func (s Scenario) records() records {
	all := records{}
	add := func(kind transport.ScopeKind, id string, r transport.Record) { all.put(Scope(kind, id), r) }
	for _, n := range s.Networks {
		add(transport.NetworkScope, n.ID, n)
	}
	for _, p := range s.Ports {
		add(transport.PortScope, p.ID, p)
		add(transport.HostScope, "", transport.Binding{Port: p.ID})
	}
	for _, g := range s.Groups {
		add(transport.GroupScope, g.ID, g)
	}
	for _, p := range s.Policies {
		add(transport.QoSScope, p.ID, p)
	}
	for _, t := range s.Trunks {
		add(transport.TrunkScope, t.Parent, t)
	}
	addEach(all, transport.MembersScope, s.Members)
	addEach(all, transport.AddressGroupScope, s.AddressGroups)
	for network, endpoints := range s.Endpoints {
		for _, e := range endpoints {
			add(transport.EndpointsScope, network, e)
			add(transport.EndpointsScope, network, transport.Peer{Addr: e.Peer})
		}
	}
	addEach(all, transport.EndpointsScope, s.Moves)
	for _, p := range s.Peers {
		add(transport.HostScope, "", p)
	}
	for _, m := range s.RouterMACs {
		add(transport.HostScope, "", m)
	}
	for _, r := range s.Routers {
		if add(transport.RouterScope, r.ID, r); slices.Contains(r.Hosts, "h1") {
			add(transport.HostScope, "", transport.Gateway{Router: r.ID})
		}
	}
	addEach(all, transport.FloatingIPsScope, s.FloatingIPs)
	addEach(all, transport.StationsScope, s.Stations)
	addEach(all, transport.OutletsScope, s.Outlets)
	return all
}

func addEach[R transport.Record](all records, kind transport.ScopeKind, byID map[string][]R) {
	for id, list := range byID {
		for _, r := range list {
			all.put(Scope(kind, id), r)
		}
	}
}

// interfaces returns the patch and tunnel ports that the agent would have made, and the plugged devices.
func (s Scenario) interfaces() []monitor.Interface {
	var all []monitor.Interface
	add := func(bridge, name, kind string, ofport int) {
		all = append(all, monitor.Interface{
			UUID: name, Name: name, Type: kind, Bridge: bridge, OFPort: ofport, Port: monitor.Port{UUID: name, Tag: -1},
		})
	}
	if len(s.Settings.Tunnels) > 0 {
		add("br-int", "patch-tun", "patch", 60001)
		add("br-tun", "patch-int", "patch", 1)
	}
	for i, kind := range s.Settings.Tunnels {
		add("br-tun", string(kind)+"-flow", string(kind), 2+i)
	}
	if s.Settings.Provider {
		add("br-int", "int-br-ex", "patch", 60002)
		add("br-ex", "phy-br-ex", "patch", 1)
		add("br-ex", "eth1", "", 2)
	}
	for port, ofport := range s.Plugs {
		device := Device(port, ofport)
		device.Port.Tag = cmp.Or(s.Tags[port], -1)
		all = append(all, device)
	}
	return all
}

// Device returns the rows of a device on br-int that claims to be a port. It is named after its ofport.
func Device(port string, ofport int) monitor.Interface {
	row := fmt.Sprint(port, "@", ofport)
	return monitor.Interface{
		UUID: row, Name: fmt.Sprint("tap", ofport), Bridge: "br-int", OFPort: ofport,
		ExternalIDs: map[string]string{"iface-id": port}, Port: monitor.Port{UUID: row, Tag: -1},
	}
}
