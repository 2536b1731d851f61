package neutron

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Values of device_owner.
const (
	ownerCompute      = "compute:"
	ownerNetwork      = "network:"
	ownerDVR          = "network:router_interface_distributed"
	ownerHAInterface  = "network:ha_router_replicated_interface"
	ownerVRRP         = "network:router_ha_interface"
	ownerSNAT         = "network:router_centralized_snat"
	ownerGateway      = "network:router_gateway"
	ownerAgentGateway = "network:floatingip_agent_gateway"
	ownerSubport      = "trunk:subport"
)

// The statuses of ports, bindings and trunks.
const (
	statusActive   = "ACTIVE"
	statusDown     = "DOWN"
	statusDegraded = "DEGRADED"
)

type portWire struct {
	identity
	Network       string   `json:"network_id"`
	MAC           string   `json:"mac_address"`
	AdminUp       *bool    `json:"admin_state_up"`
	Device        string   `json:"device_id"`
	Owner         string   `json:"device_owner"`
	Status        string   `json:"status"`
	Groups        []string `json:"security_group_ids"`
	Policy        string   `json:"qos_policy_id"`
	NetworkPolicy string   `json:"qos_network_policy_id"`
	FixedIPs      []versioned[struct {
		Subnet string `json:"subnet_id"`
		IP     string `json:"ip_address"`
	}] `json:"fixed_ips"`
	Pairs []versioned[struct {
		MAC string `json:"mac_address"`
		IP  string `json:"ip_address"`
	}] `json:"allowed_address_pairs"`
	Security versioned[struct {
		Enabled *bool `json:"port_security_enabled"`
	}] `json:"security"`
	Bindings    []versioned[bindingWire] `json:"bindings"`
	Distributed []versioned[bindingWire] `json:"distributed_bindings"`
	Levels      []versioned[struct {
		Host    string                  `json:"host"`
		Level   int                     `json:"level"`
		Segment *versioned[segmentWire] `json:"segment"`
	}] `json:"binding_levels"`
	Hints versioned[struct {
		Hints dictionary[hintsWire] `json:"hints"`
	}] `json:"hints"`
}

// hintsSince is the first minor version of Port that has hints.
const hintsSince = 8

type hintsWire struct {
	OpenVSwitch struct {
		OtherConfig struct {
			TxSteering string `json:"tx-steering"`
		} `json:"other_config"`
	} `json:"openvswitch"`
}

type bindingWire struct {
	Host    string `json:"host"`
	Status  string `json:"status"`
	VIFType string `json:"vif_type"`
	Profile dictionary[struct {
		MigratingTo string `json:"migrating_to"`
	}] `json:"profile"`
}

// port is a Neutron port, wherever it is bound.
type port struct {
	meta
	network, owner, device, status string
	policy, networkPolicy          string
	txSteering                     string
	mac                            transport.MAC
	adminUp, security              bool
	ips                            []netip.Addr
	subnets                        []string
	pairs                          []transport.AddressPair
	groups                         []string

	// host, vifType and migratingTo are those of the active binding.
	host, vifType, migratingTo string
	// distributedStatus has the status of a distributed router's interface on each of its hosts.
	distributedStatus map[string]string
	levels            []hostLevel
	// rebinding says that levels and vifType are carried over from an earlier revision.
	rebinding bool
}

// hostLevel is one step of a hierarchical binding. A host's deepest level has the segment that its switch uses.
type hostLevel struct {
	host    string
	depth   int
	segment segment
	// problem says why the segment cannot be used. That matters only to a host whose switch would use it.
	problem string
}

func newPort(w *versioned[portWire]) (*port, error) {
	d := &w.Data
	m, err := newMeta(resPort, w.Name, w.Version, d.identity)
	if err != nil {
		return nil, err
	}
	if d.Network == "" || d.MAC == "" || d.AdminUp == nil {
		return nil, incomplete(&m, "network_id", "mac_address", "admin_state_up")
	}
	slices.Sort(d.Groups)
	p := &port{
		meta: m, network: d.Network, owner: d.Owner, device: d.Device, status: d.Status, adminUp: *d.AdminUp,
		policy: d.Policy, networkPolicy: d.NetworkPolicy, groups: slices.Compact(d.Groups),
		security: d.Security.Data.Enabled == nil || *d.Security.Data.Enabled,
	}
	if s := d.Hints.Data.Hints.value.OpenVSwitch.OtherConfig.TxSteering; s == "hash" || s == "thread" {
		p.txSteering = s
	}
	p.readAddresses(d)
	p.readBindings(d)
	return p, nil
}

func (p *port) readAddresses(d *portWire) {
	var err error
	if p.mac, err = parseMAC(d.MAC); err != nil {
		p.setProblem("mac_address: %v", err)
	}
	for _, fixed := range d.FixedIPs {
		ip, err := parseAddr(fixed.Data.IP)
		if err != nil {
			p.setProblem("fixed_ips: %v", err)
			continue
		}
		p.ips = append(p.ips, ip)
		p.subnets = append(p.subnets, fixed.Data.Subnet)
	}
	slices.SortFunc(p.ips, netip.Addr.Compare)
	for _, wire := range d.Pairs {
		var pair transport.AddressPair
		if pair.Prefix, err = parsePrefix(wire.Data.IP); err == nil && wire.Data.MAC != "" {
			pair.MAC, err = parseMAC(wire.Data.MAC)
		}
		if err != nil {
			continue // A pair only allows more, so the port is safe without it.
		}
		p.pairs = append(p.pairs, pair)
	}
	slices.SortFunc(p.pairs, func(a, b transport.AddressPair) int {
		if c := comparePrefixes(a.Prefix, b.Prefix); c != 0 {
			return c
		}
		return slices.Compare(a.MAC[:], b.MAC[:])
	})
}

func (p *port) readBindings(d *portWire) {
	for _, b := range d.Bindings {
		if b.Data.Status == statusActive {
			p.host, p.vifType, p.migratingTo = b.Data.Host, b.Data.VIFType, b.Data.Profile.value.MigratingTo
		}
	}
	if len(d.Distributed) > 0 {
		p.distributedStatus = make(map[string]string, len(d.Distributed))
	}
	for _, b := range d.Distributed {
		p.distributedStatus[b.Data.Host] = b.Data.Status
	}
	for _, l := range d.Levels {
		if l.Data.Segment == nil {
			continue
		}
		step := hostLevel{host: l.Data.Host, depth: l.Data.Level}
		var err error
		if step.segment, err = l.Data.Segment.Data.segment(); err != nil {
			step.problem = "binding_levels: " + err.Error()
		}
		p.levels = append(p.levels, step)
	}
}

func (p *port) queries(host string) []query {
	qs := make([]query, 0, len(p.groups)+4)
	qs = append(qs, query{portByID, p.id}, query{portsOfNetwork, p.network})
	for _, g := range p.groups {
		qs = append(qs, query{portsOfGroup, g})
	}
	if p.expectedOn(host) {
		qs = append(qs, query{kind: portsOfHost})
	}
	switch p.owner {
	case ownerDVR:
		qs = append(qs, query{routersOfNetwork, p.network})
	case ownerVRRP:
		qs = append(qs, query{haPortsOfRouter, p.device})
	}
	return qs
}

// mergedWith returns p, with what it has to keep of its previous state.
func (p *port) mergedWith(previous *port) *port {
	if previous == nil {
		return p
	}
	// While the cloud has older agents, each change is also pushed in their version, which says nothing of hints.
	if minor, _ := minorOf(p.version); minor < hintsSince && p.txSteering != previous.txSteering {
		hinted := *p
		hinted.txSteering = previous.txSteering
		p = &hinted
	}
	return p.keepingBindingOf(previous)
}

// keepingBindingOf returns p, with the binding of its previous state if the server is binding it again: to the same host, or
// to any host if it roams. A change of binding:profile or of the host, as in a migration or a router's failover,
// passes through that state, and the port's traffic must not notice. It ends in a binding or in binding_failed.
func (p *port) keepingBindingOf(previous *port) *port {
	if p.vifType != "unbound" || p.host == "" || p.hasLevelOn(p.host) || p.host != previous.host && !p.worksOnAnyHost() {
		return p
	}
	bridged := *p
	bridged.levels, bridged.vifType, bridged.rebinding = slices.Clone(p.levels), previous.vifType, true
	for _, l := range previous.levels {
		if !p.hasLevelOn(l.host) { // An inactive binding keeps its levels.
			bridged.levels = append(bridged.levels, l)
		}
	}
	return &bridged
}

func (p *port) hasLevelOn(host string) bool {
	return slices.ContainsFunc(p.levels, func(l hostLevel) bool { return l.host == host })
}

// segmentOn returns the segment of levelOn.
func (p *port) segmentOn(host string) (transport.Segment, bool) {
	l, ok := p.levelOn(host)
	return l.segment.Segment, ok
}

// levelOn returns the deepest level for host, or else for the active binding, or else for any host.
func (p *port) levelOn(host string) (hostLevel, bool) {
	rank := func(l hostLevel) int {
		switch l.host {
		case host:
			return 2
		case p.host:
			return 1
		}
		return 0
	}
	if len(p.levels) == 0 {
		return hostLevel{}, false
	}
	best := p.levels[0]
	for _, l := range p.levels[1:] {
		if rank(l) > rank(best) || rank(l) == rank(best) && l.depth >= best.depth {
			best = l
		}
	}
	return best, true
}

// acceptsStatusFrom reports whether the server would now take host's word for the port's status.
func (p *port) acceptsStatusFrom(host string) bool { return p.boundTo(host) && !p.rebinding }

func (p *port) boundTo(host string) bool {
	if p.owner == ownerDVR {
		_, ok := p.distributedStatus[host]
		return ok
	}
	return p.host == host
}

// statusOn returns the status that host's reports set.
func (p *port) statusOn(host string) string {
	if p.owner == ownerDVR {
		return p.distributedStatus[host]
	}
	return p.status
}

// expectedOn reports whether the port's device is, or is about to be, on host's Open vSwitch.
func (p *port) expectedOn(host string) bool {
	onSwitch := p.owner == ownerDVR || p.vifType == "ovs" || p.vifType == "vhostuser"
	return onSwitch && len(p.levels) > 0 && (p.boundTo(host) || p.migratingTo == host)
}

// wirableOn reports whether host may open the port if its device appears there.
func (p *port) wirableOn(host string) bool {
	if p.host == host && !p.worksOnAnyHost() {
		return p.hasLevelOn(host) // The segment of another host's inactive binding may be a stranger's here.
	}
	return len(p.levels) > 0 && (p.migratingTo == host || p.worksOnAnyHost())
}

// worksOnAnyHost reports whether the port works on hosts that it is not bound to. Routers have a device on several hosts
// under one binding, and a subport is rebound while its VM still runs on the old host.
func (p *port) worksOnAnyHost() bool { return p.isInfrastructure() || p.owner == ownerSubport }

func (p *port) isInfrastructure() bool { return strings.HasPrefix(p.owner, ownerNetwork) }

// mayBeHARouterPort reports whether the port is of a kind that a highly available router has on each of its hosts.
func (p *port) mayBeHARouterPort() bool { return p.owner == ownerHAInterface || p.owner == ownerSNAT }

// inheritsPolicy reports whether the network's QoS policy applies. Of Neutron's own ports, only gateways get it.
func (p *port) inheritsPolicy() bool {
	return !p.isInfrastructure() || p.owner == ownerGateway || p.owner == ownerAgentGateway
}

// members returns the addresses that the port adds to each of its groups.
func (p *port) members() []transport.Record {
	members := make([]transport.Record, 0, len(p.ips)+len(p.pairs))
	for _, ip := range p.ips {
		members = append(members, transport.Member{Prefix: netip.PrefixFrom(ip, ip.BitLen())})
	}
	for _, pair := range p.pairs {
		member := transport.Member{Prefix: pair.Prefix}
		if pair.Prefix.Bits() == 0 {
			if member.MAC = pair.MAC; member.MAC.IsZero() {
				member.MAC = p.mac
			}
			if member.MAC.IsZero() {
				continue // Without a MAC it would admit everyone.
			}
		}
		members = append(members, member)
	}
	return members
}
