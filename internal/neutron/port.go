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
	Project       string   `json:"project_id"`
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
	Details dictionary[struct {
		HybridPlug bool `json:"ovs_hybrid_plug"`
	}] `json:"vif_details"`
}

// port is a Neutron port, wherever it is bound.
type port struct {
	meta
	network, owner, device, status string
	policy, networkPolicy          string
	project, txSteering            string
	mac                            transport.MAC
	adminUp, security              bool
	ips                            []netip.Addr
	subnets                        []string
	pairs                          []transport.AddressPair
	groups                         []string

	// host, vifType and migratingTo are those of the active binding.
	host, vifType, migratingTo string
	// hybridPlug says that the port was bound to an agent with the iptables_hybrid driver.
	hybridPlug bool
	// distributedStatus has the status of a distributed router's interface on each of its hosts.
	distributedStatus map[string]string
	levels            []hostLevel
	// formerHost is where a subport was bound before. A migration rebinds it while its VM still runs there.
	formerHost string
	// rebinding says that levels and vifType are carried over from an earlier revision.
	rebinding bool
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
		meta: m, project: d.Project, network: d.Network, owner: d.Owner, device: d.Device, status: d.Status, adminUp: *d.AdminUp,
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
			p.hybridPlug = b.Data.Details.value.HybridPlug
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

func (p *port) isInfrastructure() bool { return strings.HasPrefix(p.owner, ownerNetwork) }

// secured reports whether the port is filtered. Neutron's own ports never are.
func (p *port) secured() bool { return p.security && !p.isInfrastructure() }

// isMigrating reports whether the port's VM is on its way to another host.
func (p *port) isMigrating() bool { return p.migratingTo != "" && p.migratingTo != p.host }

// mayBeHARouterPort reports whether the port is of a kind that l2population counts on each host of an HA router.
func (p *port) mayBeHARouterPort() bool { return p.owner == ownerHAInterface || p.owner == ownerSNAT }

// mayBeOnStandbyRouter reports whether the port is of a kind that an HA router has a device for on each of its hosts.
func (p *port) mayBeOnStandbyRouter() bool { return p.mayBeHARouterPort() || p.owner == ownerGateway }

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
